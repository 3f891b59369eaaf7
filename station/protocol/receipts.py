"""The centre's `stored` message, by which a station learns what to send again."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from station.protocol.fields import Id, Seq, Time, Total

MAX_RANGES = 1000


class Receipt(BaseModel):
    """What the centre holds of one journal. Ranges include both ends."""

    model_config = ConfigDict(frozen=True)

    journal: Id
    through: Total
    missing: Annotated[list[tuple[Seq, Seq]], Field(max_length=MAX_RANGES)] = []
    last: Total | None = None
    last_time: Time | None = None
    earlier: Seq | None = None
    earlier_time: Time | None = None

    @model_validator(mode="after")
    def _ranges_run_forwards(self) -> Self:
        if any(first > last for first, last in self.missing):
            raise ValueError("a missing range ends before it starts")
        return self

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Raises ValueError."""
        return cls.model_validate_json(payload, strict=True)
