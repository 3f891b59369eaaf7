"""Calling by the hour of the site's clock, and against air temperature."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple

from station.centre.analysis.evidence import listening_for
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


class DetectedHour(NamedTuple):
    label: str
    night: date
    hour: int
    clips: int
    calls: int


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
        spells[spell.night, spell.hour].append(spell)
    hours = {}
    for key, every in spells.items():
        if theirs := listening_for(species, every):
            clips, seconds, warmth, readings = map(sum, list(zip(*theirs, strict=True))[3:])
            hours[key] = Hour(*key, round(seconds, 1), clips, 0, 0, round(warmth / readings, 1) if readings else None)
    for label, night, hour, clips, calls in detected:
        if (one := hours.get((night, hour))) and species_of(label) == species:
            one.positive = min(one.positive + clips, one.clips)
            one.calls += calls
    return sorted(hours.values(), key=lambda one: (one.night, (one.hour - 12) % 24))


def temperature_bands(sites: Iterable[tuple[list[Hour], list[Season]]]) -> list[TemperatureBand]:
    """From each site's hours and seasons of one species. Only calling nights' positive clips count."""
    bands: dict[tuple[int, str, int], TemperatureBand] = {}
    for hours, seasons in sites:
        nights = {night.night: (season, night.calling) for season in seasons for night in season.nights}
        for hour in hours:
            if hour.temperature_c is not None and hour.clips and hour.night in nights:
                season, calling = nights[hour.night]
                key = season.year, season.name, int(hour.temperature_c // TEMPERATURE_STEP) * TEMPERATURE_STEP
                band = bands.get(key) or bands.setdefault(key, TemperatureBand(*key))
                band.clips += hour.clips
                band.positive += hour.positive if calling else 0
    return [bands[key] for key in sorted(bands)]
