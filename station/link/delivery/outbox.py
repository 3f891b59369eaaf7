"""Which journal rows to send next, given what the broker and the centre have said. It knows no socket."""

import json
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable

from station.link.client import backoff
from station.link.journal.journal import Journal, loss_record
from station.link.journal.storage import Progress, Repair, Row, is_damage
from station.protocol.fields import timestamp
from station.protocol.ranges import Ranges, include, within
from station.protocol.receipts import Receipt
from station.protocol.records import Record

TellWriter = Callable[[Record | Progress | Repair], None]

_FETCH = 64
_REFUSED_LIMIT = 20
_ANSWER_SECONDS = 1.0  # For the centre to take in the end of a refill.


class Outbox:
    """Serves one journal id, on the network thread."""

    def __init__(self, journal: Journal, tell_writer: TellWriter) -> None:
        position = self._position = journal.position
        self.id = position.journal
        self.progress = Progress(position.journal, position.acked, position.confirmed)
        self._confirmed = position.confirmed
        self.heard_centre = False
        self._halted = False  # Waiting for the disk thread to replace this journal.
        self._journal = journal
        self._tell_writer = tell_writer
        self._next = position.acked + 1
        self._unacked: set[int] = set()  # First sendings only; a refill does not hold `acked` back.
        self._ready: deque[Row] = deque()
        self._refused: list[Row] = []
        self._retry_at, self._retry_delays = 0.0, backoff(1.0)
        self._unread: Receipt | None = None
        self._wanted: Ranges = []
        self._refill: Ranges = []
        self._refill_from, self._refill_at, self._refill_delays = 0, 0.0, backoff()
        self._refill_repeats = False
        self._expired = 0
        self._hold_until = 0.0

    @property
    def has_refusals(self) -> bool:
        return bool(self._refused)

    @property
    def is_busy(self) -> bool:
        unsent = self.progress.acked < self._journal.position.last
        return bool(unsent or self._halted or self._unread or self._wanted or self._refill)

    @property
    def idle_seconds(self) -> float:
        return 0.1 if self.is_busy or time.monotonic() < self._hold_until else 60

    def begin_connection(self) -> None:
        self._hold_until = time.monotonic() + 3 if self._confirmed and not self.heard_centre else 0

    def is_stuck(self, row: Row) -> bool:
        """Whether this is a refill of a gap that an earlier refill did not close."""
        return self._refill_repeats and row.row not in self._unacked

    def hear(self, receipt: Receipt) -> None:
        if receipt.journal == self.id:
            self._unread = receipt
            self.heard_centre = True

    def take(self) -> Row | None:
        """The next row to publish, which must come back through `acknowledge`, `refuse` or `give_back`."""
        if time.monotonic() < self._hold_until and not self.heard_centre:
            return None
        try:
            return self._take()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            self._halt(Repair(self.id, damage=str(error)))
            return None

    def _halt(self, repair: Repair) -> None:
        self._halted, self.progress = True, Progress()
        self._tell_writer(repair)

    def _take(self) -> Row | None:
        if not self._halted and (position := self._journal.position).journal == self.id:
            self._position = position
            if self._unread:
                self._apply_receipt(self._unread)
        if self._halted or self._unread:
            return None
        if self._refused and time.monotonic() >= self._retry_at:
            self._retry_at = time.monotonic() + next(self._retry_delays)
            return self._refused[0]
        if len(self._refused) >= _REFUSED_LIMIT:
            return None
        if not self._ready:
            self._fetch()
        return self._ready.popleft() if self._ready else None

    def acknowledge(self, row: Row) -> None:
        self._unacked.discard(row.row)
        if row in self._refused:
            self._ready.extendleft(other for other in reversed(self._refused) if other != row)
            self._refused, self._retry_delays = [], backoff(1.0)

    def refuse(self, row: Row) -> None:
        if not self._refused:
            self._retry_at = time.monotonic() + next(self._retry_delays)
        if row not in self._refused:
            self._refused.append(row)

    def give_back(self, rows: Iterable[Row]) -> None:
        """Rows whose fate a broken connection left unknown."""
        self._ready.extendleft(reversed([row for row in rows if row not in self._refused]))

    def repeat_last(self) -> None:
        """Show the centre where the journal ends, in case the broker lost the tail."""
        if not self.is_busy and self._confirmed < self.progress.acked:
            self._refill = [[self.progress.acked] * 2]

    def save_progress(self) -> None:
        progress = Progress(self.id, min(self._unacked, default=self._next) - 1, self._confirmed)
        if progress != self.progress and not self._halted:
            self.progress = progress
            self._tell_writer(progress)

    def _apply_receipt(self, receipt: Receipt) -> None:
        base = self._position.base
        restored = base + max(receipt.through, receipt.last or 0) > self._position.last
        for seq, moment in (receipt.last, receipt.last_time), (receipt.earlier, receipt.earlier_time):
            if seq and moment:
                if (rows := self._journal.read(self.id, base + seq, base + seq)) is None:
                    return
                restored |= any(not _same_time(row, moment) for row in rows)
        self._unread = None
        if restored:
            self._halt(Repair(self.id, missing=receipt.missing))
            return
        self._confirmed = base + min([receipt.through, *(first - 1 for first, _ in receipt.missing)])
        if self._next > base:
            self._next = max(self._next, self._confirmed + 1)
        wanted: Ranges = []
        for first, last in receipt.missing:
            include(wanted, base + first, base + last)
        if self._refill:
            # What the centre lacks behind a running refill may still be on its way.
            self._refill = within(wanted, self._refill[0][0], self._refill[-1][1])
        else:
            self._wanted = wanted
            if wanted and wanted[0][0] != self._refill_from:
                self._refill_at = min(self._refill_at, time.monotonic() + _ANSWER_SECONDS)

    def _fetch(self) -> None:
        if self._wanted and time.monotonic() >= self._refill_at:
            self._plan_refill()
        self._next = max(self._next, self._position.first)
        # Fresh records pass a long refill. A backlog does not, since it would only widen the centre's gaps.
        fresh = self._position.last - self._next + 1
        refill = bool(self._refill) and not 0 < fresh <= _FETCH
        if not refill and fresh <= 0:
            return
        first, end = self._refill[0] if refill else (self._next, self._position.last)
        last = min(end, first + _FETCH - 1)
        if (rows := self._journal.read(self.id, first, last)) is None:
            return
        self._ready.extend(rows)
        if not refill:
            self._next = last + 1
            self._unacked.update(row.row for row in rows)
        elif last < end:
            self._refill[0] = [last + 1, end]
        else:
            del self._refill[0]
            self._refill_at = max(self._refill_at, time.monotonic() + _ANSWER_SECONDS)

    def _plan_refill(self) -> None:
        """The centre repeats itself while a refill is on its way. A gap that will not close is tried ever less."""
        held_from, start = self._position.first, self._wanted[0][0]
        self._refill_repeats = start == self._refill_from
        if not self._refill_repeats:
            self._refill_from, self._refill_delays = start, backoff(2.0, 900.0)
        self._refill_at = time.monotonic() + next(self._refill_delays)
        for first, last in within(self._wanted, self._expired + 1, held_from - 1):
            self._expired = last
            span = {"first_seq": first - self._position.base, "last_seq": last - self._position.base}
            self._tell_writer(loss_record("expired", last - first + 1, **span))
        self._refill, self._wanted = within(self._wanted, held_from, self._next - 1), []


def _same_time(row: Row, theirs: str) -> bool:
    """To the second, which is all that a packed summary carries."""
    ours = json.loads(row.body).get("time")
    return bool(ours) and abs(timestamp(ours) - timestamp(theirs)) <= 1
