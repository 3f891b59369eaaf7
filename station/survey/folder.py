"""A survey's folder: its database, and the tables and report that follow from it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Engine

from station.centre.database.connection import database_faults, open_database
from station.centre.export.formats import FORMATS, SURVEY_TABLES, write_file, write_tables
from station.centre.export.from_database import database_source
from station.errors import StationError
from station.survey.ledger import FILE as LEDGER
from station.survey.report import render_report

DATABASE = "survey.db"
REPORT = "report.html"


def prepare_folder(folder: Path) -> None:
    """Refuse a folder that is no survey's and has a file that a survey would write over."""
    if not (folder / DATABASE).exists() and not (folder / LEDGER).exists():
        for name in (REPORT, *(FORMATS[table].file for table in SURVEY_TABLES)):
            if (folder / name).exists():
                raise StationError(f"{folder / name} exists and may hold your own work. Give another --output.")
    folder.mkdir(parents=True, exist_ok=True)


def find_database(path: Path) -> Path:
    """From a survey's folder, or the database itself."""
    database = path if path.is_file() else path / DATABASE
    if not database.is_file():
        raise StationError(f"{path} holds no {DATABASE}. Make one with: station survey CARD --output DIR")
    return database


@contextmanager
def opened_database(database: Path) -> Iterator[Engine]:
    engine = open_database(str(database), create=False)
    try:
        with database_faults(engine):
            yield engine
    finally:
        engine.dispose()


def write_results(engine: Engine, folder: Path, exact_positions: bool = False) -> None:
    write_tables(database_source(engine), folder)
    with engine.connect() as connection:
        write_file(folder / REPORT, render_report(connection, folder.resolve().name, exact_positions))
