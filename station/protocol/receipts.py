"""What the centre answers on a station's `stored` topic, by which the station learns what to send again."""

from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from station.protocol.fields import Id, Seq, Time, Total

MAX_RANGES = 1000


class _Answer(BaseModel):
    model_config = ConfigDict(frozen=True)

    def encode(self) -> bytes:
        return self.model_dump_json(exclude_none=True).encode()

    @classmethod
    def decode(cls, payload: bytes) -> Self:
        """Raises ValueError."""
        return cls.model_validate_json(payload, strict=True)


class Receipt(_Answer):
    """What the centre holds of one journal id. Ranges include both ends."""

    journal: Id
    through: Total
    missing: Annotated[list[tuple[Seq, Seq]], Field(max_length=MAX_RANGES)] = []
    last: Total | None = None
    last_time: Time | None = None
    earlier: Seq | None = None
    earlier_time: Time | None = None
    clash: bool | None = None  # Two stations report under this one id.

    @model_validator(mode="after")
    def _ranges_run_forwards(self) -> Self:
        if any(first > last for first, last in self.missing):
            raise ValueError("a missing range ends before it starts")
        return self


class ExcerptReceipt(_Answer):
    """The calls whose excerpts the centre has stored, or will never store."""

    excerpts: Annotated[list[Id], Field(max_length=MAX_RANGES)]


class Probe(_Answer):
    """Published on a station's `check` topic, and echoed by the centre, to prove the path both ways."""

    probe: Id


_ANSWER: TypeAdapter[Receipt | ExcerptReceipt | Probe] = TypeAdapter(Receipt | ExcerptReceipt | Probe)


def decode_answer(payload: bytes) -> Receipt | ExcerptReceipt | Probe:
    """Raises ValueError."""
    return _ANSWER.validate_json(payload, strict=True)
