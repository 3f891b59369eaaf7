"""What can be read of one journal file, whether it is in use, closed or damaged."""

import os
import sqlite3
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from station.link.journal import storage
from station.link.journal.pages import Pages
from station.link.journal.storage import JournalPosition
from station.link.journal.tail import advanced, read_tail
from station.protocol.fields import MAX_SEQ

_BATCH = 500


class Snapshot:
    """The journal as it stood on opening. It holds up no writer. `position` is None if it is empty or unreadable."""

    def __init__(self, path: Path) -> None:
        self.position: JournalPosition | None = None
        self.is_damaged = False
        self._path = path
        self._ends = {"records": MAX_SEQ, "kept": MAX_SEQ}
        # The tail comes first: if a commit falls between the two readings, the file has all that the tail had.
        self._tail = read_tail(path)
        # SQLite makes helper files even to read. With no log beside it nobody is writing, and it can do without them.
        immutable = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
        self._db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable={int(immutable)}", uri=True)
        self._db.text_factory = storage.lenient_text
        try:
            self._read_position()
        except BaseException:
            self.close()
            raise
        if self.position:
            self._ends["records"] = self.position.last
            self._tail = [batch for batch in self._tail if batch.commit == self.position.commit]
            self.position = advanced(self.position, self._tail)

    def close(self) -> None:
        self._db.close()

    def records(self, first: int = 1, only: str | None = None) -> Iterator[tuple]:
        """(row, type, body) of each intact record from this row on, or `only` of one type."""
        first = max(first, self.position.first if self.position else 1)
        for entry in self._rows("records", first, f"type = '{only}'" if only else "1"):
            first = entry[0] + 1
            if only in (None, entry[1]):
                yield entry
        yield from (row for batch in self._tail for row in batch.sent if row.row >= first and only in (None, row.type))

    def kept(self) -> Iterator[tuple[int, bytes]]:
        """What a metered mode kept back, each with the row that came before it."""
        yield from ((after, body) for _, after, body in self._rows("kept", 1, "1"))
        yield from (entry for batch in self._tail for entry in batch.kept)

    @cached_property
    def _pages(self) -> Pages:
        self.is_damaged = True
        return Pages(self._path)

    def _read_position(self) -> None:
        try:
            self._db.execute("BEGIN")
            self.position = storage.read_position(self._db, self._path)
            if self.position:
                self._ends["kept"] = self._db.execute("SELECT max(row) FROM kept").fetchone()[0] or 0
        except sqlite3.DatabaseError as error:
            if not storage.is_damage(error):
                raise
            for row, _, body in self._pages.rows("marks", 1):
                if row == 1:
                    self.position = storage.parse_position(body)
        finally:
            self._db.rollback()

    def _rows(self, table: str, first: int, where: str) -> Iterator[tuple]:
        query = f"SELECT * FROM {table} WHERE row BETWEEN ? AND ? AND {where} ORDER BY row LIMIT {_BATCH}"
        try:
            while rows := self._db.execute(query, (first, self._ends[table])).fetchall():
                whole = [row[:3] for row in rows if storage.intact(*row[2:])]
                self.is_damaged |= len(whole) < len(rows)
                yield from whole
                if rows[-1][0] < first:
                    raise storage.Damaged("its rows are out of order")
                first = rows[-1][0] + 1
        except sqlite3.DatabaseError as error:
            if not storage.is_damage(error):
                raise
            yield from (row for row in self._pages.rows(table, first) if row[0] <= self._ends[table])
