"""A damaged journal: putting it aside, and saving what it still holds."""

import shutil
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from pydantic_core import from_json

from station.link.journal import storage, tail
from station.link.journal.numbering import loss_record
from station.link.journal.snapshot import Snapshot
from station.link.journal.storage import JournalPosition
from station.protocol.fields import Fields
from station.protocol.records import LossRecord


def set_aside(path: Path) -> Path:
    """Rename a closed journal and its helper files, so that it sorts after every earlier one."""
    earlier = asides(path)
    number = int(earlier[-1].suffixes[-2][1:]) + 1 if earlier else 1
    aside = Path(f"{path}.{number:06}.damaged")
    for suffix in ("", "-wal", "-shm", tail.SUFFIX):
        with suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")
    return aside


def asides(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{path.name}.{'[0-9]' * 6}.damaged"))


def salvage(
    path: Path, known: JournalPosition | None, db: sqlite3.Connection, fresh: JournalPosition
) -> tuple[JournalPosition, list[LossRecord]]:
    """Copy the readable records into an empty journal. They keep their ids, so none doubles.

    Returns that journal's position, and loss records for the unsent ones that could not be read. Where the disk has
    no room for a second copy, delivered records stay in the damaged file alone.
    """
    with closing(Snapshot(path)) as snapshot:
        known = known or snapshot.position
        old = known or JournalPosition()
        # Without a centre, a broker's word is all that there will ever be.
        delivered = min(old.confirmed, old.acked) if old.confirmed else old.acked
        has_room = shutil.disk_usage(path.parent).free > 3 * path.stat().st_size
        counts = {"last": 0, "acked": 0, "confirmed": 0}
        holes: list[LossRecord] = []

        def copied() -> Iterator[tuple[int, Fields]]:
            before_row, before_id = 0, None
            for row, _, body in snapshot.records(1 if has_room else delivered + 1):
                record = from_json(body)
                for name, end in ("last", row), ("acked", old.acked), ("confirmed", old.confirmed):
                    counts[name] += row <= end
                values = counts["last"], record["type"], body, zlib.crc32(body)
                db.execute("INSERT INTO records VALUES (?, ?, ?, ?)", values)
                journal, seq, gap = record["journal"], record["seq"], row - max(before_row, old.acked) - 1
                if gap > 0 and (journal, row - seq) == before_id:
                    holes.append(
                        loss_record("damage", gap, lost_journal=journal, first_seq=seq - gap, last_seq=seq - 1)
                    )
                before_row, before_id = row, (journal, row - seq)
                yield counts["last"], record

        earlier = storage.find_stretches(copied())
    unplaced = old.last - old.acked - (counts["last"] - counts["acked"]) - sum(hole.records or 0 for hole in holes)
    if not known or unplaced > 0 or not holes:
        holes.append(loss_record("damage", max(unplaced, 0) if known else None))
    last, acked, confirmed = counts.values()
    position = fresh._replace(base=last, last=last, acked=acked, confirmed=confirmed, earlier=earlier)
    return position._replace(lost=old.lost, summary=old.summary), holes
