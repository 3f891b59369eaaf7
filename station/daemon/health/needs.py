"""Reasons to visit, which stay through rests and restarts until listening has shown them to be gone."""

import json
import statistics
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path

import numpy as np

from station.atomic import atomic_path
from station.audio.inputs.ring import Block

VERSION = 1
CLEAN_MINUTES = 10
LASTING_MINUTES = 10  # of clipping, after which only a whole clean day shows that the next chorus will not clip
DAY_SECONDS = 86_400

BAND_EDGES_HZ = (300, 1000, 3000, 7000)
MIN_READINGS = 60  # in a night: ten minutes of listening with no frog
KEPT_NIGHTS, MIN_NIGHTS, ODD_NIGHTS = 14, 3, 2
CHANGE_DB = 10

ADVICE = {
    "clipping": "The sound has been clipping. Lower the gain in alsamixer.",
    "dropping sound": "Sound has been dropped. Raise block_ms, and check the microphone's cable and power.",
    "dull": "The microphone hears much less treble than on its past nights. Check it for water, dirt and insects.",
    "noisy": "The microphone is much noisier than on its past nights. Check it and its cable for water.",
}


def band_levels(block: Block) -> list[float]:
    """The bass, middle and treble of the block's first 2048 samples, in dB."""
    samples = np.nan_to_num(block.samples[:2048])
    window = np.hanning(len(samples))
    power = np.abs(np.fft.rfft((samples - samples.mean()) * window)) ** 2 / (len(samples) * window @ window)
    edges = np.searchsorted(np.fft.rfftfreq(len(samples), 1 / block.rate), BAND_EDGES_HZ)
    return [float(10 * np.log10(2 * band.sum() + 1e-14)) for band in np.split(power, edges)[1:-1]]


def judge_night(night: Sequence[float], past: Sequence[Sequence[float]]) -> str | None:
    """A night is the quiet level of each band, and then the treble's usual level.

    Insects and frogs fill one band or two, and a failing microphone's hiss fills them all.
    """
    if len(past) < MIN_NIGHTS:
        return None
    *floors, trebles = zip(*past, strict=True)
    if all(now > statistics.median(before) + CHANGE_DB for now, before in zip(night, floors, strict=False)):
        return "noisy"
    return "dull" if night[-1] < min(trebles) - CHANGE_DB else None


class Needs:
    """One thread may change it. `text` is what to keep in the file."""

    def __init__(self, path: Path | None) -> None:
        self.deaf: str | None = None  # what was wrong when the microphone last failed
        self._path = path
        self._troubles: dict[str, dict[str, float]] = {}  # bad minutes, clean ones since, and when the last bad one was
        self._device: str | None = None
        self._past: list[list[float]] = []  # of the nights that were not odd
        self._odd: list[str] = []  # what was wrong with each night since
        self._night, self._levels = "", list[float]()
        self._readings: list[list[float]] = []
        with suppress(OSError, ValueError, KeyError, TypeError):
            if path and (kept := json.loads(path.read_bytes()))["version"] == VERSION:
                self.deaf, self._troubles, self._device = kept["deaf"], kept["troubles"], kept["device"]
                self._past, self._odd, self._night, self._levels = (
                    kept[name] for name in ("past", "odd", "night", "levels")
                )

    @property
    def current(self) -> dict[str, str]:
        """Each need's word, and its sentence."""
        words = [*self._troubles, *self._odd[-1:] * (len(self._odd) >= ODD_NIGHTS)]
        return ({"deaf": self.deaf} if self.deaf else {}) | {word: ADVICE[word] for word in words}

    @property
    def text(self) -> str:
        state = {"version": VERSION, "deaf": self.deaf, "troubles": self._troubles, "device": self._device}
        return json.dumps(state | {"past": self._past, "odd": self._odd, "night": self._night, "levels": self._levels})

    def save(self, text: str) -> None:
        if self._path:
            with atomic_path(self._path) as draft:
                draft.write_text(text)

    def count_minute(self, word: str, bad: bool, listened_minutes: float, now: float) -> None:
        """Note whether the past minute had this trouble. `now` is in seconds since 1970."""
        trouble = self._troubles.get(word)
        if bad:
            minutes = min((trouble["bad"] if trouble else 0) + 1, LASTING_MINUTES)
            # To the hour, so that a night of clipping does not write to the card each minute.
            self._troubles[word] = {"bad": minutes, "clean": 0, "last": now - now % 3600 + 3600}
        elif trouble and listened_minutes:
            trouble["clean"] = min(trouble["clean"] + listened_minutes, CLEAN_MINUTES)
            lasting = word == "clipping" and trouble["bad"] >= LASTING_MINUTES
            if trouble["clean"] >= CLEAN_MINUTES and not (lasting and abs(now - trouble["last"]) < DAY_SECONDS):
                del self._troubles[word]
                if lasting:  # Someone has probably lowered the gain, which is no dullness.
                    self._past, self._odd = [], []

    def follow_night(self, night: date) -> None:
        """Judge the night before, once this one has begun."""
        if str(night) != self._night:
            if self._levels and (verdict := judge_night(self._levels, self._past)):
                self._odd = [*self._odd, verdict][-ODD_NIGHTS:]
            elif self._levels:
                self._past, self._odd = [*self._past, self._levels][-KEPT_NIGHTS:], []
            self._night, self._levels, self._readings = str(night), [], []

    def add_background(self, device: str | None, levels: list[float]) -> None:
        """Note the `band_levels` of a moment in which no frog was calling."""
        if device != self._device:
            self._device, self._past, self._odd, self._levels, self._readings = device, [], [], [], []
        self._readings.append(levels)
        if len(self._readings) % MIN_READINGS == 0:
            ranked = np.sort(self._readings, axis=0)
            self._levels = np.round([*ranked[len(ranked) // 10], ranked[len(ranked) // 2, -1]]).tolist()
