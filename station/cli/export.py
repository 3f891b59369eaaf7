import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any, get_args

import click

from station.centre.export.options import LICENCES, ExportOptions, Format
from station.errors import StationError, needs_extra

_SUFFIXES: dict[str, Format] = {".csv": "csv", ".zip": "dwc"}
_NAMES: dict[str, Format] = {f"{name}.csv": name for name in ("species", "nights", "history", "effort", "hours")}
_USED_BY = {
    "confirmed_only": ("history", "dwc"),
    **dict.fromkeys(("title", "creator", "licence"), ("dwc",)),
}


@click.command()
@click.option("--db", metavar="URL", help="The centre's SQLite file or postgresql:// URL, or a survey's folder.")
@click.option("--state-dir", type=click.Path(path_type=Path), metavar="DIR", help="A station's state folder.")
@click.option("--format", type=click.Choice(get_args(Format)), help="[default: from --output's name, or jsonl]")
@click.option(
    "--output",
    type=click.Path(path_type=Path),
    help="A file; for training, a folder or a .zip.  [default: standard output]",
)
@click.option("--station-id", metavar="ID", help="Only this station.")
@click.option("--site", metavar="NAME", help="Only this site.")
@click.option("--confirmed-only", is_flag=True, help="history, dwc: count a night only once someone has heard it.")
@click.option("--exact-positions", is_flag=True, help="dwc: give exact coordinates and the sites' names.")
@click.option("--title", default=ExportOptions.title, metavar="TEXT", help="dwc: the data set's title.")
@click.option("--creator", default="", metavar="NAME", help="dwc: the person or organisation to credit.")
@click.option(
    "--licence", "--license", type=click.Choice(list(LICENCES), case_sensitive=False), help="dwc: GBIF needs one."
)
@click.option("--every-replay", is_flag=True, help="jsonl, csv: keep replays that a newer one has replaced.")
def command(
    db: str | None,
    state_dir: Path | None,
    format: Format | None,
    output: Path | None,
    station_id: str | None,
    site: str | None,
    **options: Any,
) -> None:
    """Write a survey's tables, excerpts to train on, a Darwin Core Archive, or the records themselves.

    Reads the centre's database or a station's journal, even while either is in use.
    """
    if (db is None) == (state_dir is None):
        raise click.UsageError("Give either --db or --state-dir.")
    output = output.expanduser() if output and str(output) != "-" else None
    format = format or _format_of(output)
    _check(format, output, options)
    from station.centre.export.formats import export, export_warnings, write_file, write_training

    with ExitStack() as stack:
        if state_dir is not None:
            from station.centre.export.from_journal import journal_source

            source = journal_source(state_dir.expanduser(), station_id, site)
        else:
            with needs_extra("centre"):
                from station.centre.database.connection import database_faults, open_database
                from station.centre.export.from_database import database_source

                folder = Path(db or "").expanduser()
                engine = open_database(str(folder / "survey.db") if db and folder.is_dir() else db or "", create=False)
            stack.callback(engine.dispose)
            stack.enter_context(database_faults(engine))
            source = database_source(engine, station_id, site)
        if output and _is_folder(format, output):
            write_training(source, output)
        elif output and (output.is_file() or not output.exists()):
            write_file(output.resolve(), export(source, format, **options))
        else:
            with click.open_file(output or "-", "wb") as stream:
                stream.writelines(export(source, format, **options))
        for warning in export_warnings(source, format, **options):
            click.echo(warning, err=True)


def _format_of(output: Path | None) -> Format:
    return _NAMES.get(output.name.lower()) or _SUFFIXES.get(output.suffix.lower(), "jsonl") if output else "jsonl"


def _is_folder(format: Format, output: Path) -> bool:
    return format == "training" and output.suffix.lower() != ".zip"


def _check(format: Format, output: Path | None, options: dict[str, Any]) -> None:
    for name, formats in _USED_BY.items():
        if format not in formats and options[name] != getattr(ExportOptions, name):
            raise click.UsageError(f"--{name.replace('_', '-')} is for --format {' or '.join(formats)}.")
    if output is None:
        if format in ("dwc", "training") and sys.stdout.isatty():
            raise click.UsageError(f"--format {format} is not text. Say where to put it with --output.")
    elif _is_folder(format, output):
        if output.exists() and not output.is_dir():
            raise StationError(f"{output} is a file. Give --output a folder, or a name that ends in .zip.")
        table = output / "recordings.csv"
        if table.is_file() and b"mistaken_for" not in _start_of(table):
            raise StationError(f"{table} is not from an export, and would be overwritten. Give --output a new folder.")
    elif output.is_dir():
        raise StationError(f"{output} is a folder. Give --output a file's name.")
    elif output.is_file() and _start_of(output).startswith(b"SQLite format"):
        raise StationError(f"{output} is a database or a journal. Give --output another name.")


def _start_of(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(200)
