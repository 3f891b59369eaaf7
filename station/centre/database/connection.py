"""Opening the centre's database, on SQLite or PostgreSQL, at the schema that this release uses."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

from filelock import FileLock, Timeout
from sqlalchemy import (
    URL,
    Connection,
    Dialect,
    Engine,
    Table,
    create_engine,
    event,
    func,
    inspect,
    make_url,
    select,
    text,
)
from sqlalchemy.exc import ArgumentError, DBAPIError

from station.errors import StationError
from station.link.wire import to_json

FORMAT_VERSION = 2
MIGRATIONS = Path(__file__).with_name("migrations")

_DRIVERS = {"sqlite": "sqlite", "postgres": "postgresql+psycopg", "postgresql": "postgresql+psycopg"}
_WRITER_LOCK = int.from_bytes(b"anuran")


class DatabaseRemoved(StationError):
    """What is committed now would be gone at the next start."""


def default_database() -> str:
    return str(Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "anuran-centre" / "centre.db")


def open_database(address: str, *, create: bool = True) -> Engine:
    """`address` is a URL or the path of a SQLite file."""
    url = _url(address)
    on_sqlite = url.drivername == "sqlite"
    if on_sqlite and create:
        Path(url.database or "").parent.mkdir(parents=True, exist_ok=True)
    elif on_sqlite and not Path(url.database or "").is_file():
        raise StationError(f"There is no database at {url.database}.")
    engine = create_engine(
        url,
        json_serializer=lambda value: to_json(value).decode(),
        pool_pre_ping=not on_sqlite,
        max_overflow=40,
        connect_args={"timeout": 60} if on_sqlite else {"connect_timeout": 10, "client_encoding": "utf8"},
    )
    if on_sqlite:
        event.listen(engine, "connect", _tune_sqlite)
        event.listen(engine, "before_cursor_execute", _note_cursor)
        event.listen(engine, "reset", _close_cursors)
    with database_faults(engine), engine.connect() as connection:
        _migrate(connection, create)
    return engine


def name_of(engine: Engine) -> str:
    """For messages: without any password."""
    return str(engine.url.database if engine.name == "sqlite" else engine.url.set(drivername=engine.name, query={}))


@contextmanager
def database_faults(engine: Engine) -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        raise StationError(f"Cannot use the database {name_of(engine)}: {cause_of(error)}") from None


def cause_of(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]


@contextmanager
def sole_writer(engine: Engine) -> Iterator[Connection]:
    """A connection for the one process that stores records, and may therefore keep what it wrote in memory."""
    with engine.connect() as connection:
        if engine.name == "sqlite":
            connection.exec_driver_sql("PRAGMA cache_size = -65536")
            connection.exec_driver_sql("PRAGMA wal_autocheckpoint = 16384")
            connection.info["file"] = Path(str(engine.url.database)).stat()
        else:
            connection.detach()  # Closing it must release the lock, which a return to the pool would not.
        with _lock(connection, func.pg_try_advisory_lock):
            yield connection


def _lock(connection: Connection, on_postgres: Callable[[int], Any]) -> AbstractContextManager[object]:
    engine = connection.engine
    with suppress(Timeout):
        if engine.name == "sqlite":
            return FileLock(f"{engine.url.database}.lock").acquire(timeout=0)
        if connection.scalar(select(on_postgres(_WRITER_LOCK))):
            return nullcontext()
    raise StationError(f"{name_of(engine)} is in use by another centre or survey. Stop that one, or wait for it.")


def check_in_place(connection: Connection) -> None:
    """Raise DatabaseRemoved if the file that `sole_writer` opened has lost its name, after saving what it holds."""
    if "file" not in connection.info:
        return
    path = Path(str(connection.engine.url.database))
    with suppress(OSError):
        if os.path.samestat(path.stat(), connection.info["file"]):
            return
    copy = path.with_name(f"{path.stem}-rescued-{time.strftime('%Y%m%d-%H%M%S')}{path.suffix}")
    outcome = f"What it held, with the reviews, is saved as {copy}."
    try:
        copy.parent.mkdir(parents=True, exist_ok=True)
        # Empty the log first: SQLite would apply it to a backup that has taken the file's place.
        connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")
        connection.exec_driver_sql("VACUUM INTO ?", (str(copy),))
    except (OSError, DBAPIError) as error:
        outcome = f"No copy could be saved: {cause_of(error)}."
    raise DatabaseRemoved(f"{path} was deleted or replaced while the centre ran. {outcome} Start the centre again.")


def insert_many(connection: Connection, table: Table, columns: list[str], rows: list[tuple[Any, ...]]) -> None:
    """Insert plain values through the driver, several times as fast as SQLAlchemy's own statement."""
    target = f"{table.name} ({', '.join(columns)})"
    if rows and connection.dialect.name == "sqlite":
        connection.exec_driver_sql(f"INSERT INTO {target} VALUES ({', '.join('?' * len(columns))})", rows)
    elif rows:
        with connection.connection.cursor().copy(f"COPY {target} FROM STDIN") as copy:
            for row in rows:
                copy.write_row(row)


def upsert(connection: Connection, table: Table, rows: list[dict[str, Any]], *, adding: bool = False) -> None:
    """Insert the rows, or write them over those with the same key: by sum if `adding`, but `best` by maximum."""
    if rows:
        statement, columns = _upsert_statement(table, adding, connection.dialect)
        values = [tuple([bind(row[name]) if bind else row[name] for name, bind in columns]) for row in rows]
        connection.exec_driver_sql(statement, values)


@lru_cache(maxsize=64)
def _upsert_statement(table: Table, adding: bool, dialect: Dialect) -> tuple[str, list[tuple[str, Any]]]:
    """The driver's text, and what prepares each column's value. SQLAlchemy would compile its own anew each time."""
    names, keys = table.columns.keys(), table.primary_key.columns.keys()

    def change(name: str) -> str:
        old, new = f"{table.name}.{name}", f"excluded.{name}"
        if name == "best":
            return f"CASE WHEN {old} > {new} THEN {old} ELSE {new} END"
        return f"{old} + {new}" if adding else new

    marks = ", ".join(["?" if dialect.name == "sqlite" else "%s"] * len(names))
    statement = (
        f"INSERT INTO {table.name} ({', '.join(names)}) VALUES ({marks}) ON CONFLICT ({', '.join(keys)}) "
        f"DO UPDATE SET {', '.join(f'{name} = {change(name)}' for name in names if name not in keys)}"
    )
    return statement, [(c.name, c.type.dialect_impl(dialect).bind_processor(dialect)) for c in table.columns]


def _url(address: str) -> URL:
    try:
        url = make_url(address) if "://" in address else URL.create("sqlite", database=address)
        url = url.set(drivername=_DRIVERS[url.get_backend_name()])
        if url.drivername != "sqlite":
            return url
        if url.database and url.database != ":memory:":
            return url.set(database=str(Path(url.database).expanduser().resolve()))
    except (ArgumentError, KeyError, ValueError):
        pass
    # The text is not repeated: it may hold a password.
    raise StationError("--db must be the path of a SQLite file, sqlite:///PATH or postgresql://USER@HOST/NAME.")


def _tune_sqlite(connection: Any, _: Any) -> None:
    # Stations forget what the centre has confirmed, so a commit must outlast a power cut.
    connection.execute("PRAGMA synchronous = FULL")


def _note_cursor(connection: Connection, cursor: sqlite3.Cursor, *_: Any) -> None:
    connection.info.setdefault("cursors", WeakSet()).add(cursor)


def _close_cursors(_: Any, pooled: Any, __: Any) -> None:
    """A query that was left half read would show the connection's next user the database as it was then."""
    for cursor in list(pooled.info.pop("cursors", ())):
        cursor.close()


def _migrate(connection: Connection, create: bool) -> None:
    name = name_of(connection.engine)
    tables = inspect(connection).get_table_names()
    version = connection.scalar(text("SELECT version_num FROM alembic_version")) if "alembic_version" in tables else "0"
    ours = "centre" in tables and str(version).isdigit()
    if not ours and (tables or not create):
        raise StationError(f"{name} is not a centre's database.{' Name a new or empty one.' if create else ''}")
    if int(version) > FORMAT_VERSION:
        raise StationError(
            f"{name} has format {version}, from a newer release; this one reads up to {FORMAT_VERSION}. "
            "Upgrade anuran-station."
        )
    if int(version) < FORMAT_VERSION:
        # An export must not upgrade the database of a centre that still runs the earlier release.
        with _lock(connection, func.pg_try_advisory_xact_lock):
            _upgrade(connection)


def _upgrade(connection: Connection) -> None:
    from alembic import command, config  # Slow to import, and seldom needed.

    from station.centre.ingest.upgrade import take_in_old_tables

    if connection.dialect.name == "sqlite":
        connection.exec_driver_sql("PRAGMA journal_mode = WAL")
        connection.exec_driver_sql("PRAGMA cache_size = -65536")
        # The driver starts no transaction for a change of schema, and half a migration could not be resumed.
        connection.exec_driver_sql("BEGIN IMMEDIATE")
    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    command.upgrade(settings, "head")
    take_in_old_tables(connection)
    connection.commit()
