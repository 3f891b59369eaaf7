"""A synthetic memory card, for trying a survey without recordings of one's own."""

from datetime import datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import soundfile

from station.audio.resample import resample
from station.demo import pond
from station.errors import StationError

RATE = 16_000
FIRST_NIGHT = datetime(2026, 4, 1, 23, tzinfo=ZoneInfo("Europe/Madrid"))
# A word for each night, and a letter for each 10 s of it: wind, midwife toads, a natterjack, or both.
SEASONS = {"north pond": "wwww wmww mmmm mmbb bbbb wwww", "south pond": "wwww wwww wwww nnnn wwnw wwww"}
PARTS = "wmnb"  # as they come in the synthetic pond


def write_card(folder: Path) -> int:
    """Returns the number of files, which are named for their start in Madrid's time."""
    if folder.exists() and any(folder.iterdir()):
        raise StationError(f"{folder} is not empty. Give a new folder for the synthetic card.")
    ponds = [resample(pond.pond(seed), pond.RATE, RATE).reshape(len(PARTS), -1) for seed in range(3)]
    rng, files = np.random.default_rng(0), 0
    for site, nights in SEASONS.items():
        (folder / site).mkdir(parents=True)
        for night, letters in enumerate(nights.split()):
            samples = np.concatenate([ponds[rng.integers(len(ponds))][PARTS.index(letter)] for letter in letters])
            name = f"SYNTHETIC_{FIRST_NIGHT + timedelta(night):%Y%m%d_%H%M%S}.wav"
            soundfile.write(folder / site / name, samples + rng.normal(0, 2e-4, len(samples)), RATE)
            files += 1
    return files
