"""From hours of listening to calling nights and seasons, for one station and one species."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from operator import mul
from typing import Literal, NamedTuple

from station.centre.ingest.context import Deployment
from station.protocol.records import CLIP_SECONDS

# A bird that fools the model goes on fooling it: three minutes on average.
BURST_CLIPS = 18
# In standard deviations. False clips alone pass these on about 1 night in 30,000, in 750 and in 45.
CALLING_Z = 4
BESIDE_CALLING_Z = 3
POSSIBLE_Z = 2
BESIDE = timedelta(days=2)
# A night too brief to rule out one burst is still worth a check if this share of its clips is positive.
BRIEF_SHARE = 0.25
TEMPERATURE_STEP = 2

Review = Literal["confirmed", "rejected"]
Verdict = Literal["calling", "possible", "quiet", "confirmed", "rejected"]


class Hour(NamedTuple):
    """One hour of the station's clock. `longest` is the longest unbroken listening in it, in clips."""

    deployment: Deployment
    false_rate: float
    night: date
    hour: int
    clips: int
    seconds: float
    positive: int
    longest: int
    temperature_c: float | None
    noise_db: float | None

    def order(self) -> tuple[date, int]:
        return self.night, (self.hour - 12) % 24


@dataclass(frozen=True)
class Night:
    """Noon of `night` to the next noon. More than `needed` positive clips make a calling night."""

    night: date
    listened_s: float
    clips: int
    positive: int
    needed: int
    verdict: Verdict
    temperature_c: float | None
    noise_db: float | None
    models: tuple[str, ...]
    latitude: float | None
    longitude: float | None

    @property
    def calling(self) -> bool:
        return self.verdict in ("calling", "confirmed")

    @property
    def brief(self) -> bool:
        """Full of calling, but listened to for too short a time to be sure."""
        return self.verdict == "possible" and self.share > BRIEF_SHARE

    @property
    def share(self) -> float:
        return self.positive / self.clips


@dataclass(frozen=True)
class Season:
    """`may_be_earlier` and `may_be_later`: the night before the first, or after the last, was not listened to."""

    year: int
    first: date | None
    peak: date | None
    last: date | None
    may_be_earlier: bool
    may_be_later: bool
    calling_nights: int
    nights: list[Night]


@dataclass
class TemperatureBand:
    """Clips in hours whose mean air temperature was from `from_c` up to `TEMPERATURE_STEP` more."""

    year: int
    from_c: int
    clips: int = 0
    positive: int = 0


def false_clip_limit(expected: float, burst: float, z: float) -> float:
    """How many false clips a night can hold, `z` standard deviations above the `expected` number.

    With bursts of mean length `burst` arriving at random, the count is compound Poisson, and its square root is close
    to normal with variance burst / 2.
    """
    return (math.sqrt(expected) + z * math.sqrt(burst / 2)) ** 2


def judge_nights(hours: Iterable[Hour], reviews: Mapping[date, Review]) -> list[Night]:
    """Every night that was listened to, in order."""
    by_night = defaultdict(list)
    for hour in hours:
        by_night[hour.night].append(hour)
    nights = {night: _judge(by_night[night], reviews.get(night), CALLING_Z) for night in sorted(by_night)}
    # A season has thin ends. Few nights lie beside a calling one, so they can be judged more kindly at little risk.
    for order in list(nights), list(reversed(nights)):
        anchor = None
        for night in order:
            if nights[night].verdict == "possible" and anchor and abs(night - anchor) <= BESIDE:
                nights[night] = _judge(by_night[night], None, BESIDE_CALLING_Z)
            anchor = night if nights[night].calling else anchor
    return list(nights.values())


def _judge(hours: list[Hour], review: Review | None, z: float) -> Night:
    deployments, rates, (night, *_), _, counts, seconds, positives, longest, temperatures, noises = zip(
        *hours, strict=True
    )
    clips, positive = sum(counts), sum(positives)
    expected = sum(map(mul, seconds, rates)) / CLIP_SECONDS
    # A recorder that listens for a minute at a time catches only that much of a burst.
    burst = min(BURST_CLIPS, max(1, max(longest) / 2))
    needed = int(false_clip_limit(expected, burst, z))
    verdict: Verdict = "quiet"
    if positive > needed:
        verdict = "calling"
    elif positive > min(false_clip_limit(expected, burst, POSSIBLE_Z), clips * BRIEF_SHARE):
        verdict = "possible"
    site = deployments[0]
    models: tuple[str, ...] = (site.model,)
    if deployments.count(site) < len(deployments):
        hours = sorted(hours, key=Hour.order)
        site = max(hours, key=lambda hour: (hour.positive, hour.clips)).deployment
        models = tuple(dict.fromkeys(hour.deployment.model for hour in hours))
    return Night(
        night=night,
        listened_s=round(sum(seconds), 2),
        clips=clips,
        positive=positive,
        needed=needed,
        verdict=review or verdict,
        temperature_c=_mean(temperatures, counts),
        noise_db=_mean(noises, counts),
        models=models,
        latitude=site.latitude,
        longitude=site.longitude,
    )


def _mean(values: tuple[float | None, ...], weights: tuple[int, ...]) -> float | None:
    total, weight_in_all = 0.0, 0
    for value, weight in zip(values, weights, strict=True):
        if value is not None:
            total, weight_in_all = total + value * weight, weight_in_all + weight
    return round(total / weight_in_all, 1) if weight_in_all else None


def usual_first_month(latitude: float | None) -> int:
    """A year of calling begins in midwinter."""
    return 7 if latitude is not None and latitude < 0 else 1


def season_year(night: date, first_month: int) -> int:
    """The calendar year in which this night's year of calling began."""
    return night.year - (night.month < first_month)


def find_seasons(nights: list[Night], first_month: int = 1) -> list[Season]:
    """One for each year in which the station listened, in order."""
    listened = {night.night for night in nights}
    by_year = defaultdict(list)
    for night in nights:
        by_year[season_year(night.night, first_month)].append(night)
    return [_season(year, by_year[year], listened) for year in sorted(by_year)]


def _season(year: int, nights: list[Night], listened: set[date]) -> Season:
    calling = [night for night in nights if night.calling]
    if not calling:
        return Season(year, None, None, None, False, False, 0, nights)
    first, last = calling[0].night, calling[-1].night
    # A night cut short in the middle of a chorus must not win by its share alone.
    usual_clips = sorted(night.clips for night in calling)[len(calling) // 2]
    peak = max(calling, key=lambda night: night.positive / max(night.clips, usual_clips)).night
    day = timedelta(days=1)
    return Season(
        year, first, peak, last, first - day not in listened, last + day not in listened, len(calling), nights
    )


def temperature_bands(stations: Iterable[tuple[list[Hour], list[Night]]], first_month: int) -> list[TemperatureBand]:
    """Calling against air temperature, from each station's hours and nights. Only calling nights' positives count."""
    bands: dict[tuple[int, int], TemperatureBand] = {}
    for hours, nights in stations:
        about = {night.night: (season_year(night.night, first_month), night.calling) for night in nights}
        for _, _, night, _, clips, _, positive, _, temperature, _ in hours:
            if temperature is not None:
                year, calling = about[night]
                key = year, int(temperature // TEMPERATURE_STEP) * TEMPERATURE_STEP
                band = bands.get(key) or bands.setdefault(key, TemperatureBand(*key))
                band.clips += clips
                band.positive += positive if calling else 0
    return [bands[key] for key in sorted(bands)]
