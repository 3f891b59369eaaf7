import shutil
import time
from contextlib import contextmanager

import pytest

from station.centre.database.connection import open_database
from station.centre.service import WebSettings, serving
from station.centre.web.app import make_app
from tests.support.browser import DESKTOP, chromium
from tests.support.centre import opened_ingestor
from tests.support.simulated_sites import fill_with_a_fleet


class NoStations:
    """A centre's link, where no station answers."""

    broker, trouble = "mqtt://127.0.0.1:1883", None
    checked = property(lambda _: time.monotonic())

    def request_sound_check(self, station, seconds):
        return False

    def levels(self, station):
        return None


@pytest.fixture
def live():
    return NoStations()


@pytest.fixture(scope="session")
def filled(blank, tmp_path_factory):
    database = shutil.copy(blank, tmp_path_factory.mktemp("filled"))
    with opened_ingestor(database) as (ingestor, engine):
        fill_with_a_fleet(ingestor, engine)
    return database


@pytest.fixture
def full(filled, tmp_path):
    return str(shutil.copy(filled, tmp_path / "full.db"))


@pytest.fixture(scope="module")
def _chromium():
    with chromium() as browser:
        yield browser


@pytest.fixture
def browser(_chromium):
    _chromium.resize(*DESKTOP)
    _chromium.errors()
    yield _chromium
    _chromium.open("about:blank")


@pytest.fixture
def serve(browser):
    """Serves a database's pages, and gives their address."""

    @contextmanager
    def served(database, live=None, **options):
        engine = open_database(database)
        with serving(make_app(engine, live, **options), WebSettings()) as address:
            try:
                yield address
            finally:
                browser.open("about:blank")
        engine.dispose()

    return served
