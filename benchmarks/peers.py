"""The station's cost beside BirdNET's, Essentia's and openSMILE's, in one run and each on one thread.

    python -m benchmarks.peers RECORDINGS [--peers FOLDER]

RECORDINGS is a folder of real sound, from which an hour is put together. The peers are installed on the first run,
in an environment of their own: their licences are not ours.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

import numpy as np
import soundfile

from station.audio.files.folders import is_audio, walk
from station.audio.files.reader import read_audio
from station.audio.resample import resample
from station.detect.model import Model
from station.detect.scorer import Scorer
from station.features.extractor import extract

HOUR_FRAMES = 360_000
INTERPRETER = "ai-edge-litert==2.4.1"
EXTRACTORS = ["essentia==2.1b6.dev1389", "opensmile==2.6.0"]


def peer_python(folder: Path, extractors: bool = True) -> Path:
    python = folder / "bin" / "python"
    if not python.exists():
        venv.create(folder, with_pip=True)
    for packages in ([INTERPRETER, *EXTRACTORS * extractors], ["--no-deps", "birdnetlib==0.18.1"]):
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--quiet", *packages], check=True)
    return python


def time_peers(python: Path, samples: np.ndarray, *names: str) -> dict[str, float]:
    """CPU microseconds for 10 ms of these samples, which are at 16 kHz."""
    script = Path(__file__).with_name("peer_timings.py")
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, samples)
        return json.loads(subprocess.check_output([python, script, file.name, *names]))


def an_hour(folder: Path) -> np.ndarray:
    """At 48 kHz, from recordings in a fixed random order."""
    paths, parts = list(walk(folder, is_audio, sys.exit)), []
    for index in np.random.default_rng(0).permutation(len(paths)):
        parts.append(resample(*read_audio(paths[index]), 48_000))
        if sum(map(len, parts)) >= HOUR_FRAMES * 480:
            break
    return np.resize(np.concatenate(parts), HOUR_FRAMES * 480).clip(-1, 1)


def cpu_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def least_microseconds(work, frames: int) -> float:
    spent = []
    for _ in range(5):
        began = cpu_seconds()
        work()
        spent.append(cpu_seconds() - began)
    return min(spent) / frames * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("recordings", type=Path)
    parser.add_argument("--peers", type=Path, default=Path(".venv-peers"))
    arguments = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    python, model, hour = peer_python(arguments.peers), Model.load(), an_hour(arguments.recordings)
    # A second from every minute, so that the short sample is as varied as the hour.
    minute = resample(hour.reshape(60, -1)[:, :48_000].ravel(), 48_000, model.rate)
    rows = extract(minute, model.features)

    with tempfile.TemporaryDirectory() as scratch:
        soundfile.write(f"{scratch}/hour.wav", hour, 48_000, "PCM_16")
        peers = time_peers(python, minute)
        command = [sys.executable, "-m", "station", "replay", f"{scratch}/hour.wav", "--format", "jsonl"]
        replay = least_microseconds(lambda: subprocess.run(command, capture_output=True, check=True), HOUR_FRAMES)
    features = least_microseconds(lambda: extract(minute, model.features), len(rows))
    networks = least_microseconds(lambda: list(map(Scorer(model).feed, np.split(rows, 15))), len(rows))

    print("CPU microseconds for 10 ms of sound, least of five runs")
    for name, cost, ours in [
        ("station replay, whole process", replay, None),
        ("BirdNET 2.4, inference alone", peers["birdnet"], replay),
        ("our extractor", features, None),
        ("Essentia's chain", peers["essentia_chain"], features),
        ("openSMILE's eGeMAPS descriptors", peers["opensmile_descriptors"], features),
        ("our two networks", networks, None),
    ]:
        print(f"{name:34}{cost:7.1f}" + (f"   {cost / ours:.1f} times ours" if ours else ""))


if __name__ == "__main__":
    main()
