"""A journal in memory, so that a station whose card is full or read-only still delivers what it hears."""

import sqlite3
from typing import Any

from station.link.journal import storage
from station.link.journal.journal import Journal
from station.link.journal.storage import JournalPosition, new_id
from station.link.journal.tail import Batch

QUOTA_BYTES = 20_000_000


class MemoryJournal(Journal):
    """Stands in for a journal that cannot be written. It has an id of its own, so no seq is ever used twice."""

    def __init__(self, disk: Journal) -> None:
        super().__init__(disk.path.parent, disk.station, QUOTA_BYTES)
        self._disk, self.context = disk, dict(disk.context)
        self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
        with self._transaction(JournalPosition(new_id(), file=new_id())) as db:
            for statement in storage.SCHEMA:
                db.execute(statement)
            self._insert(((record, True) for record in self.context.values()), lost=disk.position.lost)
        self._lost_before = disk.position.lost

    def hand_back(self) -> None:
        """Move everything to the journal on disk, and close. Raises if that still cannot be written."""
        if not self._disk.is_open:
            self._disk.open()
        position = self.position
        with self._lock:
            kept = self._open_db.execute("SELECT position, body FROM kept ORDER BY row").fetchall()
            rows = self._open_db.execute("SELECT row, type, body FROM records ORDER BY row").fetchall()
        batch = Batch("", {}, [storage.Row(*row) for row in rows], kept)
        self._disk.adopt(batch, position._replace(lost=position.lost - self._lost_before), self.context)
        self._close_files()

    def _make_room(self, needed: int, changes: dict[str, Any]) -> None:
        if self.bytes > QUOTA_BYTES:
            self._shrink(0.98 * QUOTA_BYTES, changes, at_a_loss=True)
