"""A microphone through PortAudio, opened again whenever it fails."""

import ctypes
import math
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.ring import CLOSE_DEADLINE, AudioInput, Ring, monotonic
from station.errors import StationError

WATCH_SECONDS = 1.0
DOZE_WATCHES = 30  # While sound flows, the reader would tell if it stopped.
RETRY_SECONDS = 2.0
STALL_SECONDS = 2.0
FIRST_BLOCK_SECONDS = 4.0
REOPEN_SILENT_SECONDS = 6.0
OPEN_DEADLINE = 10.0
FIRST_OPEN_DEADLINE = 30.0  # Probing every sound card from a cold SD card is slow.
MAX_STARTS = 1000  # PortAudio leaks 12 kB at each, which would be 500 MB a day without a microphone.

USUAL_RATES = (48000, 44100, 32000, 16000)
MAX_REAL_CHANNELS = 8  # A sound server claims 32 or more, whatever is behind it.
HOST_BUFFER_MS = 500
THRIFTY_BLOCK_MS = 200  # From here up, a second channel is a good part of the station's cost.
SAMPLE_MS = 100


class PortAudioFailed(StationError):
    """It is installed, and may start at a later try."""


def portaudio() -> Any:
    """The sounddevice module, whose import probes the hardware."""
    try:
        import sounddevice
    except OSError as error:
        raise StationError(f"{error}. Install it with: sudo apt install libportaudio2") from error
    except Exception as error:  # Its own PortAudioError, which cannot be imported, as when no sound server answers.
        raise PortAudioFailed(f"PortAudio cannot start: {error}. Check the sound server, if there is one.") from error
    return sounddevice


def stable_name(name: str) -> str:
    """A device's name without its card number, which can change at any boot."""
    return " ".join(re.sub(r"\(?(plug)?hw:\d+(,\d+)?\)?", "", name).split())


def choose_input(wanted: str, devices: list[dict[str, Any]]) -> dict[str, Any]:
    """The device of that name or else the only one whose name contains it, in any case of letters."""
    key = stable_name(wanted).casefold()
    named = [(stable_name(device["name"]).casefold(), device) for device in devices]
    matches = [pair for pair in named if pair[0] == key] or [pair for pair in named if key in pair[0]]
    if len({name for name, _ in matches}) == 1:
        # Only its card number tells one of two identical microphones from the other.
        return max((device for _, device in matches), key=lambda device: device["name"] == wanted)
    choices = ", ".join(f'"{stable_name(device["name"])}"' for device in devices) or "none"
    raise StationError(
        f'[audio] device "{wanted}" matches {"several inputs" if matches else "no input"}. Inputs: {choices}.'
    )


def _gives_one_channel_twice(sounddevice: Any, device: int) -> bool | None:
    """As a sound server or ALSA's default device does for a mono microphone. None if no sound came to tell by."""
    blocks: SimpleQueue[NDArray[np.float32]] = SimpleQueue()
    options = {"samplerate": USUAL_RATES[0], "channels": 2, "blocksize": USUAL_RATES[0] * SAMPLE_MS // 1000}
    with (
        suppress(sounddevice.PortAudioError, Empty),
        sounddevice.InputStream(device=device, callback=lambda frames, *_: blocks.put(frames.copy()), **options),
    ):
        frames = blocks.get(timeout=STALL_SECONDS)
        return np.array_equal(*frames.T) if np.ptp(frames) else None
    return None


class Microphone(AudioInput):
    """One thread makes every PortAudio call, so that a call that hangs holds up nothing else."""

    def __init__(
        self, name: str | None = None, block_ms: int = 10, rate: int | None = None, channel: int | None = None
    ) -> None:
        super().__init__()
        self.inputs: list[dict[str, Any]] = []  # as last seen
        self._name, self._block_ms, self._rate, self._channel = name, block_ms, rate, channel
        self._deadline = math.inf  # of the PortAudio call in progress
        self._needs_restart = False
        self._is_mono: bool | None = None  # Unknown again after any fault, since the microphone may be another.

    def close(self) -> None:
        if not self.needs_restart:
            super().close()
        self._closing.set()
        self._needs_restart |= self._thread.is_alive()

    @property
    def needs_restart(self) -> bool:
        """Whether PortAudio needs a new process: a call is overdue, or it cannot or should not be started again."""
        # It stays so when the overdue call returns, since the station has begun to stop by then.
        if time.monotonic() > self._deadline:
            self._needs_restart = True
        return self._needs_restart

    @property
    def ended(self) -> bool:
        return self.needs_restart or super().ended

    @property
    def condition(self) -> tuple[str, str | None]:
        if not self.fault and time.monotonic() > self._deadline:
            return "stalled", "PortAudio does not answer. Unplug the microphone and plug it in again, or reboot."
        return super().condition

    @contextmanager
    def _within(self, seconds: float) -> Iterator[None]:
        self._deadline = time.monotonic() + seconds
        try:
            yield
        finally:
            self._deadline = math.inf

    def _deliver(self) -> None:
        if not (sounddevice := self._import_portaudio()):
            return
        starts, initialised = 0, True
        while starts < MAX_STARTS:
            if self._closing.is_set():
                return
            if not self.wanted:
                self._doze()
                continue
            starts += 1
            try:
                with self._within(FIRST_OPEN_DEADLINE if starts == 1 else OPEN_DEADLINE):
                    if starts > 1:
                        # PortAudio lists the devices only as it starts. sounddevice has no public way to restart it.
                        initialised = False
                        sounddevice._terminate()
                        sounddevice._initialize()
                        initialised = True
                    stream, ring = self._open(sounddevice)
                self._capture(stream, ring)
            except (StationError, sounddevice.PortAudioError) as error:
                if not initialised:
                    self.fault = "absent", f"PortAudio cannot start again: {error}"
                    break
                self.fault = "absent", str(error)
                self._closing.wait(RETRY_SECONDS)
        self._needs_restart = True

    def _import_portaudio(self) -> Any:
        for _ in range(MAX_STARTS):
            try:
                with self._within(FIRST_OPEN_DEADLINE):
                    return portaudio()
            except StationError as error:
                self.fault = "absent", str(error)
                if not isinstance(error, PortAudioFailed) or self._closing.wait(RETRY_SECONDS):
                    return None
        self._needs_restart = True
        return None

    def _open(self, sounddevice: Any) -> tuple[Any, Ring]:
        self.inputs = devices = [device for device in sounddevice.query_devices() if device["max_input_channels"]]
        if self._name:
            device = choose_input(self._name, devices)
        elif devices:
            device = max(devices, key=lambda device: device["index"] == sounddevice.default.device[0])
        else:
            raise StationError("No sound input is present. Plug in a microphone, and close any program that holds it.")
        self.device = stable_name(device["name"])
        offered = device["max_input_channels"]
        if (self._channel or 1) > offered:
            raise StationError(f'[audio] channel is {self._channel}, but "{self.device}" has only {offered}.')
        channels = offered if offered <= MAX_REAL_CHANNELS else max(2, self._channel or 0)
        if offered > MAX_REAL_CHANNELS and not self._channel and self._block_ms >= THRIFTY_BLOCK_MS:
            if self._is_mono is None or self.fault:
                self._is_mono = _gives_one_channel_twice(sounddevice, device["index"])
            channels = 1 if self._is_mono else 2

        # PortAudio's four periods would overrun after 30 ms without the interpreter lock, and a longer
        # latency alone would make the periods longer, and so deliver the blocks in bursts.
        periods = max(4, HOST_BUFFER_MS // self._block_ms)
        if sys.platform == "linux":
            ctypes.CDLL("libportaudio.so.2").PaAlsa_SetNumPeriods(periods)

        own_rate = round(device["default_samplerate"])
        for rate in dict.fromkeys(filter(None, (self._rate, USUAL_RATES[0], own_rate, *USUAL_RATES))):
            ring = Ring(self, rate, channels, self._block_ms, self._channel)
            try:
                return sounddevice.RawInputStream(
                    device=device["index"],
                    samplerate=rate,
                    channels=channels,
                    dtype="float32",
                    blocksize=ring.block_samples,
                    latency=(periods - 1) * self._block_ms / 1000,
                    callback=lambda data, _, __, status, put=ring.put: put(data, monotonic(), status.input_overflow),
                ), ring
            except sounddevice.PortAudioError as error:
                refusal = error
        raise StationError(f'"{self.device}" cannot be opened ({refusal.args[0]}). Close any program that holds it.')

    def _capture(self, stream: Any, ring: Ring) -> None:
        """Run the stream until it stalls, stays silent or is no longer wanted."""
        try:
            self.ring = ring
            with self._within(OPEN_DEADLINE):
                stream.start()
            stalled = self._watch(ring)
            self.ring = None
            if stalled:
                self.fault = "stalled", f'"{self.device}" has stopped delivering sound. Check its cable and power.'
        finally:
            self.ring = None
            with self._within(CLOSE_DEADLINE):
                stream.close()

    def _watch(self, ring: Ring) -> bool:
        # Only the count shows an unplug, a stall or a callback that raised: PortAudio reports none of them.
        idle, callbacks = 0.0, 0
        while True:
            if callbacks and not idle and not self.silent_seconds:
                self._doze(DOZE_WATCHES * WATCH_SECONDS)
                callbacks = ring.callbacks
            if not self.wanted or self._closing.wait(WATCH_SECONDS):
                return False
            idle = idle + WATCH_SECONDS if ring.callbacks == callbacks else 0
            callbacks = ring.callbacks
            if idle >= (STALL_SECONDS if callbacks else FIRST_BLOCK_SECONDS) + self._block_ms // 1000:
                return True
            if min(self.silent_seconds, callbacks * self._block_ms / 1000) >= REOPEN_SILENT_SECONDS:
                return False
