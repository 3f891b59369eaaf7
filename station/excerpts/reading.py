"""An excerpt's sound as samples. This needs no kernel, so the centre can use it."""

import io

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.protocol.excerpts import MAX_SECONDS


def read_sound(audio: bytes) -> tuple[NDArray[np.float32], int]:
    """The mono samples and their rate. Raises ValueError if the sound is damaged."""
    try:
        with soundfile.SoundFile(io.BytesIO(audio)) as file:
            return file.read(MAX_SECONDS * file.samplerate, "float32", always_2d=True)[:, 0], file.samplerate
    except soundfile.SoundFileError as error:
        raise ValueError(f"the excerpt's sound cannot be read: {error}") from None
