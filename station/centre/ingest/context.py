"""When, where and with what a record was made, which its station's `clock` and `deployment` records decide."""

from bisect import bisect_right, insort
from collections import defaultdict
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple

from station.link.clock import Corrections, Span
from station.protocol.fields import Fields
from station.protocol.nights import zone_of

# Assumed of a model whose station does not say.
FALSE_CLIP_RATE = 0.02

_SEQ = itemgetter(0)


class Deployment(NamedTuple):
    """What a station listened with, what for, and where."""

    model: str = ""
    labels: tuple[str, ...] = ()
    false_clip_rate: float = FALSE_CLIP_RATE
    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None


class RecordContext(NamedTuple):
    """`time` is the record's true time in seconds since 1970, or None while nobody knows it."""

    time: float | None
    setup: Deployment


class History:
    """One station's clock and deployment records, learnt in any order."""

    def __init__(self) -> None:
        self._clocks: dict[str, list[Fields]] = defaultdict(list)
        self._corrections: dict[str, Corrections] = {}
        self._deployments: dict[tuple[str, str | None], list[tuple[int, Deployment]]] = {}

    def learn(self, record: Fields) -> None:
        if record["type"] == "clock":
            self._clocks[record["boot"]].append(record)
            self._corrections.pop(record["boot"], None)
        elif record["type"] == "deployment":
            rate = record.get("false_clip_rate")
            setup = Deployment(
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

    def reach(self, deployment: Fields) -> tuple[int, int]:
        """The first and last `seq` that a deployment record describes."""
        entries = self._deployments[deployment["journal"], deployment.get("source")]
        after = bisect_right(entries, deployment["seq"], key=_SEQ)
        return deployment["seq"] if after > 1 else 1, entries[after][0] - 1 if after < len(entries) else 2**53

    def place(self, record: Fields) -> RecordContext:
        if "boot" in record:
            record = self._corrector(record["boot"]).apply(record)
        known = record.get("time") and record.get("clock_set", True)
        return RecordContext(datetime.fromisoformat(record["time"]).timestamp() if known else None, self._setup(record))

    def _corrector(self, boot: str) -> Corrections:
        if boot not in self._corrections:
            self._corrections[boot] = Corrections(self._clocks[boot])
        return self._corrections[boot]

    def _setup(self, record: Fields) -> Deployment:
        journal = record["journal"]
        entries = self._deployments.get((journal, record.get("source"))) or self._deployments.get((journal, None))
        # Where the first deployment record was lost, the next one is the best guess.
        setup = entries[max(0, bisect_right(entries, record["seq"], key=_SEQ) - 1)][1] if entries else Deployment()
        if field := {"clip": "scores", "summary": "positive"}.get(record["type"]):
            model, labels = record.get("model") or "", tuple(sorted(record[field]))
            if (model, labels) != setup[:2]:
                rate = setup.false_clip_rate if model == setup.model else FALSE_CLIP_RATE
                return setup._replace(model=model, labels=labels, false_clip_rate=rate)
        return setup


def local_time(time: float, setup: Deployment) -> datetime:
    return datetime.fromtimestamp(time, zone_of(setup.timezone, setup.longitude))
