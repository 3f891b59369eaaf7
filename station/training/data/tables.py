"""Tables as spreadsheets and people save them, and the faults found in them."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from station.errors import StationError
from station.spreadsheet import FORMULA_STARTS

MAX_BYTES = 100_000_000
MAX_TITLE_ROWS = 50
DELIMITERS = "\t,;|"
SAVE_AS_UTF8 = 'Save it as UTF-8 text ("CSV UTF-8" in a spreadsheet).'
NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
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

    def raise_any(self, data: Path) -> None:
        faults = list(dict.fromkeys(self))
        if len(faults) == 1:
            raise StationError(faults[0])
        if faults:
            more = [f"and {len(faults) - self.SHOWN:,} more"] * (len(faults) > self.SHOWN)
            raise StationError("\n  ".join([f"{data} has {len(faults):,} faults:", *faults[: self.SHOWN], *more]))


@dataclass(frozen=True)
class Row:
    """`cells` has the columns that were asked for and that the table has, under their own names."""

    path: Path
    line: int
    cells: Mapping[str, str]

    def __str__(self) -> str:
        return f"{self.path}, line {self.line}"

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


def read_text(path: Path) -> str:
    """Bytes that are not UTF-8 matter only in a cell that is used, where `Row.text` reports them."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise StationError(f"{path}: larger than {MAX_BYTES // 10**6} MB. Split it.")
        text = path.read_text("utf-8-sig", errors="replace")
    except OSError as error:
        raise StationError(f"{path}: {error.strerror}.") from error
    if "\0" in text:
        raise StationError(f"{path}: not UTF-8 text, but perhaps UTF-16 or a workbook. {SAVE_AS_UTF8}")
    return unicodedata.normalize("NFC", text).translate(INVISIBLE)


def parse_table(
    path: Path, text: str, columns: Mapping[str, Sequence[str]], required: Collection[str], faults: Faults
) -> Table | None:
    """None if no row near the top has the `required` columns. `columns` lists the headers of each, best first."""
    for delimiter in DELIMITERS:
        records = _records(path, text, delimiter)
        try:
            for _, header in islice(records, MAX_TITLE_ROWS):
                names = [_header_name(cell) for cell in header]
                places = {
                    column: found[0]
                    for column, headers in columns.items()
                    if (found := [names.index(name) for name in map(_header_name, headers) if name in names])
                }
                if places.keys() >= set(required):
                    break
            else:
                continue
        except StationError:
            continue  # Quotes make no sense under the wrong delimiter.
        for place in places.values():
            if names.count(names[place]) > 1:
                raise StationError(f'{path}: two columns are headed "{header[place]}". Rename one.')
        return Table(header, places.keys(), list(_rows(path, records, header, places, delimiter, faults)))
    return None


def _header_name(header: str) -> str:
    return re.sub(r"[\W_]+", "", fold_name(header))


def _records(path: Path, text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """The cells of each row that is not blank, with its line."""
    lines = io.StringIO(text).readlines()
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
        raise StationError(f"{path}, line {done + 1}: a quote is not closed.") from error


def _clean(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _rows(
    path: Path,
    records: Iterable[tuple[int, list[str]]],
    header: list[str],
    places: Mapping[str, int],
    delimiter: str,
    faults: Faults,
) -> Iterator[Row]:
    width = max(place for place, name in enumerate(header) if name) + 1
    for line, cells in records:
        if any(cells[len(header) :]):
            faults.append(
                f"{path}, line {line}: more cells than the header has. Quote any cell that holds {delimiter!r}."
            )
        elif cells[:width] != header[:width]:  # which tables that were joined repeat
            yield Row(path, line, {name: cells[place] if place < len(cells) else "" for name, place in places.items()})


class Numbers:
    """Reads one table's numbers, whose decimals follow a point or a comma."""

    def __init__(self, rows: Iterable[Row], columns: Collection[str]) -> None:
        values = (row.cells.get(column, "") for row in rows for column in columns)
        self._decimal_marks = {_last_mark(value) for value in values if not MAYBE_THOUSANDS.fullmatch(value)} - {""}

    def read(self, row: Row, column: str) -> float:
        text = row.cells.get(column, "")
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
