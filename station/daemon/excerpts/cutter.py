"""A few seconds of sound around each promising call, cut from memory."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.ring import Block
from station.protocol.records import Call

BEFORE_SECONDS = 2
AFTER_SECONDS = 4  # counted from the call's start
HISTORY_SECONDS = 10  # A call is reported after its end, which in a chorus is seconds after its start.


class Cut(NamedTuple):
    call: Call
    moment: float  # monotonic time of the call's start
    rate: int
    blocks: list[NDArray[np.float32]]
    part: slice  # of the joined blocks

    def samples(self) -> NDArray[np.float32]:
        return np.concatenate(self.blocks)[self.part]


def merit(call: Call) -> tuple[float, float]:
    """Among calls that the model is about equally sure of, the clearest is best."""
    return round(call.score, 2), round(call.snr_db or 0)


class ExcerptCutter:
    """Passes `keep` the best of each run of a species' calls. It copies no samples, so the detector's thread can."""

    def __init__(self, keep: Callable[[Cut], None]) -> None:
        self._keep = keep
        self._history: deque[NDArray[np.float32]] = deque()
        self._rate = self._samples = 0
        self._waiting: dict[str, tuple[Call, float, float]] = {}
        self._covered: dict[str, float] = {}

    def offer(self, call: Call, position: float, moment: float) -> None:
        """Consider a call that starts `position` seconds into the stretch."""
        rival = self._waiting.get(call.label)
        if position >= self._covered.get(call.label, 0) and (not rival or merit(call) > merit(rival[0])):
            self._waiting[call.label] = call, position, moment

    def hear(self, block: Block) -> None:
        if not self._samples:
            self._rate, self._history = block.rate, deque(maxlen=round(HISTORY_SECONDS / block.seconds) + 1)
        self._history.append(block.samples)
        self._samples += len(block.samples)
        if self._waiting:
            self._cut(self._samples / self._rate - AFTER_SECONDS)

    def finish(self) -> None:
        """End the stretch."""
        self._cut(float("inf"))
        self._samples = 0
        self._covered.clear()

    def _cut(self, started_by: float) -> None:
        for call, position, moment in [waiting for waiting in self._waiting.values() if waiting[1] <= started_by]:
            del self._waiting[call.label]
            self._covered[call.label] = position + AFTER_SECONDS
            oldest = self._samples - len(self._history) * len(self._history[0])
            start = round(position * self._rate) - oldest
            part = slice(max(0, start - BEFORE_SECONDS * self._rate), max(0, start + AFTER_SECONDS * self._rate))
            self._keep(Cut(call, moment, self._rate, list(self._history), part))
