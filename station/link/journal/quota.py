"""What a journal gives up when it needs room."""

import sqlite3
from typing import NamedTuple

from station.link.journal.storage import JournalPosition

_ROWS_A_STEP = 100
_MOST_STEPS = 200  # A quota that was lowered is reached over many commits, so that none of them is long.


class Dropped(NamedTuple):
    first: int  # The oldest row that is left.
    kept: int  # How many kept-back records went.
    types: set[str]


def sizes(db: sqlite3.Connection) -> tuple[int, int]:
    """Bytes in use, and bytes free inside the file."""
    pages, free, size = (
        db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size, free * size


def drop(
    db: sqlite3.Connection, position: JournalPosition, target: float, *, at_a_loss: bool, spared: int = 0
) -> Dropped:
    """Delete the oldest records until `target` bytes are in use.

    What the centre confirmed goes first, then what a broker acknowledged, but for the newest `spared` of those.
    Only `at_a_loss`, kept-back records take their turn by age among the acknowledged, and unsent ones go last.
    """
    first, kept, types = position.first, 0, set()
    confirmed, acked = min(position.confirmed, position.acked), position.acked - spared
    for _ in range(_MOST_STEPS):
        if sizes(db)[0] <= target:
            break
        if at_a_loss and confirmed < first:
            oldest = db.execute("SELECT row, position FROM kept ORDER BY row LIMIT 1").fetchone()
            if oldest and (oldest[1] < first or acked < first):
                kept += db.execute("DELETE FROM kept WHERE row < ?", (oldest[0] + _ROWS_A_STEP,)).rowcount
                continue
        ends = [end for end in (confirmed, acked, position.last if at_a_loss else 0) if end >= first]
        if not ends:
            break
        first = min(first + _ROWS_A_STEP, ends[0] + 1)
        types |= {kind for (kind,) in db.execute("SELECT type FROM records WHERE row < ?", (first,))}
        db.execute("DELETE FROM records WHERE row < ?", (first,))
    return Dropped(first, kept, types)
