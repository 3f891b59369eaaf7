"""Requests for downloads."""

import re
import time
from collections.abc import Generator, Iterator
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Depends, Query, Request
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from station.centre.export import formats
from station.centre.export.from_database import database_source
from station.centre.export.options import LICENCES, ExportOptions, Format
from station.centre.export.source import Source
from station.centre.web.context import Name

router = APIRouter(prefix="/api", tags=["Exports"])

LicenceName = Literal["", *LICENCES]  # type: ignore[valid-type]


def _source(request: Request, site: Name = "", station: Name = "") -> Source:
    return database_source(request.app.state.engine, station or None, site or None)


def _options(
    confirmed_only: Annotated[bool, Query(description="For history and dwc.")] = False,
    exact_positions: Annotated[bool, Query(description="For dwc, as are the rest.")] = False,
    title: Name = "",
    creator: Name = "",
    licence: LicenceName = "",
) -> dict[str, Any]:
    return {
        "confirmed_only": confirmed_only,
        "exact_positions": exact_positions,
        "title": title or ExportOptions.title,
        "creator": creator,
        "licence": licence or None,
    }


ChosenSource = Annotated[Source, Depends(_source)]
ChosenOptions = Annotated[dict[str, Any], Depends(_options)]


class Download(StreamingResponse):
    """Ends its export when the client goes, which gives the export's connection back to the database."""

    def __init__(self, chunks: Iterator[bytes], name: str, media_type: str) -> None:
        plain = re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)
        disposition = f"attachment; filename=\"{plain}\"; filename*=UTF-8''{quote(name, safe='')}"
        super().__init__(chunks, headers={"Content-Disposition": disposition}, media_type=media_type)
        self._chunks = chunks

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            if isinstance(self._chunks, Generator):
                self._chunks.close()


@router.get("/export", response_class=StreamingResponse)
def download(
    format: Format, source: ChosenSource, options: ChosenOptions, site: Name = "", station: Name = ""
) -> StreamingResponse:
    """A table, the records, reviewed excerpts to train on, or a Darwin Core Archive."""
    chosen, chunks = formats.FORMATS[format], formats.export(source, format, **options)
    stem, extension = chosen.file.split(".")
    name = "-".join(filter(None, [site or station, stem, time.strftime("%Y-%m-%d")]))
    return Download(chunks, f"{name}.{extension}", chosen.media_type)


@router.get("/export/warnings")
def warnings(format: Format, source: ChosenSource, options: ChosenOptions) -> list[str]:
    """What to know before you rely on that export, such as that an archive would be empty."""
    return formats.export_warnings(source, format, **options)
