"""The fields that a receiver may rely on. Further fields and further record types pass unchecked."""

from datetime import datetime
from typing import Annotated, Literal, NotRequired

from pydantic import AfterValidator, ConfigDict, Field, TypeAdapter, with_config
from typing_extensions import TypedDict


def _real_date(time: str) -> str:
    datetime.fromisoformat(time)
    return time


Time = Annotated[
    str, Field(pattern=r"^(19|2[0-9])[0-9]{2}-[0-9-]{5}T[0-9:]{8}(\.[0-9]{1,6})?Z$"), AfterValidator(_real_date)
]
Name = Annotated[str, Field(pattern=r"^[^\x00]+$", max_length=200)]
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.:-]{1,64}$")]
Seq = Annotated[int, Field(ge=1, le=2**53)]
Total = Annotated[int, Field(ge=0, le=2**53)]
Count = Annotated[int, Field(ge=0, lt=2**31)]
Seconds = Annotated[float, Field(ge=-1e10, le=1e10)]
Score = Annotated[float, Field(ge=0, le=1)]

STRICT = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


@with_config(STRICT)
class AnyRecord(TypedDict):
    type: Id
    journal: Id
    seq: Seq
    time: NotRequired[Time | None]
    model: NotRequired[Name | None]
    boot: NotRequired[Id]
    mono: NotRequired[Seconds]
    clock_set: NotRequired[bool]
    source: NotRequired[Name]
    replay: NotRequired[Id]
    file: NotRequired[Annotated[str, Field(pattern=r"^[^\x00]*$")]]
    temperature_c: NotRequired[float | None]
    inside_temperature_c: NotRequired[float | None]


class Call(AnyRecord):
    label: Name
    start: Seconds
    end: Seconds
    score: Score
    peak_hz: NotRequired[Count | None]
    snr_db: NotRequired[float | None]
    chorus: NotRequired[bool]


class Clip(AnyRecord):
    start: Seconds
    end: Seconds
    labels: list[Name]
    scores: dict[Name, Score]
    votes: NotRequired[dict[Name, Count]]
    calls: NotRequired[dict[Name, Count]]
    noise_db: NotRequired[float | None]


class Summary(AnyRecord):
    seconds: Count
    listened: Count
    clips: Count
    positive: dict[Name, Count]
    calls: dict[Name, Count]
    noise_db: NotRequired[float | None]


class Clock(AnyRecord):
    offset: Seconds


class Deployment(AnyRecord):
    labels: list[Name]
    latitude: NotRequired[Annotated[float, Field(ge=-90, le=90)] | None]
    longitude: NotRequired[Annotated[float, Field(ge=-180, le=180)] | None]
    timezone: NotRequired[Name | None]
    false_clip_rate: NotRequired[Score | None]


class Replay(AnyRecord):
    records: Count
    finished: Time


class Loss(AnyRecord):
    reason: Id
    records: Total | None
    first_seq: NotRequired[Seq]
    last_seq: NotRequired[Seq]


@with_config(STRICT)
class Status(TypedDict):
    status: Literal["online", "offline"]
    journal: NotRequired[Id | None]


@with_config(STRICT)
class Health(TypedDict, total=False):
    time: Time | None
    journal: Id | None
    first_seq: Seq
    last_seq: Total
    backlog: Total
    confirmed: Total
    problems: list[str]


ANY_RECORD = TypeAdapter(AnyRecord)
RECORDS: dict[str, TypeAdapter] = {
    shape.__name__.lower(): TypeAdapter(shape) for shape in (Call, Clip, Summary, Clock, Deployment, Replay, Loss)
}
NOTICES: dict[str, TypeAdapter] = {"status": TypeAdapter(Status), "health": TypeAdapter(Health)}
