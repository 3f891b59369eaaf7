"""What the detector finds, and the JSON form in which it is printed, journalled and published."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

Record = dict[str, Any]

CLIP_SECONDS = 10


@dataclass(frozen=True)
class Call:
    """One vocalisation or, where `chorus` is set, a piece cut from unbroken calling. Times are in seconds."""

    label: str
    start: float
    end: float
    score: float
    peak_hz: int
    snr_db: float
    chorus: bool = False


@dataclass(frozen=True)
class Clip:
    """The vote on up to 10 s of sound.

    `scores` has every label. `votes` counts frames, and `calls` the calls that ended in the clip; both leave out zeros.
    """

    start: float
    end: float
    labels: tuple[str, ...]
    scores: Mapping[str, float]
    votes: Mapping[str, int]
    calls: Mapping[str, int]
    noise_db: float


Detection = Call | Clip


def format_time(time: datetime) -> str:
    """UTC to the millisecond, as in 2027-04-02T21:30:03.210Z."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def as_record(detection: Detection, time: datetime | None, **fields: Any) -> Record:
    """The JSON object for a detection that started at the aware `time`, with further fields after its own."""
    record: Record = {"type": "call" if isinstance(detection, Call) else "clip", **vars(detection)}
    if isinstance(detection, Clip):
        record["labels"] = list(detection.labels)
    return record | {"time": format_time(time) if time else None} | fields
