"""The recordings that a user's paths stand for."""

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from station.audio.files.folders import MAX_FILES, is_audio, walk
from station.errors import StationError

SAMPLE_BYTES = 8192
MAX_NAME_BYTES = 255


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
        is_folder = os.path.isdir(given)  # noqa: PTH112 (never raises)
        roots.append(os.path.abspath(given if is_folder else given.parent))  # noqa: PTH100 (links stay as named)
        empty = True
        for path in walk(given, is_audio, on_fault) if is_folder else [given]:
            empty = False
            try:
                found.setdefault(os.path.abspath(path), (path, path.stat().st_size))  # noqa: PTH100
            except OSError as error:
                on_fault(f"{path}: {error.strerror}.")
        if empty:
            on_fault(f"{given}: no audio files in this folder.")
        if len(found) > MAX_FILES:
            raise StationError(f"These paths hold more than {MAX_FILES:,} recordings. Replay them in parts.")
    try:
        shared = len(os.path.commonpath(roots).rstrip(os.sep)) + 1
    except ValueError:  # They lie on different drives of Windows, whose letters become folders.
        return [Input(path, name.replace(":", "").lstrip(os.sep), size) for name, (path, size) in found.items()]
    return [Input(path, absolute[shared:], size) for absolute, (path, size) in found.items()]


def fingerprint(recording: Input) -> tuple[str, int]:
    """What tells this recording from another card's of the same name, and when its file last changed."""
    with suppress(OSError):  # Reading it will fail again, and say why.
        if recording.path.is_file():
            with recording.path.open("rb", buffering=0) as stream:
                samples = str(recording.size).encode()
                for quarter in range(4):
                    stream.seek(recording.size * quarter // 4)
                    samples += stream.read(SAMPLE_BYTES)
                return short_hash(samples), os.fstat(stream.fileno()).st_mtime_ns
    return "", 0


def result_name(recording: Input, ending: str) -> str:
    """The recording's relative path with this ending. A name that would be too long ends in a hash instead."""
    folder, name = os.path.split(recording.relative)
    if len(os.fsencode(name + ending)) <= MAX_NAME_BYTES:
        return recording.relative + ending
    start = os.fsencode(name)[:180].decode(errors="ignore")
    return str(Path(folder, f"{start}~{short_hash(os.fsencode(name))}{ending}"))


def short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
