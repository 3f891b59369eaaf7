"""The refill's reasoning, against a centre that may lose its database at any step."""

import time

from hypothesis import given, settings
from hypothesis import strategies as st

from station.link.delivery.refill import Refill
from station.link.journal.storage import JournalPosition, Stretch
from station.protocol.ranges import include, without
from station.protocol.receipts import Receipt

POSITION = JournalPosition("c", base=6, last=9, acked=9, earlier=(Stretch("a", 0, 1, 3), Stretch("b", 3, 4, 6)))


class Centre:
    def __init__(self, full):
        self.held = {journal: [[1, 3]] for journal in "abc"} if full else {}

    def receipt(self, journal, last=0):
        held = self.held.get(journal, [])
        missing = without([[1, max(last, held[-1][1] if held else 0)]], held)
        return Receipt(journal=journal, through=held[0][1] if held and held[0][0] == 1 else 0, missing=missing)


@settings(max_examples=150, deadline=None)
@given(
    confirmed=st.integers(0, 9),
    steps=st.lists(st.sampled_from(["health", "refill", "refill", "lose", "restart", "a", "b"]), max_size=12),
)
def test_whenever_the_centre_loses_everything_it_gets_everything_back(confirmed, steps):
    centre, refill = Centre(full=True), Refill(POSITION._replace(confirmed=confirmed), print, live=True, resend=False)
    for step in [*steps, *["health", "refill"] * 12]:
        if step == "lose":
            centre = Centre(full=False)
        elif step == "restart":
            refill = Refill(POSITION._replace(confirmed=refill.confirmed), print, live=True, resend=False)
        elif step == "health":
            refill.hear(centre.receipt("c", last=3), False, POSITION)
        elif step == "refill":
            refill._refill_at = refill._ask_at = 0
            refill.plan(POSITION, 9, 9)
            rows, refill.rows = [row for first, last in refill.rows for row in range(first, last + 1)], []
            for row in rows:
                include(centre.held.setdefault("abc"[(row - 1) // 3], []), (row - 1) % 3 + 1, (row - 1) % 3 + 1)
            for journal in sorted({"abc"[(row - 1) // 3] for row in rows}):
                refill.hear(centre.receipt(journal), False, POSITION)
        elif step in centre.held:
            refill.hear(centre.receipt(step), False, POSITION)
    assert centre.held == Centre(full=True).held
    assert refill.confirmed == 9


def test_a_gap_that_will_not_close_does_not_hide_a_lost_tail():
    """A broker drops what a slow centre has no room for, and the centre cannot know of records behind its last."""
    position, told = JournalPosition("a", first=4, last=9, acked=9), []
    refill = Refill(position, told.append, live=False, resend=False)
    refill.hear(Receipt(journal="a", through=0, missing=[[1, 3]], last=6), False, position)
    refill.plan(position, 9, 9)
    assert [(loss.first_seq, loss.last_seq) for loss in told] == [(1, 3)]
    assert refill.rows == [[9, 9]]


def test_records_that_are_gone_do_not_put_off_the_refill_of_others():
    position = JournalPosition("a", first=4, last=9, acked=9)
    refill = Refill(position, print, live=True, resend=False)
    for _ in range(8):
        refill.hear(Receipt(journal="a", through=0, missing=[[1, 3]]), False, position)
        refill._refill_at = 0
        refill.plan(position, 9, 9)
    refill.hear(Receipt(journal="a", through=0, missing=[[1, 3], [7, 8]]), False, position)
    assert refill._refill_at < time.monotonic() + 2
