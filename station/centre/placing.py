"""When, where and with what a record was made, which its station's `clock` and `deployment` records decide."""

import re
from bisect import bisect_right, insort
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from operator import itemgetter
from typing import NamedTuple
from zoneinfo import ZoneInfo

from station.detect.records import Record
from station.link.clock import Corrections, Span

# Assumed of a model whose station does not say.
FALSE_CLIP_RATE = 0.02

_SEQ = itemgetter(0)


class Setup(NamedTuple):
    """What a station listened with, what for, and where."""

    model: str = ""
    labels: tuple[str, ...] = ()
    false_clip_rate: float = FALSE_CLIP_RATE
    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None


class Place(NamedTuple):
    """`time` is the record's true time in seconds since 1970, or None while nobody knows it."""

    time: float | None
    setup: Setup


class History:
    """One station's clock and deployment records, learnt in any order."""

    def __init__(self) -> None:
        self._clocks: dict[str, list[Record]] = defaultdict(list)
        self._corrections: dict[str, Corrections] = {}
        self._deployments: dict[tuple[str, str | None], list[tuple[int, Setup]]] = {}

    def learn(self, record: Record) -> None:
        if record["type"] == "clock":
            self._clocks[record["boot"]].append(record)
            self._corrections.pop(record["boot"], None)
        elif record["type"] == "deployment":
            rate = record.get("false_clip_rate")
            setup = Setup(
                record.get("model") or "",
                tuple(sorted(record["labels"])),
                FALSE_CLIP_RATE if rate is None else rate,
                record.get("latitude"),
                record.get("longitude"),
                record.get("timezone"),
            )
            earlier = self._deployments.setdefault((record["journal"], record.get("source")), [])
            insort(earlier, (record["seq"], setup), key=_SEQ)

    def spans(self, boot: str) -> list[Span]:
        return self._corrector(boot).spans(boot)

    def reach(self, deployment: Record) -> tuple[int, int]:
        """The first and last `seq` that a deployment record describes."""
        entries = self._deployments[deployment["journal"], deployment.get("source")]
        after = bisect_right(entries, deployment["seq"], key=_SEQ)
        return deployment["seq"] if after > 1 else 1, entries[after][0] - 1 if after < len(entries) else 2**53

    def place(self, record: Record) -> Place:
        if "boot" in record:
            record = self._corrector(record["boot"]).apply(record)
        known = record.get("time") and record.get("clock_set", True)
        return Place(datetime.fromisoformat(record["time"]).timestamp() if known else None, self._setup(record))

    def _corrector(self, boot: str) -> Corrections:
        if boot not in self._corrections:
            self._corrections[boot] = Corrections(self._clocks[boot])
        return self._corrections[boot]

    def _setup(self, record: Record) -> Setup:
        journal = record["journal"]
        entries = self._deployments.get((journal, record.get("source"))) or self._deployments.get((journal, None))
        # Where the first deployment record was lost, the next one is the best guess.
        setup = entries[max(0, bisect_right(entries, record["seq"], key=_SEQ) - 1)][1] if entries else Setup()
        if field := {"clip": "scores", "summary": "positive"}.get(record["type"]):
            model, labels = record.get("model") or "", tuple(sorted(record[field]))
            if (model, labels) != setup[:2]:
                rate = setup.false_clip_rate if model == setup.model else FALSE_CLIP_RATE
                return setup._replace(model=model, labels=labels, false_clip_rate=rate)
        return setup


@lru_cache(maxsize=4096)
def zone_of(name: str | None, longitude: float | None) -> tzinfo:
    """The named zone or offset; failing that, solar time to the nearest hour; failing that, UTC."""
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", name or ""):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name or "")
    return UTC if longitude is None else timezone(timedelta(hours=round(longitude / 15)))


def local_time(time: float, setup: Setup) -> datetime:
    return datetime.fromtimestamp(time, zone_of(setup.timezone, setup.longitude))


def night_of(local: datetime) -> date:
    """A night runs from noon to noon, and has the date of its evening."""
    return local.date() if local.hour >= 12 else local.date() - timedelta(days=1)
