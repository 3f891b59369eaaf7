"""`clock` records, and the true times that they give to records made on a wrong clock."""

import math
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import pairwise

from station.protocol.fields import Fields, format_time
from station.protocol.records import ClockRecord

Span = tuple[float, float, float]

# A step of less than this share of the time since the clock last moved is a crystal's drift.
_DRIFT = 200e-6
_TOLERANCE_SECONDS = 0.1


def clock_record(boot: str, mono: float, offset: float, clock_set: bool, step: float = 0.0) -> ClockRecord:
    time = format_time(datetime.fromtimestamp(mono + offset, UTC))
    return ClockRecord(
        time=time, boot=boot, mono=round(mono, 3), clock_set=clock_set, offset=round(offset, 3), step=round(step, 3)
    )


class Corrections:
    """The true times that one station's clock records imply, in whatever order they came."""

    def __init__(self, clocks: Iterable[Fields]) -> None:
        boots = defaultdict(list)
        for clock in sorted(clocks, key=lambda clock: clock["mono"]):
            if clock.get("clock_set"):
                boots[clock["boot"]].append(clock)
        self._spans = {boot: _spans(records) for boot, records in boots.items()}
        self._newest_offset = {boot: records[-1]["offset"] for boot, records in boots.items()}

    def spans(self, boot: str) -> list[Span]:
        """(from, to, offset), in order: a record with from <= mono < to was truly made at mono + offset."""
        return self._spans.get(boot, [])

    def apply(self, record: Fields) -> Fields:
        """The record with its true `time` and the stamped one as `recorded_time`, or itself if it needs no change."""
        spans = self.spans(record.get("boot", ""))
        if not spans or "mono" not in record or not record.get("time") or record["type"] == "clock":
            return record
        index = bisect_right(spans, record["mono"], key=lambda span: span[1])
        was_set = record.get("clock_set")
        if index == len(spans) and was_set:
            return record
        true = record["mono"] + (spans[index][2] if index < len(spans) else self._newest_offset[record["boot"]])
        if was_set and abs(true - datetime.fromisoformat(record["time"]).timestamp()) < _TOLERANCE_SECONDS:
            return record
        corrected = format_time(datetime.fromtimestamp(round(true, 3), UTC))
        return record | {"time": corrected, "recorded_time": record["time"], "clock_set": True}


def _spans(clocks: list[Fields]) -> list[Span]:
    """Walk back from the newest reading of a set clock, which is the one to believe."""
    # A restart of the program repeats the offset. That is no new reading.
    readings = clocks[:1] + [b for a, b in pairwise(clocks) if abs(b["offset"] - a["offset"]) >= _TOLERANCE_SECONDS]
    spans = []
    offset = readings[-1]["offset"]
    for later, earlier in pairwise(reversed(readings)):
        step = later["offset"] - earlier["offset"]
        if abs(step) <= _DRIFT * (later["mono"] - earlier["mono"]):
            # Drift builds up after a reading, so it says nothing against that reading or those before it.
            offset -= step
        spans.append((earlier["mono"], later["mono"], offset))
    spans.append((-math.inf, clocks[0]["mono"], offset))
    return spans[::-1]
