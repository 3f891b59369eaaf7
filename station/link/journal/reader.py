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
from station.link.journal import storage
from station.link.journal.snapshot import Snapshot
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
        with suppress(sqlite3.Error, StationError), closing(Snapshot(path)) as snapshot:
            if (position := snapshot.position) and (count := position.last - position.acked):
                station = path.stem.removeprefix("journal-")
                log.warning("%s holds %d unsent records. They go out when the station id is %s.", path, count, station)


def _records(paths: list[Path], only_clocks: bool = False) -> Iterator[Fields]:
    newest: dict[str, int] = {}  # A new journal starts with copies from the damaged one.
    for path in paths:
        earlier = dict(newest)
        try:
            with closing(Snapshot(path)) as snapshot:
                clocks = (body for _, _, body in snapshot.records(only="clock"))
                for body in clocks if only_clocks else _bodies(snapshot, path):
                    record = from_json(body)
                    if "seq" in record:
                        if record["seq"] <= earlier.get(record["journal"], 0):
                            continue
                        newest[record["journal"]] = record["seq"]
                    yield record
        except sqlite3.Error as error:
            raise StationError(f"Cannot read the journal {path}: {error}.") from None


def _bodies(snapshot: Snapshot, path: Path) -> Iterator[bytes]:
    position = snapshot.position
    unread = position.last - position.first + 1 if position else 0
    kept = ((after, True, body) for after, body in snapshot.kept())
    sent = ((row, False, body) for row, _, body in snapshot.records())
    for _, is_kept, body in heapq.merge(sent, kept, key=lambda entry: entry[:2]):
        unread -= not is_kept
        yield body
    if unread > 0:
        log.warning("%s: %d records are damaged, or were dropped for the quota during this reading.", path, unread)
    elif snapshot.is_damaged:
        log.warning("%s is damaged. Records may be missing from it.", path)
