"""A few seconds of sound around each promising call, cut from memory."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.ring import Block
from station.excerpts.choice import merit
from station.excerpts.sound import AFTER_SECONDS, BEFORE_SECONDS
from station.protocol.records import CallRecord

HISTORY_SECONDS = 10  # A call is reported after its end, which in a chorus is seconds after its start.
PAUSE_SECONDS = 180


class Cut(NamedTuple):
    call: CallRecord
    rate: int
    blocks: list[NDArray[np.float32]]
    part: slice  # of the joined blocks
    offset: float  # of the call within that part, in seconds

    def samples(self) -> NDArray[np.float32]:
        return np.concatenate(self.blocks)[self.part]


class ExcerptCutter:
    """Passes `keep` a label's first call at once, and then the best of every three minutes of its calling.

    An excerpt costs as much as 20 s of listening. This copies no samples, so the detector's thread can run it.
    """

    def __init__(self, keep: Callable[[Cut], None]) -> None:
        self._keep = keep
        self._history: deque[NDArray[np.float32]] = deque()
        self._rate = self._samples = 0
        self._waiting: dict[str, tuple[CallRecord, float]] = {}
        self._covered: dict[str, float] = {}
        self._held: dict[str, Cut] = {}
        self._pause_ends: dict[str, float] = {}

    def offer(self, call: CallRecord, position: float) -> None:
        """Consider a call that starts `position` seconds into the stretch."""
        rival = self._waiting.get(call.label) or self._held.get(call.label)
        if position >= self._covered.get(call.label, 0) and (not rival or merit(call) > merit(rival[0])):
            self._waiting[call.label] = call, position

    def hear(self, block: Block) -> None:
        if not self._samples:
            self._rate, self._history = block.rate, deque(maxlen=round(HISTORY_SECONDS / block.seconds) + 1)
        self._history.append(block.samples)
        self._samples += len(block.samples)
        if self._waiting:
            self._cut(self._samples / self._rate - AFTER_SECONDS)
        if self._held:
            self._release(self._samples / self._rate)

    def end_pause(self, label: str) -> None:
        """The label's last cut was of no use, so the next should not wait. Any thread may call this."""
        self._pause_ends.pop(label, None)

    def finish(self) -> None:
        """End the stretch."""
        self._cut(float("inf"))
        self._release(float("inf"))
        self._samples = 0
        self._covered.clear()
        self._pause_ends.clear()

    def _cut(self, started_by: float) -> None:
        for call, position in [waiting for waiting in self._waiting.values() if waiting[1] <= started_by]:
            del self._waiting[call.label]
            self._covered[call.label] = position + AFTER_SECONDS
            oldest = self._samples - len(self._history) * len(self._history[0])
            start = round(position * self._rate) - oldest
            part = slice(max(0, start - BEFORE_SECONDS * self._rate), max(0, start + AFTER_SECONDS * self._rate))
            self._held[call.label] = Cut(call, self._rate, list(self._history), part, (start - part.start) / self._rate)

    def _release(self, now: float) -> None:
        for label in list(self._held):
            if now >= self._pause_ends.get(label, 0):
                self._pause_ends[label] = now + PAUSE_SECONDS
                self._keep(self._held.pop(label))
