import shutil

import pytest

from station.centre.database.connection import open_database
from tests.support.centre import opened_ingestor
from tests.support.postgres import Postgres


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def blank(tmp_path_factory):
    """A SQLite database that has been migrated, to be copied."""
    path = tmp_path_factory.mktemp("blank") / "centre.db"
    open_database(str(path)).dispose()
    return path


@pytest.fixture
def sqlite(blank, tmp_path):
    return str(shutil.copy(blank, tmp_path))


@pytest.fixture(params=["sqlite", "postgres"])
def database(request):
    found = request.getfixturevalue(request.param)
    return found if request.param == "sqlite" else found.new_database()


@pytest.fixture
def on_sqlite(sqlite):
    """For what no SQL decides."""
    with opened_ingestor(sqlite) as both:
        yield both


@pytest.fixture
def opened(database):
    with opened_ingestor(database) as both:
        yield both


@pytest.fixture
def survey(sqlite):
    """Like `opened`, on SQLite alone."""
    with opened_ingestor(sqlite) as both:
        yield both
