"""Several channels to one, without losing a call to a dead microphone or to one wired the other way round."""

import math

import numpy as np
from numpy.typing import NDArray

from station.kernels import helper, kernel

Floats = NDArray[np.float32]

DEAD_POWER = 1e-3  # 30 dB under the strongest channel
OPPOSED_CORRELATION = -0.1
PROBE_STRIDE = 13  # Every 13th sample is enough for a correlation, and 13 divides no usual rate.
FADE_SECONDS = 0.02


class Mixer:
    """The mean of the live channels, each turned to the polarity of the strongest. Frames are (samples, channels).

    A channel is live from the first second in which it comes within 30 dB of the strongest.
    """

    def __init__(self, channels: int, rate: int) -> None:
        self._power = np.zeros(channels)
        self._live = np.zeros(channels, bool)
        self._signs = np.ones(channels, np.float32)
        self._weights = self._applied = np.full(channels, 1 / channels, np.float32)
        self._fade_samples = round(FADE_SECONDS * rate)

    def mix(self, frames: Floats) -> Floats:
        """Mono samples for about a second of frames, by weights that these frames have helped to set."""
        self.observe(frames)
        return self.apply(frames)

    def observe(self, frames: Floats) -> None:
        """Set the weights from about a second of frames."""
        _weigh(frames, self._power, self._live, self._signs, self._weights)

    def apply(self, frames: Floats) -> Floats:
        """Mono samples for any number of frames: their plain mean, until something has been observed."""
        mono = np.empty(len(frames), np.float32)
        _mix(frames, self._weights, self._applied, self._fade_samples, mono)
        if self._applied is self._weights:
            self._applied = self._weights.copy()
        return mono


@helper
def _covariance(frames: Floats, one: int, other: int) -> float:
    """Of the differences between neighbours, which weigh calls above wind, hum and DC."""
    total = 0.0
    for n in range(1, len(frames), PROBE_STRIDE):
        product = np.float64(frames[n, one] - frames[n - 1, one]) * (frames[n, other] - frames[n - 1, other])
        total += product if math.isfinite(product) else 0.0
    return total


@kernel
def _weigh(frames: Floats, power: NDArray[np.float64], live: NDArray[np.bool_], signs: Floats, weights: Floats) -> None:
    strongest = count = np.intp(0)
    for channel in range(len(power)):
        power[channel] = _covariance(frames, channel, channel)
        if power[channel] > power[strongest]:
            strongest = np.intp(channel)
    for channel in range(len(power)):
        live[channel] |= power[channel] > DEAD_POWER * power[strongest]
        count += live[channel]
        if channel != strongest:
            agreement = signs[channel] * signs[strongest] * _covariance(frames, channel, strongest)
            if agreement < OPPOSED_CORRELATION * math.sqrt(power[channel] * power[strongest]):
                signs[channel] *= -1
    for channel in range(len(power) if count else 0):
        weights[channel] = signs[channel] * live[channel] / count


@kernel
def _mix(frames: Floats, weights: Floats, applied: Floats, fade_samples: int, mono: Floats) -> None:
    if len(weights) == 2 and weights[0] == applied[0] and weights[1] == applied[1]:
        # The usual case in one pass, where the rest takes three.
        left, right = weights[0], weights[1]
        for n in range(len(mono)):
            mono[n] = left * frames[n, 0] + right * frames[n, 1]
        return
    for n in range(len(mono)):
        mono[n] = 0
    for channel in range(len(weights)):
        weight = weights[channel]
        for n in range(len(mono)):
            mono[n] += weight * frames[n, channel]
        # A sudden change of weights would be a click.
        change = applied[channel] - weight
        if change != 0:
            fade = min(fade_samples, len(mono))
            for n in range(fade):
                mono[n] += (1 - n / fade) * change * frames[n, channel]
        applied[channel] = weight
