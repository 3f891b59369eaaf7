"""Samples from memory, delivered as a microphone would deliver them."""

import itertools
import time

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.ring import AudioInput, Ring, monotonic


class Playback(AudioInput):
    """Plays mono `samples` at `speed` times real time, once or, with `repeat`, until closed.

    Record times follow the samples at any speed. A last part shorter than a block is left out.
    """

    def __init__(
        self, samples: NDArray[np.float32], rate: int, speed: float = 1.0, block_ms: int = 10, repeat: bool = False
    ) -> None:
        super().__init__()
        self.device = "playback"
        self.ring = ring = Ring(self, rate, 1, block_ms)
        whole = len(samples) // ring.block_samples * ring.block_samples
        blocks = np.ascontiguousarray(samples[:whole], np.float32).reshape(-1, ring.block_samples)
        self._blocks = itertools.cycle(blocks) if repeat else blocks
        self._ring, self._speed, self._played = ring, speed, False

    @property
    def ended(self) -> bool:
        return self._played

    def _deliver(self) -> None:
        ring, began = self._ring, monotonic()
        for count, block in enumerate(self._blocks, 1):
            played = count * ring.block_samples / ring.rate
            time.sleep(max(0, began + played / self._speed - monotonic()))
            while ring.full and not self._closing.is_set():
                time.sleep(0.005)
            if self._closing.is_set():
                break
            ring.put(block.data.cast("B"), began + played)
        self._played = True
        self.wake()
