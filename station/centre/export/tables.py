"""A survey's tables: species, nights, detection histories, effort and hours."""

from collections.abc import Iterator
from datetime import date, timedelta
from itertools import pairwise
from typing import Any

from station.centre.analysis.seasons import SiteFindings, Totals, add_up
from station.centre.analysis.verdicts import Night
from station.centre.export.source import Source
from station.protocol.labels import common_name

Rows = Iterator[list[Any]]

# The history's columns skip a longer spell in which no site listened, such as a winter.
LONGEST_GAP_DAYS = 31

_TOTALS = (
    *("verdict", "nights_listened", "calling_nights", "confirmed_nights", "possible_nights", "rejected_nights"),
    *("listened_s", "positive", "calls", "best_score"),
)
_DATES = ("first", "peak", "last", "first_confirmed", "last_confirmed", "earliest_possible", "latest_possible")
_RENAMED = {"positive": "positive_clips", "first": "first_night", "peak": "peak_night", "last": "last_night"}


def species_rows(source: Source) -> Rows:
    """A row for each site, species and year, and one more where there are undated recordings."""

    def cells(totals: Totals, year: str) -> list[Any]:
        return [totals.species, totals.common_name, year, *(getattr(totals, name) for name in _TOTALS)]

    yield ["site", "species", "common_name", "year", *(_RENAMED.get(name, name) for name in (*_TOTALS, *_DATES))]
    for site in source.findings():
        for species, found in site.species.items():
            for season in found.seasons:
                yield [site.site.name, *cells(season.totals, season.name), *(getattr(season, name) for name in _DATES)]
            if found.undated:
                yield [site.site.name, *cells(add_up(species, [found.undated]), "undated"), *[None] * len(_DATES)]


def night_rows(source: Source) -> Rows:
    yield [
        *("site", "night", "species", "verdict", "listened_s", "positive_clips", "calls", "best_score"),
        *("common_name", "clips", "temperature_c", "noise_db", "model", "reviewer", "reviewed_at", "reason"),
    ]
    for site in source.findings():
        nights = [(night, species) for species, found in site.species.items() for night in found.nights]
        for night, species in sorted(nights, key=lambda pair: pair[0].night):
            review = night.review
            yield [
                *(site.site.name, night.night, species, night.verdict),
                *(night.listened_s, night.positive, night.calls, night.best_score),
                *(common_name(species), night.clips, night.temperature_c, night.noise_db, ";".join(night.models)),
                *((review.reviewer, f"{review.time:%Y-%m-%dT%H:%M:%SZ}") if review else (None, None)),
                night.reason,
            ]


def history_rows(source: Source, confirmed_only: bool = False) -> Rows:
    """Every site has a row for every species, in the order of the effort table."""

    def cell(night: Night | None) -> int | str:
        if night is None or night.verdict == "possible" or (night.verdict == "calling" and confirmed_only):
            return "NA"
        return int(night.calling)

    sites = source.findings()
    columns, every_species = _night_columns(sites), sorted({species for site in sites for species in site.species})
    yield ["site", "species", *columns]
    for site in sites:
        for species in every_species:
            nights = {night.night: night for night in site.species[species].nights} if species in site.species else {}
            yield [site.site.name, species, *(cell(nights.get(night)) for night in columns)]


def effort_rows(source: Source) -> Rows:
    sites = source.findings()
    columns = _night_columns(sites)
    yield ["site", *columns]
    for site in sites:
        yield [site.site.name, *(round(site.listened_s.get(night, 0.0), 1) for night in columns)]


def hour_rows(source: Source) -> Rows:
    """What was detected on a rejected night counts as `rejected_clips` alone."""
    yield [
        *("site", "night", "hour", "species", "verdict", "listened_s", "clips", "positive_clips", "calls"),
        *("rejected_clips", "temperature_c"),
    ]
    for site in source.findings():
        for species, hours in source.hours(site).items():
            verdicts = {night.night: night.verdict for night in site.species[species].nights}
            for hour in hours:
                # A night can begin while the table is written.
                if verdict := verdicts.get(hour.night):
                    counts = (0, 0, hour.positive) if verdict == "rejected" else (hour.positive, hour.calls, 0)
                    about = site.site.name, hour.night, hour.hour, species, verdict, hour.listened_s, hour.clips
                    yield [*about, *counts, hour.temperature_c]


def _night_columns(sites: list[SiteFindings]) -> list[date]:
    nights = sorted({night.night for site in sites for found in site.species.values() for night in found.nights})
    columns = nights[:1]
    for before, after in pairwise(nights):
        days = (after - before).days
        columns += [before + timedelta(day) for day in range(1 if days <= LONGEST_GAP_DAYS else days, days + 1)]
    return columns
