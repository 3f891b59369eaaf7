"""Pages about what was heard, and its exports."""

import math
from typing import Literal

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from station.centre.analysis.findings import read_activity, read_findings
from station.centre.database import queries
from station.centre.export import formats
from station.centre.export.options import LICENCES
from station.centre.review.queue import read_queue
from station.centre.web.api import exports as exports_api
from station.centre.web.api import findings as api
from station.centre.web.context import Database, Hour, Month, Name, NightName, Page, Required
from station.centre.web.pages import render
from station.errors import StationError

SITES_A_PAGE = 50

router = APIRouter(include_in_schema=False)


@router.get("/")
def heard(request: Request, database: Database, page: Page = 1) -> HTMLResponse:
    overview = api.overview(database)
    return render(
        request,
        "heard",
        overview=overview,
        sites=overview.sites[(page - 1) * SITES_A_PAGE : page * SITES_A_PAGE],
        page=page,
        pages=math.ceil(len(overview.sites) / SITES_A_PAGE),
        queue=read_queue(database, limit=0),
        stations=queries.list_stations(database) if request.app.state.live else [],
    )


@router.get("/site")
def one_site(
    request: Request,
    database: Database,
    site: Required,
    species: Name = "",
    year: int | None = None,
    first_month: Month = None,
    nights: Literal["notable", "all"] = "notable",
) -> HTMLResponse:
    activity = read_activity(database, site, species, year, first_month)
    return render(
        request,
        "site",
        activity=activity,
        overview=api.overview(database, site).sites[0],
        queue=read_queue(database, site, activity.species, limit=0),
        first_month=first_month,
        nights=nights,
    )


@router.get("/night")
def one_night(
    request: Request,
    database: Database,
    site: Required,
    species: Required,
    night: NightName,
    hour: Hour = None,
    page: Page = 1,
) -> HTMLResponse:
    return render(
        request, "night", report=api.one_night(database, site, species, night, hour, page), hour=hour, page=page
    )


@router.get("/season")
def season(
    request: Request,
    database: Database,
    species: Name = "",
    site: Name = "",
    page: Page = 1,
    first_month: Month = None,
) -> HTMLResponse:
    findings = read_findings(database)
    # One filter must not lead to a dead end with the other.
    lacking = any(found.site.name == site and species not in found.species for found in findings)
    is_known = any(species in found.species for found in findings)
    report = None if lacking and is_known else api.seasons(database, species, site, page, first_month)
    return render(
        request,
        "season",
        report=report,
        species=report.species if report else species,
        every_species=sorted({name for found in findings for name in found.species}),
        site=site,
        sites=[found.site.name for found in findings],
        page=page,
        first_month=first_month,
    )


@router.get("/precision")
def precision(request: Request, database: Database, site: Name = "") -> HTMLResponse:
    findings = read_findings(database)
    with_sound = {
        name
        for found in findings
        if site in ("", found.site.name)
        for name, species in found.species.items()
        if any(night.excerpts for night in species.judged)
    }
    return render(
        request,
        "precision",
        measured=api.precision(database, site=site),
        with_sound=sorted(with_sound),
        site=site,
        sites=[found.site.name for found in findings],
    )


@router.get("/exports")
def exports(
    request: Request,
    database: Database,
    source: exports_api.ChosenSource,
    options: exports_api.ChosenOptions,
    site: Name = "",
) -> HTMLResponse:
    try:
        formats.export(source, "training")
        no_training = None
    except StationError as error:
        no_training = str(error)
    return render(
        request,
        "exports",
        formats=formats.FORMATS,
        licences={key: licence.name for key, licence in LICENCES.items()},
        options=options,
        warnings={name: exports_api.warnings(name, source, options) for name in ("nights", "dwc")},
        no_training=no_training,
        site=site,
        sites=[one.name for one in queries.list_sites(database)],
    )


@router.get("/api")
def api_index(request: Request) -> HTMLResponse:
    described = request.app.openapi()
    requests = [
        {"method": method.upper(), "path": path, **operation}
        for path, methods in described["paths"].items()
        for method, operation in methods.items()
    ]
    return render(request, "api", requests=requests, schemas=described["components"]["schemas"])
