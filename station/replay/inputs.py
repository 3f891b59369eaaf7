"""The recordings that a user's paths stand for."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from station.audio.files.folders import MAX_FILES, is_audio, walk
from station.errors import StationError


class Input(NamedTuple):
    """`relative` is the path below the folder that all inputs share: unique, and mirrored in an output folder."""

    path: Path
    relative: str
    size: int


def find_inputs(paths: Sequence[Path], on_fault: Callable[[str], None]) -> list[Input]:
    """Each recording once, in the order given. A file that is named outright is tried whatever its extension."""
    found: dict[str, tuple[Path, int]] = {}
    roots = []
    for given in paths:
        is_folder = given.is_dir()
        roots.append(os.path.abspath(given if is_folder else given.parent))  # noqa: PTH100 (links stay as named)
        empty = True
        for path in walk(given, is_audio, on_fault) if is_folder else [given]:
            empty = False
            try:
                found.setdefault(os.path.abspath(path), (path, path.stat().st_size))  # noqa: PTH100
            except OSError as error:
                on_fault(f"{path}: {error.strerror}.")
        if empty:
            on_fault(f"{given}: no audio files in this folder (WAV, FLAC, Ogg, MP3 or AIFF).")
        if len(found) > MAX_FILES:
            raise StationError(f"These paths hold more than {MAX_FILES:,} recordings. Replay them in parts.")
    shared = len(os.path.commonpath(roots).rstrip(os.sep)) + 1
    return [Input(path, absolute[shared:], size) for absolute, (path, size) in found.items()]
