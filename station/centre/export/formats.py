"""The formats of an export, by name."""

from collections.abc import Iterator

from station.centre.export import darwin_core, records
from station.centre.export.source import Source

# File name and media type.
FILES = {
    "jsonl": ("records.jsonl", "application/jsonl"),
    "csv": ("records.csv", "text/csv"),
    "dwc": ("occurrences-dwca.zip", "application/zip"),
}


def export(
    source: Source, format: str, *, exact_positions: bool = False, every_replay: bool = False
) -> Iterator[bytes]:
    if format == "dwc":
        return darwin_core.archive(source, exact_positions)
    return (records.jsonl if format == "jsonl" else records.csv_table)(source, every_replay)
