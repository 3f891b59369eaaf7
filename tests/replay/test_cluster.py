import os
import signal
import subprocess
from pathlib import Path

import numpy as np
from distributed import Client, LocalCluster

from station.replay import workers
from tests.support import STATION
from tests.support.mosquitto import free_port, until
from tests.support.recordings import wav


def test_a_cluster_that_loses_a_worker_gives_the_same_output(replay, toads, tmp_path, monkeypatch):
    wav(Path("card/00.wav"), np.tile(toads, 2))
    for number in range(1, 12):
        os.link("card/00.wav", f"card/{number:02}.wav")
    Path("card/empty.wav").touch()
    expected = replay("card", "--format", "jsonl", status=1).out

    monkeypatch.chdir("/")  # The workers' own folder is another.
    options = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": str(tmp_path), "silence_logs": 50}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster) as client:
        victim, pid = min(client.run(os.getpid).items())
        command = [*STATION, "replay", "card", "--format", "jsonl", "--cluster", cluster.scheduler_address]
        with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as run:
            until(lambda: client.processing()[victim], seconds=120)
            os.kill(pid, signal.SIGKILL)
            out, log = run.communicate(timeout=200)
    assert (run.returncode, out) == (1, expected)
    assert "empty.wav: the file is empty" in log
    assert "Replayed 12 files" in log


def test_a_scheduler_that_does_not_answer_gets_one_clear_line(replay, monkeypatch):
    monkeypatch.setattr(workers, "CONNECT_SECONDS", 0.2)
    address = f"tcp://127.0.0.1:{free_port()}"
    assert f"No Dask scheduler answers at {address}" in replay(wav(Path("a.wav")), "--cluster", address, status=1).log
    assert "tcp://HOST:PORT" in replay("a.wav", "--cluster", "foo://", status=1).log
