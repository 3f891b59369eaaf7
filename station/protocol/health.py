"""What a station says of itself, and the limits past which it needs a visit."""

from dataclasses import dataclass
from typing import Literal

from station.protocol.fields import Id, Name, Seq, Time, Total

MAX_CLIPPED_PERCENT = 1.0
MIN_FREE_MB = 500
HEALTH_SECONDS = 60


@dataclass(frozen=True, kw_only=True)
class Status:
    status: Literal["online", "offline"]
    journal: Id | None = None


@dataclass(frozen=True, kw_only=True)
class Health:
    """The fields that the centre acts on. A health message has many more, which it only shows."""

    time: Time | None = None
    journal: Id | None = None
    first_seq: Seq = 1
    last_seq: Total = 0
    backlog: Total = 0
    confirmed: Total = 0
    problems: tuple[str, ...] = ()
    needs: tuple[Name, ...] | None = None  # which the station keeps until they are gone; release 0.1 sends none


NOTICES: dict[str, type] = {"status": Status, "health": Health}
