"""CPU time that storing a survey's records takes, beside the time of their sound.

python -m benchmarks.centre_direct
"""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

from station.centre.ingest.ingestor import open_ingestor
from tests.centre.ingest.cards import replayed
from tests.support.records import LABELS

HOURS = 10


def recordings(seconds, calls):
    for number in range(HOURS * 3600 // seconds):
        opening, call, *rest = replayed(str(number), (number - 10**8 // seconds) * seconds, LABELS, seconds=seconds)
        heard = [replace(call, start=start / 2, end=start / 2 + 0.1, id=f"{number}-{start}") for start in range(calls)]
        heard += [record for record in rest if record.type == "clip"]
        yield from [opening, *heard, replace(rest[-1], records=len(heard))]


def main():
    for seconds, calls in (60, 5), (3600, 2000):
        records = list(recordings(seconds, calls))
        with tempfile.TemporaryDirectory() as folder, open_ingestor(Path(folder, "survey.db")) as ingestor:
            began = time.process_time()
            ingestor.add_records("survey", records)
            cpu = time.process_time() - began
        print(f"Files of {seconds} s with {calls} calls: {cpu / HOURS:.2f} s of CPU for each hour of sound")


if __name__ == "__main__":
    main()
