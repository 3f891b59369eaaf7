"""Pages about live stations."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from station.centre.analysis.findings import read_overview
from station.centre.database import queries
from station.centre.web.api import stations as api
from station.centre.web.context import Database, Name
from station.centre.web.pages import render

router = APIRouter(include_in_schema=False)


@router.get("/stations")
def stations(request: Request, database: Database) -> HTMLResponse:
    return render(request, "stations", every=api.stations(database))


@router.get("/stations/{station}")
def one_station(request: Request, database: Database, station: Name) -> HTMLResponse:
    found = api.one_station(database, station)
    sites = [one for name in found.sites for one in read_overview(database, name).sites]
    return render(request, "station", station=found, sites=sites, faults=queries.station_faults(database, station))


@router.get("/calls")
def calls(request: Request, database: Database, station: Name = "", label: Name = "") -> HTMLResponse:
    choices = {"stations": queries.station_names(database), "labels": queries.label_names(database)}
    return render(request, "calls", calls=api.calls(database, station, label), station=station, label=label, **choices)
