"""What pages and API requests are given: the database, the link to live stations, and checked parameters."""

import getpass
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import Annotated, Literal, Protocol

from fastapi import Depends, Query, Request
from pydantic import StringConstraints
from sqlalchemy import Connection

from station.centre.web.guard import credentials
from station.protocol.sound_check import Levels

HUNG_SECONDS = 30


class Live(Protocol):
    """A centre's link to its stations. A survey has none."""

    @property
    def broker(self) -> str: ...

    @property
    def trouble(self) -> str | None:
        """Why records are not being stored, if they are not."""

    @property
    def checked(self) -> float:
        """When it last looked for messages, by `time.monotonic`."""

    def request_sound_check(self, station: str, seconds: float) -> bool:
        """False if there is no broker to ask through."""

    def levels(self, station: str) -> Levels | None:
        """The station's latest, if they are fresh."""


def trouble(request: Request) -> str | None:
    """What every page must warn of."""
    live, follower = request.app.state.live, request.app.state.follower
    if live and live.trouble:
        return f"No records are being stored. {live.trouble}"
    if live and time.monotonic() - live.checked > HUNG_SECONDS:
        return "No records are being stored. The centre is busy or has hung, and the stations keep theirs meanwhile."
    if follower and follower.fault:
        return f"Your reviews are saved, but the tables have not followed the last one: {follower.fault}"
    return None


def usual_reviewer(request: Request) -> str:
    """Who reviews unless they give a name: the user name sent with the password, or else this computer's user."""
    if request.app.state.has_password:
        return credentials(request)[0].decode(errors="replace")
    with suppress(ImportError, KeyError, OSError):
        return getpass.getuser()
    return ""


def _connection(request: Request) -> Iterator[Connection]:
    with request.app.state.engine.connect() as connection:
        yield connection


Database = Annotated[Connection, Depends(_connection)]
Name = Annotated[str, StringConstraints(pattern=r"^[^\x00]*$", max_length=500)]
Required = Annotated[Name, StringConstraints(min_length=1)]
NightName = date | Literal["undated"]
Hour = Annotated[int | None, Query(ge=0, le=23, description="Of the site's clock.")]
Month = Annotated[
    int | None, Query(ge=1, le=12, description="Begins the year. Unless given, each site and species has its own.")
]
Page = Annotated[int, Query(ge=1)]
