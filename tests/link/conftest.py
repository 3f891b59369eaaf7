import pytest

from station.link.delivery import publisher
from station.link.journal import writer
from station.link.settings import LinkSettings
from tests.support.mosquitto import Mosquitto


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@pytest.fixture
def state_dir(tmp_path):
    return tmp_path / "state"


@pytest.fixture
def settings(state_dir, monkeypatch):
    """Makes the settings of station `pond`, which writes without its usual pause."""
    monkeypatch.setattr(writer, "BATCH_SECONDS", 0.02)
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.02)
    monkeypatch.setattr(publisher, "DOZE_SECONDS", 0.05)

    def make(broker=None, **options):
        url = getattr(broker, "url", broker)
        return LinkSettings(**{"broker": url, "station_id": "pond", "state_dir": state_dir} | options)

    return make
