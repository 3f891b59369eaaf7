"""Whether someone speaks in a piece of sound, as judged by the Silero voice activity model."""

from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from station.audio.resample import resample

MODEL = Path(__file__).with_name("speech_model") / "silero_vad.onnx"
RATE = 16_000
STEP, LEAD = 512, 64  # The model judges 32 ms at a time, with the 4 ms before them.
STEPS = 5
THRESHOLD = 0.7
LEVEL = 0.05


def has_speech(samples: NDArray[np.floating], rate: int) -> bool:
    return speech_score(samples, rate) >= THRESHOLD


def speech_score(samples: NDArray[np.floating], rate: int) -> float:
    """From 0 to 1: the model's mean score over the 160 ms that are most like speech, whatever the gain."""
    sound = resample(samples - samples.mean(), rate, RATE)
    sound = np.pad(sound * (LEVEL / max(float(sound.std()), 1e-9)), (LEAD, STEPS * STEP))
    windows = np.ascontiguousarray(sliding_window_view(sound, LEAD + STEP)[::STEP])
    state = np.zeros((1, 1, 128), np.float32)
    (scores,) = _session().run(["speech_probs"], {"input": windows, "h": state, "c": state})
    return float(sliding_window_view(scores, STEPS).mean(axis=1).max())


@cache
def _session() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = options.enable_cpu_mem_arena = False  # It runs a few times a night.
    return onnxruntime.InferenceSession(MODEL, options, ["CPUExecutionProvider"])
