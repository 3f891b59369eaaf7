"""When, where and with what a record was made, which its station's `clock` and `deployment` records decide."""

from bisect import bisect_right, insort
from collections import defaultdict
from datetime import datetime
from operator import itemgetter
from typing import NamedTuple, Self

from station.link.clock import Corrections, Span
from station.protocol.fields import MAX_SEQ, Fields, timestamp
from station.protocol.nights import zone_of
from station.protocol.records import ClipRecord, ClockRecord, DeploymentRecord, Record, SummaryRecord, from_fields

# Assumed of a model whose station does not say.
FALSE_CLIP_RATE = 0.02

_SEQ = itemgetter(0)


class Received(NamedTuple):
    """A record with its identity. `body` is what was sent, with any fields that this release does not know."""

    station: str
    journal: str
    seq: int
    record: Record
    body: Fields

    @classmethod
    def of(cls, body: Fields) -> Self:
        return cls(body["station"], body["journal"], body["seq"], from_fields(body), body)


class Deployment(NamedTuple):
    """What a station listened with, what for, and where. `false_rates` has one for each of the `labels`."""

    model: str = ""
    labels: tuple[str, ...] = ()
    false_rates: tuple[float, ...] = ()
    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None

    @classmethod
    def of(cls, record: DeploymentRecord) -> Self:
        labels = tuple(sorted(record.labels))
        overall = FALSE_CLIP_RATE if record.false_clip_rate is None else record.false_clip_rate
        rates = tuple((record.false_rates or {}).get(label, overall) for label in labels)
        return cls(record.model or "", labels, rates, record.latitude, record.longitude, record.timezone)

    def false_rate(self, label: str) -> float:
        """The share of background clips that are given this label."""
        return self.false_rates[self.labels.index(label)] if label in self.labels else FALSE_CLIP_RATE


class RecordContext(NamedTuple):
    """`time` is the record's true time in seconds since 1970, or None while nobody knows it."""

    time: float | None
    deployment: Deployment


class History:
    """One station's clock and deployment records, learnt in any order."""

    def __init__(self) -> None:
        self._clocks: dict[str | None, list[Fields]] = defaultdict(list)
        self._corrections: dict[str | None, Corrections] = {}
        self._deployments: dict[tuple[str, str | None], list[tuple[int, Deployment]]] = defaultdict(list)

    def learn(self, received: Received) -> None:
        _, journal, seq, record, body = received
        if isinstance(record, ClockRecord):
            self._clocks[record.boot].append(body)
            self._corrections.pop(record.boot, None)
        elif isinstance(record, DeploymentRecord):
            insort(self._deployments[journal, record.source], (seq, Deployment.of(record)), key=_SEQ)

    def spans(self, boot: str) -> list[Span]:
        return self._corrector(boot).spans(boot)

    def reach(self, deployment: Received) -> tuple[int, int]:
        """The first and last `seq` that a deployment record describes."""
        entries = self._deployments[deployment.journal, deployment.record.source]
        after = bisect_right(entries, deployment.seq, key=_SEQ)
        return deployment.seq if after > 1 else 1, entries[after][0] - 1 if after < len(entries) else MAX_SEQ

    def context(self, received: Received) -> RecordContext:
        body = self._corrector(received.record.boot).apply(received.body)
        known = body.get("time") and body.get("clock_set", True)
        return RecordContext(timestamp(body["time"]) if known else None, self._deployment(received))

    def _corrector(self, boot: str | None) -> Corrections:
        if boot not in self._corrections:
            self._corrections[boot] = Corrections(self._clocks[boot])
        return self._corrections[boot]

    def _deployment(self, received: Received) -> Deployment:
        _, journal, seq, record, _ = received
        entries = self._deployments.get((journal, record.source)) or self._deployments.get((journal, None))
        # Where the first deployment record was lost, the next one is the best guess.
        found = entries[max(0, bisect_right(entries, seq, key=_SEQ) - 1)][1] if entries else Deployment()
        if isinstance(record, ClipRecord | SummaryRecord):
            model = record.model or ""
            labels = tuple(sorted(record.scores if isinstance(record, ClipRecord) else record.positive))
            if (model, labels) != found[:2]:
                rates = map((found if model == found.model else Deployment()).false_rate, labels)
                return found._replace(model=model, labels=labels, false_rates=tuple(rates))
        return found


def local_time(time: float, deployment: Deployment) -> datetime:
    return datetime.fromtimestamp(time, zone_of(deployment.timezone, deployment.longitude))
