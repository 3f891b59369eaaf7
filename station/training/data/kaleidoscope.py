"""Kaleidoscope's results, of which only what a person wrote under MANUAL ID is a label."""

from collections.abc import Sequence

from station.errors import StationError
from station.tables import Faults, Numbers, Sheet, read_table
from station.training.data.marks import Mark

COLUMNS = {
    "root": ["INDIR"],
    "folder": ["FOLDER"],
    "file": ["IN FILE"],
    "channel": ["CHANNEL"],
    "offset": ["OFFSET"],
    "duration": ["DURATION"],
    "label": ["MANUAL ID"],
}


def read_kaleidoscope(
    sheets: Sequence[Sheet], faults: Faults, label_column: str | None, channel: int | None
) -> list[Mark] | None:
    """None for any other table. A recording of which no row was checked is left out."""
    columns = COLUMNS | {"label": [label_column or "", *COLUMNS["label"]][not label_column :]}
    if not (table := read_table(sheets, columns, ("file", "offset", "duration", "label"), faults)):
        return None
    rows = table.rows
    if channel:  # Kaleidoscope counts from 0.
        rows = [row for row in rows if row.cells.get("channel") == str(channel - 1)] or rows
    numbers, marks = Numbers(rows, ("offset", "duration")), []
    for row in rows:
        with faults.caught():
            start, seconds = numbers.read(row, "offset"), numbers.read(row, "duration")
            if min(start, seconds) < 0 or not row.text("file"):
                raise StationError(f"{row}: it needs a file, and an offset and a duration of 0 or more.")
            file = "/".join(filter(None, (row.cells.get("root"), row.text("folder"), row.text("file"))))
            label = row.text("label").replace(",", ";")
            end = round(start + seconds, 9)
            marks.append(Mark(str(row), label, start, end, file=file, group=row.text("folder"), checked=bool(label)))
    checked = {mark.file for mark in marks if mark.checked}
    return [mark for mark in marks if mark.file in checked]
