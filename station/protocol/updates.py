"""Signed updates, what a station says of them, and how the two compare.

An update is retained on its station's topic and holds all that was ever pushed to that station. So a station that
was away for several pushes needs only the last.
"""

import hashlib
import json
from base64 import b64decode, b64encode
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from station.errors import StationError
from station.protocol.fields import Id, Seq, Total

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

UPDATE, REPORT = "update", "update-report"
MAX_UPDATE_BYTES = 16_384
MAX_MODEL_BYTES = 32_000_000
PART_BYTES = 32_000  # On a poor link, two must still arrive well within the keep-alive.

# All that an update may change. The broker, keys, paths and send_audio must never be here.
SETTINGS = (
    "site.hours",
    "site.duty_cycle",
    "site.species",
    "detect.thresholds",
    "link.send",
    "link.audio_mb_per_day",
)

# So that nothing else which the key may one day sign can pass for an update.
_PURPOSE = b"anuran update 1\n"

Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Refused(StationError):
    """Why a station will not take an update, as a sentence."""


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


class ModelArchive(_Strict):
    """A zipped bundle, which waits at the broker in retained parts."""

    id: Id
    sha256: Sha256
    size: Seq

    @property
    def parts(self) -> int:
        return -(-self.size // PART_BYTES)

    def topic(self, part: int) -> str:
        # Outside anuran/v1, so that the centre and plain subscribers are spared the megabytes.
        return f"anuran/models/{self.sha256}/{part}"


class Update(_Strict):
    """Whatever it leaves out is as the station's own file says."""

    number: Seq
    station: Id
    settings: dict[str, Any] = {}
    model: ModelArchive | None = None

    @property
    def tables(self) -> dict[str, dict[str, Any]]:
        """The settings, arranged as in the station's file."""
        tables: dict[str, dict[str, Any]] = {}
        for name, value in self.settings.items():
            table, _, key = name.partition(".")
            tables.setdefault(table, {})[key] = value
        return tables


class _Envelope(_Strict):
    update: str
    signature: str = ""


class Refusal(BaseModel):
    reason: Annotated[str, Field(max_length=500)]
    message: str = ""
    """The digest of the refused message."""


class Report(BaseModel):
    """`running` is 0 on the station's own settings. `newest` is the highest number that it has taken or refused."""

    running: Total = 0
    newest: Total = 0
    settings: dict[str, Any] = {}
    model: Sha256 | None = None
    percent: Annotated[int, Field(ge=0, le=100)] | None = None
    refusal: Refusal | None = None


class UpdateStatus(NamedTuple):
    running: int
    settings: dict[str, Any]
    pending: int | None
    refusal: str | None
    summary: str


def digest(message: bytes) -> str:
    return hashlib.sha256(message).hexdigest()[:16]


def sign(update: Update, key: "Ed25519PrivateKey") -> bytes:
    text = update.model_dump_json()
    return json.dumps({"update": text, "signature": b64encode(key.sign(_PURPOSE + text.encode())).decode()}).encode()


def verify(message: bytes, public_key: str, station: str) -> Update:
    """The update, if the fleet has signed it for this station and it keeps within bounds. Raises Refused."""
    # Imported late: it takes megabytes that a station needs on few days of the year.
    from cryptography.exceptions import InvalidSignature
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

    if len(message) > MAX_UPDATE_BYTES:
        raise Refused(f"It is too large: {len(message):,} bytes, where the limit is {MAX_UPDATE_BYTES:,}.")
    try:
        key = Ed25519PublicKey.from_public_bytes(b64decode(public_key, validate=True))
    except ValueError:
        raise Refused("The station's [fleet] public_key is not a key. Give it a new card folder.") from None
    try:
        envelope = _Envelope.model_validate_json(message)
    except ValidationError:
        raise Refused("It is not signed.") from None
    if not envelope.signature:
        raise Refused("It is not signed.")
    try:
        key.verify(b64decode(envelope.signature, validate=True), _PURPOSE + envelope.update.encode())
    except (InvalidSignature, ValueError):
        raise Refused("It was altered, or signed with another fleet's key.") from None
    try:
        update = Update.model_validate_json(envelope.update)
    except ValidationError:
        raise Refused("This release cannot read it. Upgrade the station.") from None
    if update.station != station:
        raise Refused(f"It is addressed to {update.station}.")
    if forbidden := sorted(update.settings.keys() - set(SETTINGS)):
        raise Refused(f"No update may change {', '.join(forbidden)}.")
    if update.model and update.model.size > MAX_MODEL_BYTES:
        raise Refused(f"Its model is too large: {update.model.size:,} bytes, where the limit is {MAX_MODEL_BYTES:,}.")
    return update


def read_report(message: str | bytes | None) -> Report | None:
    with suppress(ValidationError):
        return Report.model_validate_json(message or "")
    return None


def describe(pushed: str | None, report: str | None) -> UpdateStatus | None:
    """Compare the last messages on a station's two topics. The centre has no key, so it checks no signature."""
    said, pending = read_report(report), None
    state = said or Report()
    is_refused = bool(pushed and state.refusal and state.refusal.message == digest(pushed.encode()))
    with suppress(ValidationError):
        number = Update.model_validate_json(_Envelope.model_validate_json(pushed or "").update).number
        pending = number if number > state.newest and not is_refused else None
    if not (said or pending):
        return None
    summary = f"Runs update {state.running}." if state.running else "Runs its own settings."
    if not said:
        summary = f"Update {pending} is pending: the station has not yet said that it takes updates."
    elif pending and state.percent is not None:
        summary = f"Update {pending} is pending: {state.percent}% of its model has arrived."
    elif pending:
        summary = f"Update {pending} is pending."
    elif state.refusal:
        summary += f" {state.refusal.reason}"
    refusal = state.refusal.reason if state.refusal else None
    return UpdateStatus(state.running, state.settings, pending, refusal, summary)
