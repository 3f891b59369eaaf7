"""From a site's evidence to each species' nights, seasons and totals."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import date, timedelta
from itertools import groupby
from typing import Any, get_args

from station.centre.analysis.evidence import (
    UNDATED,
    Site,
    SiteEvidence,
    by_species_and_night,
    efforts_by_night,
    listening_for,
)
from station.centre.analysis.verdicts import Night, Verdict, judge_nights
from station.centre.analysis.years import choose_first_month, season_year, year_name
from station.protocol.labels import common_name

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)


@dataclass(frozen=True)
class Totals:
    """One species over some nights. `verdict` is the strongest that any of them has.

    `calling_nights` includes the confirmed ones. Clips, calls and the score leave out rejected nights, and they and the
    verdict include undated recordings.
    """

    species: str
    common_name: str
    verdict: Verdict
    nights_listened: int
    calling_nights: int
    confirmed_nights: int
    possible_nights: int
    rejected_nights: int
    listened_s: float
    positive: int
    calls: int
    best_score: float | None


@dataclass(frozen=True)
class Season:
    """One species' year at one site, which began on the first of `first_month` in `year`. `name` is like "2026/27".

    `first`, `peak` and `last` are calling or confirmed nights. `earliest_possible` and `latest_possible` also count the
    nights that wait for a listen. `may_be_earlier` and `may_be_later`: nothing listened on the night before the first,
    or after the last.
    """

    year: int
    first_month: int
    name: str
    first: date | None
    peak: date | None
    last: date | None
    first_confirmed: date | None
    last_confirmed: date | None
    earliest_possible: date | None
    latest_possible: date | None
    may_be_earlier: bool
    may_be_later: bool
    calling_nights: int
    totals: Totals
    nights: list[Night]


@dataclass(frozen=True, eq=False)
class SpeciesFindings:
    """`undated` judges all recordings with no known time together. What is worked out from one can be cached on it."""

    totals: Totals
    seasons: list[Season]
    nights: list[Night]
    undated: Night | None

    @property
    def judged(self) -> list[Night]:
        return [*self.nights, self.undated] if self.undated else self.nights


@dataclass(frozen=True)
class SiteFindings:
    """`listened_s` goes by night, and `species` has all that were listened for, by scientific name."""

    site: Site
    listened_s: dict[date, float]
    undated_s: float
    species: dict[str, SpeciesFindings]


def judge_site(evidence: SiteEvidence) -> SiteFindings:
    species = {}
    for name, by_night in sorted(by_species_and_night(evidence).items()):
        judged = judge_nights(name, by_night)
        nights = [night for night in judged if night.night != UNDATED]
        undated = judged[0] if UNDATED in by_night else None
        seasons = find_seasons(evidence.site, name, nights)
        species[name] = SpeciesFindings(add_up(name, judged), seasons, nights, undated)
    listened = {
        night: sum(effort.seconds for effort in listening_for(None, efforts))
        for night, efforts in efforts_by_night(evidence).items()
    }
    undated_s = listened.pop(UNDATED, 0.0)
    return SiteFindings(evidence.site, listened, undated_s, species)


def add_up(species: str, nights: Sequence[Night]) -> Totals:
    counts = Counter(night.verdict for night in nights if night.night != UNDATED)
    standing = [night for night in nights if night.labels and night.verdict != "rejected"]
    return Totals(
        species=species,
        common_name=common_name(species),
        verdict=min({night.verdict for night in nights}, key=VERDICTS.index, default="quiet"),
        nights_listened=counts.total(),
        calling_nights=counts["calling"] + counts["confirmed"],
        confirmed_nights=counts["confirmed"],
        possible_nights=counts["possible"],
        rejected_nights=counts["rejected"],
        listened_s=round(sum(night.listened_s for night in nights), 1),
        positive=sum(night.positive for night in standing),
        calls=sum(night.calls for night in standing),
        best_score=max((night.best_score for night in standing if night.best_score), default=None),
    )


def combine(totals: Sequence[Totals]) -> Totals:
    """One species' totals at several sites."""
    names = [field.name for field in fields(Totals) if field.type in (int, float)]
    sums: dict[str, Any] = {name: sum(getattr(one, name) for one in totals) for name in names}
    return replace(
        totals[0],
        verdict=min((one.verdict for one in totals), key=VERDICTS.index),
        best_score=max((one.best_score for one in totals if one.best_score), default=None),
        **sums,
    )


def find_seasons(site: Site, species: str, nights: list[Night], first_month: int | None = None) -> list[Season]:
    """One for each year in which the site listened, in order."""
    listened = [night.night for night in nights]
    month = first_month or choose_first_month(site, [night.night for night in nights if night.calling] or listened)
    years = groupby(nights, lambda night: season_year(night.night, month))
    return [_season(species, year, month, list(theirs), set(listened)) for year, theirs in years]


def _season(species: str, year: int, first_month: int, nights: list[Night], listened: set[date]) -> Season:
    first, last = _span(nights, "confirmed", "calling")
    first_confirmed, last_confirmed = _span(nights, "confirmed")
    earliest_possible, latest_possible = _span(nights, "confirmed", "calling", "possible")
    return Season(
        year=year,
        first_month=first_month,
        name=year_name(year, first_month),
        first=first,
        peak=_peak([night for night in nights if night.calling]),
        last=last,
        first_confirmed=first_confirmed,
        last_confirmed=last_confirmed,
        earliest_possible=earliest_possible,
        latest_possible=latest_possible,
        may_be_earlier=first is not None and first - timedelta(days=1) not in listened,
        may_be_later=last is not None and last + timedelta(days=1) not in listened,
        calling_nights=sum(night.calling for night in nights),
        totals=add_up(species, nights),
        nights=nights,
    )


def _span(nights: list[Night], *verdicts: Verdict) -> tuple[date | None, date | None]:
    found = [night.night for night in nights if night.verdict in verdicts]
    return (found[0], found[-1]) if found else (None, None)


def _peak(calling: list[Night]) -> date | None:
    if not calling:
        return None
    # A night cut short in the middle of a chorus must not win by its share alone.
    usual_clips = sorted(night.clips for night in calling)[len(calling) // 2]
    return max(calling, key=lambda night: night.positive / max(night.clips, usual_clips, 1)).night
