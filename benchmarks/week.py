"""A week of sound through the whole station, as fast as it will go.

    python -m benchmarks.week DATA [--days 7]

A real chorus repeats through the ring buffer, detector, journal, saved audio and a real Mosquitto. The simulated sound
card runs 80 parts per million slow (48 s a week), its blocks arrive with jitter, and once a day it is unplugged for ten
minutes. It prints each day's heap memory and the worst error of a record's time, and fails if either grows.
"""

import sys
import tempfile
from collections import Counter, defaultdict
from datetime import datetime
from pathlib import Path
from time import time

import click
import numpy as np

from benchmarks.live import CHORUS_SECONDS, chorus
from station.audio.inputs.ring import AudioInput, Ring, monotonic
from station.daemon.config import load_config
from station.daemon.health.monitor import memory_mb
from station.daemon.service import Station
from station.link.journal.reader import read_journal
from tests.support.mosquitto import Mosquitto

RATE = 16000
DAY = 86400
UNPLUGGED_SECONDS = 600
STRETCH = 1 + 80e-6
MAX_ERROR_SECONDS = 0.03
MAX_GROWTH_MB = 5


class Card(AudioInput):
    """Delivers its next second whenever the station asks."""

    def __init__(self, sound, days):
        super().__init__()
        self.memory_mb = []
        self._seconds, self._days = sound.reshape(-1, RATE), days

    def start(self):
        self.began, self.began_utc = monotonic(), time()
        self._deliveries = self._seconds_of_sound()

    def _seconds_of_sound(self):
        jitter = np.random.default_rng(0).exponential(0.003, DAY)
        for day in range(self._days):
            self.ring = Ring(self, RATE, 1, 1000)
            for second in range(DAY - UNPLUGGED_SECONDS):
                arrived = self.began + (day * DAY + second + 1) * STRETCH + jitter[second]
                self.ring.put(self._seconds[second % CHORUS_SECONDS].data.cast("B"), arrived)
                yield
            # The kernel may evict libraries' pages, which would hide a leak in the resident total.
            self.memory_mb.append(memory_mb("RssAnon"))
            click.echo(f"Day {day + 1}: {self.memory_mb[-1]} MB", err=True)

    def read(self, timeout):
        next(self._deliveries, None)
        return super().read(0)

    def close(self):
        self._deliveries.close()

    @property
    def ended(self):
        return len(self.memory_mb) == self._days


def time_errors(records, began_utc):
    """Each day's worst error in seconds, and the number of records of each type.

    A clip truly starts at a multiple of 10 s of the card's time, and a call where it did in the chorus's early rounds.
    """
    errors, counts, phases = defaultdict(float), Counter(), defaultdict(set)
    for record in records:
        counts[record["type"]] += 1
        card_time = (datetime.fromisoformat(record["time"]).timestamp() - began_utc) / STRETCH
        if record["type"] == "clip":
            error = abs(card_time - round(card_time, -1))
        elif record["type"] == "call" and card_time < 20 * CHORUS_SECONDS:
            # Chorus pieces count here, because one that the unplugging cuts short is not marked as chorus.
            phases[record["label"]].add(round(record["start"] % CHORUS_SECONDS, 2))
            continue
        elif record["type"] == "call" and not record["chorus"]:
            half = CHORUS_SECONDS / 2
            error = min(abs((card_time - phase + half) % CHORUS_SECONDS - half) for phase in phases[record["label"]])
        else:
            continue
        day = int((card_time + 1) // DAY)
        errors[day] = max(errors[day], error)
    return errors, counts


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--days", default=7)
def main(data, days):
    card = Card(chorus(data, RATE), days)
    with tempfile.TemporaryDirectory() as folder, Mosquitto(Path(folder)) as broker:
        link = {"broker": broker.url, "state_dir": folder}
        config = load_config(None, {"link": link, "clock": {"trusted": True}}, environment=False)
        health = Station(config, card).run()
        errors, counts = time_errors(read_journal(Path(folder)), card.began_utc)
    print("day    heap_mb  worst_time_error_ms")
    for day, memory in enumerate(card.memory_mb):
        print(f"{day + 1:3}  {memory:9.1f}  {1000 * errors[day]:19.1f}")
    print(f"{health['frames']:,} frames, {health['dropped_frames']} dropped; records: {dict(counts)}")
    complete = counts["clip"] == days * (DAY - UNPLUGGED_SECONDS) // 10 and not counts["loss"]
    flat = card.memory_mb[-1] - card.memory_mb[0] <= MAX_GROWTH_MB
    sys.exit(not (complete and flat and max(errors.values()) <= MAX_ERROR_SECONDS))


if __name__ == "__main__":
    main()
