import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import func, select

from station.centre.database.connection import FORMAT_VERSION, MIGRATIONS, open_database, sole_writer
from station.centre.database.tables import metadata, records
from station.errors import StationError
from tests.support.centre import messages
from tests.support.mosquitto import free_port
from tests.support.records import call


def test_the_migrations_build_the_tables_that_the_code_uses(opened):
    assert ScriptDirectory(MIGRATIONS).get_current_head() == str(FORMAT_VERSION)
    with opened[1].connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []


def test_a_database_from_a_newer_release_is_refused(opened, database):
    with opened[1].begin() as connection:
        connection.exec_driver_sql(f"UPDATE alembic_version SET version_num = '{FORMAT_VERSION + 1}'")
    with pytest.raises(StationError, match="from a newer release"):
        open_database(database)


def test_two_centres_cannot_share_a_database(opened):
    with pytest.raises(StationError, match="in use by another centre"), sole_writer(opened[1]):
        pass


def test_a_query_that_was_left_half_read_does_not_freeze_what_its_connection_shows(opened):
    ingestor, engine = opened
    ingestor.add(messages([call(start) for start in range(50)]))
    with engine.connect() as connection:
        download = iter(connection.execute(select(records).execution_options(yield_per=10)))
        next(download)
    ingestor.add(messages([call(50)], first=51))
    with engine.begin() as connection:
        assert connection.scalar(select(func.count()).select_from(records)) == 51
        connection.execute(records.update().values(counted=True))


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "notes.txt").write_text("toads " * 100)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    for name, message in ("notes.txt", "not a database"), ("other.db", "not a centre's database"):
        before = (tmp_path / name).read_bytes()
        with pytest.raises(StationError, match=message):
            open_database(str(tmp_path / name))
        assert (tmp_path / name).read_bytes() == before


@pytest.mark.parametrize("url", ["mysql://me:secret@127.0.0.1/x", "postgresql://me:secret@127.0.0.1:{}/x", "sqlite://"])
def test_a_database_that_cannot_be_used_gets_one_line_without_its_password(url):
    with pytest.raises(StationError) as raised:
        open_database(url.format(free_port()))
    assert "secret" not in str(raised.value) and "\n" not in str(raised.value)
