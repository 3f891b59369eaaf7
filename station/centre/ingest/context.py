"""When, where and with what a record was made, which its station's other records decide."""

from bisect import bisect_right, insort
from collections import defaultdict
from operator import attrgetter
from typing import NamedTuple, Self

from station.centre.ingest.deployment import Deployment
from station.centre.ingest.passes import HEARD, Pass, Recording, recording_of
from station.link.clock import Corrections, Span
from station.protocol.fields import MAX_SEQ, Fields, timestamp
from station.protocol.records import (
    CallRecord,
    ClipRecord,
    ClockRecord,
    DeploymentRecord,
    Record,
    SummaryRecord,
    call_id,
    from_fields,
)

# A file's time comes from a recorder's clock and is read on a laptop. Either may be wrong by months.
_FURTHEST_AHEAD_SECONDS = 366 * 86_400


class Received(NamedTuple):
    """A record with its identity. `body` is what was sent, with any fields that this release does not know.

    `at` is when it reached the centre.
    """

    station: str
    journal: str
    seq: int
    record: Record
    body: Fields
    at: float | None = None

    @classmethod
    def of(cls, body: Fields, at: float | None = None) -> Self:
        return cls(body["station"], body["journal"], body["seq"], from_fields(body), body, at)


class RecordContext(NamedTuple):
    """`time` is the record's true time in seconds since 1970, or None while nobody knows it."""

    time: float | None
    deployment: Deployment


class _Announcement(NamedTuple):
    seq: int
    mono: float
    deployment: Deployment


_SEQ = attrgetter("seq")


def id_of(call: CallRecord) -> str:
    """Release 0.1 gave its calls no id."""
    if call.id or call.source:
        return call.id or call_id(call.source or "", call.label, call.start)
    return call_id(f"{call.boot} {call.mono} {call.time}", call.label, call.start)


def labels_of(record: Record) -> tuple[str, ...] | None:
    """The labels that were listened for, if this type of record names them."""
    if isinstance(record, ClipRecord):
        return tuple(record.scores)
    if isinstance(record, SummaryRecord):
        return tuple(record.positive)
    return record.labels if isinstance(record, DeploymentRecord) else None


class History:
    """One station's clocks, deployments and passes over recordings, learnt in any order."""

    def __init__(self) -> None:
        self.recordings: dict[str, Recording] = defaultdict(Recording)
        self._clocks: dict[str | None, list[Fields]] = defaultdict(list)
        self._corrections: dict[str | None, Corrections] = {}
        # Two copies of a card share a journal's id, and each has its own boots.
        self._by_boot: dict[str | None, dict[str, list[_Announcement]]] = defaultdict(lambda: defaultdict(list))
        self._by_journal: dict[str, list[_Announcement]] = defaultdict(list)

    def learn(self, received: Received) -> None:
        record = received.record
        if recording := recording_of(record):
            self.recordings[recording].learn(record)
        elif isinstance(record, ClockRecord):
            self._clocks[record.boot].append(
                received.body | {"received": received.at} if received.at else received.body
            )
            self._corrections.pop(record.boot, None)
        elif isinstance(record, DeploymentRecord):
            announcement = _Announcement(received.seq, record.mono or 0, Deployment.of(record))
            insort(self._by_journal[received.journal], announcement, key=_SEQ)
            if record.boot:
                insort(self._by_boot[record.boot][received.journal], announcement, key=_SEQ)

    def spans(self, boot: str) -> list[Span]:
        return self._corrector(boot).spans(boot)

    def reach(self, deployment: Received, boot: str | None = None) -> tuple[int, int]:
        """The first and last `seq` that a live deployment record describes, in its journal or in its boot."""
        entries = (self._by_boot[boot] if boot else self._by_journal)[deployment.journal]
        after = bisect_right(entries, deployment.seq, key=_SEQ)
        return deployment.seq if after > 1 else 1, entries[after].seq - 1 if after < len(entries) else MAX_SEQ

    def context(self, received: Received) -> RecordContext:
        """Where a later pass has replaced some of a clip's species, its deployment has only the others."""
        record, one = received.record, self._pass(received.record)
        deployment = one.deployment if one and one.deployment.labels else self._announced(received)
        if one and one.deployment.site:
            deployment = deployment._replace(site=one.deployment.site)
        if (labels := labels_of(record)) is not None:
            deployment = deployment.listening_for(set(labels), record.model or "")
        if one and one.replaced and (left := list(filter(one.counts_for, deployment.labels))):
            deployment = deployment.listening_for(left, deployment.model)
        return RecordContext(self._time(received), deployment)

    def counts(self, received: Received) -> bool:
        """False for what a better pass over the same recording has replaced."""
        record, one = received.record, self._pass(received.record)
        if one is None or record.type not in HEARD:
            return True
        return one.counts_for(record.label) if isinstance(record, CallRecord) else one.counted

    def _pass(self, record: Record) -> Pass | None:
        recording = recording_of(record)
        return self.recordings[recording].passes.get(record.replay or "") if recording else None

    def _time(self, received: Received) -> float | None:
        body, record = received.body, received.record
        if not record.source:
            body = self._corrector(record.boot).apply(body, received.at)
        if not body.get("time") or body.get("clock_set") is False:
            return None
        time = timestamp(body["time"])
        return None if received.at and time > received.at + _FURTHEST_AHEAD_SECONDS else time

    def _corrector(self, boot: str | None) -> Corrections:
        if boot not in self._corrections:
            self._corrections[boot] = Corrections(self._clocks[boot])
        return self._corrections[boot]

    def _announced(self, received: Received) -> Deployment:
        """Where the first deployment record was lost, the next one is the best guess."""
        record = received.record
        of_boot = self._by_boot.get(record.boot, {})
        if entries := of_boot.get(received.journal) or self._by_journal.get(received.journal):
            return entries[max(0, bisect_right(entries, received.seq, key=_SEQ) - 1)].deployment
        # An excerpt's call is in no journal.
        entries = sorted((entry for entries in of_boot.values() for entry in entries), key=attrgetter("mono", "seq"))
        before = [entry for entry in entries if entry.mono <= (record.mono or 0)]
        return (before[-1] if before else entries[0]).deployment if entries else Deployment()
