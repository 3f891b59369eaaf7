"""Finding the files in a folder, as it comes off a card or from a colleague."""

import os
from collections.abc import Callable, Iterator
from pathlib import Path

from station.errors import StationError

SUFFIXES = {
    *(".wav", ".wave", ".bwf", ".rf64", ".w64", ".aif", ".aiff", ".aifc", ".caf", ".flac", ".wv"),
    *(".mp3", ".ogg", ".oga", ".opus", ".m4a", ".aac", ".wma", ".amr", ".3ga"),
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".mka", ".webm", ".avi", ".wmv", ".mts"),
    *(".wac", ".w4v"),  # These cannot be read, but are refused by name and not passed over.
}
SYSTEM_FOLDERS = {"$RECYCLE.BIN", "System Volume Information", "__MACOSX", "lost+found", "@eaDir"}
MAX_FILES = 1_000_000


def is_audio(name: str) -> bool:
    return name[name.rfind(".") :].lower() in SUFFIXES


def walk(folder: Path, wanted: Callable[[str], bool], on_fault: Callable[[str], None]) -> Iterator[Path]:
    """Files whose names are `wanted`, at any depth and in order, but for hidden ones. A linked folder is read once."""
    seen = {os.path.realpath(folder)}
    found = 0

    def unreadable(error: OSError) -> None:
        on_fault(f"{error.filename}: {error.strerror}.")

    for parent, folders, names in os.walk(folder, onerror=unreadable, followlinks=True):
        here = Path(parent)
        for name in sorted(names):
            if not name.startswith(".") and wanted(name):
                found += 1
                if found > MAX_FILES:
                    raise StationError(f"{folder} holds more than {MAX_FILES:,} files. Give it in parts.")
                yield here / name
        visible = [here / name for name in folders if not name.startswith(".") and name not in SYSTEM_FOLDERS]
        folders.clear()
        for child in sorted(visible, key=os.path.islink):
            if (real := os.path.realpath(child)) not in seen:
                seen.add(real)
                folders.append(child.name)
        folders.sort()
