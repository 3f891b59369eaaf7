import pytest

from station.audio.files.reader import read_audio
from station.audio.resample import resample
from tests.daemon.world import MIDWIFE, RATE, World


@pytest.fixture(scope="session")
def toads(data):
    """Ten seconds of a real midwife toad."""
    samples, rate = read_audio(data / "europe" / MIDWIFE / "XC949882.mp3")
    return resample(samples, rate, RATE)[: 10 * RATE]


@pytest.fixture
def world(monkeypatch, capfd):
    return World(monkeypatch, capfd)
