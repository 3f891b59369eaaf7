"""Whether someone speaks in a piece of sound, as judged by the Silero voice activity model."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from station.audio.resample import resample
from station.detect.runtime import open_session

MODEL = Path(__file__).with_name("speech_model") / "silero_vad.onnx"
RATE = 16_000
STEP, LEAD = 512, 64  # The model judges 32 ms at a time, with the 4 ms before them.
STEPS = 5
THRESHOLD = 0.7
LEVEL = 0.05
# The model takes some frogs for people. A voice always has some of its power from 125 to 700 Hz, unlike most frogs.
VOICE_BINS = slice(4, 23)
MIN_VOICE_SHARE = 0.01


def has_speech(samples: NDArray[np.floating], rate: int) -> bool:
    return speech_score(samples, rate) >= THRESHOLD


def speech_score(samples: NDArray[np.floating], rate: int) -> float:
    """From 0 to 1: the model's mean score over the 160 ms that are most like speech, whatever the gain."""
    sound = resample(samples - samples.mean(), rate, RATE)
    sound = np.pad(sound * (LEVEL / max(float(sound.std()), 1e-9)), (LEAD, STEPS * STEP))
    windows = np.ascontiguousarray(sliding_window_view(sound, LEAD + STEP)[::STEP])
    power = np.abs(np.fft.rfft(windows[:, LEAD:] * np.hanning(STEP))) ** 2
    has_bass = _over_steps(power[:, VOICE_BINS].sum(axis=1)) > MIN_VOICE_SHARE * _over_steps(power.sum(axis=1))
    if not has_bass.any():
        return 0.0
    state = np.zeros((1, 1, 128), np.float32)
    (scores,) = _session().run(["speech_probs"], {"input": windows, "h": state, "c": state})
    return float(_over_steps(scores)[has_bass].max())


def _over_steps(values: NDArray[np.floating]) -> NDArray[np.floating]:
    return sliding_window_view(values, STEPS).mean(axis=1)


@cache
def _session() -> onnxruntime.InferenceSession:
    return open_session(MODEL.read_bytes(), seldom_used=True)
