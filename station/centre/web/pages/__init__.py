"""The pages, drawn on the server from what the API gives."""

from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse

from station.centre.web.context import trouble
from station.centre.web.rendering import environment

_templates = environment()


def render(request: Request, name: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    template = _templates.get_template(f"{name}.html")
    page = template.render(request=request, live=request.app.state.live, trouble=trouble(request), **values)
    return HTMLResponse(page, status)
