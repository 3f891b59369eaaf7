"""The name of the site at which a recording was made, from its folder or else from its recorder.

The database then tells apart two places of one name, by their positions or by recordings that overlap in time.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import takewhile
from pathlib import Path

MAX_LETTERS = 100
UNNAMED = "site"

_MONTHS = (
    "jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sept?(ember)?|oct(ober)?|nov(ember)?|dec(ember)?"
    "|enero|febrero|marzo|abril|mayo|junio|julio|agosto|septiembre|octubre|noviembre|diciembre"
)
# In "pond 2027-04-02" or "marsh_april", this part says when the card was fetched.
_WHEN = re.compile(
    r"(?<![^\W_])("
    r"(19|20)\d\d([-_. ]?[01]\d([-_. ]?[0-3]\d([-_T ]?\d{4,6})?)?)?|[0-3]?\d[-_.][01]?\d[-_.](19|20)?\d\d"
    rf"|({_MONTHS})([-_ ]?(19|20)\d\d)?|(visit|week|month|night|day|round|batch|download)[-_ ]?\d+"
    r")(?![^\W_])",
    re.IGNORECASE,
)
_NO_PLACE = re.compile(
    r"(sd|(sd ?)?cards?|data|audio|sounds?|recordings?|wavs?|flacs?|mp3s?|files|raw|dcim|folder|stereo|audiomoth"
    r"|media|mnt|volumes|no name|untitled|new volume|usb|disk|copy|backup|downloads|desktop|documents"
    r"|spring|summer|autumn|winter)[-_ ]*\d*|[0-9A-F]{4}-[0-9A-F]{4}",
    re.IGNORECASE,
)
_PREFIX = re.compile(r"(.*?[^\W_])[-_ ]+(19|20)\d{6}")


class SiteNames:
    """`roots` are the paths that the user gave, and `files` all recordings in them."""

    def __init__(self, roots: Sequence[Path], files: Iterable[Path]) -> None:
        self._roots = {_absolute(root if root.is_dir() else root.parent) for root in roots}
        places = {folder: self._places(folder) for folder in {_absolute(file).parent for file in files}}
        namesakes = defaultdict(set)
        for root, parts in places.values():
            namesakes[root, *map(str.casefold, parts[-1:])].add(tuple(map(str.casefold, parts)))
        # north/pond and south/pond are two places, while april/pond and may/pond are one.
        self._by_folder = {}
        for folder, (root, parts) in places.items():
            if parts:
                levels = zip(*namesakes[root, parts[-1].casefold()], strict=False)
                shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
                self._by_folder[folder] = "/".join(parts[min(shared, len(parts) - 1) :])

    def of_folder(self, file: Path) -> str | None:
        return self._by_folder.get(_absolute(file).parent)

    def name(self, file: Path, serial: str | None) -> str:
        """Failing a folder with a place's name: the serial, the start of the file's name, or any undated folder."""
        prefix = _PREFIX.match(file.name)
        undated = (_undated(folder.name) for folder in _absolute(file).parents)
        name = self.of_folder(file) or serial or (prefix and prefix[1]) or next(filter(None, undated), UNNAMED)
        return os.fsencode(name).decode(errors="replace").replace("\0", "")[:MAX_LETTERS] or UNNAMED

    def _places(self, folder: Path) -> tuple[Path, list[str]]:
        """The given folder that holds this one, and the names from there down that could be a place's."""
        root = next((above for above in reversed((folder, *folder.parents)) if above in self._roots), folder)
        names = map(_undated, (root.name, *folder.relative_to(root).parts))
        return root, [name for name in names if name and not _NO_PLACE.fullmatch(name)]


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (links stay as named)


def _undated(name: str) -> str:
    return _WHEN.sub("", name).strip("-_.,() ")
