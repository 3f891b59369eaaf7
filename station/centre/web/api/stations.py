"""Requests about live stations, which a survey has none of."""

from typing import Annotated

from fastapi import APIRouter, Query, Request
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from station.centre.analysis.findings import Activity
from station.centre.analysis.queries import NotFound
from station.centre.database import queries
from station.centre.web.api import findings
from station.centre.web.context import Database, Month, Name
from station.protocol import sound_check

router = APIRouter(prefix="/api", tags=["Stations"])


class SoundCheck(BaseModel):
    seconds: int = Field(sound_check.MAX_SECONDS, ge=0, le=sound_check.MAX_SECONDS, description="0 ends it.")


@router.get("/stations")
def stations(database: Database) -> list[queries.Station]:
    """Every station: its state, its backlog, what it runs and what needs a visit."""
    return queries.list_stations(database)


@router.get("/stations/{station}")
def one_station(database: Database, station: Name) -> queries.Station:
    """One station."""
    if not station or not (found := queries.list_stations(database, station)):
        raise NotFound(f"No station called {station} has been heard.")
    return found[0]


@router.get("/stations/{station}/faults")
def faults(database: Database, station: Name) -> queries.Faults:
    """Gaps in a station's records, and its latest messages that were set aside."""
    one_station(database, station)
    return queries.station_faults(database, station)


@router.get("/stations/{station}/activity")
def station_activity(
    database: Database, station: Name, label: Name, year: int | None = None, first_month: Month = None
) -> Activity:
    """As /api/activity, for the site where this station last listened."""
    return findings.activity(database, findings.sites_of(database, station)[0], label, year, first_month)


@router.put("/stations/{station}/sound-check")
def start_sound_check(request: Request, database: Database, station: Name, check: SoundCheck) -> SoundCheck:
    """Ask a station for its levels and scores. It makes no records meanwhile."""
    one_station(database, station)
    if not request.app.state.live.request_sound_check(station, check.seconds):
        raise HTTPException(503, "The centre cannot reach its broker, so it cannot ask the station.")
    return check


@router.get("/stations/{station}/sound-check")
def levels(request: Request, station: Name) -> sound_check.Levels | None:
    """What the station heard in the last half second of a sound check, or null."""
    return request.app.state.live.levels(station)


@router.get("/calls")
def calls(
    database: Database, station: Name = "", label: Name = "", limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[queries.Call]:
    """The calls that arrived last."""
    found = queries.recent_calls(database, station, label, limit)
    if station and not found:
        one_station(database, station)
    if label and not found and label not in queries.label_names(database):
        raise NotFound(f"Nothing listened for {label!r}.")
    return found
