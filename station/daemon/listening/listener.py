"""From blocks to detections with their times, leaving out whatever was not listened to."""

import math
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.ring import SILENT_SECONDS, Block
from station.daemon.deployment import Deployment
from station.daemon.excerpts.cutter import ExcerptCutter
from station.daemon.listening.timeline import Timeline
from station.detect.detector import Detector
from station.features.columns import FRAMES_PER_SECOND
from station.protocol.records import CLIP_SECONDS, Clip, Detection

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


class Audience(Protocol):
    """What a listener tells, on the detector's thread. Moments are monotonic times."""

    def found(self, detection: Detection, moment: float, position: float) -> None:
        """`position` is its start in seconds into the stretch."""

    def deployed(self, deployment: Deployment, moment: float) -> None: ...

    def failed(self, error: Exception) -> None:
        """The model has raised. Unless this raises too, sound is dropped until the next deployment."""


class Listener:
    """Gives each stretch of unbroken sound a Detector of its own, so that no call or clip spans a gap.

    Any thread may set `next_deployment`, which takes over at the end of the open clip.
    `is_waiting` says whether another block is.
    """

    def __init__(
        self, deployment: Deployment, audience: Audience, is_waiting: Callable[[], bool] = lambda: False
    ) -> None:
        self.frames = 0
        self.rate = 0  # of the latest sound
        self.latest: Block | None = None
        self.latencies = Latencies()
        self.timeline = Timeline()
        self.cutter: ExcerptCutter | None = None
        self.next_deployment: Deployment | None = None
        self._deployment, self._audience = deployment, audience
        self._detector: Detector | None = None  # None within a stretch, once its model has failed
        self._is_waiting, self._deferred = is_waiting, 0
        self._burst: list[Block] = []
        self._silence: list[Block] = []
        self._samples = 0  # of the stretch, apart from the burst
        self._start: float | None = None  # of the stretch, in seconds into the run
        self._opened_at = 0.0  # seconds into the stretch at which the detector began
        self._voted = 0.0  # seconds into the stretch that are in a clip, or counted as lost
        self._last_end: tuple[float, float] | None = None  # of the stretch before: into the run, and monotonic
        self._paused, self._broken = True, False

    @property
    def dropped_frames(self) -> int:
        return round(self.timeline.lost_seconds * FRAMES_PER_SECOND)

    def hear(self, block: Block) -> None:
        if not block.silent:
            self._paused, self.latest = False, block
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

    def switch_if_idle(self, now: float) -> None:
        if self.next_deployment and self._start is None:
            self._switch(now)

    def _switch(self, moment: float) -> None:
        if deployment := self.next_deployment:
            self._deployment, self.next_deployment, self._broken = deployment, None, False
            self._audience.deployed(deployment, moment)

    def _follow(self, blocks: Iterable[Block | None]) -> None:
        for block in blocks:
            if block and self._start is None:
                self._begin(block.rate)
            try:
                self._feed(block) if block else self._close_clip()
            except Exception as error:  # onnxruntime's errors have no common base of their own.
                self._detector, self._broken = None, True
                self._audience.failed(error)
            if not self._detector and self._start is not None:
                self.timeline.lost_seconds += max(self._seconds - self._voted, 0) * self._broken
                self._voted = self._seconds
            if not block and self._start is not None:
                self._last_end = self._start + self._seconds, self.timeline.origin + self._seconds
                self._start = None
                if self.cutter:
                    self.cutter.finish()

    @property
    def _seconds(self) -> float:
        return self._samples / self.rate

    def _begin(self, rate: int) -> None:
        into_run, moment = self._last_end or (0, math.inf)
        self._start = math.ceil(100 * (into_run + max(0, self.timeline.origin - moment))) / 100
        self.rate, self._samples, self._voted = rate, 0, 0.0
        self._open_detector(0)

    def _open_detector(self, position: float) -> None:
        """Start one at `position` seconds into the stretch, of the next deployment if there is one."""
        self._switch(self.timeline.origin + position)
        if not self._broken:
            start = round((self._start or 0) + position, 2)
            self._detector, self._opened_at = (
                self._deployment.detector(self.rate, start, secrets.token_hex(8)),
                position,
            )

    def _feed(self, block: Block) -> None:
        # Drivers hand over small blocks in bursts. Those are labelled together, and before the slower context model.
        self._burst.append(block)
        if len(self._burst) <= MAX_DEFERRED_BLOCKS and self._is_waiting():
            return
        self._label_burst()
        self._deferred = self._deferred + 1 if self._deferred < MAX_DEFERRED_BLOCKS and self._is_waiting() else 0
        if not self._deferred and self._detector:
            self._report(self._detector.settle())

    def _label_burst(self) -> None:
        burst, self._burst = self._burst, []
        samples = burst[0].samples if len(burst) == 1 else np.concatenate([block.samples for block in burst])
        first, self._samples = self._samples, self._samples + len(samples)
        frames = self.frames
        try:
            if self.next_deployment:
                in_clip = (first - round(self._opened_at * self.rate)) if self._detector else 0
                if (rest := -in_clip % (CLIP_SECONDS * self.rate)) < len(samples):
                    self._label(samples[:rest])
                    self._flush()
                    self._open_detector((first + rest) / self.rate)
                    samples = samples[rest:]
            self._label(samples)
        finally:
            frames, now = self.frames - frames, time.perf_counter()
            for index, block in enumerate(burst):
                if (share := (frames + index) // len(burst)) and not block.silent:
                    self.latencies.add(now - block.handed, share)
                if self.cutter:
                    self.cutter.hear(block)

    def _label(self, samples: NDArray[np.float32]) -> None:
        if self._detector:
            self.frames += len(self._detector.label(samples))

    def _close_clip(self) -> None:
        if self._burst:
            self._label_burst()
        self._flush()

    def _flush(self) -> None:
        if detector := self._detector:
            self._detector, before = None, detector.frames
            self._report(detector.flush())
            self.frames += detector.frames - before

    def _report(self, detections: list[Detection]) -> None:
        for detection in detections:
            position = detection.start - (self._start or 0)
            if isinstance(detection, Clip):
                self._voted = position + detection.seconds
            self._audience.found(detection, self.timeline.origin + position, position)
