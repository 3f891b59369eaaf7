"""Which journal rows to send next, given what the broker and the centre have said. It knows no socket."""

import json
import math
import sqlite3
import time
from collections import deque
from collections.abc import Callable, Iterable

from station.link.client import backoff
from station.link.delivery.refill import Refill
from station.link.journal.journal import Journal
from station.link.journal.storage import Progress, Repair, Row, is_damage
from station.protocol.fields import timestamp
from station.protocol.receipts import Receipt
from station.protocol.records import Record

TellWriter = Callable[[Record | Progress | Repair], None]

_FETCH = 64
_REFUSED_LIMIT = 20
_BUSY_DISK_SECONDS = 0.1


class Outbox:
    """Serves one journal file, on the network thread. With `resend`, it starts from the oldest row that is held."""

    def __init__(self, journal: Journal, tell_writer: TellWriter, live: bool, resend: bool = False) -> None:
        position = self._position = journal.position
        self.file = position.file
        self.refill = Refill(position, tell_writer, live, resend)
        self._next = (position.first - 1 if resend else position.acked) + 1
        self.progress = Progress(self.file, self._next - 1, self.refill.confirmed)
        self._journal = journal
        self._tell_writer = tell_writer
        self._halted = False  # Waiting for the disk thread to replace a damaged file.
        self._unacked: set[int] = set()  # First sendings only; a refill does not hold `acked` back.
        self._ready: deque[Row] = deque()
        self._refused: list[Row] = []
        self._retry_at, self._retry_delays = 0.0, backoff(1.0)
        self._unread: dict[str, tuple[Receipt, bool]] = {}
        self._confirmed_at_start = position.confirmed
        self._compared: set[bool] = set()  # Whether a retained and a fresh receipt have been held against our rows.
        self._forked = ""

    @property
    def has_refusals(self) -> bool:
        return bool(self._refused)

    @property
    def is_busy(self) -> bool:
        return bool(self.progress.acked < self._journal.position.last or self._unread or self.refill.rows)

    @property
    def unsent(self) -> int:
        return self._journal.position.last - self._next + 1 + len(self._ready) + len(self.refill.rows)

    @property
    def idle_seconds(self) -> float:
        """How long the network thread may sleep if nothing wakes it."""
        if self._unread or self.refill.rows or self._next <= self._journal.position.last:
            return _BUSY_DISK_SECONDS
        due = min(self._retry_at if self._refused else math.inf, self.refill.due)
        return max(due - time.monotonic(), _BUSY_DISK_SECONDS)

    def may_pack(self, row: Row) -> bool:
        """A centre that lacks a record in spite of a refill may also lack the deployment that it needs to unpack it."""
        return row.row in self._unacked or not self.refill.is_whole

    def hear(self, receipt: Receipt, retained: bool) -> None:
        if any(stretch.journal == receipt.journal for stretch in reversed(self._journal.position.stretches)):
            self._unread[receipt.journal] = receipt, retained

    def take(self) -> Row | None:
        """The next row to publish, which must come back through `acknowledge`, `refuse` or `give_back`."""
        position = self._journal.position
        if self._halted or position.file != self.file:
            return None
        self._position = position
        try:
            while self._unread and self._apply_receipt(*next(iter(self._unread.values()))):
                del self._unread[next(iter(self._unread))]
            if self._refused and time.monotonic() >= self._retry_at:
                self._retry_at = time.monotonic() + next(self._retry_delays)
                return self._refused[0]
            if len(self._refused) >= _REFUSED_LIMIT:
                return None
            if not self._ready:
                self._fetch()
        except sqlite3.Error as error:
            if not is_damage(error):
                raise
            self.save_progress()
            self._halted, self.progress = True, Progress()
            self._tell_writer(Repair(position.journal, damage=str(error)))
            return None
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

    def save_progress(self) -> None:
        progress = Progress(self.file, min(self._unacked, default=self._next) - 1, self.refill.confirmed)
        if progress != self.progress and not self._halted:
            self.progress = progress
            self._tell_writer(progress)

    def _apply_receipt(self, receipt: Receipt, retained: bool) -> bool:
        """False if it must wait for the disk."""
        position = self._position
        if receipt.journal == position.journal != self._forked:
            forked = max(receipt.through, receipt.last or 0) > position.last_seq
            for seq, moment in (receipt.last, receipt.last_time), (receipt.earlier, receipt.earlier_time):
                if seq and moment and retained not in self._compared:
                    if (rows := self._journal.read(self.file, position.base + seq, position.base + seq)) is None:
                        return False
                    forked |= any(not _same_time(row, moment) for row in rows)
            self._compared.add(retained)
            if forked:
                # A copy that the journal could not tell from itself. The centre keeps both records of a seq.
                self._forked, self._next = position.journal, min(self._next, self._confirmed_at_start + 1)
                self._tell_writer(Repair(position.journal))
        self.refill.hear(receipt, retained, position)
        return True

    def _fetch(self) -> None:
        position, refill = self._position, self.refill
        self._next = max(self._next, position.first)
        refill.plan(position, self._next - 1, self.progress.acked)
        # Fresh records pass a long refill. A backlog does not, since it would only widen the centre's gaps.
        fresh = position.last - self._next + 1
        refilling = bool(refill.rows) and not 0 < fresh <= _FETCH
        if not refilling and fresh <= 0:
            return
        first, end = refill.rows[0] if refilling else (self._next, position.last)
        last = min(end, first + _FETCH - 1)
        if (rows := self._journal.read(self.file, first, last)) is None:
            return
        self._ready.extend(rows)
        if refilling:
            refill.advance(last)
        else:
            self._next = last + 1
            self._unacked.update(row.row for row in rows)
            refill.postpone_question()


def _same_time(row: Row, theirs: str) -> bool:
    """To the second, which is all that a packed summary carries."""
    ours = json.loads(row.body).get("time")
    return bool(ours) and abs(timestamp(ours) - timestamp(theirs)) <= 1
