"""A damaged journal: putting it aside, and saving what it still holds."""

import json
import sqlite3
import zlib
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from station.link.journal import storage
from station.link.journal.storage import JournalPosition


def set_aside(path: Path) -> Path:
    """Rename a closed journal and its helper files, so that it sorts after every earlier one."""
    earlier = asides(path)
    number = int(earlier[-1].suffixes[-2][1:]) + 1 if earlier else 1
    aside = Path(f"{path}.{number:06}.damaged")
    for suffix in ("", "-wal", "-shm"):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    return aside


def asides(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{path.name}.{'[0-9]' * 6}.damaged"))


def position_or_guess(db: sqlite3.Connection, path: Path) -> JournalPosition | None:
    """Where the position cannot be read, one that counts every record as undelivered."""
    try:
        return storage.read_position(db, path)
    except sqlite3.DatabaseError as error:
        if not storage.is_damage(error):
            raise
    first, last = storage.extent(db, "records")
    return JournalPosition("", first=first, last=last, acked=first - 1)


def salvage(
    path: Path, position: JournalPosition | None, db: sqlite3.Connection, fresh: JournalPosition
) -> tuple[JournalPosition, int | None]:
    """Copy the records that may not have arrived into an empty journal. They keep their identity, so none doubles.

    Returns that journal's position, and how many unsent records were unreadable, if that is known.
    """
    with closing(storage.open_to_read(path)) as old:
        with suppress(sqlite3.DatabaseError):
            position = position or position_or_guess(old, path)
        if position is None:
            return fresh, None
        # Without a centre, a broker's word is all that there will ever be.
        delivered = min(position.confirmed, position.acked) if position.confirmed else position.acked
        copied, unsent = 0, position.last - position.acked
        for row, _, body in storage.readable_rows(old, "records", max(delivered + 1, position.first), position.last):
            copied += 1
            unsent -= row > position.acked
            values = (copied, json.loads(body)["type"], body, zlib.crc32(body))
            db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", values)
    return replace(fresh, base=copied, last=copied, lost=position.lost, summary=position.summary), unsent
