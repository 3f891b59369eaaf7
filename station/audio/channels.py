"""Several channels to one, without losing a call to a dead microphone or to one wired the other way round."""

import numpy as np
from numpy.typing import NDArray

DEAD_POWER = 1e-3  # 30 dB under the strongest channel
OPPOSED_CORRELATION = -0.1
PROBE_STRIDE = 13  # Every 13th sample is enough for a correlation, and 13 divides no usual rate.
FADE_SECONDS = 0.02


class Mixer:
    """The mean of the live channels, each turned to the polarity of the strongest. Fed about a second at a time.

    A channel is live from the first second in which it comes within 30 dB of the strongest.
    """

    def __init__(self, channels: int, rate: int) -> None:
        self._live = np.zeros(channels, bool)
        self._signs = np.ones(channels, np.float32)
        self._weights: NDArray[np.float32] | None = None
        self._fade = np.linspace(1, 0, round(FADE_SECONDS * rate), dtype=np.float32)

    def mix(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """Mono samples for `frames` of shape (samples, channels)."""
        self._observe(frames)
        if not self._live.any():
            return frames.mean(axis=1, dtype=np.float32)
        weights = self._signs * self._live / np.float32(self._live.sum())
        mono = frames @ weights
        if self._weights is not None and not np.array_equal(weights, self._weights):
            # A sudden change of weights would be a click.
            head = frames[: len(self._fade)]
            mono[: len(head)] += self._fade[: len(head)] * (head @ (self._weights - weights))
        self._weights = weights
        return mono

    def _observe(self, frames: NDArray[np.float32]) -> None:
        # Differences between neighbours weigh calls above wind, hum and DC.
        slopes = frames[1::PROBE_STRIDE] - frames[:-1:PROBE_STRIDE]
        slopes = np.nan_to_num(slopes, copy=False, posinf=0, neginf=0).astype(np.float64)
        covariance = slopes.T @ slopes
        power = covariance.diagonal()
        strongest = power.argmax()
        self._live |= power > DEAD_POWER * power[strongest]
        agreement = self._signs * self._signs[strongest] * covariance[strongest]
        self._signs[agreement < OPPOSED_CORRELATION * np.sqrt(power * power[strongest])] *= -1
