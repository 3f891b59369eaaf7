"""Geometry for the charts, which templates/charts.html draws as SVG."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import pairwise

from station.centre.analysis.findings import Activity, SiteOverview
from station.centre.analysis.hours import TEMPERATURE_STEP, Hour, TemperatureBand
from station.centre.analysis.precision import Precision
from station.centre.analysis.seasons import Season
from station.centre.analysis.years import year_name

# Upper bounds on the share of positive clips for each colour of the map but the darkest.
LEVELS = (0, 0.05, 0.2, 0.5, 0.8)
SCORE_TICKS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 0.999)


def day(night: date) -> str:
    return f"{night.day} {night:%b}"


def percent(part: float, whole: float = 1) -> str:
    return f"{100 * part / whole:.3f}%"


@dataclass(frozen=True)
class Calendar:
    """An axis of `days` nights, on which every year's nights fall at their place in that year."""

    first_month: int
    year: int
    start: int
    days: int

    def column(self, night: date, year: int) -> int:
        return (night - date(year, self.first_month, 1)).days - self.start

    def ticks(self) -> list[tuple[str, str]]:
        """Places and their names: few enough to fit a phone."""
        first = date(self.year, self.first_month, 1) + timedelta(self.start)
        nights = [(percent(column, self.days), first + timedelta(column)) for column in range(self.days)]
        if self.days > 75:
            months = [(x, f"{night:%b}") for x, night in nights[: int(self.days * 0.93)] if night.day == 1]
            return months[:: math.ceil(len(months) / 7)]
        return [(x, day(night)) for x, night in nights[: math.ceil(self.days * 0.85) : math.ceil(self.days / 4)]]

    def bars(self, season: Season, height: int) -> dict[str, str]:
        """SVG paths, one unit a night: "listened", and for each verdict bars as high as the share of positive clips."""
        paths: dict[str, str] = defaultdict(str)
        for night in season.nights:
            x = self.column(night.night, season.year)
            # A lone male must show beside a chorus.
            bar = 2 if night.verdict == "quiet" else round(6 + night.share * (height - 6))
            paths["listened"] += f"M{x} 0h1v{height}h-1z"
            paths[night.verdict] += f"M{x} {height}h1v-{bar}h-1z"
        return paths


def calendars(by_site: Mapping[str, list[Season]]) -> dict[int, Calendar]:
    """By first month, an axis that fits the nights of all the seasons that begin in it."""
    ends: dict[int, list[int]] = defaultdict(list)
    years = {}
    for season in (season for seasons in by_site.values() for season in seasons):
        new_year = date(season.year, season.first_month, 1)
        ends[season.first_month] += [(season.nights[end].night - new_year).days for end in (0, -1)]
        years[season.first_month] = season.year
    return {month: Calendar(month, years[month], min(days), max(days) - min(days) + 1) for month, days in ends.items()}


@dataclass(frozen=True)
class NightMap:
    """A column for each night and a row for each hour, from the first listened to until the last.

    Where most nights were not listened to, the map is `shortened`: each gap takes one column, however long it is.
    """

    columns: dict[date, int]
    width: int
    shortened: bool
    rows: dict[int, int]

    @classmethod
    def of(cls, activity: Activity) -> "NightMap":
        nights = [night.night for night in activity.season.nights] if activity.season else []
        shortened = (nights[-1] - nights[0]).days >= 2 * len(nights)
        columns = {nights[0]: 0}
        for before, night in pairwise(nights):
            apart = (night - before).days
            columns[night] = columns[before] + (min(apart, 2) if shortened else apart)
        since_noon = [(cell.hour - 12) % 24 for cell in activity.cells]
        hours = range(min(since_noon, default=0), max(since_noon, default=-1) + 1)
        return cls(columns, columns[nights[-1]] + 1, shortened, {(hour + 12) % 24: n for n, hour in enumerate(hours)})

    def ticks(self, columns_apart: int) -> Iterable[tuple[str, str]]:
        """The middles of some columns, and their nights' names."""
        free = 0
        for night, column in self.columns.items():
            if column >= free:
                yield percent(column + 0.5, self.width), day(night)
                free = column + columns_apart


def detected_species(sites: list[SiteOverview]) -> list[str]:
    return sorted({name for site in sites for name, totals in site.species.items() if totals.verdict != "quiet"})


def year_names(activity: Activity) -> dict[int, str]:
    return {year: year_name(year, activity.first_month) for year in activity.years}


def level(cell: Hour) -> int:
    """0 only where nothing was detected."""
    return max(bisect_left(LEVELS, cell.positive / max(cell.clips, cell.positive, 1)), min(cell.calls, 1))


def temperature_axes(bands: list[TemperatureBand]) -> tuple[range, float]:
    """The bands' lower edges and the greatest share to show, which all years have in common."""
    degrees = range(min(band.from_c for band in bands), max(band.from_c for band in bands) + 1, TEMPERATURE_STEP)
    return degrees, max(1, math.ceil(10 * max(band.positive / band.clips for band in bands))) / 10


@dataclass(frozen=True)
class ScoreAxis:
    """Scores by their logit, which spreads those near 1."""

    low: float
    high: float

    @classmethod
    def of(cls, precision: Precision) -> "ScoreAxis":
        return cls(_logit(max(precision.bands[0].from_score, 0.1)) - 0.2, _logit(1))

    def at(self, *scores: float) -> float:
        """From 0 to 100: the place of a score, or the middle of several."""
        places = [max(0, (_logit(score) - self.low) / (self.high - self.low)) for score in scores]
        return round(100 * sum(places) / len(places), 2)

    def ticks(self) -> list[float]:
        return [score for score in SCORE_TICKS if self.at(score) > 0]


def _logit(score: float) -> float:
    score = min(max(score, 0.0005), 0.9995)
    return math.log(score / (1 - score))
