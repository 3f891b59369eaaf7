"""Tables with a column of 0 and 1 for each species, as OpenSoundscape and AnuraSet have."""

import logging
import re
from collections.abc import Sequence
from dataclasses import replace

from station.errors import StationError
from station.tables import Row, Table, header_name
from station.training.data.names import Names

log = logging.getLogger(__name__)

ABSENT, PRESENT, UNSURE = {"", "-", "0", "false", "no"}, {"1", "true", "yes", "x"}, {"?", "na", "nan"}
ACTIVITY = {"2", "3"}  # AnuraSet's weak labels grade the calling from 0 to 3.
GRADED = re.compile(r"^species_(?=[a-z]{6}$)(?!number)", re.IGNORECASE)
CODE = re.compile(r"[A-Z]{4}([A-Z]{2})?")
NO_SPECIES = {"index", "id", "channel", "speciesnumber", "unnamed0", "checked", "reviewed", "verified", "notes", "date"}


def with_labels(table: Table, names: Names) -> Table | None:
    """The table as if it had a column of labels. None if no column holds a species."""
    values = {
        header: {_plain(row.others.get(header, "")) for row in table.rows}
        for header in dict.fromkeys(header for row in table.rows for header in row.others)
        if header_name(header) not in NO_SPECIES
    }
    named = [header for header in values if GRADED.match(header) or names.is_species(header)]
    binary = [header for header, seen in values.items() if seen <= ABSENT | PRESENT | UNSURE and seen != {""}]
    # Beside columns that are plainly species, one such as "rain" or "good" is none.
    chosen = [header for header in values if header in named or (header in binary and (not named or _may_be(header)))]
    if not any(values[header] & (ABSENT | PRESENT | ACTIVITY) - {""} for header in chosen):
        return None
    if ignored := [header for header in binary if header not in chosen]:
        log.warning(
            "%s: not taken as species: %s. A --label-map can list them.", table.rows[0].sheet.path, ", ".join(ignored)
        )
    rows = [replace(row, cells={**row.cells, "labels": _labels(row, chosen)}) for row in table.rows]
    return Table(table.header, {*table.columns, "labels"}, rows)


def _may_be(header: str) -> bool:
    return bool(CODE.fullmatch(header)) or len(re.findall(r"[^\W\d_]+", header)) > 1


def _plain(cell: str) -> str:
    return re.sub(r"[.,]0+$", "", cell.lower())


def _labels(row: Row, headers: Sequence[str]) -> str:
    labels = []
    for header in headers:
        value, label = _plain(row.others.get(header, "")), GRADED.sub("", header)
        if value in PRESENT or (value in ACTIVITY and label != header):
            labels.append(label)
        elif value in UNSURE:
            labels.append(f"{label}?")
        elif value not in ABSENT:
            raise StationError(f'{row}: "{header}" is "{value}". A label is 1 or 0; scores and counts are not read.')
    return ";".join(labels)
