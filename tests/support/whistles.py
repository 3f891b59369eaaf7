"""A small synthetic data set that any method should get right, and a reader for the reports made of it."""

import csv

import numpy as np
import soundfile

RATE = 16_000
LOW, HIGH = "Low whistler", "=High <b>whistler $_$"


def write_whistles(folder):
    """Two plainly different callers and a background, in each of five groups. Returns their table."""
    rng, time = np.random.default_rng(0), np.arange(2 * RATE) / RATE
    rows = [("file", "labels", "group")]
    for group in range(5):
        for label, hz in ((LOW, 900), (HIGH, 2600), ("", 0)):
            calls = 0.2 * np.sin(2 * np.pi * hz * rng.uniform(0.97, 1.03) * time) * (time % 0.6 > 0.35)
            soundfile.write(folder / f"{group}-{hz}.wav", calls + rng.normal(0, 0.003, len(time)), RATE)
            rows.append((f"{group}-{hz}.wav", label, f"site {group}"))
    return write_table(folder / "recordings.csv", rows)


def write_table(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)
    return path


def read_table(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))
