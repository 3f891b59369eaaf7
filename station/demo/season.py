"""A simulated season with a known answer: toads that call on mild nights, and a bird that fools the model."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.centre.ingest.tally import CLIPS_AN_HOUR
from station.protocol.fields import Fields, format_time

DUSK_UTC = 19
HOURS = 10
CLIPS = HOURS * CLIPS_AN_HOUR


class Year(NamedTuple):
    """`nights` from `start`, each of `HOURS`. `temperature_c` goes by night and hour."""

    start: date
    temperature_c: NDArray[np.float64]

    @property
    def nights(self) -> int:
        return len(self.temperature_c)

    def dusk(self, night: int) -> datetime:
        return datetime(self.start.year, self.start.month, self.start.day, DUSK_UTC, tzinfo=UTC) + timedelta(night)


def weather(rng: np.random.Generator, start: date, nights: int) -> Year:
    spells = np.convolve(rng.normal(0, 1.3, nights + 4), np.ones(5), "valid")
    return Year(start, (np.linspace(8, 21, nights) + spells)[:, None] + np.linspace(2.5, -3, HOURS))


def toads(rng: np.random.Generator, year: Year, first: int, last: int, least_minutes: float = 100) -> NDArray[np.bool_]:
    """Clips with calling, by night: a bout after dusk, longest in mid-season and none on the coldest nights.

    The `first` and `last` nights have a bout of `least_minutes`, of which nine clips in ten are heard.
    """
    heard = np.zeros((year.nights, CLIPS), bool)
    mildness = year.temperature_c[first : last + 1].mean(axis=1)
    mildness = (mildness - mildness.min()) / np.ptp(mildness)
    for night, height, mild in zip(range(first, last + 1), np.hanning(len(mildness)), mildness, strict=True):
        if mild > 0.2 or night in (first, last):
            begin = rng.integers(120, 480)
            bout = heard[night, begin : begin + int(6 * least_minutes + 2600 * height * mild)]
            bout[:] = rng.random(len(bout)) < 0.9
    return heard


def false_clips(rng: np.random.Generator, nights: int, rate: float, burst_minutes: float = 3) -> NDArray[np.bool_]:
    """A share `rate` of all clips, by night, in unbroken bursts of random length."""
    fooled = np.zeros(nights * CLIPS, bool)
    mean = max(1, 6 * burst_minutes)
    for begin in rng.integers(len(fooled), size=rng.poisson(-np.log1p(-rate) * len(fooled) / mean)):
        fooled[begin : begin + rng.geometric(1 / mean)] = True
    return fooled.reshape(nights, CLIPS)


def hourly_summaries(year: Year, positive: dict[str, NDArray[np.bool_]], nights: range, model: str) -> Iterator[Fields]:
    """What a station that sends only summaries would say of these nights."""
    counts = {label: clips.reshape(year.nights, HOURS, -1).sum(axis=2).tolist() for label, clips in positive.items()}
    for night in nights:
        for hour in range(HOURS):
            yield {
                "type": "summary",
                "time": format_time(year.dusk(night) + timedelta(hours=hour)),
                "model": model,
                "seconds": 3600,
                "listened": 3600,
                "clips": CLIPS_AN_HOUR,
                "positive": {label: counts[label][night][hour] for label in counts},
                "calls": {},
                "noise_db": -60.0,
                "temperature_c": round(float(year.temperature_c[night, hour]), 1),
            }


def two_springs(seed: int, spans: dict[str, tuple[int, int]], last_year: int) -> Iterator[Fields]:
    """Each label calls over about its span of nights from 1 February. The second year has an outage and a new model."""
    rng = np.random.default_rng(seed)
    site = {"latitude": 37.0, "longitude": -6.4, "timezone": "Europe/Madrid"}
    yield {"type": "deployment", "time": None, "labels": list(spans), **site}
    stretches = {
        last_year - 1: [(range(150), "simulated-1")],
        last_year: [(range(58), "simulated-1"), (range(65, 124), "simulated-1"), (range(124, 150), "simulated-2")],
    }
    for number, parts in stretches.items():
        year = weather(rng, date(number, 2, 1), 150)
        positive = {
            label: toads(rng, year, *(span + rng.integers(-8, 8, 2))) | false_clips(rng, year.nights, 0.02)
            for label, span in spans.items()
        }
        for nights, model in parts:
            yield from hourly_summaries(year, positive, nights, model)
