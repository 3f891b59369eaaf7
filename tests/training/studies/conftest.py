import csv

import numpy as np
import pytest
import soundfile

RATE = 16_000
PITCHES = {"Low whistler": 900, "=High <b>whistler $": 2600}


@pytest.fixture(scope="session")
def whistles(tmp_path_factory):
    """A table of synthetic recordings: two plainly different callers and a background, in each of five groups."""
    folder, rng = tmp_path_factory.mktemp("whistles"), np.random.default_rng(0)
    time = np.arange(2 * RATE) / RATE
    rows = [("file", "labels", "group")]
    for group in range(5):
        for label, hz in [*PITCHES.items(), ("", 0)]:
            calls = 0.2 * np.sin(2 * np.pi * hz * rng.uniform(0.97, 1.03) * time) * (time % 0.6 > 0.35)
            soundfile.write(folder / f"{group}-{hz}.wav", calls + rng.normal(0, 0.003, len(time)), RATE)
            rows.append((f"{group}-{hz}.wav", label, f"site {group}"))
    with (folder / "recordings.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "recordings.csv"
