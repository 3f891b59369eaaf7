"""Calling by the hour of the site's clock, and against air temperature."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from functools import reduce
from operator import add
from typing import NamedTuple

from station.centre.analysis.evidence import DetectedHour, listening_for
from station.centre.analysis.seasons import Season
from station.centre.ingest.deployment import Deployment
from station.protocol.labels import species_of

TEMPERATURE_STEP = 2


class ListenedHour(NamedTuple):
    deployment: Deployment
    night: date
    hour: int
    clips: int
    seconds: float
    temperature_sum: float
    temperature_clips: int


@dataclass(slots=True)
class Hour:
    """One species in one hour. An hour that was not listened to has none."""

    night: date
    hour: int
    listened_s: float
    clips: int
    positive: int
    calls: int
    temperature_c: float | None


@dataclass
class TemperatureBand:
    """Clips in hours whose mean air temperature was from `from_c` up to `TEMPERATURE_STEP` more, by season's year."""

    year: int
    name: str
    from_c: int
    clips: int = 0
    positive: int = 0


def species_hours(species: str, listened: Iterable[ListenedHour], detected: Iterable[DetectedHour]) -> list[Hour]:
    """One site's hours, in order."""
    spells = defaultdict(list)
    for spell in listened:
        spells[spell.night, (spell.hour - 12) % 24].append(spell)
    hours = {}
    for _, every in sorted(spells.items()):
        if theirs := listening_for(species, every):
            _, night, hour, clips, seconds, warmth, readings = reduce(_add, theirs)
            temperature = round(warmth / readings, 1) if readings else None
            hours[night, hour] = Hour(night, hour, round(seconds, 1), clips, 0, 0, temperature)
    for label, night, hour, clips, calls in detected:
        if species_of(label) == species and (one := hours.get((night, hour))):
            one.positive = min(one.positive + clips, one.clips)
            one.calls += calls
    return list(hours.values())


def _add(one: ListenedHour, other: ListenedHour) -> ListenedHour:
    return ListenedHour._make((*one[:3], *map(add, one[3:], other[3:])))


def temperature_bands(hours: list[Hour], seasons: list[Season]) -> list[TemperatureBand]:
    """Of one species at one site. Only calling nights' positive clips count."""
    nights = {night.night: (season, night.calling) for season in seasons for night in season.nights}
    bands = []
    for hour in hours:
        if hour.temperature_c is not None and hour.clips and hour.night in nights:
            season, calling = nights[hour.night]
            from_c = int(hour.temperature_c // TEMPERATURE_STEP) * TEMPERATURE_STEP
            bands.append(TemperatureBand(season.year, season.name, from_c, hour.clips, hour.positive * calling))
    return add_bands(bands)


def add_bands(bands: Iterable[TemperatureBand]) -> list[TemperatureBand]:
    """One for each year and temperature, in order."""
    sums: dict[tuple[int, str, int], TemperatureBand] = {}
    for band in bands:
        key = band.year, band.name, band.from_c
        total = sums.get(key) or sums.setdefault(key, TemperatureBand(*key))
        total.clips += band.clips
        total.positive += band.positive
    return [sums[key] for key in sorted(sums)]
