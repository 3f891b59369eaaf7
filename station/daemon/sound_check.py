"""The station's end of a sound check."""

import logging
import math
import time
from collections.abc import Callable

import numpy as np

from station.audio.inputs.ring import FULL_SCALE, AudioInput, Block
from station.detect.detector import Detector
from station.detect.model import Model
from station.link.delivery.messages import Message
from station.protocol.sound_check import MAX_LABELS, Levels, Request

log = logging.getLogger(__name__)

REPORT_SECONDS = 0.4


def _decibels(amplitude: float) -> float:
    return round(20 * math.log10(max(1e-6, amplitude)), 1)


class SoundCheck:
    """Has the sound to itself while it runs, so that a call played to test the station never becomes a record.

    Any thread may call `request`. The rest is the detector's thread's.
    """

    def __init__(self, source: AudioInput, publish: Callable[[Levels], None]) -> None:
        self.running = False
        self._source, self._publish = source, publish
        self._until = self._reported = -math.inf
        self._blocks: list[Block] = []
        self._detector: tuple[Model, int, Detector] | None = None

    def request(self, message: Message) -> None:
        if message.retained:  # It would start a check at every connection.
            return
        try:
            self._until = time.monotonic() + Request.decode(message.payload).seconds
        except ValueError:
            log.warning("A request for a sound check could not be read.")
        self._source.wake()

    @property
    def wanted(self) -> bool:
        return self.running or time.monotonic() < self._until

    def hear(self, block: Block | None, model: Model) -> None:
        """Take a block, or word that none has come."""
        now = time.monotonic()
        self.running = now < self._until
        if block:
            self._blocks = [*(one for one in self._blocks if one.rate == block.rate), block]
        between_blocks = not self._blocks and self._source.condition[0] == "listening"
        if not self.running or (now - self._reported >= REPORT_SECONDS and not between_blocks):
            self._reported = now
            self._publish(self._measure(model))
        if not self.running:
            self._detector = None

    def _measure(self, model: Model) -> Levels:
        state, problem = self._source.condition
        left = round(max(self._until - time.monotonic(), 0.1), 1) if self.running else 0
        blocks, self._blocks = self._blocks, []
        if not blocks:
            return Levels(left, state, problem=problem)
        samples, rate = np.nan_to_num(np.concatenate([block.samples for block in blocks])), blocks[0].rate
        if not self._detector or self._detector[0] is not model or self._detector[1] != rate:
            self._detector = model, rate, Detector(model, rate)
        detector = self._detector[2]
        highest = detector.label(samples).max(axis=0, initial=0).clip(0, 1).tolist()
        detector.settle()
        best = sorted(zip(highest, model.labels, strict=False), reverse=True)[:MAX_LABELS]
        scores = {label: round(score, 2) for score, label in best}
        peak = float(np.abs(samples).max())
        return Levels(
            left, state, _decibels(float(samples.std())), _decibels(peak), peak >= FULL_SCALE, scores, problem
        )
