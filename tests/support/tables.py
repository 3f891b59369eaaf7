"""One table, saved in the ways that people do."""

import csv
import io
import re
from contextlib import suppress
from datetime import date

import openpyxl

SAVED_AS = ["plain", "semicolons and decimal commas", "tabs", "upper case", "lower case", "title rows", "workbook"]


def saved(path, text, way):
    """Returns the path, which for a workbook ends in .xlsx."""
    delimiter = "\t" if "\t" in text else ","
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    if way in ("title rows", "workbook"):
        rows = [["Frogs, spring 2027"], [], *rows, []]
    if way == "workbook":
        book = openpyxl.Workbook()
        book.active.append(["Notes for the reader"])
        sheet = book.create_sheet("Data")
        for row in rows:
            sheet.append([None, *map(_typed, row)])
        book.save(path := path.with_suffix(".xlsx"))
        return path
    if way.startswith("semicolons"):
        delimiter, rows = ";", [[re.sub(r"^(-?\d+)\.(\d+)$", r"\1,\2", cell) for cell in row] for row in rows]
    change = {"upper case": str.upper, "lower case": str.lower}.get(way, str)
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter="\t" if way == "tabs" else delimiter).writerows([map(change, row) for row in rows])
    return path


def _typed(cell):
    for kind in float, date.fromisoformat:
        with suppress(ValueError):
            return kind(cell)
    return cell or None
