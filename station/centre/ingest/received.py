"""What the centre knows of each station and of each journal: who is there, what has come and what never will."""

from dataclasses import dataclass, field

from station.centre.ingest.context import Received
from station.protocol.fields import MAX_SEQ, Fields
from station.protocol.health import HEALTH_SECONDS
from station.protocol.ranges import Ranges, include, size, without
from station.protocol.receipts import MAX_RANGES, Receipt
from station.protocol.records import LossRecord


@dataclass
class StationState:
    station: str
    status: str | None = None
    last_heard: float | None = None
    health: Fields = field(default_factory=dict)
    deployment: int | None = None
    untimed: int = 0
    set_aside: int = 0

    @property
    def health_seconds(self) -> float:
        """How often the station reports: more than a minute on a metered link."""
        seconds = self.health.get("interval_s")
        return min(max(seconds, HEALTH_SECONDS), 86_400) if isinstance(seconds, int | float) else HEALTH_SECONDS


@dataclass
class ReceivedRanges:
    """One journal. `dropped` counts records that the station lost before they had a `seq`.

    `earlier` is the last record before a reboot, kept until the station has compared it with its own. A restored card
    can write past the old history's end before it hears the centre, and then agrees with it about the last record.
    """

    station: str
    journal: str
    held: Ranges = field(default_factory=list)
    gone: Ranges = field(default_factory=list)
    sent: int = 0
    dropped: int = 0
    last_time: str | None = None
    boot: str | None = None
    earlier: int | None = None
    earlier_time: str | None = None
    last_heard: float = 0.0

    def accept(self, received: Received) -> bool:
        """Note a record, and say whether it is new."""
        last, seq, record = self.last, received.seq, received.record
        if not include(self.held, seq, seq):
            return False
        if seq > last:
            boot = record.boot or self.boot
            if boot != self.boot and self.last_time and not self.earlier:
                self.earlier, self.earlier_time = last, self.last_time
            self.boot, self.last_time = boot, record.time
        if isinstance(record, LossRecord):
            if record.first_seq and record.last_seq:
                include(self.gone, record.first_seq, min(record.last_seq, seq))
            elif record.reason != "kept":
                self.dropped = min(self.dropped + (record.records or 0), MAX_SEQ)
        return True

    def learn(self, health: Fields) -> None:
        include(self.gone, 1, health.get("first_seq", 1) - 1)
        self.sent = max(self.sent, health.get("last_seq", 0) - health.get("backlog", 0))
        if self.earlier and health.get("confirmed", 0) >= self.earlier:
            self.earlier = self.earlier_time = None

    @property
    def last(self) -> int:
        return self.held[-1][1] if self.held else 0

    @property
    def missing(self) -> Ranges:
        """Sent, not here, and still at the station."""
        return self.outstanding(0)

    def outstanding(self, made: int) -> Ranges:
        """What is missing, and what the station has `made` but not sent."""
        return without([[1, max(self.last, self.sent, made)]], self.held, self.gone)

    @property
    def lost(self) -> Ranges:
        return without(self.gone, self.held)

    @property
    def lost_count(self) -> int:
        return size(self.lost) + self.dropped

    def receipt(self) -> Receipt:
        return Receipt(
            journal=self.journal,
            through=without([[1, MAX_SEQ + 1]], self.held, self.gone)[0][0] - 1,
            missing=[(first, last) for first, last in self.missing[:MAX_RANGES]],
            last=self.last,
            last_time=self.last_time,
            earlier=self.earlier,
            earlier_time=self.earlier_time,
        )
