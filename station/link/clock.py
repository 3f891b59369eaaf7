"""`clock` records, and the true times that they give to records made on a wrong clock."""

import math
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime
from itertools import pairwise

from station.protocol.fields import Fields, format_time, timestamp
from station.protocol.records import ClockRecord

Span = tuple[float, float, float]

# A step of less than this share of the time since the clock last moved is a crystal's drift.
_DRIFT = 200e-6
_TOLERANCE_SECONDS = 0.1
_PROMPT_SECONDS = 120.0  # A reading that is this close to the centre's clock on arrival was right.
_DAY = 86_400
_EARLIEST = datetime(2020, 1, 1, tzinfo=UTC).timestamp()


def is_possible(seconds: float, now: float | None = None) -> bool:
    """Whether a live station can have made a record at this time, given that it had arrived by `now`.

    Without `now` there is only this machine's clock to go by, which may itself be years behind.
    """
    return _EARLIEST <= seconds <= (time.time() + 5 * 365 * _DAY if now is None else now + _DAY)


def clock_record(boot: str, mono: float, offset: float, clock_set: bool, step: float = 0.0) -> ClockRecord:
    stamp = format_time(datetime.fromtimestamp(mono + offset, UTC))
    return ClockRecord(
        time=stamp, boot=boot, mono=round(mono, 3), clock_set=clock_set, offset=round(offset, 3), step=round(step, 3)
    )


class Corrections:
    """The true times that one station's clock records imply, in whatever order they came.

    A clock record may have `received`, the reader's own time of its arrival in seconds since 1970. That decides which
    side of a step was right. `now` stands in where it has none.
    """

    def __init__(self, clocks: Iterable[Fields], now: float | None = None) -> None:
        boots = defaultdict(list)
        for clock in sorted(clocks, key=lambda clock: clock["mono"]):
            if clock.get("clock_set"):
                boots[clock["boot"]].append(clock)
        self._now = now
        self._spans: dict[str, list[Span]] = {}
        self._newest_offset: dict[str, float] = {}
        for boot, readings in boots.items():
            if believed := _believed(readings, now):
                spans = self._spans[boot] = _spans(believed)
                self._newest_offset[boot] = believed[-1]["offset"]
                # What was stamped after a reading that is not believed needs mending, until the next one that is.
                kept = set(map(id, believed))
                doubted = max((one["mono"] for one in readings if id(one) not in kept), default=-math.inf)
                if doubted >= spans[-1][1]:
                    end = next((one["mono"] for one in believed if one["mono"] > doubted), math.inf)
                    spans.append((spans[-1][1], end, believed[-1]["offset"]))

    def spans(self, boot: str) -> list[Span]:
        """(from, to, offset), in order: a record with from <= mono < to was truly made at mono + offset."""
        return self._spans.get(boot, [])

    def apply(self, record: Fields, now: float | None = None) -> Fields:
        """The record with its true `time` and the stamped one as `recorded_time`, or itself if it needs no change.

        A live record whose time cannot be right, and cannot be mended, comes back with `clock_set` false.
        """
        if "mono" not in record or not record.get("time") or record["type"] == "clock":
            return record
        spans, stamped, was_set = self.spans(record.get("boot", "")), timestamp(record["time"]), record.get("clock_set")
        index = bisect_right(spans, record["mono"], key=lambda span: span[1])
        true = stamped
        if index < len(spans) or (spans and not was_set):
            true = record["mono"] + (spans[index][2] if index < len(spans) else self._newest_offset[record["boot"]])
        elif not was_set:
            return record
        if not is_possible(true, now or self._now):
            return record | {"clock_set": False}
        if was_set and abs(true - stamped) < _TOLERANCE_SECONDS:
            return record
        corrected = format_time(datetime.fromtimestamp(round(true, 3), UTC))
        return record | {"time": corrected, "recorded_time": record["time"], "clock_set": True}


def _believed(readings: list[Fields], now: float | None) -> list[Fields]:
    """The readings that can be right. After one that the centre's clock bore out, only those near it can."""
    possible = [one for one in readings if is_possible(one["mono"] + one["offset"], one.get("received", now))]
    # A reading from the future stands only if there is no other: the centre's clock may be the one that is behind.
    possible = [one for one in possible if not _ahead(one) > _PROMPT_SECONDS] or possible
    believed, proven = [], None
    for one in possible:
        if abs(_ahead(one)) <= _PROMPT_SECONDS:
            proven = one
        elif proven and abs(one["offset"] - proven["offset"]) > 2 * _PROMPT_SECONDS + _DRIFT * (
            one["mono"] - proven["mono"]
        ):
            continue
        believed.append(one)
    return believed


def _ahead(reading: Fields) -> float:
    """Seconds by which a reading was ahead of the centre's clock on arrival, or NaN."""
    return reading["mono"] + reading["offset"] - reading.get("received", math.nan)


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
