"""Tables as spreadsheets and people save them, in CSV or a workbook, and the faults found in them."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from station.errors import StationError
from station.spreadsheet import FORMULA_STARTS

MAX_BYTES = 100_000_000
MAX_CELLS = 20_000_000
MAX_TITLE_ROWS = 50
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
DELIMITERS = "\t,;|"
SAVE_AS_UTF8 = 'Save it as UTF-8 text ("CSV UTF-8" in a spreadsheet).'
NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
UNIT = re.compile(r"(?<=\d) ?(s|Hz)$")
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\x1a"))


class Faults(list[str]):
    """Gathers faults, so that a user can mend them all before the next try."""

    SHOWN = 100

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except StationError as error:
            self.append(str(error))

    def raise_any(self, data: Path | str) -> None:
        faults = list(dict.fromkeys(self))
        if len(faults) == 1:
            raise StationError(faults[0])
        if faults:
            more = [f"and {len(faults) - self.SHOWN:,} more"] * (len(faults) > self.SHOWN)
            raise StationError("\n  ".join([f"{data} has {len(faults):,} faults:", *faults[: self.SHOWN], *more]))


class Sheet(NamedTuple):
    """A text file, or one named sheet of a workbook."""

    path: Path
    text: str
    name: str = ""

    def line(self, number: int) -> str:
        return f'{self.path}, sheet "{self.name}", row {number}' if self.name else f"{self.path}, line {number}"


@dataclass(frozen=True)
class Row:
    """`cells` has the columns that were asked for and that the table has, under their own names.

    `others` has the remaining columns under their headers, if they were asked for.
    """

    sheet: Sheet
    line: int
    cells: Mapping[str, str]
    others: Mapping[str, str] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.sheet.line(self.line)

    def text(self, column: str) -> str:
        value = self.cells.get(column, "")
        if "\ufffd" in value:
            raise StationError(f'{self}: "{value}" has letters in another encoding. {SAVE_AS_UTF8}')
        return value


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    columns: Collection[str]
    rows: Sequence[Row]


def fold_name(name: str) -> str:
    """The same for names that differ only in case, spacing or a final full stop."""
    return re.sub(r"[\s_]+", "", unicodedata.normalize("NFKC", name).casefold()).rstrip(".")


def read_sheets(path: Path) -> list[Sheet]:
    """Bytes that are not UTF-8 matter only in a cell that is used, where `Row.text` reports them."""
    try:
        with path.open("rb") as stream:
            content = stream.read(min(path.stat().st_size or MAX_BYTES, MAX_BYTES) + 1)
    except OSError as error:
        raise StationError(f"{path}: {error.strerror}.") from error
    if len(content) > MAX_BYTES:
        raise StationError(f"{path}: larger than {MAX_BYTES // 10**6} MB. Split it.")
    if content.startswith(WORKBOOK_STARTS):
        from station import workbooks

        texts = workbooks.read_sheets(path, content)
    elif b"\0" in content:
        raise StationError(f"{path}: not UTF-8 text, but perhaps UTF-16. {SAVE_AS_UTF8}")
    else:
        texts = {"": io.TextIOWrapper(io.BytesIO(content), "utf-8-sig", errors="replace").read()}
    return [Sheet(path, unicodedata.normalize("NFC", text).translate(INVISIBLE), name) for name, text in texts.items()]


def read_table(
    source: Path | Sequence[Sheet],
    columns: Mapping[str, Sequence[str]],
    required: Collection[str],
    faults: Faults,
    others: bool = False,
) -> Table | None:
    """The rows under the first header with the `required` columns, from every sheet that has one. None if none has.

    `columns` lists the headers of each column, best first. Case, spaces and punctuation in a header do not matter.
    Rows that cannot be read go to `faults`.
    """
    sheets = read_sheets(source) if isinstance(source, Path) else source
    tables = [table for sheet in sheets if (table := _parse(sheet, columns, required, faults, others))]
    if not tables:
        return None
    found = {column for table in tables for column in table.columns}
    return Table(tables[0].header, found, [row for table in tables for row in table.rows])


def _parse(
    sheet: Sheet, columns: Mapping[str, Sequence[str]], required: Collection[str], faults: Faults, others: bool
) -> Table | None:
    wanted = {column: [header_name(header) for header in headers] for column, headers in columns.items()}
    lines = io.StringIO(sheet.text).readlines()
    for delimiter in "\t" if sheet.name else DELIMITERS:
        records = _records(sheet, lines, delimiter)
        try:
            for _, header in islice(records, MAX_TITLE_ROWS):
                names = [header_name(cell) for cell in header]
                places = {
                    column: found[0]
                    for column, headers in wanted.items()
                    if (found := [names.index(name) for name in headers if name in names])
                }
                if places.keys() >= set(required):
                    break
            else:
                continue
        except StationError:
            continue  # Quotes make no sense under the wrong delimiter.
        rest = {cell: place for place, cell in enumerate(header) if others and cell and place not in places.values()}
        counts = Counter(names)
        for place in [*places.values(), *rest.values()]:
            if names[place] and counts[names[place]] > 1:
                raise StationError(f'{sheet.path}: two columns are headed "{header[place]}". Rename one.')
        rows = [
            Row(sheet, line, *({name: cells[place] for name, place in part.items()} for part in (places, rest)))
            for line, cells in _body(sheet, records, header, delimiter, faults)
        ]
        return Table(header, places.keys(), rows)
    return None


def header_name(header: str) -> str:
    return re.sub(r"[\W_]+", "", fold_name(header))


def _records(sheet: Sheet, lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not blank, with its line."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    done = 0
    try:
        for cells in reader:
            if reader.line_num > done + 1:
                # A stray quote would swallow the rows below it without a word.
                list(csv.reader(lines[done : reader.line_num], reader.dialect, strict=True))
            if any(cells := [_clean(cell) for cell in cells]):
                yield done + 1, cells
            done = reader.line_num
    except csv.Error as error:
        raise StationError(f"{sheet.line(done + 1)}: a quote is not closed.") from error


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _body(
    sheet: Sheet, records: Iterable[tuple[int, list[str]]], header: list[str], delimiter: str, faults: Faults
) -> Iterator[tuple[int, list[str]]]:
    width = max(place for place, name in enumerate(header) if name) + 1
    for count, (line, cells) in enumerate(records):
        if count * width > MAX_CELLS:
            raise StationError(f"{sheet.path}: more than {MAX_CELLS:,} cells. Split it.")
        if any(cells[len(header) :]):
            faults.append(f"{sheet.line(line)}: more cells than the header has. Quote any that holds {delimiter!r}.")
        elif cells[:width] != header[:width]:  # which tables that were joined repeat
            yield line, cells + [""] * (width - len(cells))


class Numbers:
    """Reads one table's numbers, whose decimals follow a point or a comma."""

    def __init__(self, rows: Iterable[Row], columns: Collection[str]) -> None:
        values = (row.cells.get(column, "") for row in rows for column in columns)
        self._decimal_marks = {_last_mark(value) for value in values if not MAYBE_THOUSANDS.fullmatch(value)} - {""}

    def read(self, row: Row, column: str) -> float:
        text = UNIT.sub("", unicodedata.normalize("NFKC", row.cells.get(column, ""))).replace("\N{MINUS SIGN}", "-")
        mark = _last_mark(text)
        if self._decimal_marks and mark not in self._decimal_marks and MAYBE_THOUSANDS.fullmatch(text):
            raise StationError(f'{row}: {column} "{text}" may hold decimals or thousands. Write it like the others.')
        plain = re.sub(rf"(?<=\d)[{',' if mark == '.' else '.'}\s'](?=\d{{3}}(\D|$))", "", text).replace(",", ".")
        if not NUMBER.fullmatch(plain) or not math.isfinite(number := float(plain)):
            raise StationError(f'{row}: {column} "{text}" is not a number.')
        return number


def _last_mark(number: str) -> str:
    place = max(number.rfind("."), number.rfind(","))
    return number[place] if place >= 0 else ""
