import json
from typing import NamedTuple

import pytest
from click.testing import CliRunner

from station.audio.resample import resample
from station.cli import main
from station.demo import pond


class Run(NamedTuple):
    status: int
    out: str
    log: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture(scope="session")
def toads():
    """The synthetic pond, at 16 kHz."""
    return resample(pond.pond(), pond.RATE, 16000)


@pytest.fixture
def replay(tmp_path, monkeypatch, caplog):
    """Runs the command in this process, with `tmp_path` as its working folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        caplog.clear()
        done = CliRunner().invoke(main, ["replay", *map(str, arguments)], catch_exceptions=False)
        log = "\n".join(caplog.messages) + done.stderr
        assert done.exit_code == status, log
        return Run(done.exit_code, done.stdout, log)

    return run
