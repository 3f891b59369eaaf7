"""The hand-over of sound from an audio callback to the detector's thread."""

import math
import threading
import time
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.audio.channels import Mixer

RING_SECONDS = 10
SILENT_SECONDS = 1.0
FULL_SCALE = 0.999
CLOSE_DEADLINE = 2.0


def monotonic() -> float:
    """Seconds since boot. Unlike `time.monotonic`, it goes on while the machine is suspended."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class Block(NamedTuple):
    """The mono samples of one callback."""

    samples: NDArray[np.float32]
    rate: int
    arrived: float  # monotonic(), at or after the capture of the last sample
    handed: float = 0.0  # perf_counter() at the callback, where latency starts
    first: bool = False  # of a newly opened stream
    overrun: bool = False  # sound was lost just before it
    silent: bool = False  # every sample is the same, which no working microphone gives

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate


class Ring:
    """Ten seconds of preallocated slots for one stream. One thread may put, and one may take."""

    def __init__(
        self, source: "AudioInput", rate: int, channels: int, block_ms: int, channel: int | None = None
    ) -> None:
        self.rate = rate
        self.block_samples = round(rate * block_ms / 1000)
        self.callbacks = 0
        self._source, source.newest = source, self
        self._per_second = math.ceil(1000 / block_ms)
        slots = np.zeros((RING_SECONDS * self._per_second, self.block_samples, channels), np.float32)
        self._bytes = [slot.data.cast("B") for slot in slots]
        self._slots = slots[:, :, channel - 1 : channel] if channel else slots
        self._mixer = Mixer(channels, rate) if self._slots.shape[2] > 1 else None
        self._written = self._taken = self._freed = 0
        self._overrun = False

    @property
    def full(self) -> bool:
        return self._written - self._freed >= len(self._bytes)

    @property
    def nearly_full(self) -> bool:
        return self._written - self._freed >= len(self._bytes) - 2 * self._per_second

    def put(self, interleaved: Any, arrived: float, overrun: bool = False) -> None:
        """Copy in one block's float32 bytes, or drop them if the reader has left no room. Never waits."""
        handed = time.perf_counter()
        self.callbacks += 1
        if self.full:
            self._overrun = True
            return
        self._bytes[self._written % len(self._bytes)][:] = interleaved
        self._written += 1
        self._source.arrivals.put((self, arrived, handed, overrun or self._overrun))
        self._overrun = False

    def take(self, arrived: float, handed: float, overrun: bool) -> Block:
        frames = self._slots[self._taken % len(self._bytes)]
        samples = self._mixer.apply(frames) if self._mixer else frames[:, 0].copy()
        silent = samples.item(0) == samples.item(-1) and samples.min() == samples.max()
        self._taken += 1
        return Block(samples, self.rate, arrived, handed, self._taken == 1, overrun, bool(silent))

    def free(self) -> None:
        """Once a whole second has been taken, measure its channels and give its slots back."""
        # A block that is waiting goes first, unless the reader has been behind for another second.
        if self._taken - self._freed < self._per_second * (1 if self._taken == self._written else 2):
            return
        start = self._freed % len(self._bytes)
        frames = self._slots[start : start + self._per_second].reshape(-1, self._slots.shape[2])
        if self._mixer:
            self._mixer.observe(frames)
        self._source.samples += frames.size
        if frames.max() >= FULL_SCALE or frames.min() <= -FULL_SCALE:
            self._source.clipped_samples += int(np.count_nonzero(np.abs(frames) >= FULL_SCALE))
        self._freed += self._per_second


class AudioInput:
    """Where the station's sound comes from. A subclass's `_deliver` fills a `Ring` for each stream."""

    advice = "Check its cable, and unmute it in alsamixer."  # on digital silence

    def __init__(self) -> None:
        self.arrivals: SimpleQueue[tuple[Ring, float, float, bool] | None] = SimpleQueue()
        self.samples = self.clipped_samples = 0  # so far, over all channels in use
        self.device: str | None = None
        self.ring: Ring | None = None  # of the open stream
        self.newest: Ring | None = None  # open or not
        self.fault: tuple[str, str] | None = None  # a state, and what is wrong
        self._wanted = True
        self._attention = threading.Event()  # Set when the input's thread should look up, which saves it polling.
        self.silent_seconds = 0.0
        self._last: Ring | None = None
        self._sounding: Ring | None = None  # the latest that has given more than digital silence
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._deliver, name="audio input", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._attention.set()
        self._thread.join(CLOSE_DEADLINE)

    def _deliver(self) -> None:
        raise NotImplementedError

    @property
    def wanted(self) -> bool:
        """False outside the listening hours."""
        return self._wanted

    @wanted.setter
    def wanted(self, wanted: bool) -> None:
        if wanted != self._wanted:
            self._wanted, self._sounding = wanted, None
            self._attention.set()

    def _doze(self, seconds: float | None = None) -> None:
        """Wait until the sound falters, `wanted` changes, or the input is closed."""
        if not self._closing.is_set():
            self._attention.wait(seconds)
            self._attention.clear()

    @property
    def needs_restart(self) -> bool:
        """Whether only a new process can hear again."""
        return False

    @property
    def ended(self) -> bool:
        """Whether no more sound can come in this process."""
        return not self._thread.is_alive()

    @property
    def condition(self) -> tuple[str, str | None]:
        """A word for the state, and a sentence if that state needs mending."""
        if not self.wanted:
            return "resting", None
        if fault := self.fault:
            return fault
        if self.silent_seconds >= SILENT_SECONDS:
            return "silent", f'"{self.device}" gives digital silence. {self.advice}'
        return "listening" if self._sounding and self._sounding is self.newest else "starting", None

    def wake(self) -> None:
        """Make a waiting `read` return. Safe in any thread, and in a signal handler."""
        self.arrivals.put(None)

    def read(self, timeout: float) -> Block | None:
        """The next block, or None if none came in time. Only the detector's thread may call this."""
        if self._last:
            # Done before waiting, so that it adds nothing to a frame's latency.
            self._last.free()
        try:
            arrival = self.arrivals.get(timeout=timeout)
        except Empty:
            if self.ring:
                self._attention.set()
            return None
        if arrival is None:
            return None
        self._last, arrived, handed, overrun = arrival
        block = self._last.take(arrived, handed, overrun)
        self.silent_seconds = self.silent_seconds + block.seconds if block.silent else 0.0
        if block.silent:
            self._attention.set()
        else:
            self._sounding = self._last
        if self._last is self.ring:
            self.fault = None
        return block
