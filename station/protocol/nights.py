"""Local time, and the night to which a moment belongs."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo


@lru_cache(maxsize=4096)
def zone_of(name: str | None, longitude: float | None) -> tzinfo:
    """The named zone or offset; failing that, solar time to the nearest hour; failing that, UTC."""
    if offset := re.fullmatch(r"(?:UTC)?([+-])([01]?\d)(?::?([0-5]\d))?", name or ""):
        sign, hours, minutes = offset.groups("0")
        return timezone(timedelta(hours=int(sign + hours), minutes=int(sign + minutes)))
    with suppress(KeyError, ValueError, OSError):
        return ZoneInfo(name or "")
    return UTC if longitude is None else timezone(timedelta(hours=round(longitude / 15)))


def night_of(local: datetime) -> date:
    """A night runs from noon to noon, and has the date of its evening."""
    return local.date() if local.hour >= 12 else local.date() - timedelta(days=1)
