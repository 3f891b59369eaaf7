"""From the samples around a call to an excerpt."""

import io

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.audio.resample import resample
from station.excerpts.speech import has_speech
from station.protocol.excerpts import Excerpt
from station.protocol.records import CallRecord

BEFORE_SECONDS = 2
AFTER_SECONDS = 4  # counted from the call's start

_COMPRESSION = 0.9  # libsndfile makes about 30 kbit/s of this at 16 kHz.
_HIGH_PITCH_HZ = 5000
_PEAK = 0.7


def make_excerpt(call: CallRecord, samples: NDArray[np.floating], rate: int, offset: float) -> Excerpt | None:
    """The call starts `offset` seconds into the mono samples. None if someone speaks in them.

    The sound is made as loud as it can be, since a distant frog is otherwise too faint for a laptop.
    """
    if not len(samples):
        return None
    kept_rate = 32_000 if (call.peak_hz or 0) > _HIGH_PITCH_HZ else 16_000
    sound = resample(samples - samples.mean(), rate, kept_rate)
    if has_speech(sound, kept_rate):
        return None
    sound *= _PEAK / max(float(np.abs(sound).max()), 1e-9)
    file = io.BytesIO()
    # Opus would be no smaller, and takes fifteen times as long to encode.
    soundfile.write(file, sound, kept_rate, format="OGG", subtype="VORBIS", compression_level=_COMPRESSION)
    return Excerpt(call, round(max(offset, 0), 3), round(len(samples) / rate, 3), file.getvalue())
