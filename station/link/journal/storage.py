"""The journal's file: its tables, and the position that says which rows it holds under which ids."""

import json
import secrets
import sqlite3
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from station.errors import StationError
from station.protocol.fields import Fields

FORMAT = 2

# `marks` has two rows: the position, and its `earlier`, which is long and seldom changes.
# `kept` holds what a metered mode keeps back. Its `position` is the row of `records` that came before it.
SCHEMA = (
    "CREATE TABLE marks (body BLOB NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE records (row INTEGER PRIMARY KEY, type TEXT NOT NULL, body BLOB NOT NULL, crc INTEGER NOT NULL)",
    "CREATE TABLE kept (row INTEGER PRIMARY KEY, position INTEGER NOT NULL, body BLOB NOT NULL, crc INTEGER NOT NULL)",
)

_BAD_SECTOR = (sqlite3.SQLITE_IOERR_READ, sqlite3.SQLITE_IOERR_SHORT_READ, sqlite3.SQLITE_IOERR_CORRUPTFS)
# With fixed statements, SQLITE_ERROR means that a table or column is no longer there.
_BAD_CONTENT = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


class Damaged(sqlite3.DatabaseError):
    """SQLite is content with the file, but it does not hold what was written."""


class Stretch(NamedTuple):
    """Rows `first` to `last`, whose records have this journal id, and their row less `base` as seq."""

    journal: str
    base: int
    first: int
    last: int


class JournalPosition(NamedTuple):
    """Where a journal stands, in rows. New records get the id `journal`, and their row less `base` as seq."""

    journal: str = ""
    base: int = 0
    first: int = 1
    last: int = 0
    acked: int = 0
    confirmed: int = 0
    lost: int = 0
    summary: Fields | None = None  # The summary still being added up.
    earlier: tuple[Stretch, ...] = ()  # The rows up to `base`.
    file: str = ""  # Row numbers keep their meaning for as long as this stays the same.
    commit: str = ""  # Changes with each commit. The tail names the commit that it follows.
    origin: str = ""  # The boot and the copy of the folder in which `journal` was last used.

    @property
    def first_seq(self) -> int:
        return max(self.first - self.base, 1)

    @property
    def last_seq(self) -> int:
        return self.last - self.base

    @property
    def stretches(self) -> tuple[Stretch, ...]:
        return *self.earlier, Stretch(self.journal, self.base, self.base + 1, self.last)


class Progress(NamedTuple):
    """The rows up to which a broker has acknowledged, and the centre has confirmed."""

    file: str = ""
    acked: int = 0
    confirmed: int = 0


class Repair(NamedTuple):
    """Asks for a new journal id: the file is damaged, or else the centre knows this id from another history."""

    journal: str
    damage: str | None = None


class Row(NamedTuple):
    row: int
    type: str
    body: bytes


def new_id() -> str:
    return secrets.token_hex(4)


def journal_path(state_dir: Path, station: str) -> Path:
    """Each station id has a file of its own, so that a backlog never goes out under another name."""
    return state_dir / f"journal-{station}.sqlite"


def is_damage(error: Exception) -> bool:
    """As opposed to a full or read-only disk, where the same file may serve again."""
    code = getattr(error, "sqlite_errorcode", 0)
    return isinstance(error, Damaged) or code in _BAD_SECTOR or code & 0xFF in _BAD_CONTENT


def lenient_text(data: bytes) -> str:
    return data.decode(errors="replace")


def intact(body: object, crc: object) -> bool:
    return isinstance(body, bytes) and zlib.crc32(body) == crc


def read_position(db: sqlite3.Connection, path: Path) -> JournalPosition | None:
    """None for a file that is still empty. One of format 1 has no `file` and no `earlier`."""
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if not 0 <= version < 100:
        raise Damaged("its header is garbled")
    if version > FORMAT:
        raise StationError(f"{path} has format {version}, from a newer release. Upgrade anuran-station to open it.")
    if version == 0 and not db.execute("SELECT 1 FROM sqlite_master").fetchone():
        return None
    marks = db.execute("SELECT body, crc FROM marks ORDER BY rowid").fetchall()
    if not marks or not all(intact(*mark) for mark in marks):
        raise Damaged("its position fails its checksum")
    return parse_position(*(body for body, _ in marks))


def parse_position(body: bytes, earlier: bytes = b"[]") -> JournalPosition:
    fields = json.loads(body)
    fields.pop("starts", None)  # Of format 1.
    return JournalPosition(**fields, earlier=tuple(Stretch(*one) for one in json.loads(earlier)))


def write_position(db: sqlite3.Connection, position: JournalPosition, with_earlier: bool) -> None:
    fields = position._asdict()
    earlier = fields.pop("earlier")
    for number, value in enumerate([fields, earlier] if with_earlier else [fields], 1):
        body = json.dumps(value, separators=(",", ":")).encode()
        db.execute("REPLACE INTO marks (rowid, body, crc) VALUES (?, ?, ?)", (number, body, zlib.crc32(body)))


def find_stretches(records: Iterable[tuple[int, Fields]]) -> tuple[Stretch, ...]:
    """From each row and the record in it."""
    found: list[Stretch] = []
    for row, record in records:
        journal, base = record["journal"], row - record["seq"]
        first = found.pop().first if found and found[-1][:2] == (journal, base) else row
        found.append(Stretch(journal, base, first, row))
    return tuple(found)
