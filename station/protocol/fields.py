"""The kinds of value that messages hold, with their limits. Pydantic reads these, but is not imported here."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, Any

from annotated_types import Interval, MaxLen, Predicate

Fields = dict[str, Any]
"""A JSON object, as it is sent and stored."""

MAX_SEQ = 2**53


@dataclass(frozen=True)
class Matches:
    """Limits a text to a regular expression."""

    pattern: str

    def __get_pydantic_core_schema__(self, source: type, schema_of: Callable[[type], Fields]) -> Fields:
        return schema_of(source) | {"pattern": self.pattern}


def format_time(time: datetime) -> str:
    """UTC to the millisecond, as in 2027-04-02T21:30:03.210Z."""
    return time.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def timestamp(time: str) -> float:
    """Seconds since 1970, from a record's time."""
    return datetime.fromisoformat(time).timestamp()


Time = Annotated[
    str, Matches(r"^(19|2[0-9])[0-9]{2}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,6})?Z$"), Predicate(datetime.fromisoformat)
]
Name = Annotated[str, Matches(r"^[^\x00]+$"), MaxLen(200)]
Text = Annotated[str, Matches(r"^[^\x00]*$")]
Id = Annotated[str, Matches(r"^[A-Za-z0-9_.:-]{1,64}$")]
Seq = Annotated[int, Interval(ge=1, le=MAX_SEQ)]
Total = Annotated[int, Interval(ge=0, le=MAX_SEQ)]
Count = Annotated[int, Interval(ge=0, lt=2**31)]
Seconds = Annotated[float, Interval(ge=-1e10, le=1e10)]
Score = Annotated[float, Interval(ge=0, le=1)]
Latitude = Annotated[float, Interval(ge=-90, le=90)]
Longitude = Annotated[float, Interval(ge=-180, le=180)]
