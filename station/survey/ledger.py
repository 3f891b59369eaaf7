"""Which recordings a survey has heard already, so that running it again hears only what is new."""

import json
from contextlib import suppress
from pathlib import Path

from sqlalchemy import Connection, select

from station.centre.database.tables import passes
from station.errors import StationError

FILE = ".station-survey"
VERSION = 1


class Ledger:
    """A line for each hearing: the recording, how it was heard, and the id of that pass in the database.

    Only the database can say that a pass is there, so a deleted or restored one makes a survey hear its cards again.
    """

    def __init__(self, folder: Path, connection: Connection) -> None:
        self._path = folder / FILE
        with connection.begin():
            stored = set(connection.scalars(select(passes.c.replay).where(passes.c.held >= passes.c.records)))
        self._heard: dict[str, str | None] = {}
        with self._path.open("a+b") as lines:
            lines.seek(0)
            for line in lines:
                with suppress(ValueError, TypeError):  # A line cut short by a power cut only costs a second hearing.
                    version, *entry = json.loads(line)
                    if version > VERSION:
                        raise StationError(f"{folder} was written by a newer release. Upgrade anuran-station.")
                    recording, recipe, replay = entry
                    self._heard[recording] = recipe if replay in stored else None

    def has(self, recording: str, recipe: str) -> bool:
        return self._heard.get(recording) == recipe

    def add(self, hearings: list[tuple[str, str, str]]) -> None:
        with self._path.open("a", encoding="utf-8") as lines:
            lines.writelines(f"\n{json.dumps([VERSION, *hearing])}" for hearing in hearings)
