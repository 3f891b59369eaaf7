"""The tail: a plain file of the batches since the journal's last commit.

A commit rewrites several pages of the card. A line in this file costs only its own length, and outlasts a crash.
"""

import os
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json, to_json

from station.link.journal.storage import JournalPosition, Row
from station.protocol.fields import Fields

SUFFIX = "-tail"
MAX_BYTES = 200_000  # Its batches are also held in memory.


class Batch(NamedTuple):
    commit: str  # The one that this batch follows.
    changes: Fields  # To the position.
    sent: list[Row]
    kept: list[tuple[int, bytes]]  # Each with the row that came before it.


class Tail:
    """A line is a checksum, a header and the records, parted by tabs, which JSON never holds bare."""

    def __init__(self, journal: Path) -> None:
        self._file = Path(f"{journal}{SUFFIX}").open("ab", buffering=0)  # noqa: SIM115
        self._room = 0  # Until it is cleared, it may end in half a line.

    def append(self, batch: Batch) -> bool:
        """False if the tail or the disk has no room for it. The journal may still have some of its own."""
        header = [batch.commit, batch.changes, [row[:2] for row in batch.sent], [after for after, _ in batch.kept]]
        bodies = [*(row.body for row in batch.sent), *(body for _, body in batch.kept)]
        content = b"\t".join([to_json(header), *bodies])
        line = b"%08x%b\n" % (zlib.crc32(content), content)
        with suppress(OSError):
            if len(line) <= self._room and self._file.write(line) == len(line):
                self._room -= len(line)
                return True
        self._room = 0
        return False

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def clear(self) -> None:
        with suppress(OSError):
            self._file.truncate(0)
            self._room = MAX_BYTES

    def close(self) -> None:
        self._file.close()


def read_tail(journal: Path) -> list[Batch]:
    """The batches up to the first that a power cut has torn."""
    batches = []
    with suppress(OSError), Path(f"{journal}{SUFFIX}").open("rb") as lines:
        for line in lines:
            content = line[8:].removesuffix(b"\n")
            if not content or line[:8] != b"%08x" % zlib.crc32(content):
                break
            header, *bodies = content.split(b"\t")
            commit, changes, sent, kept = from_json(header)
            rows = [Row(row, kind, body) for (row, kind), body in zip(sent, bodies, strict=False)]
            batches.append(Batch(commit, changes, rows, list(zip(kept, bodies[len(sent) :], strict=True))))
    return batches


def advanced(position: JournalPosition, batches: Iterable[Batch]) -> JournalPosition:
    return position._replace(**{name: value for batch in batches for name, value in batch.changes.items()})
