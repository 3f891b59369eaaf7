import sys
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import click

from station.atomic import atomic_path
from station.errors import StationError, needs_extra

_SUFFIXES = {".csv": "csv", ".zip": "dwc"}


@click.command()
@click.option("--db", metavar="URL", help="The centre's SQLite file or postgresql:// URL.")
@click.option("--state-dir", type=click.Path(path_type=Path), metavar="DIR", help="A station's state folder.")
@click.option(
    "--format", type=click.Choice(["jsonl", "csv", "dwc"]), help="[default: from --output's ending, or jsonl]"
)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="[default: standard output]")
@click.option("--station-id", metavar="ID", help="Only this station.")
@click.option("--exact-positions", is_flag=True, help="dwc: give exact coordinates and the stations' names.")
@click.option("--every-replay", is_flag=True, help="jsonl, csv: keep replays that a newer one has replaced.")
def command(
    db: str | None,
    state_dir: Path | None,
    format: str | None,
    output: Path | None,
    station_id: str | None,
    exact_positions: bool,
    every_replay: bool,
) -> None:
    """Write records as JSON Lines or CSV, or calling nights as a Darwin Core Archive.

    Reads the centre's database or a station's journal, even while either is in use.
    """
    if (db is None) == (state_dir is None):
        raise click.UsageError("Give either --db or --state-dir.")
    format = format or _SUFFIXES.get(output.suffix.lower() if output else "", "jsonl")
    if format == "dwc" and output is None and sys.stdout.isatty():
        raise click.UsageError("A Darwin Core Archive is a zip file. Name it with --output.")
    from station.centre.export.formats import export

    with ExitStack() as stack:
        if state_dir is not None:
            from station.centre.export.from_journal import journal_source

            source = journal_source(state_dir.expanduser(), station_id)
        else:
            with needs_extra("centre"):
                from station.centre.database.connection import database_faults, open_database
                from station.centre.export.from_database import database_source

                engine = open_database(db or "", create=False)
            stack.enter_context(database_faults(engine))
            source = database_source(stack.enter_context(engine.connect()), station_id)
        _write(export(source, format, exact_positions=exact_positions, every_replay=every_replay), output)


def _write(chunks: Iterator[bytes], output: Path | None) -> None:
    if output is None or str(output) == "-" or (output.exists() and not output.is_file()):
        with click.open_file(output or "-", "wb") as stream:
            stream.writelines(chunks)
        return
    if output.is_file():
        with output.open("rb") as old:
            if old.read(13) == b"SQLite format":
                raise StationError(f"{output} is a database or a journal. Give --output another name.")
    # An export that fails halfway must not look like a whole one, or replace one.
    with atomic_path(output) as draft, draft.open("wb") as stream:
        stream.writelines(chunks)
