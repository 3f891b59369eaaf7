"""Label files: Raven selection tables, Kaleidoscope's results and Audacity tracks."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from station.errors import StationError
from station.tables import Faults, Numbers, Row, Sheet, Table, read_table
from station.training.data.kaleidoscope import read_kaleidoscope
from station.training.data.marks import Mark, timed_mark

LABEL_HEADERS = ("Species", "Annotation", "Label", "Labels", "Scientific Name", "Common Name", "Class", "Species Code")
RAVEN_COLUMNS = {
    "selection": ["Selection"],
    "view": ["View"],
    "channel": ["Channel"],
    "start": ["Begin Time (s)", "Begin Time"],
    "end": ["End Time (s)", "End Time"],
    "low": ["Low Freq (Hz)", "Low Freq"],
    "high": ["High Freq (Hz)", "High Freq"],
    "file": ["Begin Path", "Begin File"],
    "end file": ["End Path", "End File"],
    "offset": ["File Offset (s)", "File Offset"],
}
TIME = r'"?-?[\d.,]+(e[+-]?\d+)?"?'
AUDACITY_ROW = re.compile(rf"(\A\s*{TIME} +|^ *{TIME} *[\t;] *){TIME}([\s;]|$)", re.IGNORECASE | re.MULTILINE)


def read_marks(
    sheets: Sequence[Sheet], faults: Faults, label_column: str | None = None, channel: int | None = None
) -> list[Mark] | None:
    """None if this is no label file. Rows that cannot be read are left out, and go to `faults`."""
    if not sheets:
        return None
    path = sheets[0].path
    labels = {f"label {header}": [header] for header in ([label_column] if label_column else LABEL_HEADERS)}
    if table := read_table(sheets, RAVEN_COLUMNS | labels, ("start", "end"), faults):
        label_columns = [column for column in labels if column in table.columns]
        if table.rows and label_column and not label_columns:
            raise StationError(
                f'{path}: it has no column "{label_column}". Give --label-column. It has: {_listed(table)}.'
            )
        return _raven(path, table, label_columns, channel, faults)
    if (marks := read_kaleidoscope(sheets, faults, label_column, channel)) is not None:
        return marks
    text = sheets[0].text
    if path.suffix.lower() != ".csv" and (not text.strip() or AUDACITY_ROW.search(text, 0, 2000)):
        return _audacity(sheets[0], faults)
    return None


def _raven(path: Path, table: Table, label_columns: list[str], channel: int | None, faults: Faults) -> list[Mark]:
    rows = table.rows
    advice = (
        ""
        if label_columns
        else (
            f"{path}: it has no column of labels. Give --species NAME, put it in a folder named after its species, "
            f"or give --label-column with one of: {_listed(table)}."
        )
    )
    filled = [column for column in label_columns if any(row.cells[column] for row in rows)]
    files = {row.cells.get("file", "") for row in rows} - {""}
    if len(files) > 1 and "offset" not in table.columns:
        raise StationError(f"{path}: it covers several recordings, so it needs Raven's measurement File Offset (s).")
    if any(row.cells.get("channel") == str(channel) for row in rows):
        rows = [row for row in rows if row.cells["channel"] == str(channel)]

    numbers = Numbers(rows, ("start", "end", "low", "high", "offset"))
    selections: dict[tuple[str, str, float, float], list[Mark]] = {}
    # A selection has a row for each view and channel. The waveform's goes last, as it knows no frequencies.
    for row in sorted(rows, key=lambda row: row.cells.get("view", "").lower().startswith("waveform")):
        with faults.caught():
            mark = timed_mark(row, numbers, row.text(filled[0]) if filled else "")
            file, end_file = row.cells.get("file", ""), row.cells.get("end file", "")
            if files and not file:
                raise StationError(f"{row}: it names no recording.")
            mark = replace(mark, advice=advice, file=file, end_file="" if _name(end_file) == _name(file) else end_file)
            if file and "offset" in table.columns:
                offset = numbers.read(row, "offset")
                mark = replace(mark, start=offset, end=round(offset + mark.end - mark.start, 9))
            selections.setdefault((row.cells.get("selection", ""), file, mark.start, mark.end), []).append(mark)
    marks = []
    for views in selections.values():
        labels = dict.fromkeys(view.label for view in views if view.label) or {"": None}
        marks += [replace(views[0], label=label) for label in labels]
    return marks


def _audacity(sheet: Sheet, faults: Faults) -> list[Mark]:
    """A line that starts with a backslash gives the frequencies of the label above it."""
    entries: list[tuple[int, dict[str, str]]] = []
    for number, line in enumerate(sheet.text.split("\n"), 1):
        delimiter = "\t" if "\t" in line else ";" if re.match(r"\S*;", line) else None
        cells = [cell.strip().strip('"') for cell in line.rstrip("\t; ").split(delimiter, 2)]
        if cells[:1] == ["\\"] and entries:
            entries[-1][1].update(zip(("low", "high"), cells[1:], strict=False))
        elif any(cells) and (entries or any(re.fullmatch(TIME, cell) for cell in cells[:2])):  # Else it is a title.
            entries.append((number, dict(zip(("start", "end", "label"), cells, strict=False))))
    rows = [Row(sheet, number, cells) for number, cells in entries]
    numbers = Numbers(rows, ("start", "end", "low", "high"))
    marks = []
    for row in rows:
        with faults.caught():
            if "\t" in row.text("label"):
                raise StationError(f"{row}: more cells than Audacity's start, end and label.")
            marks.append(timed_mark(row, numbers, row.text("label")))
    return marks


def _name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1]


def _listed(table: Table) -> str:
    return ", ".join(filter(None, table.header))
