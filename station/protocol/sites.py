"""A site is a place that was listened at. It has a readable name: "marsh", then "marsh (2)" for another place."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, count

SAME_PLACE_METRES = 200
_EARTH_RADIUS_METRES = 6_371_000

Position = tuple[float, float]
"""Latitude and longitude, in degrees."""


def position_of(latitude: float | None, longitude: float | None) -> Position | None:
    return None if latitude is None or longitude is None else (latitude, longitude)


def metres_between(one: Position, other: Position) -> float:
    """Along a great circle, by the haversine formula."""
    north, east, other_north, other_east = map(math.radians, (*one, *other))
    across = math.cos(north) * math.cos(other_north) * math.sin((other_east - east) / 2) ** 2
    return 2 * _EARTH_RADIUS_METRES * math.asin(min(1, math.sqrt(math.sin((other_north - north) / 2) ** 2 + across)))


@dataclass
class Site:
    """`stem` is the name that was asked for. The position is the first that was given, so a site cannot creep."""

    name: str
    stem: str
    latitude: float | None = None
    longitude: float | None = None
    timezone: str | None = None
    id: int | None = None

    @property
    def position(self) -> Position | None:
        return position_of(self.latitude, self.longitude)

    def may_be_at(self, position: Position | None) -> bool:
        return not (position and self.position) or metres_between(position, self.position) <= SAME_PLACE_METRES


class Sites:
    """The sites known so far, oldest first."""

    def __init__(self, known: Iterable[Site] = ()) -> None:
        self._by_stem: dict[str, list[Site]] = defaultdict(list)
        self._names: set[str] = set()
        for site in known:
            self._remember(site)

    def candidates(self, stem: str, position: Position | None) -> list[Site]:
        """The sites of this name that could be at this position, the likeliest first.

        That is the nearest or, with no position to go by, one that has none either, and then the newest.
        """
        found = [site for site in self._by_stem[stem] if site.may_be_at(position)]
        if position is None:
            return [site for site in found if not site.position] + [site for site in found[::-1] if site.position]
        return sorted(found, key=lambda site: metres_between(position, site.position) if site.position else math.inf)

    def add(self, stem: str) -> Site:
        names = chain([stem], (f"{stem} ({number})" for number in count(2)))
        return self._remember(Site(next(name for name in names if name not in self._names), stem))

    def locate(self, stem: str, latitude: float | None, longitude: float | None) -> Site:
        """The likeliest site, or a new one. A site that had no position takes this one."""
        position = position_of(latitude, longitude)
        site = next(iter(self.candidates(stem, position)), None) or self.add(stem)
        if position and not site.position:
            site.latitude, site.longitude = position
        return site

    def _remember(self, site: Site) -> Site:
        self._by_stem[site.stem].append(site)
        self._names.add(site.name)
        return site
