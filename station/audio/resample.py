"""A streaming polyphase resampler that hands samples on as they come, without bursts."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from station.kernels import kernel
from station.kernels.lanes import LANES, load, single, sum_lanes

_PERIODS = 32  # The filter's length, in samples at the lower rate.
_KAISER_BETA = 6.2


class Resampler:
    """Flat to 0.44 of the lower rate, and 60 dB down from 0.57 of it.

    Output sample n stands at time n / to_rate, and needs 1 ms of later input when the lower rate is 16 kHz.
    The output does not depend on how the input is cut into blocks.
    """

    def __init__(self, from_rate: int, to_rate: int) -> None:
        common = math.gcd(from_rate, to_rate)
        self._up, self._down = to_rate // common, from_rate // common
        self._phases = _phases(self._up, self._down)
        self._reach = self._phases.shape[1] // 2
        self._held = np.zeros(self._reach - 1, np.float32)
        self._position = 0  # Of the next output within `_held`, in 1/up of an input sample.

    def feed(self, samples: NDArray[np.floating]) -> NDArray[np.float32]:
        if self._up == self._down:
            return np.asarray(samples, np.float32)
        held = np.concatenate((self._held, samples), dtype=np.float32)
        limit = (len(held) - 2 * self._reach + 1) * self._up
        out = np.empty(max(-((self._position - limit) // self._down), 0), np.float32)
        _filter(held, self._phases, self._position, self._down, out)
        used, self._position = divmod(self._position + len(out) * self._down, self._up)
        self._held = held[used:]
        return out

    def flush(self) -> NDArray[np.float32]:
        """The last samples, as though silence followed."""
        return self.feed(np.zeros(0 if self._up == self._down else self._reach, np.float32))


def resample(samples: NDArray[np.floating], from_rate: int, to_rate: int) -> NDArray[np.float32]:
    resampler = Resampler(from_rate, to_rate)
    return np.concatenate((resampler.feed(samples), resampler.flush()))


@lru_cache(maxsize=128)
def _phases(up: int, down: int) -> NDArray[np.float32]:
    """A Kaiser-windowed sinc for each of the `up` positions between two input samples."""
    stretch = max(down / up, 1)
    reach = math.ceil(_PERIODS * stretch / (2 * LANES)) * LANES
    distance = np.arange(1 - reach, reach + 1) - np.arange(up)[:, None] / up
    taps = np.sinc(distance / stretch) * np.i0(_KAISER_BETA * np.sqrt(1 - (distance / reach) ** 2))
    return (taps / taps.sum(axis=1, keepdims=True)).astype(np.float32)


@kernel
def _filter(
    samples: NDArray[np.float32], phases: NDArray[np.float32], position: int, down: int, out: NDArray[np.float32]
) -> None:
    up, length = phases.shape
    first, phase = divmod(position, up)
    whole, part = divmod(down, up)
    for n in range(len(out)):
        taps = phases[phase]
        even = odd = single(0)
        for k in range(0, length, 2 * LANES):
            even += load(samples, first + k) * load(taps, k)
            odd += load(samples, first + k + LANES) * load(taps, k + LANES)
        out[n] = sum_lanes(even + odd)
        first, phase = first + whole, phase + part
        if phase >= up:
            first, phase = first + 1, phase - up
