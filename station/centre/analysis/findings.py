"""What was found, for pages and reports: by site, by species, and for a whole fleet or survey."""

import math
import statistics
import time
from collections import Counter
from dataclasses import dataclass
from datetime import date
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, Engine

from station.centre.analysis import queries
from station.centre.analysis.evidence import Site
from station.centre.analysis.hours import Hour, TemperatureBand, add_bands, species_hours, temperature_bands
from station.centre.analysis.queries import NotFound
from station.centre.analysis.seasons import (
    Season,
    SiteFindings,
    SpeciesFindings,
    Totals,
    combine,
    find_seasons,
    judge_site,
)
from station.centre.analysis.verdicts import Night, Verdict
from station.protocol.labels import matching_labels, species_of

SITES_A_PAGE = 20
# A large live fleet changes faster than it can be judged. Past this much CPU for one page, a site whose only change
# is new records keeps its verdicts for up to `MAX_STALE_SECONDS`.
REFRESH_SECONDS = 0.05
MAX_STALE_SECONDS = 60
_SITES_A_READ = 20


@dataclass(frozen=True)
class SiteOverview:
    site: Site
    first_listened: date | None
    last_listened: date | None
    nights_listened: int
    listened_s: float
    undated_s: float
    species: dict[str, Totals]


@dataclass(frozen=True)
class SpeciesOverview:
    """One species at all sites. `sites` counts them by their strongest verdict, and nights count once for each site."""

    totals: Totals
    sites: dict[Verdict, int]


@dataclass(frozen=True)
class Overview:
    species: dict[str, SpeciesOverview]
    sites: list[SiteOverview]


@dataclass(frozen=True)
class ModelChange:
    night: date
    model: str


@dataclass(frozen=True)
class Activity:
    """One species at one site in one of the `years` in which it was listened for.

    `others` has, for every species, the year that overlaps this one most, with its totals. So has `calling_nights`.
    """

    site: Site
    species: str
    first_month: int
    years: list[int]
    season: Season | None
    undated: Night | None
    cells: list[Hour]
    model_changes: list[ModelChange]
    calling_nights: dict[str, int]
    others: dict[str, tuple[int, Totals]]


@dataclass(frozen=True)
class Seasons:
    """One species at one page of sites. `stations` goes by the sites' names, and `temperature` covers all pages.

    Each season has its own first month, and `first_month` is the commonest.
    """

    species: str
    first_month: int
    pages: int
    stations: dict[str, list[Season]]
    temperature: list[TemperatureBand]


class _Judged(NamedTuple):
    revision: int
    reviews: tuple[int, float] | None
    when: float
    findings: SiteFindings


_judged: WeakKeyDictionary[Engine, dict[Site, _Judged]] = WeakKeyDictionary()
_bands: WeakKeyDictionary[SpeciesFindings, dict[int | None, list[TemperatureBand]]] = WeakKeyDictionary()


def read_findings(connection: Connection, site: str | None = None, *, exact: bool = False) -> list[SiteFindings]:
    """Every site's, by name, or one site's. They are shared between callers, so change none of them.

    Reviews always count at once. So do new records, for one site or if `exact`.
    """
    revisions, stamps = queries.read_sites(connection, site), queries.review_stamps(connection)
    judged, start = _judged.setdefault(connection.engine, {}), time.monotonic()
    due: list[Site] = []
    can_wait: list[Site] = []
    for one, revision in revisions.items():
        old = judged.get(one)
        if not old or old.reviews != stamps.get(one.id):
            due.append(one)
        elif old.revision != revision:
            (due if exact or site or start - old.when > MAX_STALE_SECONDS else can_wait).append(one)

    def judge(batch: list[Site]) -> None:
        for evidence in queries.read_evidence(connection, batch):
            one = evidence.site
            judged[one] = _Judged(revisions[one], stamps.get(one.id), start, judge_site(evidence))

    for first in range(0, len(due), _SITES_A_READ):
        judge(due[first : first + _SITES_A_READ])
    deadline = time.thread_time() + REFRESH_SECONDS
    for one in sorted(can_wait, key=lambda one: judged[one].when):
        if time.thread_time() < deadline:
            judge([one])
    # A site whose records have all moved to another has nothing to show.
    return [judged[one].findings for one in revisions if site or judged[one].findings.species]


def read_overview(connection: Connection, site: str | None = None) -> Overview:
    sites = [
        SiteOverview(
            site=found.site,
            first_listened=min(found.listened_s, default=None),
            last_listened=max(found.listened_s, default=None),
            nights_listened=len(found.listened_s),
            listened_s=round(sum(found.listened_s.values()) + found.undated_s, 1),
            undated_s=round(found.undated_s, 1),
            species={name: species.totals for name, species in found.species.items()},
        )
        for found in read_findings(connection, site)
    ]
    species = {}
    for name in sorted({name for one in sites for name in one.species}):
        totals = [one.species[name] for one in sites if name in one.species]
        species[name] = SpeciesOverview(combine(totals), dict(Counter(one.verdict for one in totals)))
    return Overview(species, sites)


def choose_species(sites: list[SiteFindings], name: str | None) -> str:
    """The scientific name of the species that a person means. Without a name, the one that called most, or ""."""
    activity: Counter[str] = Counter()
    for found in sites:
        for species, one in found.species.items():
            activity[species] += 10**9 * one.totals.calling_nights + one.totals.positive
    if not name:
        return max(sorted(activity), key=activity.__getitem__, default="")
    if name in activity:
        return name
    if not (matches := matching_labels(species_of(name), activity)):
        raise NotFound(f"Nothing listened for {name!r}. There are: {', '.join(sorted(activity)[:20]) or 'none'}.")
    return matches[0]


def read_activity(
    connection: Connection,
    site: str,
    species: str | None = None,
    year: int | None = None,
    first_month: int | None = None,
) -> Activity:
    """The newest year stands in for one that was not listened to. `first_month` overrides each species' own."""
    (found,) = read_findings(connection, site)
    species = choose_species([found], species)
    every = {name: _seasons(found, name, first_month) for name in found.species}
    seasons = {season.year: season for season in every.get(species, ())}
    undated = found.species[species].undated if species else None
    if not seasons:
        return Activity(found.site, species, first_month or 1, [], None, undated, [], [], {}, {})
    season = seasons[year if year in seasons else max(seasons)]
    first, last = season.nights[0].night, season.nights[-1].night
    hours = species_hours(species, *queries.read_hours(connection, [found.site.id], species)[found.site.id])

    def overlap(other: Season) -> tuple[int, int]:
        during = [night for night in other.nights if first <= night.night <= last]
        return sum(night.calling for night in during), len(during)

    nearest = {name: max(theirs, key=overlap) for name, theirs in every.items() if theirs}
    return Activity(
        site=found.site,
        species=species,
        first_month=season.first_month,
        years=list(seasons),
        season=season,
        undated=undated,
        cells=[hour for hour in hours if first <= hour.night <= last],
        model_changes=[one for one in _model_changes(found.species[species].nights) if first <= one.night <= last],
        calling_nights={name: one.calling_nights for name, one in nearest.items()},
        others={name: (one.year, one.totals) for name, one in nearest.items()},
    )


def read_seasons(
    connection: Connection,
    species: str | None = None,
    site: str | None = None,
    page: int | None = 1,
    first_month: int | None = None,
) -> Seasons:
    """A `page` of None has every site. `first_month` overrides each site's own."""
    findings = read_findings(connection, site)
    species = choose_species(findings, species)
    sites = [found for found in findings if species in found.species and found.species[species].nights]
    shown = sites[(page - 1) * SITES_A_PAGE : page * SITES_A_PAGE] if page else sites
    months = [found.species[species].seasons[0].first_month for found in sites]
    return Seasons(
        species=species,
        first_month=first_month or statistics.mode(months or [1]),
        pages=math.ceil(len(sites) / SITES_A_PAGE),
        stations={found.site.name: _seasons(found, species, first_month) for found in shown},
        temperature=_temperature(connection, sites, species, first_month),
    )


def _temperature(
    connection: Connection, sites: list[SiteFindings], species: str, first_month: int | None
) -> list[TemperatureBand]:
    known = {found.site.id: _bands.setdefault(found.species[species], {}) for found in sites}
    new = [found for found in sites if first_month not in known[found.site.id]]
    with_air = [one.site.id for one in new if any(n.temperature_c is not None for n in one.species[species].nights)]
    tallies = queries.read_hours(connection, with_air, species) if with_air else {}
    for found in new:
        hours = species_hours(species, *tallies.get(found.site.id, ([], [])))
        known[found.site.id][first_month] = temperature_bands(hours, _seasons(found, species, first_month))
    return add_bands(band for theirs in known.values() for band in theirs[first_month])


def read_site_hours(connection: Connection, found: SiteFindings) -> dict[str, list[Hour]]:
    """By species."""
    tallies = queries.read_hours(connection, [found.site.id])[found.site.id]
    return {species: species_hours(species, *tallies) for species in found.species}


def _seasons(found: SiteFindings, species: str, first_month: int | None) -> list[Season]:
    own = found.species[species]
    return find_seasons(found.site, species, own.nights, first_month) if first_month else own.seasons


def _model_changes(nights: list[Night]) -> list[ModelChange]:
    changes = []
    in_use = nights[0].models[:1]
    for night in nights:
        changes += [ModelChange(night.night, model) for model in night.models if in_use and model not in in_use]
        in_use = night.models or in_use
    return changes
