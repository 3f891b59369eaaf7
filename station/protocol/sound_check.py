"""A sound check: the centre asks, and for two minutes the station answers with levels and scores, never with sound."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Self

from annotated_types import Interval, MaxLen

from station.protocol.fields import Name, Score, Text
from station.protocol.records import validator

MAX_SECONDS = 120
MAX_LABELS = 8

Duration = Annotated[float, Interval(ge=0, le=MAX_SECONDS)]


class _Message:
    __pydantic_config__: ClassVar = {"allow_inf_nan": False}

    def encode(self) -> bytes:
        return json.dumps(vars(self), separators=(",", ":")).encode()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Raises ValueError."""
        kind: type = cls
        return validator(kind).validate_json(payload, strict=True)


@dataclass(frozen=True)
class Request(_Message):
    """Starts a check that lasts `seconds` from now. 0 ends it."""

    kind: ClassVar = "sound-check"

    seconds: Duration = MAX_SECONDS


@dataclass(frozen=True)
class Levels(_Message):
    """What was heard since the last such message. Levels are in dBFS, and None where no sound came."""

    kind: ClassVar = "levels"

    seconds_left: Duration
    microphone: Name
    level_db: float | None = None
    peak_db: float | None = None
    clipping: bool = False
    scores: Annotated[Mapping[Name, Score], MaxLen(MAX_LABELS)] = field(default_factory=dict)
    problem: Text | None = None
