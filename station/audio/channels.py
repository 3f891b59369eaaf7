"""Several channels to one, without losing a call to a dead microphone or to one wired the other way round."""

import numpy as np
from numpy.typing import NDArray

DEAD_POWER = 1e-3  # 30 dB under the strongest channel
OPPOSED_CORRELATION = -0.1
PROBE_STRIDE = 13  # Every 13th sample is enough for a correlation, and 13 divides no usual rate.
FADE_SECONDS = 0.02


class Mixer:
    """The mean of the live channels, each turned to the polarity of the strongest. Frames are (samples, channels).

    A channel is live from the first second in which it comes within 30 dB of the strongest.
    """

    def __init__(self, channels: int, rate: int) -> None:
        self._live = np.zeros(channels, bool)
        self._signs = np.ones(channels, np.float32)
        self._weights = np.full(channels, 1 / channels, np.float32)
        self._applied: NDArray[np.float32] | None = None
        self._fade = np.linspace(1, 0, round(FADE_SECONDS * rate), dtype=np.float32)

    def mix(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """Mono samples for about a second of frames, by weights that these frames have helped to set."""
        self.observe(frames)
        return self.apply(frames)

    @np.errstate(invalid="ignore")
    def observe(self, frames: NDArray[np.float32]) -> None:
        """Set the weights from about a second of frames."""
        # Differences between neighbours weigh calls above wind, hum and DC.
        slopes = frames[1::PROBE_STRIDE].T.astype(np.float64, order="C") - frames[:-1:PROBE_STRIDE].T
        covariance = slopes @ slopes.T
        if not np.isfinite(covariance).all():
            slopes[~np.isfinite(slopes)] = 0
            covariance = slopes @ slopes.T
        power = covariance.diagonal()
        strongest = power.argmax()
        self._live |= power > DEAD_POWER * power[strongest]
        agreement = self._signs * self._signs[strongest] * covariance[strongest]
        self._signs[agreement < OPPOSED_CORRELATION * np.sqrt(power * power[strongest])] *= -1
        if self._live.any():
            self._weights = self._signs * self._live / np.float32(self._live.sum())

    def apply(self, frames: NDArray[np.float32]) -> NDArray[np.float32]:
        """Mono samples for any number of frames: their plain mean, until something has been observed."""
        mono = frames @ self._weights
        if self._applied is not None and self._applied is not self._weights:
            # A sudden change of weights would be a click.
            head = frames[: len(self._fade)]
            mono[: len(head)] += self._fade[: len(head)] * (head @ (self._applied - self._weights))
        self._applied = self._weights
        return mono
