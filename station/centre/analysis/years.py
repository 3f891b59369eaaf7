"""Where a species' year of calling begins at a site, so that no season is cut in two."""

from collections.abc import Sequence
from datetime import date
from functools import cache
from importlib.resources import files
from itertools import pairwise

from station.centre.analysis.evidence import Site

# Calling on both sides of the turn of the year is one season, unless it paused for longer than this.
LONGEST_PAUSE_DAYS = 120
# Calling this near to the turn of the year is likely to belong to a season that crosses it.
NEAR_DAYS = 14
_YEAR_DAYS = 365


def season_year(night: date, first_month: int) -> int:
    """The calendar year in which this night's year of calling began."""
    return night.year - (night.month < first_month)


def year_name(year: int, first_month: int) -> str:
    return str(year) if first_month == 1 else f"{year}/{(year + 1) % 100:02}"


def choose_first_month(site: Site, nights: Sequence[date]) -> int:
    """Midwinter, unless that would cut through these nights, which are in order. Then, their longest pause."""
    midwinter, midsummer = (7, 1) if is_southern(site) else (1, 7)
    if not _cuts(midwinter, nights):
        return midwinter
    days = {night.timetuple().tm_yday for night in nights}
    clearance = {month: min(_days_apart(day, month) for day in days) for month in (midwinter, *range(1, 13))}
    if clearance[midsummer] > NEAR_DAYS and not _cuts(midsummer, nights):
        return midsummer
    month = max(clearance, key=clearance.__getitem__)
    return month if clearance[month] > NEAR_DAYS else midwinter


def is_southern(site: Site) -> bool:
    return site.timezone in _southern_zones() if site.latitude is None else site.latitude < 0


def _cuts(month: int, nights: Sequence[date]) -> bool:
    return any(_days_apart(night.timetuple().tm_yday, month) <= NEAR_DAYS for night in nights) or any(
        season_year(before, month) != season_year(after, month) and (after - before).days <= LONGEST_PAUSE_DAYS
        for before, after in pairwise(nights)
    )


def _days_apart(day_of_year: int, month: int) -> int:
    """From the first of that month, the shorter way round the year."""
    days = (day_of_year - date(2001, month, 1).timetuple().tm_yday) % _YEAR_DAYS
    return min(days, _YEAR_DAYS - days)


@cache
def _southern_zones() -> frozenset[str]:
    """By the latitude that the time zone database gives each zone, with their older names."""
    places, rules = ((files("tzdata.zoneinfo") / name).read_text("utf-8") for name in ("zone.tab", "tzdata.zi"))
    rows = [line.split() for line in places.splitlines() if not line.startswith("#")]
    placed = {row[2]: row[1].startswith("-") for row in rows}
    links = [line.split()[1:] for line in rules.splitlines() if line.startswith("L ")]
    southern = {alias: placed.get(zone, False) for zone, alias in links} | placed
    return frozenset(zone for zone, south in southern.items() if south)
