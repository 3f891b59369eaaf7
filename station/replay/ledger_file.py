"""The file of a ledger: a line of JSON for each entry, which begins with the format's version."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from station.errors import StationError


def read_entries(path: Path, version: int, fields: int) -> list[list[Any]]:
    """Creates the file if need be. A line that a power cut has torn is left out, so its work is done again."""
    entries = []
    with path.open("a+b") as lines:
        lines.seek(0)
        line = b"\n"
        for line in lines:
            with suppress(ValueError, TypeError):
                written_by, *entry = json.loads(line)
                if written_by > version:
                    raise StationError(f"{path.parent} was written by a newer release. Upgrade anuran-station.")
                if len(entry) == fields:
                    entries.append(entry)
        if not line.endswith(b"\n"):
            lines.write(b"\n")
    return entries


def add_entries(path: Path, version: int, entries: Iterable[Sequence[Any]]) -> None:
    with path.open("a", encoding="utf-8") as lines:
        lines.writelines(f"{json.dumps([version, *entry])}\n" for entry in entries)
