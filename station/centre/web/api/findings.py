"""Requests about what was heard."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated

from fastapi import APIRouter, Query
from sqlalchemy import Connection

from station.centre.analysis import findings
from station.centre.analysis.evidence import UNDATED
from station.centre.analysis.hours import Hour as ListenedHour
from station.centre.analysis.precision import Precision
from station.centre.analysis.queries import NotFound
from station.centre.analysis.verdicts import Night
from station.centre.database import queries
from station.centre.review.calls import Calls, read_calls
from station.centre.review.sample import read_precision
from station.centre.web.context import Database, Hour, Month, Name, NightName, Page, Required

router = APIRouter(prefix="/api", tags=["What was heard"])


@dataclass(frozen=True)
class NightReport:
    """`before` and `after` are the nearest nights on which the species was detected."""

    site: str
    species: str
    night: Night
    year: int | None
    before: date | None
    after: date | None
    hours: list[ListenedHour]
    calls: Calls


def sites_of(database: Connection, station: str) -> list[str]:
    """Where a station has listened, the latest first."""
    if found := queries.station_sites(database, station).get(station):
        return found
    known = station in queries.station_names(database)
    raise NotFound(f"{station} has not listened yet." if known else f"No station called {station} has been heard.")


@router.get("/overview")
def overview(database: Database, site: Name = "") -> findings.Overview:
    """Every species at every site: its strongest verdict, and its nights and calls."""
    return findings.read_overview(database, site or None)


@router.get("/labels")
def labels(database: Database, station: Name = "") -> list[str]:
    """The labels that are listened for."""
    if station and station not in queries.station_names(database):
        raise NotFound(f"No station called {station} has been heard.")
    return queries.label_names(database, station)


@router.get("/activity")
def activity(
    database: Database, site: Required, species: Name = "", year: int | None = None, first_month: Month = None
) -> findings.Activity:
    """One species' year at a site, the newest by default: clips by night and hour, and each night's verdict."""
    found = findings.read_activity(database, site, species, year, first_month)
    if year is not None and year not in found.years:
        raise NotFound(f"{site} did not listen for {found.species} in {year}.")
    return found


@router.get("/night")
def one_night(
    database: Database, site: Required, species: Required, night: NightName, hour: Hour = None, page: Page = 1
) -> NightReport:
    """One night's verdict with its reason, and its calls. The night "undated" has those with no known time."""
    (found,) = findings.read_findings(database, site)
    species = findings.choose_species([found], species)
    own, wanted = found.species[species], UNDATED if night == "undated" else night
    if not (judged := next((one for one in own.judged if one.night == wanted), None)):
        raise NotFound(f"{site} did not listen for {species} on the night of {night}.")
    year = next((one.year for one in own.seasons if one.nights[0].night <= wanted <= one.nights[-1].night), None)
    detected = [one.night for one in own.nights if one.verdict != "quiet" and year]
    return NightReport(
        site,
        species,
        judged,
        year,
        before=max((other for other in detected if other < wanted), default=None),
        after=min((other for other in detected if other > wanted), default=None),
        hours=[one for one in findings.read_activity(database, site, species, year).cells if one.night == wanted],
        calls=read_calls(database, site, species, wanted if year else None, hour, page),
    )


@router.get("/seasons")
def seasons(
    database: Database,
    species: Name = "",
    site: Name = "",
    page: Annotated[Page, Query(description=f"Of {findings.SITES_A_PAGE} sites.")] = 1,
    first_month: Month = None,
    label: Annotated[Name, Query(description="Stands for its species.")] = "",
    station: Annotated[Name, Query(description="Stands for the site where it last listened.")] = "",
) -> findings.Seasons:
    """One species' first, peak and last nights by site and year, and its calling against temperature."""
    site = site or (station and sites_of(database, station)[0])
    return findings.read_seasons(database, species or label, site or None, page, first_month)


@router.get("/precision")
def precision(database: Database, species: Name = "", site: Name = "") -> list[Precision]:
    """From the reviews: how often each species' calls are right at each score."""
    return read_precision(database, species, site or None)
