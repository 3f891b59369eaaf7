"""The forms that DATA takes: a table, a folder a label, and audio with label files."""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from station.audio.files.folders import is_audio, walk
from station.errors import StationError
from station.protocol.labels import species_of
from station.tables import WORKBOOK_SUFFIXES, Faults, Numbers, Row, Sheet, Table, fold_name, read_sheets, read_table
from station.training.data.labels import read_marks
from station.training.data.locate import Index, Tree
from station.training.data.marks import Mark, timed_mark
from station.training.data.names import BINOMIAL, BIRDNET_NAME, NO_FROG, Names
from station.training.data.presence import with_labels

log = logging.getLogger(__name__)

MAX_RECORDINGS = 200_000
OWN_TABLES = [f"recordings{suffix}" for suffix in (".csv", *WORKBOOK_SUFFIXES)]
TABLE_COLUMNS = {
    "file": ["file", "file name", "path", "file path", "recording", "audio", "fname", "audio file id"],
    "labels": ["labels", "label", "species", "scientific name", "annotation", "class"],
    "unsure": ["unsure"],
    "group": ["group", "recordist", "site", "monitoring site"],
    "fold": ["fold", "split", "subset"],
    "start": ["start", "start (s)", "start time", "min t"],
    "end": ["end", "end (s)", "end time", "max t"],
    "licence": ["licence", "license"],
    "credit": ["credit"],
}
LABEL_SUFFIXES = (".txt", ".tsv", ".csv", *WORKBOOK_SUFFIXES)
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
    """`species` is the label of whatever is marked or listed without one."""

    names: Names
    faults: Faults
    label_column: str | None
    channel: int | None
    species: str | None = None

    def entries(self, data: Path) -> list[Entry]:
        # It knows who recorded what, without which one recordist's files would be both trained and tested on.
        data = next((data / name for name in OWN_TABLES if (data / name).is_file()), data)
        if is_audio(data.name) and not data.is_dir():
            if self.species:
                return [Entry(data, [self.species])]
            raise StationError(f"{data} is one recording. Give its --species, its folder, or a table of recordings.")
        entries = self._folder(data) if data.is_dir() else self._file(data)
        for entry in entries:
            self._name_marks(entry, data if data.is_dir() else data.parent)
        return entries

    def _file(self, path: Path) -> list[Entry]:
        sheets = read_sheets(path)
        marks = read_marks(sheets, Faults(), self.label_column)
        if marks is None or not path.stat().st_size:
            return self._table(path, sheets)
        beside = {item.absolute(): item for item in walk(path.parent, is_audio, self.faults.append)}
        elsewhere = {Path(name): Path(name) for name in {mark.file for mark in marks} if os.path.isabs(name)}  # noqa: PTH117
        entries = self._recordings(path.parent, filter(os.path.isfile, (elsewhere | beside).values()))
        self._attach([path], entries)
        return [entry for entry in entries if entry.marks is not None]

    def _name_marks(self, entry: Entry, root: Path) -> None:
        """Marks without a label take the recording's own, or else --species, or else the name of a species' folder."""
        if any(self.names.read(text).sure for text in entry.labels) or not entry.marks:
            return
        species = self.species
        if not species and (advice := next((mark.advice for mark in entry.marks if mark.advice), None)):
            folders = [root.resolve().name, *Path(os.path.relpath(entry.path.parent, root)).parts]
            if not (species := next(filter(self.names.is_species, reversed(folders)), None)):
                self.faults.append(advice)
                return
        if species:
            entry.marks = [
                mark if mark.label or not mark.checked else replace(mark, label=species) for mark in entry.marks
            ]
            entry.continued = {replace(mark, label=mark.label or species): to for mark, to in entry.continued.items()}

    def _read_table(self, path: Path, sheets: Sequence[Sheet]) -> tuple[Table, bool]:
        """The table, and whether it has a column for each species."""
        columns = TABLE_COLUMNS | ({"labels": [self.label_column]} if self.label_column else {})
        if table := read_table(sheets, columns, ("file", "labels"), self.faults):
            return table, False
        if not (table := read_table(sheets, columns, ("file",), self.faults, others=True)):
            raise StationError(f"{path}: no header with the columns file and labels.")
        if not self.label_column and (presence := with_labels(table, self.names)):
            return presence, True
        if self.species and not self.label_column:
            return replace(
                table, rows=[replace(row, cells={**row.cells, "labels": self.species}) for row in table.rows]
            ), False
        raise StationError(
            f"{path}: which column holds the labels? Give --label-column. It has: {', '.join(table.header)}."
        )

    def _table(self, path: Path, sheets: Sequence[Sheet]) -> list[Entry]:
        table, in_windows = self._read_table(path, sheets)
        _check_count(path, len({row.cells["file"] for row in table.rows}))
        numbers, find = Numbers(table.rows, ("start", "end")), _finder(path, self.faults)
        entries: dict[str, Entry] = {}
        for row in table.rows:
            with self.faults.caught():
                if not (written := row.text("file")):
                    raise StationError(f"{row}: it names no file.")
                audio = find(written)
                # AnuraSet has a file for each row, named after its recording and its times in that.
                if not audio and in_windows and (audio := find(f"{written}_{row.text('start')}_{row.text('end')}")):
                    row = replace(row, cells={**row.cells, "start": "", "end": ""})
                if not audio:
                    raise StationError(f'{row}: there is no file "{written}".')
                _add_row(entries.setdefault(os.path.realpath(audio), Entry(audio)), row, numbers, in_windows)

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
        labelled = self._label_by_folder(root, entries)
        tables = [
            path
            for path in label_files
            if path.parent == root and path.suffix.lower() != ".txt" and not _is_result(path)
        ]
        if not labelled and len(tables) == 1:
            return self._file(tables[0])
        return labelled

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
                        entry.group = entry.group or mark.group
                        if mark.end_file and (following := found[mark.end_file]):
                            entry.continued[mark] = following
                            by_path[following].marks = by_path[following].marks or []

    def _marks(self, path: Path, index: Index) -> list[Mark] | None:
        """None for a text that has nothing to do with labels, such as a recorder's CONFIG.TXT."""
        try:
            sheets = read_sheets(path)
        except StationError:
            if index.of(path) or "selections" in path.name:
                raise
            return None
        marks = read_marks(sheets, self.faults, self.label_column, self.channel)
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
        if not any(fold_name(top) in NO_FROG for top in folders):
            # A study of one species keeps its tables, which have no labels, by site as often as by species.
            bare = {top for top, held in folders.items() if any(m.advice for item in held for m in item.marks or ())}
            sites |= {top for top in bare - vouched if not self.names.is_species(top)}
        if self.species and all(entry.marks is None for entry in entries):
            for top in [top for top in folders if top not in vouched and not self.names.is_species(top)]:
                sites.add(top)
                for entry in folders[top]:
                    entry.labels.append(self.species)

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
                entry.labels += [self.names.split(top, is_folder=True)] if is_label else []
                (kept if entry.labels or entry.marks is not None else unlabelled).append(entry)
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
        written = {mark.label or self.species or "" for entry in entries for mark in entry.marks or ()}
        return {species_of(key) for text in written for key in self.names.read(text).sure}

    def _named_as_labels(self, folders: Iterable[str], marked: set[str]) -> set[str]:
        def is_label(name: str) -> bool:
            parts = [part.removeprefix("-") for part in self.names.split(name, is_folder=True).split(";")]
            return all(self.names.is_listed(part) or BIRDNET_NAME.fullmatch(part) for part in parts)

        return {name for name in folders if name and (is_label(name) or species_of(fold_name(name)) in marked)}


def _top(root: Path, entry: Entry) -> str:
    """The folder directly under DATA that holds the recording; empty for one in DATA itself."""
    top, *below = entry.path.relative_to(root).parts
    return top if below else ""


def _finder(table: Path, faults: Faults) -> Callable[[str], Path | None]:
    """Follows a path from the table's folder. A bare name may lie at any depth, if only one recording has it."""
    tree = Tree(table.parent)
    index = cache(lambda: Index(walk(table.parent, is_audio, faults.append)))
    return cache(lambda written: tree.find(written) or index().only(written))


def _add_row(entry: Entry, row: Row, numbers: Numbers, is_window: bool) -> None:
    """A recording may have several rows: one a label, or one a call."""
    if row.cells.keys() >= {"start", "end"} and (row.text("start") or row.text("end")):
        entry.marks = entry.marks or []
        entry.marks.append(replace(timed_mark(row, numbers, row.text("labels") or "background"), is_window=is_window))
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
