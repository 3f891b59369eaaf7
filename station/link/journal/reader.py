"""Reading a state folder without disturbing the station that writes it."""

import heapq
import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from pydantic_core import from_json

from station.errors import StationError
from station.link.clock import Corrections
from station.link.journal import damage, storage
from station.protocol.fields import Fields

log = logging.getLogger(__name__)


def read_journal(state_dir: Path, correct: bool = True) -> Iterator[Fields]:
    """Every record in the folder, station by station and oldest first, with clock corrections unless told otherwise.

    Records that a metered mode kept back are among them, and so is what can be read of damaged journals.
    """
    pattern = storage.journal_path(state_dir, "*").name
    # The numbers of damaged files sort before the journal in use.
    paths = sorted([*state_dir.glob(pattern), *state_dir.glob(f"{pattern}.*.damaged")], key=lambda path: f"{path}~")
    if not paths:
        if state_dir.is_dir() and not os.access(state_dir, os.R_OK | os.X_OK):
            raise StationError(f"{state_dir} is closed to this user. Run the command as the station's user or as root.")
        raise StationError(f"{state_dir} holds no journal. Name the station's state folder.")
    if not correct:
        return _records(paths)
    clocks = Corrections(_records(paths, only_clocks=True))
    return map(clocks.apply, _records(paths))


def warn_of_other_backlogs(own: Path) -> None:
    for path in set(own.parent.glob(storage.journal_path(own.parent, "*").name)) - {own}:
        with suppress(sqlite3.Error, StationError), closing(_open(path)) as db:
            if (position := storage.read_position(db, path)) and (count := position.last - position.acked):
                station = path.stem.removeprefix("journal-")
                log.warning("%s holds %d unsent records. They go out when the station id is %s.", path, count, station)


def _open(path: Path) -> sqlite3.Connection:
    # SQLite makes helper files even to read. With no log beside it nobody is writing, and it can do without them.
    return storage.open_to_read(
        path, immutable=not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    )


def _records(paths: list[Path], only_clocks: bool = False) -> Iterator[Fields]:
    newest: dict[str, int] = {}  # A new journal starts with copies from the damaged one.
    for path in paths:
        earlier = dict(newest)
        try:
            with closing(_open(path)) as db:
                for body in _clocks(db, path) if only_clocks else _bodies(db, path):
                    record = from_json(body)
                    if "seq" in record:
                        if record["seq"] <= earlier.get(record["journal"], 0):
                            continue
                        newest[record["journal"]] = record["seq"]
                    yield record
        except sqlite3.Error as error:
            if not storage.is_damage(error) or path.suffix != ".damaged":
                raise StationError(f"Cannot read the journal {path}: {error}.") from None
            if not only_clocks:
                log.warning("%s is too damaged to read: %s.", path, error)


def _clocks(db: sqlite3.Connection, path: Path) -> Iterator[bytes]:
    if position := damage.position_or_guess(db, path):
        for _, _, body in storage.readable_rows(db, "records", position.first, position.last, "type = 'clock'"):
            yield body


def _bodies(db: sqlite3.Connection, path: Path) -> Iterator[bytes]:
    if (position := damage.position_or_guess(db, path)) is None:
        return
    try:
        first, last = storage.extent(db, "kept")
    except sqlite3.DatabaseError as error:
        log.warning("%s: the records that a metered mode kept back cannot be read: %s.", path, error)
        first, last = 1, 0
    kept = ((position + 0.5, body) for _, position, body in storage.readable_rows(db, "kept", first, last))
    sent = ((row, body) for row, _, body in storage.readable_rows(db, "records", position.first, position.last))
    unread = position.last - position.first + 1 + last - first + 1
    for _, body in heapq.merge(sent, kept, key=lambda entry: entry[0]):
        unread -= 1
        yield body
    if unread:
        log.warning("%s: %d records are damaged, or were dropped for the quota during this reading.", path, unread)
