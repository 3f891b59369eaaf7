"""What the centre knows of each journal: which records have come, which are to come and which never will."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from station.centre.ingest.context import Received
from station.protocol.fields import MAX_SEQ, Fields
from station.protocol.ranges import Ranges, include, size, without
from station.protocol.receipts import MAX_RANGES, Receipt
from station.protocol.records import LossRecord

# A record every second for thirty years. A higher number is something else, such as a time.
HIGHEST_SEQ = 10**9
MAX_GAPS = 1000
_KEPT_BOOTS = 200


@dataclass
class ReceivedRanges:
    """One journal. The station has `made` records up to that `seq`, and a broker has acknowledged up to `sent`.

    `dropped` counts records that the station lost before they had a `seq`, and `reused` those whose `seq` another has.
    `earlier` is the last record before a reboot, kept until the station has compared it with its own. A restored card
    can write past the old history's end before it hears the centre, and then agrees with it about the last record.
    """

    station: str
    journal: str
    held: Ranges = field(default_factory=list)
    gone: Ranges = field(default_factory=list)
    boots: list[str] = field(default_factory=list)
    sent: int = 0
    made: int = 0
    dropped: int = 0
    reused: int = 0
    last_time: str | None = None
    boot: str | None = None
    earlier: int | None = None
    earlier_time: str | None = None
    last_heard: float = 0.0

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(**{one.name: getattr(row, one.name) for one in fields(cls)})

    def row(self) -> dict[str, Any]:
        backlog = size(self._outstanding(self.made))
        return vars(self) | {"records": size(self.held) + self.reused, "backlog": backlog, "lost": self.lost_count}

    def accept(self, received: Received) -> bool:
        """Note a record, and say whether its `seq` is new. Raises ValueError for one that cannot be taken now."""
        last, seq, record = self.last, received.seq, received.record
        if seq > HIGHEST_SEQ:
            raise ValueError(f"seq must count a journal's records from 1, and {seq} is over {HIGHEST_SEQ}")
        if len(self.held) >= MAX_GAPS and self._opens_a_gap(seq) and len(self.missing) >= MAX_GAPS:
            raise ValueError(f"its journal has {MAX_GAPS} gaps already; it will be asked for when they are filled")
        if not include(self.held, seq, seq):
            return False
        if seq > last:
            boot = record.boot or self.boot
            if boot != self.boot and self.last_time and not self.earlier:
                self.earlier, self.earlier_time = last, self.last_time
            self.boot, self.last_time = boot, record.time
        return True

    def _opens_a_gap(self, seq: int) -> bool:
        return seq > 1 and without([[seq - 1, seq + 1]], self.held, self.gone) == [[seq - 1, seq + 1]]

    def note_boot(self, boot: str) -> None:
        self.boots = [*self.boots[1 - _KEPT_BOOTS :], boot]

    def note_loss(self, loss: LossRecord, highest: int) -> None:
        if loss.first_seq and loss.last_seq:
            # Past this limit, health's `first_seq` closes the gap instead.
            if len(self.gone) < MAX_GAPS:
                include(self.gone, loss.first_seq, min(loss.last_seq, highest))
        elif loss.reason != "kept":
            self.dropped = min(self.dropped + (loss.records or 0), MAX_SEQ)

    def learn(self, health: Fields) -> None:
        include(self.gone, 1, health.get("first_seq", 1) - 1)
        self.made = health.get("last_seq", 0)
        self.sent = max(self.sent, self.made - health.get("backlog", 0))
        if self.earlier and health.get("confirmed", 0) >= self.earlier:
            self.earlier = self.earlier_time = None

    @property
    def last(self) -> int:
        return self.held[-1][1] if self.held else 0

    @property
    def missing(self) -> Ranges:
        """Sent, not here, and still at the station."""
        return self._outstanding(0)

    def _outstanding(self, made: int) -> Ranges:
        return without([[1, max(self.last, self.sent, made)]], self.held, self.gone)

    @property
    def lost(self) -> Ranges:
        return without(self.gone, self.held)

    @property
    def lost_count(self) -> int:
        return size(self.lost) + self.dropped

    def receipt(self, clash: bool = False) -> Receipt:
        return Receipt(
            journal=self.journal,
            through=without([[1, MAX_SEQ + 1]], self.held, self.gone)[0][0] - 1,
            missing=[(first, last) for first, last in self.missing[:MAX_RANGES]],
            last=self.last,
            last_time=self.last_time,
            earlier=self.earlier,
            earlier_time=self.earlier_time,
            clash=clash or None,
        )
