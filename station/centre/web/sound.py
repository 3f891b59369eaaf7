"""An excerpt for the ear and the eye: a WAV file, which every browser plays, and a spectrogram."""

import io

import numpy as np
import soundfile
from PIL import Image

from station.excerpts.reading import read_sound
from station.features.spectrograms import decibels, short_time_power

COLUMNS = 1200
WINDOW_SECONDS = 0.016  # Short enough to part a natterjack's pulses.
HZ_A_ROW = 31.25
SHOWN_DB = 55

# From silence to the loudest sound. Lightness rises all the way, so the picture needs no colour vision.
_COLOURS = np.array([(9, 22, 28), (16, 52, 66), (22, 108, 110), (84, 174, 124), (226, 214, 104), (255, 252, 232)])
_PALETTE = np.column_stack(
    [np.interp(np.arange(64), np.linspace(0, 63, len(_COLOURS)), channel) for channel in _COLOURS.T]
).astype(np.uint8)


def as_wav(audio: bytes) -> bytes:
    samples, rate = read_sound(audio)
    file = io.BytesIO()
    soundfile.write(file, samples.clip(-1, 1), rate, format="WAV", subtype="PCM_16")
    return file.getvalue()


def top_hz(peak_hz: int | None) -> int:
    """The top of the picture. It takes few values, so that two calls of a species can be laid side by side."""
    return next((top for top in (5000, 8000) if (peak_hz or 0) <= 0.625 * top), 16_000)


def spectrogram_png(audio: bytes, top: int) -> bytes:
    """The whole excerpt from left to right, and 0 Hz to `top` from bottom to top."""
    samples, rate = read_sound(audio)
    if not len(samples):
        raise ValueError("the excerpt's sound is empty")
    window = max(2, round(WINDOW_SECONDS * rate))
    hop = min(window, max(1, len(samples) // COLUMNS))
    power = short_time_power(samples, window, hop, max(window, round(rate / HZ_A_ROW)))
    rows = round(top / HZ_A_ROW)
    level = decibels(power[:, :rows])
    # Wind is often louder than the frog, and lies below it.
    loudest = level[:, min(round(300 / HZ_A_ROW), level.shape[1] - 1) :].max()
    floor = min(max(np.median(level) - 4, loudest - SHOWN_DB), loudest - 20)
    shades = np.zeros((rows, len(level)), np.uint8)
    shades[: level.shape[1]] = (len(_PALETTE) - 1) * ((level.T - floor) / (loudest - floor)).clip(0, 1)
    picture = Image.fromarray(shades[::-1])
    picture.putpalette(_PALETTE.tobytes())
    file = io.BytesIO()
    picture.save(file, "PNG", compress_level=1)
    return file.getvalue()
