"""What the centre has confirmed, and which rows to send again, over all the ids that a journal has had."""

import math
import time
from collections.abc import Callable

from station.link.client import backoff
from station.link.journal.numbering import lost_range
from station.link.journal.storage import JournalPosition, Stretch
from station.protocol.ranges import Ranges, include, within, without
from station.protocol.receipts import Receipt
from station.protocol.records import Record

CENTRE_SECONDS = 3.0  # How long the centre may take to answer.
_INTAKE_SECONDS = 1.0  # For the centre to take in the end of a refill.


class Refill:
    """`rows` are those to send again now. The centre has every row up to `confirmed`.

    Health tells the centre where the current id ends. For an earlier id, and for a replay, which sends no health, the
    station asks by sending the id's last record again: the centre answers any record with a receipt for its id.

    A centre that has lost its database shows it by holding less of an id than it did. So its word on earlier ids
    counts only once it has confirmed some of the current one, which it goes on reporting.
    """

    def __init__(self, position: JournalPosition, send: Callable[[Record], None], live: bool, resend: bool) -> None:
        self.rows: Ranges = []
        self.is_whole = False  # Whether `rows` must not be packed.
        self.confirmed = 0 if resend else position.confirmed
        self.heard_centre = False
        self.through = {position.journal: max(self.confirmed - position.base, 0)}
        self._send = send
        self._live = live
        self._missing: dict[str, Ranges] = {}  # In seq, as is `_expired`.
        self._expired: dict[str, Ranges] = {}
        self._running: set[str] = set()
        self._gap_starts: dict[str, int] = {}
        self._refill_at, self._refill_delays = 0.0, backoff()
        self._may_ask = position.confirmed > 0
        self._ask_afresh(position)

    @property
    def due(self) -> float:
        """When `plan` may next have something to do."""
        return min(self._refill_at if self._missing else math.inf, self._ask_at if self._may_ask else math.inf)

    def hear(self, receipt: Receipt, retained: bool, position: JournalPosition) -> None:
        journal, stretches = receipt.journal, position.stretches
        own = [stretch for stretch in stretches if stretch.journal == journal]
        self.heard_centre = self._may_ask = True
        # What the broker retains for an earlier id may date from before the centre lost its database.
        if journal == position.journal or not retained:
            self._confirm(own, min([receipt.through, *(first - 1 for first, _ in receipt.missing)]), position)
        missing: Ranges = []
        for first, last in receipt.missing:
            include(missing, first, last)
        # What is gone has been answered. Counted as a gap that will not close, it would slow every other refill.
        missing = without(missing, self._expired.get(journal, []))
        if self.rows and journal in self._running:
            # What the centre lacks behind a running refill may still be on its way.
            self.rows = without(self.rows, without([[one.first, one.last] for one in own], _rows(own, missing)))
        elif missing:
            self._missing[journal] = missing
            if missing[0][0] != self._gap_starts.get(journal):
                self._refill_at = min(self._refill_at, time.monotonic() + _INTAKE_SECONDS)
        else:
            self._missing.pop(journal, None)

    def plan(self, position: JournalPosition, sent: int, acked: int) -> None:
        """Fill `rows` if it is time, given the rows up to which all were sent, and acknowledged."""
        now = time.monotonic()
        if not self.rows and self._missing and now >= self._refill_at:
            self._plan_refill(position, sent)
        # A known gap must not put the question off: the records that would close it may lie in a lost tail.
        if not self.rows and self._may_ask and now >= self._ask_at:
            self._plan_question(position, acked)

    def advance(self, last: int) -> None:
        """The rows up to this one are on their way."""
        self.rows[0][0] = last + 1
        if last >= self.rows[0][1]:
            del self.rows[0]
            self._refill_at = max(self._refill_at, time.monotonic() + _INTAKE_SECONDS)

    def postpone_question(self) -> None:
        """Fresh records bring an answer of their own."""
        if not self._live:
            self._ask_delays = backoff(CENTRE_SECONDS, 900.0)
            self._ask_at = time.monotonic() + next(self._ask_delays)
            self._may_ask = self.heard_centre or self.confirmed > 0

    def _is_watched(self, position: JournalPosition) -> bool:
        return bool(self.through.get(position.journal) or not position.last_seq)

    def _ask_afresh(self, position: JournalPosition) -> None:
        """Unconfirm the end of the last confirmed id, so that the centre is asked whether it still has it."""
        self.confirmed -= any(stretch.last == self.confirmed for stretch in position.earlier)
        self._ask_at, self._ask_delays = 0.0, backoff(CENTRE_SECONDS, 900.0)

    def _confirm(self, own: list[Stretch], through: int, position: JournalPosition) -> None:
        journal, start = own[0].journal, own[0].first - own[0].base
        before = max(self.through.get(journal, 0), min(self.confirmed, own[-1].last) - own[-1].base)
        if through < start <= before:
            self.confirmed, self.through = 0, {}
            self._ask_afresh(position)
        elif journal == position.journal and through and not before:
            self.through = {}
            self._ask_afresh(position)
        for stretch in own:
            if stretch.base + through < stretch.last:
                self.confirmed = min(self.confirmed, max(stretch.base + through, stretch.first - 1))
        self.through[journal] = through
        for journal, base, first, last in position.stretches if self._is_watched(position) else ():
            if last > self.confirmed and last >= position.first:
                if (row := min(base + self.through.get(journal, 0), last)) >= first:
                    self.confirmed = max(self.confirmed, row)
                if row < last:
                    break

    def _plan_refill(self, position: JournalPosition, sent: int) -> None:
        """The centre repeats itself while a refill is on its way. A gap that will not close is tried ever less."""
        starts = {journal: missing[0][0] for journal, missing in self._missing.items()}
        self.is_whole = starts.items() <= self._gap_starts.items()
        if not self.is_whole:
            self._refill_delays = backoff(2.0, 900.0)
        self._gap_starts |= starts
        self._refill_at = time.monotonic() + next(self._refill_delays)
        for journal, missing in self._missing.items():
            own = [stretch for stretch in position.stretches if stretch.journal == journal]
            held = [[max(one.first, position.first) - one.base, one.last - one.base] for one in own]
            # What lies past our end of an id belongs to another copy, which may yet send it.
            ours, expired = within(missing, 1, held[-1][1]), self._expired.setdefault(journal, [])
            for first, last in without(ours, [span for span in held if span[0] <= span[1]], expired):
                include(expired, first, last)
                self._send(lost_range("expired", journal, first, last, position))
            for first, last in within(_rows(own, missing), position.first, sent):
                include(self.rows, first, last)
        self._running, self._missing = set(self._missing), {}

    def _plan_question(self, position: JournalPosition, acked: int) -> None:
        earlier = position.earlier if self._is_watched(position) else ()
        stretches = earlier if self._live else (*earlier, position.stretches[-1])
        unconfirmed = [one for one in stretches if self.confirmed < one.last >= max(position.first, one.first)]
        unconfirmed = [one for one in unconfirmed if one.base + self.through.get(one.journal, 0) < one.last]
        self.rows = [[one.last, one.last] for one in unconfirmed if one.last <= acked]
        self.is_whole, self._running = True, set()
        # A live station asks again only once the centre has shown life, since its link may be metered.
        self._may_ask = bool(unconfirmed) and not (self._live and self.rows)
        self._ask_at = time.monotonic() + (next(self._ask_delays) if self.rows else CENTRE_SECONDS)


def _rows(stretches: list[Stretch], seqs: Ranges) -> Ranges:
    return [
        [one.base + first, one.base + last]
        for one in stretches
        for first, last in within(seqs, one.first - one.base, one.last - one.base)
    ]
