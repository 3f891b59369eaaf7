"""The web application: pages, API, assets and the guard in front of them."""

from collections.abc import Callable

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from station.centre.analysis.queries import NotFound
from station.centre.web import metrics
from station.centre.web.api import exports, findings, reviews, stations
from station.centre.web.context import Live, trouble
from station.centre.web.follower import Follower
from station.centre.web.guard import Guard
from station.centre.web.pages import findings as findings_pages
from station.centre.web.pages import render
from station.centre.web.pages import review as review_pages
from station.centre.web.pages import stations as station_pages
from station.centre.web.rendering import STATIC
from station.errors import StationError


def make_app(
    engine: Engine,
    live: Live | None = None,
    password: str | None = None,
    after_review: Callable[[], object] | None = None,
) -> FastAPI:
    """Without `live` the pages are a survey's, and speak of no station.

    `after_review` is called in the background after reviews, never twice at once, so it may be slow.
    """
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="Anuran centre", version="1", docs_url=None, redoc_url=None)
    app.state.engine, app.state.live, app.state.has_password = engine, live, password is not None
    app.state.follower = Follower(after_review) if after_review else None
    app.add_middleware(GZipMiddleware, minimum_size=2000, compresslevel=1)
    app.add_middleware(Guard, password=password)
    app.get("/api/status", tags=findings.router.tags)(status)
    of_a_fleet = [stations, station_pages, metrics] if live else []
    for part in findings, reviews, exports, findings_pages, review_pages, *of_a_fleet:
        app.include_router(part.router)
    app.mount("/static", StaticFiles(directory=STATIC))
    for fault in HTTPException, RequestValidationError, StationError, OperationalError:
        app.add_exception_handler(fault, _explain)
    return app


def status(request: Request) -> dict[str, str | None]:
    """The warning that every page shows, or null if all is well."""
    return {"trouble": trouble(request)}


def _explain(request: Request, error: Exception) -> Response:
    is_api = request.url.path.startswith("/api/")
    if isinstance(error, HTTPException):
        code, detail = error.status_code, error.detail
    elif isinstance(error, StationError):
        code, detail = 404 if isinstance(error, NotFound) else 422, str(error)
    elif isinstance(error, RequestValidationError):
        faults = [{name: fault[name] for name in ("loc", "msg", "type")} for fault in error.errors()]
        if is_api:
            return JSONResponse({"detail": faults}, 422)
        code, detail = 422, f"{faults[0]['loc'][1]}: {faults[0]['msg']}."
    else:
        code, detail = 503, "The database does not answer."
    return JSONResponse({"detail": detail}, code) if is_api else render(request, "fault", code, detail=detail)
