"""The web application: pages, API, assets and the guard in front of them."""

from collections.abc import Callable
from pathlib import Path

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from sqlalchemy import Engine
from sqlalchemy.exc import OperationalError
from starlette.exceptions import HTTPException

from station.centre.web import api, pages
from station.centre.web.guard import guard


def make_app(
    engine: Engine, broker: str, password: str | None = None, trouble: Callable[[], str | None] = lambda: None
) -> FastAPI:
    """`trouble` says why records are not being stored, if they are not."""
    # FastAPI's own documentation pages would load their scripts from another host.
    app = FastAPI(title="Anuran centre", version="1", docs_url=None, redoc_url=None)
    app.state.engine, app.state.broker, app.state.trouble = engine, broker, trouble
    app.middleware("http")(guard(password))
    app.include_router(api.router)
    app.include_router(pages.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    for fault in HTTPException, RequestValidationError, OperationalError:
        app.add_exception_handler(fault, _explain)
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, detail = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        faults = [{name: fault[name] for name in ("loc", "msg", "type")} for fault in error.errors()]
        if request.url.path.startswith("/api/"):
            return JSONResponse({"detail": faults}, 422)
        status, detail = 422, f"{faults[0]['loc'][-1]}: {faults[0]['msg']}."
    else:
        status, detail = 503, "The database does not answer."
    if request.url.path.startswith("/api/"):
        return JSONResponse({"detail": detail}, status)
    return pages.render(request, "fault", status, detail=detail)
