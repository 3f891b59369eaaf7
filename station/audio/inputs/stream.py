"""Sound from an RTSP or HTTP stream, as from a pond camera, connected again whenever it fails."""

import errno
import math
import ssl
import time
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from numpy.typing import NDArray

from station.audio.inputs.ring import AudioInput, Ring, monotonic
from station.errors import StationError

OPEN_SECONDS = 15.0
STALL_SECONDS = 10.0
RETRY_SECONDS = 2.0
WAITED_SECONDS = 0.002  # A packet that was there already takes less to fetch.
GAP_SECONDS = 0.1  # Cameras' timestamps wander by less.
DRIFT = 0.002
BEHIND_SECONDS, BEHIND_FOR_SECONDS = 1.0, 20.0

_OPTIONS = {
    "rtsp_transport": "tcp",  # UDP loses packets on any weak link.
    "allowed_media_types": "audio",  # A camera then sends no picture.
    "protocol_whitelist": "rtsp,rtsps,rtp,http,https,tcp,tls,crypto",
    "analyzeduration": "500000",
    "max_probe_packets": "1",  # FFmpeg would search many seconds of a WAV stream for hidden formats.
    "tls_verify": "1",
}


def public_name(url: str) -> str:
    """The scheme, host and port alone. Cameras take passwords in the path and the query too."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


class Pacer:
    """Cuts decoded sound into blocks, and times them by the sender's pace so that the network's delays are no gaps."""

    def __init__(self, ring: Ring, channels: int) -> None:
        self.ring = ring
        self._block, self._filled = np.empty((ring.block_samples, channels), np.float32), 0
        self._end = math.inf  # monotonic time of the last sample so far
        self._stamp: float | None = None  # the sender's time for the next sample
        self._on_time_at = math.inf
        self._least_delay = math.inf  # since then
        self._gap = False

    def add(self, frames: NDArray[np.float32], stamp: float | None, now: float) -> None:
        seconds = len(frames) / self.ring.rate
        skipped = 0 if stamp is None or self._stamp is None else stamp - self._stamp
        self._stamp = None if stamp is None else stamp + seconds
        self._end += seconds * (1 + DRIFT)
        if skipped > GAP_SECONDS and now - self._end > GAP_SECONDS:
            self._lose(skipped)
        if (delay := now - self._end) < BEHIND_SECONDS:
            self._on_time_at, self._least_delay = now, math.inf
        else:
            if self._least_delay == math.inf:
                self._on_time_at = now
            self._least_delay = min(self._least_delay, delay)
            # Delayed sound catches up. Sound that stays behind had a gap that its timestamps do not show.
            if now - self._on_time_at > BEHIND_FOR_SECONDS:
                self._lose(self._least_delay)
                self._least_delay = math.inf
        self._end = min(self._end, now)

        while len(frames):
            part, frames = frames[: (room := len(self._block) - self._filled)], frames[room:]
            self._block[self._filled :][: len(part)] = part
            self._filled = (self._filled + len(part)) % len(self._block)
            if not self._filled:
                self.ring.put(self._block.data.cast("B"), self._end - len(frames) / self.ring.rate, self._gap)
                self._gap = False

    def _lose(self, seconds: float) -> None:
        self._end, self._filled, self._gap = self._end + seconds, 0, True


class Stream(AudioInput):
    advice = "Check that the camera's or the sender's microphone is switched on."

    def __init__(self, url: str, block_ms: int = 10, channel: int | None = None) -> None:
        super().__init__()
        self.device = public_name(url)
        self._url, self._block_ms, self._channel = url, block_ms, channel

    def _deliver(self) -> None:
        import av

        authorities = ssl.get_default_verify_paths().cafile
        options = _OPTIONS | ({"ca_file": authorities} if authorities else {})
        while not self._closing.is_set():
            if not self.wanted:
                self._doze()
                continue
            reason = "it has ended"
            try:
                with av.open(self._url, options=options, timeout=(OPEN_SECONDS, STALL_SECONDS)) as container:
                    self._receive(container)
            except av.error.ExitError:
                reason = "it does not answer"
            except (av.error.FFmpegError, StationError) as error:
                # The whole of PyAV's message would hold the address with its password.
                reason = getattr(error, "strerror", None) or str(error)
                if getattr(error, "errno", None) == errno.EIO and self._url.startswith(("https", "rtsps")):
                    reason = "it does not answer, or its certificate is not trusted"
            ring, self.ring = self.ring, None
            if self.wanted and not self._closing.is_set():
                state, what = ("stalled", "has stopped") if ring and ring.callbacks else ("absent", "cannot be heard")
                self.fault = state, f'The stream "{self.device}" {what}: {reason}. Check its address and the network.'
                self._closing.wait(RETRY_SECONDS)

    def _receive(self, container: Any) -> None:
        import av

        if not container.streams.audio:
            raise StationError("it has no sound")
        if container.duration and container.size > 0:
            raise StationError("it is a recording, which `station replay` can read")
        sound, kind, sounded = container.streams.audio[0], None, time.monotonic()
        asked = sounded
        for packet in container.demux():
            caught_up = time.monotonic() - asked > WAITED_SECONDS
            if self._closing.is_set() or not self.wanted:
                return
            if time.monotonic() - sounded > STALL_SECONDS and packet.stream is not sound:
                raise StationError("it brings pictures, but no more sound")
            try:
                decoded = packet.decode() if packet.stream is sound else ()
            except av.error.InvalidDataError:
                continue  # The next timestamp shows the gap.
            for frame in decoded:
                sounded, channels = time.monotonic(), len(frame.layout.channels)
                if kind != (kind := (frame.sample_rate, channels, frame.format.name)):
                    if (self._channel or 1) > channels:
                        raise StationError(f"[audio] channel is {self._channel}, but it has only {channels}")
                    self.ring = Ring(self, frame.sample_rate, channels, self._block_ms, self._channel)
                    pacer, converter = Pacer(self.ring, channels), av.AudioResampler("flt")
                for floats in converter.resample(frame):
                    # After a stall, the network hands over more at once than the ring holds.
                    while pacer.ring.nearly_full and not self._closing.wait(0.01):
                        pass
                    samples = np.frombuffer(memoryview(floats.planes[0]), np.float32, floats.samples * channels)
                    pacer.add(samples.reshape(-1, channels), frame.time, monotonic())
            if caught_up:  # Waking for every packet would cost more than the detector does.
                self._closing.wait(self._block_ms / 4000)
            asked = time.monotonic()
