"""From blocks to detections with their times, leaving out whatever was not listened to."""

import math
import secrets
import time
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from station.audio.inputs.ring import SILENT_SECONDS, Block
from station.daemon.excerpts.cutter import ExcerptCutter
from station.daemon.listening.timeline import Timeline
from station.detect.detector import Detector
from station.detect.model import Model
from station.features.columns import FRAMES_PER_SECOND
from station.protocol.records import Call, Detection

MAX_DEFERRED_BLOCKS = 2


class Latencies:
    """A histogram of frame latencies, from 1 µs to 20 minutes in steps of 1%."""

    def __init__(self) -> None:
        self._counts = [0] * 2100
        self._longest = 0.0

    def add(self, seconds: float, frames: int) -> None:
        self._counts[min(int(100 * math.log1p(1e6 * seconds)), len(self._counts) - 1)] += frames
        self._longest = max(self._longest, seconds)

    def summary(self) -> dict[str, float | None]:
        """Milliseconds, rounded up to a step."""
        totals = np.cumsum(self._counts)
        if not totals[-1]:
            return dict.fromkeys(("p50", "p99", "max"))
        steps = np.searchsorted(totals, totals[-1] * np.array([0.5, 0.99]))
        p50, p99 = np.minimum(np.expm1((steps + 1) / 100) / 1e6, self._longest).tolist()
        return {"p50": round(1e3 * p50, 3), "p99": round(1e3 * p99, 3), "max": round(1e3 * self._longest, 3)}


class Listener:
    """Gives each stretch of unbroken sound a Detector of its own, so that no call or clip spans a gap.

    `found` receives each detection with the monotonic time of its start. `is_waiting` says whether another block is.
    """

    def __init__(
        self,
        model: Model,
        found: Callable[[Detection, float], None],
        species: Sequence[str] | None = None,
        excerpts: ExcerptCutter | None = None,
        is_waiting: Callable[[], bool] = lambda: False,
    ) -> None:
        self.frames = 0
        self.rate = 0  # of the latest sound
        self.latencies = Latencies()
        self.timeline = Timeline()
        self._model, self._found, self._species, self._excerpts = model, found, species, excerpts
        self._detector: Detector | None = None
        self._is_waiting, self._deferred = is_waiting, 0
        self._burst: list[Block] = []
        self._silence: list[Block] = []
        self._samples = 0
        self._start = 0.0  # of the stretch, in seconds into the run
        self._last_end: tuple[float, float] | None = None  # of the stretch before: into the run, and monotonic
        self._paused = True

    @property
    def dropped_frames(self) -> int:
        return round(self.timeline.lost_seconds * FRAMES_PER_SECOND)

    def hear(self, block: Block) -> None:
        if not block.silent:
            self._paused = False
            for sound in (*self._silence, block):
                self._follow(self.timeline.add(sound))
            self._silence.clear()
        elif not self._paused:
            # A moment of digital silence is part of the sound. More is a dead microphone.
            self._silence.append(block)
            if len(self._silence) * block.seconds >= SILENT_SECONDS:
                self.pause()

    def pause(self) -> None:
        """Close the open call and clip, because no sound is coming."""
        self._paused = True
        self._silence.clear()
        self._follow(self.timeline.close())

    def _follow(self, blocks: Iterable[Block | None]) -> None:
        for block in blocks:
            if block:
                self._feed(self._detector or self._begin(block.rate), block)
            elif self._detector:
                self._finish(self._detector)

    def _begin(self, rate: int) -> Detector:
        if self._last_end:
            into_run, moment = self._last_end
            self._start = math.ceil(100 * (into_run + max(0, self.timeline.origin - moment))) / 100
        self.rate, self._samples = rate, 0
        self._detector = Detector(
            self._model, rate=rate, start=self._start, species=self._species, stream=secrets.token_hex(8)
        )
        return self._detector

    def _feed(self, detector: Detector, block: Block) -> None:
        # Drivers hand over small blocks in bursts. Those are labelled together, and before the slower context model.
        self._burst.append(block)
        if len(self._burst) <= MAX_DEFERRED_BLOCKS and self._is_waiting():
            return
        self._label(detector)
        self._deferred = self._deferred + 1 if self._deferred < MAX_DEFERRED_BLOCKS and self._is_waiting() else 0
        if not self._deferred:
            self._report(detector.settle())

    def _label(self, detector: Detector) -> None:
        burst, self._burst = self._burst, []
        samples = burst[0].samples if len(burst) == 1 else np.concatenate([block.samples for block in burst])
        frames, now = len(detector.label(samples)), time.perf_counter()
        self.frames += frames
        self._samples += len(samples)
        for index, block in enumerate(burst):
            if (share := (frames + index) // len(burst)) and not block.silent:
                self.latencies.add(now - block.handed, share)
            if self._excerpts:
                self._excerpts.hear(block)

    def _finish(self, detector: Detector) -> None:
        if self._burst:
            self._label(detector)
        before = detector.frames
        self._report(detector.flush())
        self.frames += detector.frames - before
        seconds = self._samples / self.rate
        self._detector, self._last_end = None, (self._start + seconds, self.timeline.origin + seconds)
        if self._excerpts:
            self._excerpts.finish()

    def _report(self, detections: list[Detection]) -> None:
        for detection in detections:
            position = detection.start - self._start
            self._found(detection, self.timeline.origin + position)
            if self._excerpts and isinstance(detection, Call):
                self._excerpts.offer(detection, position, self.timeline.origin + position)
