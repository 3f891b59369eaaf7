"""A survey beside a replay of the same recordings: time, CPU time and peak memory.

    python -m benchmarks.survey CARD [--times N] [--timezone ZONE]

CARD is a folder of WAV files with names such as 20260401_210000.wav. `--times` makes a longer season out of links to
them, each round a month after the last, so that memory can be compared between sizes.
"""

import argparse
import os
import subprocess
import sys
import time
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import soundfile

NAME = "%Y%m%d_%H%M%S"


def lengthen(card, times, folder):
    """Returns the hours of sound."""
    folder.mkdir()
    seconds = 0
    for path in sorted(card.rglob("*.[wW][aA][vV]")):
        start = datetime.strptime(f"{path.stem[-15:]}Z", f"{NAME}%z")
        seconds += times * soundfile.info(path).duration
        for number in range(times):
            (folder / f"{start + timedelta(days=30 * number):{NAME}}.wav").symlink_to(path.absolute())
    return seconds / 3600


def measure(*arguments):
    began = time.monotonic()
    command = [sys.executable, "-m", "station", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, command
    return time.monotonic() - began, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("card", type=Path)
    parser.add_argument("--times", type=int, default=1)
    parser.add_argument("--timezone", default="UTC")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder = Path(name)
        print(f"{lengthen(options.card, options.times, folder / 'pond'):.1f} hours of sound")
        common = folder / "pond", "--timezone", options.timezone, "--output"
        replay = measure("replay", *common, folder / "calls.csv")
        survey = measure("survey", *common, folder / "survey")
    for title, figures in ("replay", replay), ("survey", survey):
        print("{}: {:.1f} s, {:.1f} s of CPU, {:.0f} MB in the largest process".format(title, *figures))
    print(f"The survey takes {survey[0] / replay[0]:.2f} times as long, and {survey[1] / replay[1]:.2f} times the CPU.")


if __name__ == "__main__":
    main()
