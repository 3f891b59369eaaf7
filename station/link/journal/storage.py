"""The journal's file: its tables, its position, and reading what can be read of it."""

import json
import sqlite3
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from station.errors import StationError
from station.protocol.fields import Fields

FORMAT = 1
BATCH = 500

# `kept` holds what a metered mode keeps back. Its `position` is the row of `records` that came before it.
SCHEMA = (
    "CREATE TABLE marks (body BLOB NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE records (row INTEGER PRIMARY KEY, type TEXT NOT NULL, body BLOB NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE kept (row INTEGER PRIMARY KEY, position INTEGER NOT NULL, body BLOB NOT NULL, crc INTEGER NOT NULL)",
    f"PRAGMA user_version = {FORMAT}",
)

_BAD_SECTOR = (sqlite3.SQLITE_IOERR_READ, sqlite3.SQLITE_IOERR_SHORT_READ, sqlite3.SQLITE_IOERR_CORRUPTFS)
# With fixed statements, SQLITE_ERROR means that a table or column is no longer there.
_BAD_CONTENT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Damaged(sqlite3.DatabaseError):
    """SQLite is content with the file, but it does not hold what was written."""


@dataclass(frozen=True)
class JournalPosition:
    """Where a journal stands, in rows. A record's seq is its row less `base`.

    Rows up to `base` keep the identity that an earlier journal gave them.
    """

    journal: str
    base: int = 0
    first: int = 1
    last: int = 0
    acked: int = 0
    confirmed: int = 0
    lost: int = 0
    starts: list[int] = field(default_factory=list)  # The first row of each run of the program, until confirmed.
    summary: Fields | None = None  # The summary still being added up.

    @property
    def first_seq(self) -> int:
        return max(self.first - self.base, 1)

    @property
    def last_seq(self) -> int:
        return self.last - self.base


class Progress(NamedTuple):
    """The rows up to which a broker has acknowledged, and the centre has confirmed."""

    journal: str = ""
    acked: int = 0
    confirmed: int = 0


class Repair(NamedTuple):
    """Asks for a new journal id: the file is damaged, or else the centre knows this id from another history."""

    journal: str
    damage: str | None = None
    missing: Sequence[Sequence[int]] = ()


class Row(NamedTuple):
    row: int
    type: str
    body: bytes


def journal_path(state_dir: Path, station: str) -> Path:
    """Each station id has a file of its own, so that a backlog never goes out under another name."""
    return state_dir / f"journal-{station}.sqlite"


def is_damage(error: Exception) -> bool:
    """As opposed to a full or read-only disk, where the same file may serve again."""
    code = getattr(error, "sqlite_errorcode", 0)
    return isinstance(error, Damaged) or code in _BAD_SECTOR or code & 0xFF in _BAD_CONTENT


def open_to_read(path: Path, immutable: bool = False) -> sqlite3.Connection:
    db = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable={int(immutable)}", uri=True)
    db.text_factory = lenient_text
    # Nothing can be written here. This makes SQLite read a file that has lost its end, rather than refuse all of it.
    db.execute("PRAGMA writable_schema=ON")
    return db


def lenient_text(data: bytes) -> str:
    return data.decode(errors="replace")


def read_position(db: sqlite3.Connection, path: Path) -> JournalPosition | None:
    """None for a file that is still empty."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > FORMAT:
        raise StationError(f"{path} has format {version}, from a newer release. Upgrade anuran-station to open it.")
    if version == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return None
    body, crc = db.execute("SELECT body, crc FROM marks").fetchone() or (b"", None)
    if not intact(body, crc):
        raise Damaged("its position fails its checksum")
    return JournalPosition(**json.loads(body))


def extent(db: sqlite3.Connection, table: str) -> tuple[int, int]:
    """A table's first and last row."""
    first, last = db.execute(f"SELECT (SELECT min(row) FROM {table}), (SELECT max(row) FROM {table})").fetchone()
    return first or 1, last or 0


def intact(body: object, crc: object) -> bool:
    return isinstance(body, bytes) and zlib.crc32(body) == crc


def readable_rows(db: sqlite3.Connection, table: str, first: int, last: int, where: str = "1") -> Iterator[tuple]:
    """(row, type or position, body) of each intact row, in short reads that hold up no writer."""
    query = f"SELECT * FROM {table} WHERE row BETWEEN ? AND ? AND {where}"
    for start in range(first, last + 1, BATCH):
        for row, about, body, crc in _between(db, query, start, min(start + BATCH - 1, last)):
            if intact(body, crc):
                yield row, about, body


def _between(db: sqlite3.Connection, query: str, first: int, last: int) -> list[tuple]:
    try:
        return db.execute(query, (first, last)).fetchall()
    except sqlite3.DatabaseError as error:
        if not is_damage(error):
            raise
        if first == last:
            return []
        middle = (first + last) // 2
        return _between(db, query, first, middle) + _between(db, query, middle + 1, last)
