"""Takes away the constant offset that I2S microphones add to their samples, and that would hide faint calls."""

import numpy as np
from numpy.typing import NDArray

from station.kernels import kernel

_WILDEST_SAMPLE = 1e10  # Such a sample, or one that is no number, must not spoil the mean for those after it.
_TRACE = 1e-12  # Keeps the mean of digital silence out of the tiny numbers on which processors are slow.


class OffsetRemover:
    """Subtracts the mean of the last half second or so, and until then the mean of all that it has heard."""

    def __init__(self, rate: int) -> None:
        self._memory = rate / 2
        self._state = np.zeros(2)  # Samples heard, and their mean.

    def feed(self, samples: NDArray[np.float32]) -> NDArray[np.float32]:
        centred = np.array(samples, np.float32)
        _subtract_mean(centred, self._memory, self._state)
        return centred


@kernel
def _subtract_mean(samples: NDArray[np.float32], memory: float, state: NDArray[np.float64]) -> None:
    count, mean = state[0], state[1]
    weight = 1 / memory
    for n in range(len(samples)):
        sample = samples[n]
        if abs(sample) < _WILDEST_SAMPLE:
            if count < memory:
                count += 1
                weight = 1 / count
            mean = mean * (1 - weight) + (sample + _TRACE) * weight
            samples[n] = sample - mean
    state[0], state[1] = count, mean
