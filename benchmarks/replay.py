"""Times `station replay`, as a whole process, on the kinds of input that users bring.

    python -m benchmarks.replay [--only WORD] [--keep FOLDER]

The sound is the demo's synthetic pond, looped: toads call throughout, so there are many records to write.
It needs 3 GB of temporary disk, and idle cores for the wall times.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import repeat
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from station.audio.resample import resample
from station.demo import pond
from tests.support.recordings import encode

HOUR = 3600


class Case(NamedTuple):
    name: str
    seconds: int
    rate: int = 48_000
    suffix: str = "wav"
    subtype: str | None = "PCM_16"
    channels: int = 1
    files: int = 1
    options: tuple[str, ...] = ()


CASES = [
    Case("1 s of WAV (start-up)", 1),
    Case("1 h of WAV, 48 kHz", HOUR),
    Case("20 min of WAV, 44.1 kHz, 24-bit stereo", 1200, 44_100, subtype="PCM_24", channels=2),
    Case("10 min of WAV, 384 kHz", 600, 384_000),
    Case("20 min of FLAC, 48 kHz", 1200, suffix="flac"),
    Case("20 min of MP3, 44.1 kHz", 1200, 44_100, "mp3", None),
    Case("20 min of M4A, 44.1 kHz", 1200, 44_100, "m4a", None),
    Case("1 s of M4A (start-up)", 1, 44_100, "m4a", None),
    Case("10,000 files of 1 s, 48 kHz", 1, files=10_000),
    Case("2,000 FLAC files of 1 s, 48 kHz", 1, suffix="flac", files=2000),
    Case("1.2 h of WAV, 16 kHz", 12 * HOUR // 10, 16_000),
    Case("12 h of WAV, 16 kHz", 12 * HOUR, 16_000),
    Case("48 files of 10 min, 48 kHz, --jobs 1", 600, files=48, options=("--jobs", "1")),
    Case("48 files of 10 min, 48 kHz, all cores", 600, files=48),
]


def make(case: Case, root: Path) -> Path:
    """A folder of the case's files, which are links to one."""
    folder = root / "-".join(map(str, case[1:-1]))
    if folder.exists():
        return folder
    folder.mkdir(parents=True)
    first = folder / f"0_20250402_213000.{case.suffix}"
    scene = resample(pond.pond(), pond.RATE, case.rate)
    scene = np.stack([np.roll(scene, 20 * channel) for channel in range(case.channels)], axis=1)
    if case.subtype == "PCM_16":
        scene = (scene.clip(-1, 1) * 32767).astype(np.int16)
    if case.suffix == "m4a":
        encode(first, np.resize(scene[:, 0], case.seconds * case.rate), case.rate)
    else:
        with soundfile.SoundFile(first, "w", case.rate, case.channels, case.subtype) as sound:
            for done in range(0, case.seconds * case.rate, len(scene)):
                sound.write(scene[: case.seconds * case.rate - done])
    for number in range(1, case.files):
        os.link(first, folder / f"{number}_20250402_213000.{case.suffix}")
    return folder


def measure(case: Case, folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds with the workers', and the largest process's peak memory in MB."""
    command = [sys.executable, "-m", "station", "replay", folder, "--format", "jsonl", "--timezone", "UTC"]
    began = time.perf_counter()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen([*command, *case.options], stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
        if status:
            log.seek(0)
            sys.exit(log.read().decode())
    return time.perf_counter() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def time_analyse(path: Path) -> None:
    """In a fresh interpreter, as in a notebook."""
    script = (
        "import sys, time, timeit, station; once = lambda: station.analyse(sys.argv[1], timezone='UTC'); "
        "once(); first = time.process_time(); "
        "print(f'station.analyse on 1 s of WAV: {first:.2f} CPU s with the imports, then', "
        "f'{min(timeit.repeat(once, timer=time.process_time, number=50)) * 20:.1f} ms a call.')"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def run(cases: list[Case], root: Path) -> None:
    # A child's peak memory starts from its parent's, so the sound is made in another process.
    with ProcessPoolExecutor(1) as maker:
        folders = list(maker.map(make, [CASES[0], *cases], repeat(root)))
    measure(CASES[0], folders[0])  # compiles the kernels if need be
    print("| Input | Wall, s | CPU, s | Times real time | Peak memory, MB |\n|---|---|---|---|---|")
    walls = {}
    for case, folder in zip(cases, folders[1:], strict=True):
        walls[case], cpu, memory = measure(case, folder)
        speed = case.seconds * case.files / walls[case]
        print(f"| {case.name} | {walls[case]:.2f} | {cpu:.2f} | {speed:,.0f} | {memory:.0f} |", flush=True)
    time_analyse(next(folders[0].iterdir()))
    short, long, one_job, all_cores = CASES[-4:]
    if short in walls and long in walls:
        print(f"Ten times the sound takes {walls[long] / walls[short]:.1f} times as long.")
    if one_job in walls and all_cores in walls:
        print(f"All cores are {walls[one_job] / walls[all_cores]:.2f} times as fast as one.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", metavar="WORD", help="run the cases whose names hold this")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the sound here for the next run")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        run([case for case in CASES if arguments.only in case.name], arguments.keep or Path(scratch))
