"""Excel's and LibreOffice's workbooks as tab-separated text, so that one parser serves every table."""

import csv
import io
import re
import zipfile
from datetime import timedelta
from pathlib import Path
from typing import Any

from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from station.errors import StationError

MAX_UNPACKED_BYTES = 500_000_000
MAX_CELLS = 10_000_000
CELL = re.compile(rb' r="([A-Z]{1,7})(\d{1,10})"[^<>]{0,99}(?<!/)>')  # one that holds something


def read_sheets(path: Path, content: bytes) -> dict[str, str]:
    """The text of each visible sheet, by its name."""
    try:
        if content.startswith(b"PK"):
            _check_size(path, content)
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
        has_merges = b"opendocument" not in content[:100]  # calamine cannot tell LibreOffice's.
        return {
            sheet.name: _as_text(path, book.get_sheet_by_name(sheet.name, load_merged_cells=has_merges), has_merges)
            for sheet in book.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        }
    except (StationError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # A panic in calamine's Rust is no Exception.
        raise StationError(f"{path}: the workbook is damaged, or has a password. Save it again without one.") from error


def _check_size(path: Path, content: bytes) -> None:
    """calamine sets memory aside for every cell up to the farthest one."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(part.file_size for part in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise StationError(f"{path}: larger than {MAX_UNPACKED_BYTES // 10**6} MB when unpacked. Split it.")
        for name in archive.namelist():
            if name.endswith(".xml") and "worksheets/" in name:
                rows = columns = 0
                for cell in CELL.finditer(archive.read(name)):
                    column = sum((letter - 64) * 26**place for place, letter in enumerate(cell[1][::-1]))
                    rows, columns = max(rows, int(cell[2])), max(columns, column)
                _check_cells(path, rows, columns)


def _check_cells(path: Path, rows: int, columns: int) -> None:
    if rows * columns > MAX_CELLS:
        raise StationError(f"{path}: a sheet spans {rows:,} rows and {columns:,} columns. Delete its stray cells.")


def _as_text(path: Path, sheet: Any, has_merges: bool) -> str:
    _check_cells(path, *(last + 1 for last in sheet.end or (0, 0)))
    text = io.StringIO()
    rows = [[_cell(value) for value in row] for row in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else ():
        for row in rows[top + 1 : bottom + 1]:  # A cell that spans several rows holds for each.
            row[left : left + 1] = rows[top][left : left + 1]
    csv.writer(text, delimiter="\t", lineterminator="\n").writerows(rows)
    return text.getvalue()


def _cell(value: Any) -> str:
    if isinstance(value, timedelta):
        return f"{value.total_seconds():+.0f}s"
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
