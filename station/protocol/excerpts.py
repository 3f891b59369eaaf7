"""An excerpt: a few seconds of sound around a call, by which a person can check it."""

import json
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Interval

from station.protocol.records import CallRecord, as_fields, validator

MAX_AUDIO_BYTES = 60_000
MAX_SECONDS = 30


@dataclass(frozen=True)
class Excerpt:
    """`audio` is mono Ogg Vorbis, `seconds` long, and the call starts `offset` seconds into it.

    The whole call travels with its sound, because a metered station keeps its calls' records back.
    """

    call: CallRecord
    offset: Annotated[float, Interval(ge=0, le=MAX_SECONDS)]
    seconds: Annotated[float, Interval(gt=0, le=MAX_SECONDS)]
    audio: bytes = b""

    def encode(self) -> bytes:
        """One line of JSON with `call`, `offset` and `seconds`, and then the Ogg file."""
        about = {"call": as_fields(self.call), "offset": self.offset, "seconds": self.seconds}
        return json.dumps(about, separators=(",", ":")).encode() + b"\n" + self.audio

    @classmethod
    def decode(cls, payload: bytes) -> "Excerpt":
        """Raises ValueError for anything that `encode` could not have made."""
        line, _, audio = payload.partition(b"\n")
        about = validator(Excerpt).validate_json(line, strict=True)
        if not about.call.id:
            raise ValueError("the excerpt's call has no id")
        if not audio.startswith(b"OggS") or audio[29:35] != b"vorbis" or len(audio) > MAX_AUDIO_BYTES:
            raise ValueError(f"the excerpt's sound must be Ogg Vorbis of at most {MAX_AUDIO_BYTES} bytes")
        return cls(about.call, about.offset, about.seconds, audio)
