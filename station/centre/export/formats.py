"""The formats of an export, by name, and the tables of a survey's folder."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from station.atomic import atomic_path
from station.centre.export import darwin_core, records, tables, training
from station.centre.export.delimited import delimited
from station.centre.export.options import ExportOptions, Format
from station.centre.export.source import Source

_CSV, _ZIP = "text/csv", "application/zip"


class FileFormat(NamedTuple):
    file: str
    media_type: str
    description: str
    write: Callable[[Source, ExportOptions], Iterator[bytes]]


FORMATS: dict[Format, FileFormat] = {
    "species": FileFormat(
        "species.csv",
        _CSV,
        "Each species' totals and season, by site and year.",
        lambda source, _: delimited(tables.species_rows(source)),
    ),
    "nights": FileFormat(
        "nights.csv",
        _CSV,
        "Each site, night and species, with its verdict and the reason.",
        lambda source, _: delimited(tables.night_rows(source)),
    ),
    "history": FileFormat(
        "history.csv",
        _CSV,
        "Detection histories for an occupancy model: 1, 0 or NA for each night.",
        lambda source, options: delimited(tables.history_rows(source, options.confirmed_only)),
    ),
    "effort": FileFormat(
        "effort.csv",
        _CSV,
        "Seconds listened at each site, on the nights of the histories.",
        lambda source, _: delimited(tables.effort_rows(source)),
    ),
    "hours": FileFormat(
        "hours.csv",
        _CSV,
        "Positive clips, calls and air temperature, hour by hour.",
        lambda source, _: delimited(tables.hour_rows(source)),
    ),
    "training": FileFormat(
        "training.zip",
        _ZIP,
        "Confirmed and rejected excerpts with their labels, for station train.",
        lambda source, _: training.training_archive(source),
    ),
    "dwc": FileFormat(
        "occurrences-dwca.zip",
        _ZIP,
        "Calling and confirmed nights as a Darwin Core Archive, for GBIF.",
        darwin_core.archive,
    ),
    "csv": FileFormat(
        "records.csv",
        _CSV,
        "Every call, clip and summary, with exact positions.",
        lambda source, options: records.csv_table(source, options.every_replay),
    ),
    "jsonl": FileFormat(
        "records.jsonl",
        "application/jsonl",
        "Every record as JSON Lines, with exact positions.",
        lambda source, options: records.jsonl(source, options.every_replay),
    ),
}
SURVEY_TABLES: tuple[Format, ...] = ("species", "nights", "history", "effort", "hours")


def export(source: Source, format: Format, **options: Any) -> Iterator[bytes]:
    """Takes the fields of ExportOptions. Raises StationError before the first chunk if there is nothing to train on."""
    if format == "training":
        training.require_reviews(source)
    return FORMATS[format].write(source, ExportOptions(**options))


def export_warnings(source: Source, format: Format, **options: Any) -> list[str]:
    """What the user should know before relying on this export."""
    if format == "dwc":
        return darwin_core.archive_warnings(source, ExportOptions(**options))
    if format in SURVEY_TABLES and format != "species" and any(site.undated_s for site in source.findings()):
        return ["Recordings with no known time are on no night, so only the species table counts them."]
    return []


def write_tables(source: Source, folder: Path) -> None:
    for format in SURVEY_TABLES:
        write_file(folder / FORMATS[format].file, export(source, format))


def write_training(source: Source, folder: Path) -> None:
    training.require_reviews(source)
    for name, content in training.training_files(source):
        write_file(folder / name, [content], sync=name == training.TABLE)


def write_file(path: Path, chunks: Iterable[bytes], sync: bool = True) -> None:
    """An export that fails halfway must not look like a whole one, or replace one."""
    with atomic_path(path, sync) as draft, draft.open("wb") as stream:
        stream.writelines(chunks)
