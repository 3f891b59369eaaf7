"""`station run` on PortAudio, hearing a real chorus while it drains a backlog to a real Mosquitto.

    python -m benchmarks.backlog DATA [--records 1000000]

DATA is the folder that holds europe/. It prints the rate at which the backlog reaches mosquitto_sub, the station's
memory at each fifth of it, and frame latency beside that of the same station with no backlog. It fails if a record is
missing, a frame is dropped or the rate is under 2,000 records a second.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import soundfile

from benchmarks.live import CHORUS_SECONDS, RATE, chorus, cpu_seconds
from station.link.sender import Link
from station.link.settings import LinkSettings
from tests.link.records import call, clip
from tests.support import STATION, program
from tests.support.microphone import VirtualMicrophone
from tests.support.mosquitto import Mosquitto, Subscriber, until

SLOWEST = 2000


def make_backlog(state_dir, count):
    """Five made-up calls to each clip. Returns the records journalled a second."""
    made = [*(call(start) for start in range(5)), clip(0)]
    began = time.monotonic()
    with Link(LinkSettings(station_id="pond", state_dir=state_dir), live=False) as link:
        for number in range(count):
            link.send(made[number % len(made)], block=True)
    return round(count / (time.monotonic() - began))


@contextmanager
def running(sound, broker, state_dir, figures):
    """A station for as long as the block lasts. Its last health goes into `figures`."""
    with VirtualMicrophone(RATE, prompt=False) as microphone, Subscriber(broker.port, "anuran/v1/+/health") as heard:
        microphone.play(sound)
        time.sleep(2)
        options = ["--broker", broker.url, "--station-id", "pond", "--state-dir", state_dir]
        process = subprocess.Popen([*STATION, "run", *options], env=microphone.environment)
        try:
            yield process
        finally:
            process.terminate()
            process.wait()
        time.sleep(1)
        figures.update({name: heard.json("health")[-1][name] for name in ("frames", "dropped_frames", "latency_ms")})


def memory_mb(pid):
    return round(int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) * 1024 / 1e6, 1)


def drain(folder, sound, broker, count):
    figures = {"backlog": count, "journalled_per_s": make_backlog(folder / "backlog", count), "memory_mb": []}
    figures["journal_mb"] = round((folder / "backlog" / "journal-pond.sqlite").stat().st_size / 1e6)
    received = folder / "received"
    # One byte for each message, so that the file's size is the count.
    topics = ["-t", "anuran/v1/pond/call", "-t", "anuran/v1/pond/clip", "-q", "1", "-F", "%q", "-N"]
    with received.open("wb") as output:
        subscriber = subprocess.Popen([program("mosquitto_sub"), "-p", str(broker.port), *topics], stdout=output)
    try:
        with running(sound, broker, folder / "backlog", figures) as station:
            until(lambda: received.stat().st_size, 300)
            began, cpu, before = time.monotonic(), cpu_seconds(station.pid), received.stat().st_size
            for fifth in range(1, 6):
                until(lambda due=count * fifth // 5: received.stat().st_size >= due, 60 + count / SLOWEST)
                figures["memory_mb"].append(memory_mb(station.pid))
            figures["records_per_s"] = round((count - before) / (time.monotonic() - began))
            figures["cpu_us_per_record"] = round(1e6 * (cpu_seconds(station.pid) - cpu) / (count - before))
    finally:
        subscriber.terminate()
        subscriber.wait()
    return figures


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--records", default=1_000_000)
@click.option("--quiet-seconds", default=30, help="For the station with no backlog.")
def main(data, records, quiet_seconds):
    subprocess.run([*STATION, "bench", "--seconds", "1"], capture_output=True, check=True)  # Compiles the kernels.
    with tempfile.TemporaryDirectory() as name, Mosquitto(Path(name), "max_queued_messages 1000000") as broker:
        folder, quiet = Path(name), {"backlog": 0}
        sound = folder / "chorus.wav"
        soundfile.write(sound, np.tile(chorus(data), (records // SLOWEST + quiet_seconds) // CHORUS_SECONDS + 2), RATE)
        with running(sound, broker, folder / "quiet", quiet):
            time.sleep(quiet_seconds)
        print(json.dumps(quiet), flush=True)
        figures = drain(folder, sound, broker, records)
        print(json.dumps(figures))
    sys.exit(figures["dropped_frames"] > 0 or figures["records_per_s"] < SLOWEST)


if __name__ == "__main__":
    main()
