"""What the whole live station costs beside BirdNET's inference alone.

    python -m benchmarks.live DATA [--seconds 600] [--short-blocks-seconds 120] [--peers FOLDER]

DATA is the folder that holds europe/. Two stations run side by side as deploy/station.toml sets them up, each on
PortAudio, saving excerpts and sending them with their records through Mosquitto to a centre. One hears a real chorus,
and the other a night with no frog. Then the chorus is heard at 10 ms blocks, beside a PortAudio loop that does nothing.
BirdNET is timed before and after, and its faster time counts. It fails if a frame is dropped or a call is late.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import click
import numpy as np
import soundfile

from benchmarks.peers import peer_python, time_peers
from station.audio.files.reader import read_audio
from station.audio.inputs.ring import monotonic
from station.audio.resample import resample
from tests.support import STATION
from tests.support.centre import CentreProcess
from tests.support.microphone import VirtualMicrophone
from tests.support.mosquitto import Mosquitto, Subscriber, until

RATE = 48000
CHORUS_SECONDS = 30
SPECIES = ("Alytes obstetricans", "Epidalea calamita", "Hyla meridionalis")
NO_FROG = ("forest", "wind", "stream", "cricket", "summer-night")
LOOK_AHEAD_SECONDS = 0.03  # The first frame, and the two that its window needs.
EARLY_SECONDS = 120
NIGHT_SECONDS = 36_000
MAX_CALL_DELAY = 2.5
DEPLOYED_BLOCK_MS = tomllib.loads((Path(__file__).parents[1] / "deploy/station.toml").read_text())["audio"]["block_ms"]
SETTINGS = {"ANURAN_LINK_SEND_AUDIO": "true", "ANURAN_CLOCK_TRUSTED": "true"}
BARE_LOOP = """
import ctypes, sounddevice, threading
options = dict(samplerate=48000, channels=2, dtype="float32", blocksize=480, latency=0.49)
ctypes.CDLL("libportaudio.so.2").PaAlsa_SetNumPeriods(50)
with sounddevice.RawInputStream(**options, callback=lambda *_: None):
    print(flush=True)
    threading.Event().wait()
"""


def joined(paths, seconds, rate):
    """One recording after another at equal loudness, starting again if they run out."""
    parts = []
    for path in paths:
        samples, own_rate = read_audio(path)
        parts.append(resample(samples[: seconds * own_rate], own_rate, rate))
        parts[-1] /= parts[-1].std()
        if sum(map(len, parts)) >= seconds * rate:
            break
    return np.resize(np.concatenate(parts), seconds * rate)


def chorus(data, rate=RATE, seconds=CHORUS_SECONDS):
    """Three species at once, from the largest of their recordings."""
    folders = (
        sorted((data / "europe" / species).iterdir(), key=lambda path: -path.stat().st_size) for species in SPECIES
    )
    mix = sum(joined(paths, seconds, rate) for paths in folders)
    return (0.5 * mix / np.abs(mix).max()).astype(np.float32)


def quiet_night(data, seconds):
    paths = sorted(path for path in (data / "europe" / "background").iterdir() if path.name.startswith(NO_FROG))
    order = np.random.default_rng(0).permutation(len(paths))
    hiss = np.random.default_rng(0).standard_normal(seconds * RATE, np.float32)  # as every microphone has
    return 0.003 * joined([paths[index] for index in order], seconds, RATE) + 0.0003 * hiss


class Timer(Subscriber):
    def __init__(self, port, station):
        self.delays = []
        super().__init__(port, f"anuran/v1/{station}/+")

    def receive(self, topic, payload):
        super().receive(topic, payload)
        if topic.endswith("/call"):
            call = json.loads(payload)
            self.delays.append(monotonic() - (call["mono"] + call["end"] - call["start"]))


def cpu_seconds(pid):
    """Of all its threads, ended ones too. This is how Linux numbers another process's CPU clock."""
    return time.clock_gettime(~pid << 3 | 2)


def figure(pid, file, name):
    return int(re.search(rf"(?m)^{name}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[1])


def watch(pid, marks):
    """At each of these times from now: CPU µs for each 10 ms so far, and the bytes written to disk."""
    cpu, written, began = cpu_seconds(pid), figure(pid, "io", "write_bytes"), monotonic()
    for mark in marks:
        time.sleep(max(0, began + mark - monotonic()))
        yield 1e4 * (cpu_seconds(pid) - cpu) / (monotonic() - began), figure(pid, "io", "write_bytes") - written


@contextmanager
def hearing(sound, command, **options):
    with VirtualMicrophone(RATE, prompt=False) as microphone:
        microphone.play(sound)
        time.sleep(2)
        launched = monotonic()
        with subprocess.Popen(command, env=microphone.environment | SETTINGS, **options) as process:
            try:
                yield process, launched
            finally:
                process.terminate()


def measure(name, sound, block_ms, marks, broker):
    with tempfile.TemporaryDirectory() as folder, Timer(broker.port, name) as heard:
        options = ["--block-ms", str(block_ms), "--broker", broker.url, "--state-dir", folder, "--station-id", name]
        with hearing(sound, [*STATION, "run", *options]) as (process, launched):
            until(lambda: any(health["microphone"] == "listening" for health in heard.json("health")), 300)
            costs = dict(zip(marks, watch(process.pid, marks), strict=True))
            peak_kb, own_kb = (figure(process.pid, "status", name) for name in ("VmHWM", "RssAnon"))
        until(lambda: heard.json("status")[-1]["status"] == "offline")
    health, first_clip = heard.json("health")[-1], heard.json("clip")[0]
    written, in_a_night = costs[marks[-1]][1], None
    if len(marks) > 1:  # What is written once, early in a run, must not be multiplied.
        rate = (written - costs[marks[0]][1]) / (marks[-1] - marks[0])
        in_a_night = round((written + rate * (NIGHT_SECONDS - marks[-1])) / 1e6)
    first_frame = first_clip["mono"] + max(block_ms / 1000, LOOK_AHEAD_SECONDS) + health["latency_ms"]["max"] / 1000
    return {
        "run": name,
        "block_ms": block_ms,
        "cpu_us_per_frame": {f"{mark} s": round(cpu, 1) for mark, (cpu, _) in costs.items()},
        **{name: health[name] for name in ("frames", "dropped_frames", "latency_ms")},
        "peak_memory_mb": round(peak_kb * 1024 / 1e6),
        "unshared_memory_mb": round(own_kb * 1024 / 1e6),
        "written_mb": round(written / 1e6, 2),
        "written_mb_in_ten_such_hours": in_a_night,
        "first_frame_s": round(first_frame - launched, 2),
        "calls": len(heard.delays),
        "excerpts": sum(topic.endswith("/excerpt") for topic, _ in heard.messages),
        "longest_call_delay_s": round(max(heard.delays, default=0), 2),
    }


def measure_bare_loop(sound, seconds):
    with hearing(sound, [sys.executable, "-c", BARE_LOOP], stdout=subprocess.PIPE) as (process, _):
        process.stdout.readline()
        time.sleep(2)
        ((cpu, _),) = watch(process.pid, [seconds])
    return cpu


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--seconds", default=600, help="As deployed. The first two minutes are reported too.")
@click.option("--short-blocks-seconds", default=120, help="At 10 ms blocks; 0 leaves that out.")
@click.option("--block-ms", default=DEPLOYED_BLOCK_MS)
@click.option("--peers", type=Path, default=".venv-peers", help="Where to install BirdNET.")
def main(data, seconds, short_blocks_seconds, block_ms, peers):
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    subprocess.run([*STATION, "bench", "--seconds", "1"], capture_output=True, check=True)  # Compiles the kernels.
    python, marks = peer_python(peers, extractors=False), sorted({min(EARLY_SECONDS, seconds), seconds})
    length, sample = max(seconds, short_blocks_seconds) + 30, chorus(data, 16_000)
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker, ThreadPoolExecutor() as pool:
        sounds = {name: f"{folder}/{name}.wav" for name in ("chorus", "quiet")}
        soundfile.write(sounds["chorus"], chorus(data, RATE, length), RATE)
        soundfile.write(sounds["quiet"], quiet_night(data, length), RATE)
        before = time_peers(python, sample, "birdnet")["birdnet"]
        with CentreProcess(f"{folder}/centre.db", "--broker", broker.url):
            runs = list(pool.map(lambda name: measure(name, sounds[name], block_ms, marks, broker), sounds))
            if short_blocks_seconds:
                bare = pool.submit(measure_bare_loop, sounds["chorus"], short_blocks_seconds)
                runs.append(short := measure("short-blocks", sounds["chorus"], 10, [short_blocks_seconds], broker))
                (whole,) = short["cpu_us_per_frame"].values()
                short |= {"bare_loop_us": round(bare.result(), 1), "less_bare_loop_us": round(whole - bare.result(), 1)}
        after = time_peers(python, sample, "birdnet")["birdnet"]
    print(f"BirdNET 2.4, inference alone: {before:.0f} CPU µs for each 10 ms before, and {after:.0f} after.")
    for run in runs:
        run["times_cheaper"] = {
            mark: round(min(before, after) / cpu, 2) for mark, cpu in run["cpu_us_per_frame"].items()
        }
        print(json.dumps(run))
    sys.exit(any(run["dropped_frames"] or run["longest_call_delay_s"] > MAX_CALL_DELAY for run in runs))


if __name__ == "__main__":
    main()
