"""The pages, drawn on the server from what the API gives."""

import calendar
from typing import Any, Literal

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader

from station.centre.analysis import activity
from station.centre.database import queries
from station.centre.web import api, charts
from station.centre.web.api import Database, Month, Name, Page

router = APIRouter(include_in_schema=False)

_templates = Environment(loader=PackageLoader(__package__), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_templates.filters |= {"day": charts.day, "ago": charts.ago, "thousands": "{:,}".format}
_templates.globals |= {
    "level": charts.level,
    "year_name": charts.year_name,
    "temperature_axes": charts.temperature_axes,
    "months": {month: calendar.month_name[month] for month in range(1, 13)},
}


def render(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    trouble = request.app.state.trouble()
    return HTMLResponse(
        _templates.get_template(f"{name}.html").render(request=request, trouble=trouble, **values), status
    )


@router.get("/")
def stations(request: Request, database: Database) -> HTMLResponse:
    return render(request, "stations", stations=api.stations(database), broker=request.app.state.broker)


@router.get("/calls")
def calls(request: Request, database: Database, station: Name = "", label: Name = "") -> HTMLResponse:
    choices = {"stations": queries.station_names(database), "labels": queries.label_names(database)}
    return render(request, "calls", calls=api.calls(database, station, label), station=station, label=label, **choices)


@router.get("/stations/{station}")
def one_station(
    request: Request,
    database: Database,
    station: Name,
    label: Name = "",
    year: int | None = None,
    first_month: Month = None,
    nights: Literal["notable", "all"] = "notable",
) -> HTMLResponse:
    found, labels = api.one_station(database, station), queries.label_names(database, station)
    label = label or activity.liveliest_label(database, [station], labels)
    report = activity.read_activity(database, station, label, year, first_month)
    return render(
        request,
        "station",
        station=found,
        faults=queries.station_faults(database, station),
        labels=labels,
        label=label,
        nights=nights,
        years={year: charts.year_name(year, report.first_month) for year in report.years},
        calendar=report.season and charts.Calendar.around([report.season], report.first_month),
        report=report,
    )


@router.get("/season")
def season(
    request: Request,
    database: Database,
    label: Name = "",
    station: Name = "",
    page: Page = 1,
    first_month: Month = None,
) -> HTMLResponse:
    stations, labels = queries.station_names(database), queries.label_names(database)
    label = label or activity.liveliest_label(database, [station] if station else stations, labels)
    report = api.seasons(database, label, station, page, first_month)
    seasons = [season for theirs in report.stations.values() for season in theirs]
    return render(
        request,
        "season",
        stations=stations,
        station=station,
        labels=labels,
        label=label,
        page=page,
        calendar=seasons and charts.Calendar.around(seasons, report.first_month),
        report=report,
    )


@router.get("/exports")
def exports(request: Request, database: Database) -> HTMLResponse:
    return render(request, "exports", stations=queries.station_names(database))


@router.get("/api")
def api_index(request: Request) -> HTMLResponse:
    return render(request, "api", paths=request.app.openapi()["paths"])
