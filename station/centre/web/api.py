"""The JSON API. Each docstring is that request's description in OpenAPI."""

from collections.abc import Iterator
from datetime import date
from typing import Annotated, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, StringConstraints
from sqlalchemy import Connection

from station.centre.analysis import activity
from station.centre.analysis.season import Review
from station.centre.database import queries
from station.centre.export.formats import FILES, export
from station.centre.export.from_database import database_source

router = APIRouter(prefix="/api")


def _connection(request: Request) -> Iterator[Connection]:
    with request.app.state.engine.connect() as connection:
        yield connection


Database = Annotated[Connection, Depends(_connection)]
Name = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=200)]
Month = Annotated[int | None, Query(ge=1, le=12, description="Begins a year; January, or July south of the equator.")]
Page = Annotated[int, Query(ge=1, description=f"Of {activity.STATIONS_A_PAGE} stations.")]


class NewReview(BaseModel):
    station: Name
    label: Name
    night: date
    verdict: Review | None


@router.get("/stations")
def stations(database: Database) -> list[queries.Station]:
    """Every station: its state, its backlog and what needs a visit."""
    return queries.list_stations(database)


@router.get("/stations/{station}")
def one_station(database: Database, station: Name) -> queries.Station:
    """One station."""
    if not (found := queries.list_stations(database, station)):
        raise HTTPException(404, f"No station called {station} has been heard.")
    return found[0]


@router.get("/stations/{station}/faults")
def faults(database: Database, station: Name) -> queries.Faults:
    """Gaps in a station's records, and its latest messages that were set aside."""
    one_station(database, station)
    return queries.station_faults(database, station)


@router.get("/stations/{station}/activity")
def station_activity(
    database: Database, station: Name, label: Name, year: int | None = None, first_month: Month = None
) -> activity.Activity:
    """One species' year at a station, the newest by default: clips by night and hour, and each night's verdict."""
    one_station(database, station)
    found = activity.read_activity(database, station, label, year, first_month)
    if year is not None and year not in found.years:
        raise HTTPException(404, f"{station} did not listen for {label} in {year}.")
    return found


@router.get("/labels")
def labels(database: Database, station: Name = "") -> list[str]:
    """The species that are listened for."""
    return queries.label_names(database, station)


@router.get("/calls")
def calls(
    database: Database, station: Name = "", label: Name = "", limit: Annotated[int, Query(ge=1, le=1000)] = 50
) -> list[queries.Call]:
    """The calls that arrived last."""
    return queries.recent_calls(database, station, label, limit)


@router.get("/seasons")
def seasons(
    database: Database, label: Name, station: Name = "", page: Page = 1, first_month: Month = None
) -> activity.Seasons:
    """One species' first, peak and last calling nights by station and year, and its calling against temperature."""
    return activity.read_seasons(database, label, station or None, page, first_month)


@router.put("/reviews")
def review(database: Database, review: NewReview) -> NewReview:
    """Confirm or reject a species for a station and night. A verdict of null withdraws the review."""
    hours = activity.read_hours(database, [review.station], review.label)[review.station]
    if review.verdict and all(hour.night != review.night for hour in hours):
        raise HTTPException(404, f"{review.station} did not listen for {review.label} on the night of {review.night}.")
    queries.write_review(database, review.station, review.label, review.night, review.verdict)
    return review


@router.get("/export", response_class=StreamingResponse)
def download(
    database: Database, format: Literal["jsonl", "csv", "dwc"], station: Name = "", exact_positions: bool = False
) -> StreamingResponse:
    """Records as JSON Lines or CSV, or calling nights as a Darwin Core Archive."""
    if station:
        one_station(database, station)
    name, media_type = FILES[format]
    chunks = export(database_source(database, station or None), format, exact_positions=exact_positions)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks, headers=headers, media_type=media_type)
