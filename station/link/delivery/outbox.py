"""Which journal rows to send next, given what the broker and the centre have said. It knows no socket."""

import json
import time
from collections import deque
from collections.abc import Iterable
from datetime import datetime

from station.link.client import backoff
from station.link.journal.journal import Journal, loss_record
from station.link.journal.storage import JournalPosition, Row
from station.link.journal.writer import Writer
from station.link.wire import Receipt

_FETCH = 64
_REFUSED_LIMIT = 20
_ANSWER_SECONDS = 1.0  # For the centre to take in the end of a refill.


class Outbox:
    """Serves one journal id, on the network thread. Other threads may read its numbers."""

    def __init__(self, journal: Journal, writer: Writer, marks: JournalPosition) -> None:
        self.id = marks.journal
        self.acked = marks.acked
        self.confirmed = marks.confirmed
        self.heard_centre = False
        self.halted = False  # Waiting for the disk thread to replace this journal.
        self._journal = journal
        self._writer = writer
        self._marks = marks
        self._next = marks.acked + 1
        self._unacked: set[int] = set()  # First sendings only; a refill does not hold `acked` back.
        self._ready: deque[Row] = deque()
        self._refused: list[Row] = []
        self._retry_at, self._retry_delays = 0.0, backoff(1.0)
        self._unread: Receipt | None = None
        self._wanted: list[tuple[int, int]] = []
        self._refill: deque[tuple[int, int]] = deque()
        self._refill_from, self._refill_at, self._refill_delays = 0, 0.0, backoff()
        self._refill_repeats = False
        self._expired = 0

    @property
    def has_refusals(self) -> bool:
        return bool(self._refused)

    @property
    def refilling(self) -> bool:
        return bool(self._unread or self._wanted or self._refill)

    def is_stuck(self, row: Row) -> bool:
        """Whether this is a refill of a gap that an earlier refill did not close."""
        return self._refill_repeats and row.row not in self._unacked

    def hear(self, stored: Receipt) -> None:
        if stored.journal == self.id:
            self._unread = stored
            self.heard_centre = True

    def take(self) -> Row | None:
        """The next row to publish, which must come back through `acknowledge`, `refuse` or `give_back`."""
        if self._unread or not self._ready:
            self._update()
        if self.halted or self._unread:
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
        if not self.refilling and self.confirmed < self.acked == self._marks.last:
            self._refill.append((self.acked, self.acked))

    def save_progress(self) -> None:
        self.acked = min(self._unacked, default=self._next) - 1
        self._writer.note_progress(self.id, self.acked, self.confirmed)

    def _update(self) -> None:
        marks = self._journal.marks
        if marks and marks.journal == self.id and not self.halted:
            self._marks = marks
            if self._unread:
                self._apply_receipt(self._unread)

    def _apply_receipt(self, stored: Receipt) -> None:
        base = self._marks.base
        restored = base + max(stored.through, stored.last or 0) > self._marks.last
        for seq, moment in (stored.last, stored.last_time), (stored.earlier, stored.earlier_time):
            if seq and moment:
                if (rows := self._journal.read(self.id, base + seq, base + seq)) is None:
                    return
                restored |= any(not _same_time(row, moment) for row in rows)
        self._unread = None
        if restored:
            self.halted = True
            self._writer.repair(self.id, lambda: self._journal.renumber(stored.missing))
            return
        self.confirmed = base + min([stored.through, *(first - 1 for first, _ in stored.missing)])
        if self._next > base:
            self._next = max(self._next, self.confirmed + 1)
        wanted = _merged((base + first, base + end) for first, end in stored.missing)
        if self._refill:
            # What the centre lacks behind a running refill may still be on its way.
            self._refill = _clipped(wanted, self._refill[0][0], self._refill[-1][1])
        else:
            self._wanted = wanted
            if wanted and wanted[0][0] != self._refill_from:
                self._refill_at = min(self._refill_at, time.monotonic() + _ANSWER_SECONDS)

    def _fetch(self) -> None:
        if self._wanted and time.monotonic() >= self._refill_at:
            self._plan_refill()
        self._next = max(self._next, self._marks.first)
        # Fresh records pass a long refill. A backlog does not, since it would only widen the centre's gaps.
        fresh = self._marks.last - self._next + 1
        refill = bool(self._refill) and not 0 < fresh <= _FETCH
        if not refill and fresh <= 0:
            return
        first, end = self._refill[0] if refill else (self._next, self._marks.last)
        last = min(end, first + _FETCH - 1)
        if (rows := self._journal.read(self.id, first, last)) is None:
            return
        self._ready.extend(rows)
        if not refill:
            self._next = last + 1
            self._unacked.update(row.row for row in rows)
        elif last < end:
            self._refill[0] = (last + 1, end)
        else:
            self._refill.popleft()
            self._refill_at = max(self._refill_at, time.monotonic() + _ANSWER_SECONDS)

    def _plan_refill(self) -> None:
        """The centre repeats itself while a refill is on its way. A gap that will not close is tried ever less."""
        held_from, start = self._marks.first, self._wanted[0][0]
        self._refill_repeats = start == self._refill_from
        if not self._refill_repeats:
            self._refill_from, self._refill_delays = start, backoff(2.0, 900.0)
        self._refill_at = time.monotonic() + next(self._refill_delays)
        for first, last in _clipped(self._wanted, self._expired + 1, held_from - 1):
            self._expired = last
            span = {"first_seq": first - self._marks.base, "last_seq": last - self._marks.base}
            self._writer.put(loss_record("expired", last - first + 1, **span))
        self._refill, self._wanted = _clipped(self._wanted, held_from, self._next - 1), []


def _clipped(ranges: Iterable[tuple[int, int]], low: int, high: int) -> deque[tuple[int, int]]:
    return deque((max(first, low), min(last, high)) for first, last in ranges if max(first, low) <= min(last, high))


def _merged(ranges: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    merged: list[tuple[int, int]] = []
    for first, last in sorted(ranges):
        if merged and first <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(last, merged[-1][1]))
        else:
            merged.append((first, last))
    return merged


def _same_time(row: Row, theirs: str) -> bool:
    """To the second, which is all that a packed summary carries."""
    ours = json.loads(row.body).get("time")
    return bool(ours) and abs((datetime.fromisoformat(ours) - datetime.fromisoformat(theirs)).total_seconds()) <= 1
