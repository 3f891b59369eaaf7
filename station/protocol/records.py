"""Every type of record. JSON, CBOR, validation and CSV columns follow from these fields.

docs/reference/protocol.md says what each field means. Times are in seconds unless they are UTC text.
"""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

from station.protocol.fields import (
    Count,
    Fields,
    Id,
    Latitude,
    Longitude,
    Name,
    Score,
    Seconds,
    Seq,
    Text,
    Time,
    Total,
    timestamp,
)

if TYPE_CHECKING:
    from pydantic import TypeAdapter

CLIP_SECONDS = 10

# A clip names a label up to four times, and must fit in one message. A label must also fit in a file's name.
MAX_LABELS = 500
MAX_LABEL_BYTES = 200
MAX_BYTES_OF_LABELS = 10_000


@dataclass(frozen=True)
class Call:
    """One vocalisation or, where `chorus` is set, a piece cut from unbroken calling."""

    label: Name
    start: Seconds
    end: Seconds
    score: Score
    peak_hz: Count | None = None
    snr_db: float | None = None
    chorus: bool = False
    id: Id | None = None
    time: Time | None = None


@dataclass(frozen=True)
class Clip:
    """The vote on up to 10 s of sound.

    `scores` has every label. `votes` counts frames, and `calls` the calls that ended in the clip; both leave out zeros.
    """

    start: Seconds
    end: Seconds
    labels: tuple[Name, ...]
    scores: Mapping[Name, Score]
    votes: Mapping[Name, Count] = field(default_factory=dict)
    calls: Mapping[Name, Count] = field(default_factory=dict)
    noise_db: float | None = None
    time: Time | None = None

    @property
    def seconds(self) -> float:
        """How long was listened: the last clip of a stream is short."""
        return min(max(self.end - self.start, 0), CLIP_SECONDS)


Detection = Call | Clip


def check_labels(labels: Collection[str]) -> None:
    """Raises ValueError unless records with these labels can be sent and stored."""
    sizes = {label: len(json.dumps(label, ensure_ascii=False).encode(errors="replace")) - 2 for label in labels}
    for label, size in sizes.items():
        if not 0 < size <= MAX_LABEL_BYTES or re.search(r"[\x00-\x1f\ud800-\udfff]", label):
            raise ValueError(f"the label {label[:60]!r} must be one line of 1 to {MAX_LABEL_BYTES} bytes")
    if len(sizes) > MAX_LABELS or sum(sizes.values()) > MAX_BYTES_OF_LABELS:
        raise ValueError(
            f"its {len(sizes):,} labels take {sum(sizes.values()):,} bytes, "
            f"and a record holds at most {MAX_LABELS} labels in {MAX_BYTES_OF_LABELS:,} bytes"
        )


def call_id(stream: str, label: str, start: float) -> str:
    """The same each time that this call is found in this stream of sound, so that its review outlasts a replay."""
    return hashlib.blake2b(f"{stream}\n{label}\n{start:.3f}".encode(errors="replace"), digest_size=8).hexdigest()


@dataclass(frozen=True, kw_only=True)
class Record:
    """What every record can carry. The journal adds `station`, `journal` and `seq`."""

    type: ClassVar[str]
    nulls: ClassVar[tuple[str, ...]] = ("time",)  # Written as null where unknown. Other unknown fields are left out.
    needs: ClassVar[tuple[str, ...]] = ()  # Optional on other types, and required on this one.
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    time: Time | None = None
    model: Name | None = None
    boot: Id | None = None
    mono: Seconds | None = None
    clock_set: bool | None = None
    latitude: Latitude | None = None
    longitude: Longitude | None = None
    serial: Text | None = None
    file: Text | None = None
    replay: Id | None = None
    source: Name | None = None
    station: str | None = None
    journal: Id | None = None
    seq: Seq | None = None


@dataclass(frozen=True, kw_only=True)
class CallRecord(Record, Call):
    type = "call"


@dataclass(frozen=True, kw_only=True)
class ClipRecord(Record, Clip):
    type = "clip"

    temperature_c: float | None = None
    inside_temperature_c: float | None = None


@dataclass(frozen=True, kw_only=True)
class SummaryRecord(Record):
    """Stands for the clips of one period.

    For each label with positive clips, `best` is their highest score, and `bands` counts them as `count_bands` does.
    """

    type = "summary"

    seconds: Count
    listened: Count
    clips: Count
    positive: Mapping[Name, Count]
    calls: Mapping[Name, Count]
    best: Mapping[Name, Score] | None = None
    bands: Mapping[Name, tuple[Count, ...]] | None = None
    noise_db: float | None = None
    temperature_c: float | None = None


@dataclass(frozen=True, kw_only=True)
class ClockRecord(Record):
    """From `mono` on, the clock reads monotonic time plus `offset`, in seconds since 1970."""

    type = "clock"
    needs = ("boot", "mono")

    offset: Seconds
    step: float = 0.0


@dataclass(frozen=True, kw_only=True)
class DeploymentRecord(Record):
    """Where a station listens, for what, and how often its model is wrong.

    `false_clip_rate` is the share of background clips that get any label, and `false_rates` that share for each.
    On a replayed recording, `seconds` is its length.
    """

    type = "deployment"
    nulls = ("time", "latitude", "longitude", "timezone", "false_clip_rate")

    labels: tuple[Name, ...]
    timezone: Name | None = None
    false_clip_rate: Score | None = None
    false_rates: Mapping[Name, Score] | None = None
    thresholds: Mapping[Name, Score] | None = None
    site: Name | None = None
    seconds: Seconds | None = None


@dataclass(frozen=True, kw_only=True)
class ReplayRecord(Record):
    """Closes a pass over one recording, which held `records` calls and clips."""

    type = "replay"
    needs = ("source", "replay")

    records: Count
    finished: Time


@dataclass(frozen=True, kw_only=True)
class LossRecord(Record):
    type = "loss"
    nulls = ("time", "records")

    reason: Id
    records: Total | None
    first_seq: Seq | None = None
    last_seq: Seq | None = None
    lost_journal: Id | None = None  # The id that those two refer to, if it is not this record's own.


@dataclass(frozen=True, kw_only=True)
class UnknownRecord(Record):
    """Of a type from a later release. It is stored and numbered like any other."""

    type = "unknown"


Detected = CallRecord | ClipRecord
TYPES: dict[str, type] = {kind.type: kind for kind in Record.__subclasses__()}


def as_record(detection: Detection, **context: Any) -> Detected:
    """The detection with its `time`, `model` and whatever else is known of where it was made."""
    kind = CallRecord if isinstance(detection, Call) else ClipRecord
    return kind(**vars(detection) | context)


def as_fields(record: Record) -> Fields:
    """The record as a JSON object."""
    known = {name: value for name, value in vars(record).items() if value is not None or name in record.nulls}
    if "labels" in known:
        known["labels"] = list(known["labels"])
    if "bands" in known:
        known["bands"] = {label: list(counts) for label, counts in known["bands"].items()}
    return {"type": record.type, **known}


def from_fields(values: Fields) -> Record:
    """The record in a JSON object, less the fields that this release does not know. Raises ValueError."""
    return validator(TYPES.get(values["type"], UnknownRecord)).validate_python(values)


def is_same(one: Fields, other: Fields) -> bool:
    """Whether two messages under one `seq` are one record. Packing rounds a live clip or summary."""
    kind = one["type"]
    if kind not in ("clip", "summary") or "source" in one or not (one.get("time") and other.get("time")):
        return one == other
    if abs(timestamp(one["time"]) - timestamp(other["time"])) > (1 if kind == "summary" else 0.002):
        return False
    if any(one.get(name) != other.get(name) for name in ("type", "source", "boot", "model")):
        return False
    if kind == "summary":  # A restored card ends its open summary again, at another length.
        return True
    scores, others = one["scores"], other["scores"]
    same_counts = all(Counter(one.get(name)) == Counter(other.get(name)) for name in ("labels", "votes", "calls"))
    return (
        same_counts
        and scores.keys() == others.keys()
        and all(abs(scores[label] - others[label]) < 0.0051 for label in scores)
    )


@cache
def validator(kind: type) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter  # Slow to import, and a replay has no use for it.

    return TypeAdapter(kind)


def columns(*kinds: type) -> tuple[str, ...]:
    """The fields of these types that fit in one cell of a table."""
    every = (one for kind in kinds for one in fields(kind))
    return tuple(dict.fromkeys(one.name for one in every if not _is_by_label(one.type)))


def columns_by_label(*kinds: type) -> tuple[str, ...]:
    """The fields of these types that take a column for each label."""
    return tuple(dict.fromkeys(one.name for kind in kinds for one in fields(kind) if _is_by_label(one.type)))


def _is_by_label(annotation: Any) -> bool:
    return any(
        getattr(part, "__origin__", None) is Mapping for part in (annotation, *getattr(annotation, "__args__", ()))
    )
