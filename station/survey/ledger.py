"""Which recordings a survey has heard already, so that running it again hears only what is new."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import Connection, select

from station.centre.database.tables import passes
from station.replay.inputs import short_hash
from station.replay.ledger_file import add_entries, read_entries

FILE = ".station-survey"
VERSION = 1


class FileState(NamedTuple):
    """`content` is a quick hash of a file, and `recipe` one of all else that decides its records."""

    content: str
    name: str
    changed: int
    recipe: str


class Hearing(NamedTuple):
    """One pass over a file. `sound` is the hash of its samples, and `recording` what the database knows it by."""

    file: FileState
    time: str | None
    sound: str
    recording: str
    replay: str


class Ledger:
    """A line for each hearing.

    Only the database can say that a pass is there, so a deleted or restored one makes a survey hear its cards again.
    """

    def __init__(self, folder: Path, connection: Connection) -> None:
        self._path = folder / FILE
        with connection.begin():
            stored = set(connection.scalars(select(passes.c.replay).where(passes.c.held >= passes.c.records)))
        self._stored: dict[tuple[str, str], FileState | None] = {}
        self._by_sound: dict[str, list[Hearing]] = defaultdict(list)
        for file, *rest in read_entries(self._path, VERSION, len(Hearing._fields)):
            hearing = Hearing(FileState(*file), *rest)
            self._stored[hearing.file[:2]] = hearing.file if hearing.replay in stored else None
            self._by_sound[hearing.sound].append(hearing)

    def has(self, file: FileState) -> bool:
        return self._stored.get(file[:2]) == file

    def begin(self, file: FileState, time: str | None, sound: str, replay: str) -> Hearing:
        """Decide whether this is a recording heard before, which the new pass replaces, or one more.

        A file that was copied, renamed or given another time is the same recording. Sound that comes again under
        another name, time and date of writing is a second stretch of listening, as on a card that was put together.
        """
        earlier = self._by_sound[sound]
        same = [one for one in earlier if one.file.name == file.name] or [
            one for one in earlier if one.file.changed == file.changed or not (time and one.time) or time == one.time
        ]
        twin = short_hash(ascii((sound, file.name)).encode())
        hearing = Hearing(file, time, sound, same[-1].recording if same else twin if earlier else sound, replay)
        earlier.append(hearing)
        return hearing

    def write(self, hearings: list[Hearing]) -> None:
        add_entries(self._path, VERSION, hearings)
