"""The forms that DATA takes: a table, a folder a label, and audio with label files."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from station.audio.files.folders import is_audio, walk
from station.errors import StationError
from station.protocol.labels import species_of
from station.tables import Faults, Numbers, Row, fold_name, read_sheets, read_table
from station.training.data.labels import Mark, read_marks, timed_mark
from station.training.data.locate import Index, Tree
from station.training.data.names import Names

log = logging.getLogger(__name__)

MAX_RECORDINGS = 200_000
OWN_TABLE = "recordings.csv"
TABLE_COLUMNS = {
    "file": ["file", "file name", "path", "file path", "recording", "audio"],
    "labels": ["labels", "label", "species", "scientific name", "annotation", "class"],
    "unsure": ["unsure"],
    "group": ["group", "recordist", "site"],
    "fold": ["fold", "split"],
    "start": ["start", "start (s)"],
    "end": ["end", "end (s)"],
    "licence": ["licence", "license"],
    "credit": ["credit"],
}
LABEL_SUFFIXES = (".txt", ".tsv", ".csv")
BINOMIAL = re.compile(r"[A-Z][a-z]+[ _][a-z]{3,}(:|$)")
REPLAY_RESULT = re.compile(r"\.station(-\d+)?\.(selections\.txt|txt|csv)$")


@dataclass
class Entry:
    """What DATA says of one recording. `labels` and `unsure` are as written; `marks` is None without a label file."""

    path: Path
    labels: list[str] = field(default_factory=list)
    unsure: list[str] = field(default_factory=list)
    marks: list[Mark] | None = None
    continued: dict[Mark, Path] = field(default_factory=dict)
    group: str = ""
    fold: str = ""
    credit: str = ""
    licence: str = ""


@dataclass(frozen=True)
class Reader:
    names: Names
    faults: Faults
    label_column: str | None
    channel: int | None

    def entries(self, data: Path) -> list[Entry]:
        if (data / OWN_TABLE).is_file():
            # It knows who recorded what, without which one recordist's files would be both trained and tested on.
            data /= OWN_TABLE
        if data.is_dir():
            return self._folder(data)
        if is_audio(data.name):
            raise StationError(f"{data} is one recording. Give its folder, or a table of recordings.")
        if read_marks(data, Faults(), self.label_column) is not None and data.stat().st_size:
            entries = self._recordings(data.parent, walk(data.parent, is_audio, self.faults.append))
            self._attach([data], entries)
            return [entry for entry in entries if entry.marks is not None]
        return self._table(data)

    def _table(self, path: Path) -> list[Entry]:
        columns = TABLE_COLUMNS | ({"labels": [self.label_column]} if self.label_column else {})
        text = read_sheets(path)
        table = read_table(text, columns, ("file", "labels"), self.faults)
        if table is None:
            found = read_table(text, columns, ("file",), Faults())
            raise StationError(
                f"{path}: which column holds the labels? Give --label-column. It has: {', '.join(found.header)}."
                if found
                else f"{path}: no header with the columns file and labels."
            )
        _check_count(path, len({row.cells["file"] for row in table.rows}))
        tree, numbers = Tree(path.parent), Numbers(table.rows, ("start", "end"))
        entries: dict[str, Entry] = {}
        for row in table.rows:
            with self.faults.caught():
                if not (written := row.text("file")):
                    raise StationError(f"{row}: it names no file.")
                if not (audio := tree.find(written)):
                    raise StationError(f'{row}: there is no file "{written}".')
                _add_row(entries.setdefault(os.path.realpath(audio), Entry(audio)), row, numbers)

        folders = defaultdict(list)
        for entry in entries.values():
            folders[entry.path.parent].append(entry)
        for folder, listed in folders.items():
            beside = sorted(item for item in folder.iterdir() if item != path and not item.name.startswith("."))
            known = {entry.path for entry in listed}
            others = [Entry(item) for item in beside if is_audio(item.name) and item not in known]
            label_files = [item for item in beside if _may_hold_labels(item.name) and not _is_result(item)]
            self._attach(label_files, listed + others, strays=False)
        return list(entries.values())

    def _folder(self, root: Path) -> list[Entry]:
        files = list(walk(root, lambda name: is_audio(name) or _may_hold_labels(name), self.faults.append))
        entries = self._recordings(root, (path for path in files if is_audio(path.name)))
        label_files = [path for path in files if not is_audio(path.name)]
        self._attach([path for path in label_files if not _is_result(path)], entries)
        results = [path for path in label_files if _is_result(path)]
        if results and all(entry.marks is None for entry in entries):
            # A model's guesses count only where a person has said nothing, by label file or by folder.
            guessed = [Entry(entry.path) for entry in entries]
            self._attach(results, guessed, strays=False)
            if not self._named_as_labels({_top(root, entry) for entry in entries}, self._species_marked(guessed)):
                log.warning("%s: the only labels are those that `station replay` wrote. Have they been checked?", root)
                entries = guessed
        return self._label_by_folder(root, entries)

    def _recordings(self, root: Path, paths: Iterable[Path]) -> list[Entry]:
        entries = [Entry(path) for path in paths]
        _check_count(root, len(entries))
        return entries

    def _attach(self, label_files: Iterable[Path], entries: list[Entry], strays: bool = True) -> None:
        """Give each recording its marks. With `strays`, a label file without its recording is a fault."""
        by_path = {entry.path: entry for entry in entries}
        index = Index(by_path)
        for path in label_files:
            with self.faults.caught():
                marks = self._marks(path, index)
                if marks is None:
                    continue
                if not any(mark.file for mark in marks):
                    if audio := index.of(path):
                        by_path[audio].marks = (by_path[audio].marks or []) + marks
                    elif marks and strays:
                        raise StationError(f"{path}: there is no recording of that name.")
                    continue
                found = {name: index.named(name, path) for name in {n for m in marks for n in (m.file, m.end_file)}}
                for mark in marks:
                    for name in filter(None, (mark.file, mark.end_file)):
                        if not found[name] and strays:
                            self.faults.append(f'{path}: there is no recording "{name}".')
                    if audio := found[mark.file]:
                        entry = by_path[audio]
                        entry.marks = entry.marks if entry.marks is not None else []
                        entry.marks.append(mark)
                        if mark.end_file and (following := found[mark.end_file]):
                            entry.continued[mark] = following
                            by_path[following].marks = by_path[following].marks or []

    def _marks(self, path: Path, index: Index) -> list[Mark] | None:
        """None for a text that has nothing to do with labels, such as a recorder's CONFIG.TXT."""
        try:
            read_sheets(path)
        except StationError:
            if index.of(path) or "selections" in path.name:
                raise
            return None
        marks = read_marks(path, self.faults, self.label_column, self.channel)
        if marks is None and path.suffix.lower() == ".txt" and (audio := index.of(path)):
            raise StationError(f"{path}: named after {audio.name}, but neither a Raven table nor an Audacity track.")
        return marks

    def _label_by_folder(self, root: Path, entries: list[Entry]) -> list[Entry]:
        """A folder directly under DATA is a label, unless its label files name only other things, as a site's do."""
        folders: dict[str, list[Entry]] = defaultdict(list)
        for entry in entries:
            folders[_top(root, entry)].append(entry)
        marked = {top: self._species_marked(held) for top, held in folders.items()}
        vouched = self._named_as_labels(folders, set().union(*marked.values()))
        sites = {top for top in folders if marked[top] and top not in vouched}

        kept: list[Entry] = []
        unlabelled: list[Entry] = []
        for top, held in folders.items():
            is_label = bool(top) and top not in sites
            if is_label and sites and top not in vouched:
                if BINOMIAL.match(top):
                    log.warning('%s has no label files, so "%s" is taken as its label.', root / top, top)
                elif any(entry.marks is not None for entry in held):
                    is_label = False
                else:
                    self.faults.append(
                        f"{root / top}: it has no label files, as other recordings do. If its name is a label, "
                        'list that in a --label-map; if it holds no frog, name it "background".'
                    )
            for entry in held:
                entry.group = "/".join(entry.path.relative_to(root).parts[is_label:-1])
                entry.labels += [top] if is_label else []
                (kept if is_label or entry.marks is not None else unlabelled).append(entry)
        if unlabelled and kept:
            log.warning(
                "Left out, with neither a label file nor a label's folder: %s and %d more. "
                "An empty label file marks a recording as background.",
                *(unlabelled[0].path, len(unlabelled) - 1),
            )
        if len({entry.group for entry in kept}) == 1:
            for entry in kept:
                entry.group = ""
        return kept

    def _species_marked(self, entries: Iterable[Entry]) -> set[str]:
        written = {mark.label for entry in entries for mark in entry.marks or ()}
        return {species_of(key) for text in written for key in self.names.read(text).sure}

    def _named_as_labels(self, folders: Iterable[str], marked: set[str]) -> set[str]:
        return {
            name for name in folders if name and (self.names.is_listed(name) or species_of(fold_name(name)) in marked)
        }


def _top(root: Path, entry: Entry) -> str:
    """The folder directly under DATA that holds the recording; empty for one in DATA itself."""
    top, *below = entry.path.relative_to(root).parts
    return top if below else ""


def _add_row(entry: Entry, row: Row, numbers: Numbers) -> None:
    """A recording may have several rows: one a label, or one a call."""
    if row.cells.keys() >= {"start", "end"} and (row.text("start") or row.text("end")):
        entry.marks = entry.marks or []
        entry.marks.append(timed_mark(row, numbers, row.text("labels") or "background"))
    elif row.text("labels"):
        entry.labels.append(row.text("labels"))
    entry.unsure.append(row.text("unsure"))
    entry.credit = entry.credit or row.text("credit")
    entry.licence = entry.licence or row.text("licence")
    for column in "group", "fold":
        earlier, value = getattr(entry, column), " ".join(row.text(column).split())
        if earlier and value and fold_name(earlier) != fold_name(value):
            raise StationError(f'{row}: its file is in {column} "{earlier}" higher up, and in "{value}" here.')
        setattr(entry, column, earlier or value)


def _check_count(data: Path, count: int) -> None:
    if count > MAX_RECORDINGS:
        raise StationError(f"{data}: more than {MAX_RECORDINGS:,} recordings. Use a part of them.")


def _may_hold_labels(name: str) -> bool:
    return name.lower().endswith(LABEL_SUFFIXES)


def _is_result(path: Path) -> bool:
    return bool(REPLAY_RESULT.search(path.name))
