"""`station run` and `station doctor` as users start them, with PortAudio, PulseAudio and Mosquitto."""

import json
import os
import signal
import socket
import sqlite3
import subprocess
from contextlib import contextmanager

import pytest
import soundfile

from station.audio.files.reader import read_audio
from station.daemon.config import load_config
from station.daemon.health.doctor import Caution, check_link
from station.link.journal.reader import read_journal
from tests.support import STATION, station
from tests.support.centre import CentreProcess
from tests.support.microphone import VirtualMicrophone
from tests.support.mosquitto import Mosquitto, Subscriber, free_port, until

MIDWIFE = "Alytes obstetricans"


@pytest.fixture
def microphone():
    with VirtualMicrophone() as microphone:
        yield microphone


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def heard(broker):
    with Subscriber(broker.port) as heard:
        yield heard


@pytest.fixture
def toads_file(data, tmp_path):
    samples, rate = read_audio(data / "europe" / MIDWIFE / "XC949882.mp3")
    soundfile.write(tmp_path / "toads.wav", samples[: 3 * rate], rate)
    return tmp_path / "toads.wav"


@pytest.fixture
def start(microphone, broker, tmp_path):
    @contextmanager
    def start(*arguments, **environment):
        link = ["--broker", broker.url, "--station-id", "pond", "--state-dir", tmp_path / "state"]
        with (tmp_path / "log").open("w") as log:
            command = [*STATION, "run", "--device", "pulse", *link, *arguments]
            process = subprocess.Popen(command, env=microphone.environment | environment, stderr=log)
        try:
            yield process
        finally:
            process.kill()
            process.wait()
            print(log := (tmp_path / "log").read_text())
        assert "Traceback" not in log

    return start


def reaches(heard, *states, seconds=200):
    """Wait until the newest health gives the microphone one of these states. A first start compiles the kernels."""
    return until(lambda: [one for one in heard.json("health")[-1:] if one["microphone"] in states], seconds)[0]


def test_a_real_recording_reaches_a_plain_subscriber_as_calls_and_a_clip_vote(microphone, start, heard, toads_file):
    microphone.hiss()
    with start() as process:
        reaches(heard, "listening")
        microphone.play(toads_file).wait()
        until(lambda: len(heard.json("call")) >= 2)
        process.terminate()
        assert process.wait() == 0
    until(lambda: heard.json("status")[-1]["status"] == "offline")
    assert {call["label"] for call in heard.json("call")} == {MIDWIFE}
    assert {label for clip in heard.json("clip") for label in clip["labels"]} == {MIDWIFE}
    # SIGTERM has closed the open clip: every frame that was labelled is in one.
    health = heard.json("health")[-1]
    assert sum(clip["end"] - clip["start"] for clip in heard.json("clip")) == pytest.approx(health["frames"] / 100)
    assert health["backlog"] == 0 and 0 < health["latency_ms"]["p50"] <= health["latency_ms"]["p99"]


def test_a_microphone_that_is_late_unplugged_or_stalled_is_heard_again(microphone, start, heard):
    microphone.unplug()
    with start() as process:
        assert any('"pulse" matches no input' in problem for problem in reaches(heard, "absent")["problems"])
        for fault, mend in ((None, microphone.plug), (microphone.unplug, microphone.plug), (microphone.stall, None)):
            if fault:
                fault()
                reaches(heard, "absent", "stalled", seconds=30)
            if mend:
                mend()
                microphone.hiss()
                reaches(heard, "listening", seconds=30)
        # Against a stopped server PortAudio hangs, and without systemd the station replaces its own process.
        until(lambda: heard.json("status")[-1]["status"] == "offline")
        microphone.resume()
        reaches(heard, "listening", seconds=60)
        assert process.poll() is None
    first, second = heard.json("clip")[:2]
    assert second["mono"] - first["mono"] > first["end"] - first["start"] + 1


def test_systemd_is_told_of_readiness_progress_and_a_stuck_portaudio(microphone, start, tmp_path):
    microphone.hiss()
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(address := f"\0anuran-test-{os.getpid()}")
        systemd.settimeout(200)
        messages = iter(lambda: systemd.recv(4096).decode(), None)
        with start(NOTIFY_SOCKET=f"@{address[1:]}") as process:
            assert "READY=1" in messages
            assert any(message.startswith("STATUS=listening") for message in messages)
            assert "WATCHDOG=1" in messages
            microphone.stall()
            assert "STOPPING=1" in messages
            assert process.wait(60) == os.EX_TEMPFAIL
    assert any(record["type"] == "clip" for record in read_journal(tmp_path / "state"))


def test_no_frame_is_dropped_while_the_network_and_the_disk_are_stalled(
    microphone, start, broker, heard, toads_file, tmp_path
):
    state = tmp_path / "state"
    os.mkfifo(tmp_path / "temperature")  # It never answers.
    microphone.hiss()
    with start(ANURAN_SENSORS_TEMPERATURE_FILE=str(tmp_path / "temperature")) as process:
        reaches(heard, "listening")
        broker.process.send_signal(signal.SIGSTOP)
        journal = sqlite3.connect(state / "journal-pond.sqlite", timeout=30)
        journal.execute("BEGIN EXCLUSIVE")
        microphone.play(toads_file).wait()
        journal.close()
        broker.process.send_signal(signal.SIGCONT)
        until(lambda: len(heard.json("call")) >= 2)
        process.send_signal(signal.SIGHUP if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN else signal.SIGTERM)
        assert process.wait() == 0
    until(lambda: heard.json("status")[-1]["status"] == "offline")
    health = heard.json("health")[-1]
    assert health["frames"] > 300 and (health["dropped_frames"], health["overruns"], health["lost"]) == (0, 0, 0)
    # The ring could hide a detector that had waited out the stall.
    assert health["latency_ms"]["max"] < 2000


def test_without_a_broker_a_timed_run_prints_its_records_and_stores_nothing(microphone):
    microphone.hiss()
    done = station("run", "--duration", 2, "--block-ms", 500, env=microphone.environment)
    assert [json.loads(line)["type"] for line in done.stdout.splitlines()] == ["clock", "deployment", "clip"]
    assert not list(microphone.socket.parent.rglob("anuran-station"))


def test_a_timed_run_that_hears_nothing_fails_and_says_why(microphone):
    done = station("run", "--duration", 1, "--device", "UMIK", env=microphone.environment, check=False)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith('Error: Nothing was heard. [audio] device "UMIK" matches no input.')


def findings(done):
    return {name: (verdict, text) for verdict, name, text in (line.split(None, 2) for line in done.stdout.splitlines())}


def probe(broker):
    try:
        return check_link(load_config(None, {"link": {"broker": broker.url}}))
    except Caution as note:
        return note


def test_doctor_passes_a_working_station(microphone, broker, tmp_path):
    microphone.hiss()
    with CentreProcess(tmp_path / "centre.db", "--broker", broker.url):
        until(lambda: isinstance(probe(broker), str))
        duty_cycle = {"ANURAN_SITE_DUTY_CYCLE": "1 in 10"}
        found = findings(station("doctor", "--broker", broker.url, env=microphone.environment | duty_cycle))
    assert found["hours"][1].startswith("144 minutes") and "A centre answered" in found["broker"][1]
    assert "No centre answered" in str(probe(broker))
    assert [found[name][0] for name in ("inputs", "level", "model", "disk", "broker")] == ["ok"] * 5
    assert '"pulse"' in found["inputs"][1] and "48000 Hz, level -6" in found["level"][1]


def test_doctor_names_every_fault_at_once(microphone, tmp_path):
    (tmp_path / "station.toml").write_text(
        f"""
        link = {{broker = "mqtt://127.0.0.1:{free_port()}", state_dir = "station.toml/state"}}
        sensors = {{temperature_file = "28-*/temperature"}}
        [site]
        latitude = 40
        longitude = 105
        timezone = "America/Denver"
        species = "Rana pipiens"
        hours = "sunset+12h to sunrise-12h"
        """
    )
    done = station("doctor", "--config", tmp_path / "station.toml", env=microphone.environment, check=False)
    found = findings(done)
    assert done.returncode == 1
    failed = [name for name in found if found[name][0] == "FAIL"]
    assert failed == ["level", "model", "hours", "disk", "sensors", "broker"]
    assert "unmute" in found["level"][1] and "West of Greenwich" in found["site"][1]


def test_bench_reports_latency_cpu_share_and_headroom_for_both_block_sizes():
    runs = json.loads(station("bench", "--json", "--seconds", 1).stdout)["runs"]
    assert [run["block_ms"] for run in runs] == [10, 800]
    for run in runs:
        assert run["frames"] >= 100 and run["latency_ms"]["p99"] > 0
        assert run["headroom"] == pytest.approx(100 / run["cpu_percent"], rel=0.1)
