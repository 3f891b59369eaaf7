"""Finds the recording that a table or a label file means, although it was written on another computer."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path, PureWindowsPath

from station.audio.files.folders import is_audio
from station.errors import StationError

LABEL_FILE_ENDING = re.compile(r"[-_ ](labels?|annotations?|selections?|raven|audacity)$")


class Tree:
    """Follows paths with either kind of slash, in any case and either Unicode form, with or without an extension."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._listing = cache(_listing)

    def find(self, written: str) -> Path | None:
        for text in written, written.replace("\\", "/"):
            if os.path.isfile(path := self._root / os.path.expanduser(text)):  # noqa: PTH111, PTH113 (never raise)
                return path
        parts = re.split(r"[\\/]+", written)
        if not PureWindowsPath(written).anchor:
            return self._follow(parts)
        # Another computer's path: as much of its end as exists below the table.
        return next(filter(None, (self._follow(parts[first:]) for first in range(1, len(parts)))), None)

    def _follow(self, parts: Sequence[str]) -> Path | None:
        path = self._root
        for part in parts:
            names = [part] if part in (".", "..") else self._listing(path).get(_plain(part), [])
            if len(names) != 1:
                return None
            path /= names[0]
        return path if path.is_file() else None


class Index:
    """A folder's recordings by name."""

    def __init__(self, recordings: Iterable[Path]) -> None:
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_place: dict[tuple[str, str], list[Path]] = defaultdict(list)
        self._folders: set[str] = set()
        for path in recordings:
            folder = _folder(path)
            self._folders.add(folder)
            for name in map(_plain, (path.name, path.stem)):
                self._by_name[name].append(path)
                self._by_place[folder, name].append(path)

    def _candidates(self, folder: str, name: str) -> list[Path]:
        """Recorders on one schedule make the same names, so a site's labels never go to another site's file."""
        return self._by_place.get((folder, name), []) if folder in self._folders else self._by_name.get(name, [])

    def named(self, written: str, label_file: Path) -> Path | None:
        """By a Begin File or Begin Path. Where audio has been converted since, the extension may differ."""
        *folders, name = map(_plain, re.split(r"[\\/]+", written))
        folder = folders[-1] if folders else _folder(label_file)
        found = self._candidates(folder, name) or self._candidates(folder, name.rpartition(".")[0])
        return _closest(found, folders, label_file)

    def only(self, name: str) -> Path | None:
        found = self._by_name.get(_plain(name), [])
        return found[0] if len(found) == 1 else None

    def of(self, label_file: Path) -> Path | None:
        """By the label file's own name: a.txt, a_labels.txt and a.Table.1.selections.txt all belong to a.wav."""
        folder, name = _folder(label_file), _plain(label_file.stem)
        while name:
            if found := self._candidates(folder, name) or self._candidates(folder, LABEL_FILE_ENDING.sub("", name)):
                return _closest(found, [], label_file)
            name = name.rpartition(".")[0]
        return None


def _closest(found: Sequence[Path], folders: Sequence[str], label_file: Path) -> Path | None:
    """Of namesakes, the one whose folders end most like those written, or else like the label file's."""
    if len(found) < 2:
        return found[0] if found else None

    def likeness(path: Path) -> tuple[int, bool, int, int]:
        own, beside = ([_plain(part) for part in item.absolute().parent.parts] for item in (path, label_file))
        return _shared(own[::-1], folders[::-1]), own == beside, _shared(own[::-1], beside[::-1]), _shared(own, beside)

    best, second, *_ = sorted(found, key=likeness, reverse=True)
    if likeness(best) == likeness(second):
        raise StationError(f"{label_file}: it could mean {best} or {second}. Rename one, or put it beside its own.")
    return best


def _shared(first: Sequence[str], second: Sequence[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, first, second)))


def _listing(folder: Path) -> dict[str, list[str]]:
    names = defaultdict(list)
    for path in folder.iterdir() if folder.is_dir() else ():
        names[_plain(path.name)].append(path.name)
        if is_audio(path.name):
            names[_plain(path.stem)].append(path.name)
    return names


def _folder(path: Path) -> str:
    return _plain(path.absolute().parent.name)


def _plain(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold().strip()
