"""Signing updates and leaving them at the broker, where stations find them whenever they next connect."""

import hashlib
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from paho.mqtt.reasoncodes import ReasonCode

from station.atomic import atomic_path
from station.detect.bundle import MANIFEST, read_bundle
from station.errors import StationError
from station.fleet.folder import Fleet
from station.link.client import BrokerError, Connector
from station.link.updates.archive import pack
from station.protocol import topics
from station.protocol.updates import (
    MAX_UPDATE_BYTES,
    PART_BYTES,
    REPORT,
    UPDATE,
    ModelArchive,
    Refused,
    Update,
    UpdateStatus,
    describe,
    read_report,
    sign,
    verify,
)

PATIENCE_SECONDS = 60
MAX_NUMBER_GAP = 1000


class Change(NamedTuple):
    """`reset` names settings, or "model", that go back to what the card says."""

    settings: Mapping[str, Any] = {}
    model: ModelArchive | None = None
    reset: frozenset[str] = frozenset()

    def applied(self, last: Update | None, station: str, number: int) -> Update:
        settings = {name: value for name, value in (last.settings if last else {}).items() if name not in self.reset}
        model = last.model if last and "model" not in self.reset else None
        return Update(number=number, station=station, settings={**settings, **self.settings}, model=self.model or model)


def archive_path(fleet: Fleet, model: ModelArchive) -> Path:
    return fleet.models / f"{model.id}-{model.sha256[:8]}.zip"


def archive_model(fleet: Fleet, bundle: Path) -> ModelArchive:
    """Keep a copy in the fleet's folder, since each later update to the same stations names it again."""
    manifest, files = read_bundle(bundle)
    content = pack(files | {MANIFEST: (bundle / MANIFEST).read_bytes()})
    model = ModelArchive(id=manifest["sha256"][:12], sha256=hashlib.sha256(content).hexdigest(), size=len(content))
    with atomic_path(archive_path(fleet, model)) as draft:
        draft.write_bytes(content)
    return model


class Pusher:
    """A connection to the fleet's broker, which knows what is retained there of updates and reports."""

    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self._connector = fleet, Connector(fleet.login("technician"), f"push-{secrets.token_hex(4)}")
        self._retained: dict[str, bytes] = {}
        self._answers: list[ReasonCode] = []
        self._connect()

    def close(self) -> None:
        self._client.disconnect()

    def plan(self, stations: Iterable[str], change: Change) -> list[Update]:
        """The next update of each station. A push from a copy of the fleet's folder is built on, not undone."""
        members, public_key = self._fleet.register.stations, self._fleet.public_key
        for station, member in members.items():
            with suppress(Refused):
                found = verify(self._last(station, UPDATE), public_key, station)
                if not member.update or found.number > member.update.number:
                    member.update = found
        number = max((member.update.number for member in members.values() if member.update), default=0)
        # If both the folder and the broker have forgotten, the stations know. But a stolen one could say anything.
        reports = filter(None, (read_report(self._last(station, REPORT)) for station in members))
        number = max([number, *(report.newest for report in reports if report.newest < number + MAX_NUMBER_GAP)])
        return [change.applied(members[station].update, station, number + 1) for station in stations]

    def send(self, updates: list[Update]) -> None:
        fleet, members, key = self._fleet, self._fleet.register.stations, self._fleet.signing_key
        messages = [(topics.topic(update.station, UPDATE), sign(update, key)) for update in updates]
        if any(len(payload) > MAX_UPDATE_BYTES for _, payload in messages):
            raise StationError(f"These settings are too long: an update has at most {MAX_UPDATE_BYTES:,} bytes.")
        self.close()
        self._connect()  # Trying a model out may have taken longer than the broker waits.
        for model in {update.model for update in updates if update.model and not self._runs_model(update)}:
            # One that was pushed from a copy of the folder is at the broker already.
            if (path := archive_path(fleet, model)).exists():
                content = path.read_bytes()
                self._publish([(model.topic(n), content[n * PART_BYTES :][:PART_BYTES]) for n in range(model.parts)])
        before = self._models_in_use()
        for update in updates:
            members[update.station].update = update
        fleet.save()  # First, so that no number is ever signed twice.
        self._publish(messages)
        self._retained |= messages
        for model in before - self._models_in_use():
            self._publish([(model.topic(part), b"") for part in range(model.parts)])

    def status(self, station: str) -> UpdateStatus | None:
        return describe(*(self._last(station, kind).decode(errors="replace") for kind in (UPDATE, REPORT)))

    def wait(self, stations: Iterable[str], seconds: float) -> None:
        """Until each station has taken or refused its update, or the time is up."""
        deadline, waiting = time.monotonic() + seconds, list(stations)
        while waiting and time.monotonic() < deadline:
            if not ((status := self.status(waiting[-1])) and status.pending):
                waiting.pop()
            elif self._client.loop(0.2):
                return

    def _connect(self) -> None:
        self._client = client = self._connector.connect()
        client.on_message = lambda _client, _data, one: self._retained.update({one.topic: bytes(one.payload)})
        client.on_publish = lambda _client, _data, _mid, reason, _properties: self._answers.append(reason)
        client.subscribe([(f"{topics.ROOT}/+/{kind}", 0) for kind in (UPDATE, REPORT)])
        # MQTT marks no end to retained messages, but the broker answers this request after them.
        answered: list[object] = []
        client.on_unsubscribe = lambda *answer: answered.append(answer)
        client.unsubscribe("anuran/none")
        self._loop_until(lambda: bool(answered))

    def _last(self, station: str, kind: str) -> bytes:
        return self._retained.get(topics.topic(station, kind), b"")

    def _runs_model(self, update: Update) -> bool:
        report = read_report(self._last(update.station, REPORT))
        return bool(report and update.model and report.model == update.model.sha256)

    def _models_in_use(self) -> set[ModelArchive]:
        updates = (member.update for member in self._fleet.register.stations.values())
        return {update.model for update in updates if update and update.model}

    def _publish(self, messages: list[tuple[str, bytes]]) -> None:
        self._answers = []
        for topic, payload in messages:
            self._client.publish(topic, payload, qos=1, retain=True)
        self._loop_until(lambda: len(self._answers) == len(messages))
        if refusal := next((answer for answer in self._answers if answer.is_failure), None):
            raise BrokerError(
                f"{self._fleet.register.broker} refuses the update: {refusal}. "
                f"Install {self._fleet.server} on the broker's machine again."
            )

    def _loop_until(self, done: Callable[[], bool]) -> None:
        moved, answers = time.monotonic(), len(self._answers)
        while not done():
            if len(self._answers) > answers:
                moved, answers = time.monotonic(), len(self._answers)
            if self._client.loop(0.2) or time.monotonic() - moved > PATIENCE_SECONDS:
                raise BrokerError(f"Lost the connection to {self._fleet.register.broker}. Run the command again.")
