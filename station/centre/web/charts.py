"""Geometry and wording for the charts, which the templates draw as SVG."""

import math
from bisect import bisect_left
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from station.centre.analysis.season import TEMPERATURE_STEP, Season, TemperatureBand

# Upper bounds on the share of positive clips for each colour of the map but the darkest.
LEVELS = (0, 0.05, 0.2, 0.5, 0.8)
FEWEST_DAYS = 21


@dataclass(frozen=True)
class Calendar:
    """An axis of `days` nights, on which every year's nights fall at their place in that year."""

    first_month: int
    year: int
    start: int
    days: int

    @classmethod
    def around(cls, seasons: list[Season], first_month: int) -> "Calendar":
        ends = [
            (night.night - date(season.year, first_month, 1)).days
            for season in seasons
            for night in (season.nights[0], season.nights[-1])
        ]
        return cls(first_month, seasons[-1].year, min(ends), max(max(ends) - min(ends) + 1, FEWEST_DAYS))

    def column(self, night: date, year: int) -> int:
        return (night - date(year, self.first_month, 1)).days - self.start

    def percent(self, column: float) -> str:
        return f"{100 * column / self.days:.2f}%"

    def ticks(self) -> list[tuple[int, str]]:
        """Columns and their names: few enough to fit a phone."""
        first = date(self.year, self.first_month, 1) + timedelta(self.start)
        nights = [(column, first + timedelta(column)) for column in range(int(self.days * 0.95))]
        if self.days > 75:
            return [(column, f"{night:%b}") for column, night in nights if night.day == 1]
        return [(column, day(night)) for column, night in nights[:: 7 if self.days < 42 else 14]]


def level(positive: int, clips: int) -> int:
    return bisect_left(LEVELS, positive / clips)


def temperature_axes(bands: list[TemperatureBand]) -> tuple[range, float]:
    """The bands' lower edges and the greatest share to show, which all years have in common."""
    degrees = range(min(band.from_c for band in bands), max(band.from_c for band in bands) + 1, TEMPERATURE_STEP)
    return degrees, max(1, math.ceil(10 * max(band.positive / band.clips for band in bands))) / 10


def day(night: date) -> str:
    return f"{night.day} {night:%b}"


def year_name(year: int, first_month: int) -> str:
    return str(year) if first_month == 1 else f"{year}/{(year + 1) % 100:02}"


def ago(time: datetime) -> str:
    seconds = (datetime.now(UTC) - time).total_seconds()
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{int(seconds // length)} {unit} ago"
    return "just now"
