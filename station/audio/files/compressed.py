"""Every compressed format, and the sound of videos, through PyAV. Damage is stepped over, and later times stay true."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import av
import numpy as np
from av.audio.plane import AudioPlane

from station.audio.files.uncompressed import Frames
from station.errors import StationError

# FFmpeg would also follow playlists, which name other files and addresses.
CONTAINERS = "flac,mp3,ogg,mov,aac,asf,matroska,avi,mpegts,mpeg,amr,caf,wav,wv,ape,ac3"
TIMED = ("flac", "ogg", "mov", "asf", "matroska", "mpegts")  # whose packets say when they sound
EXACT = ("flac", "mov")  # whose packets can be sought to the sample
LOSSLESS = ("flac", "alac", "wavpack", "ape", "pcm_")
TAGS = (b"ID3", b"TAG", b"fLaC")
JITTER_SECONDS = 0.05  # Most containers round their packets' times.
GLITCH_SECONDS = 0.2  # Many an MP3 has a bad frame or two, which become silence.
LONGEST_HOLE_SECONDS = 3600
LAST_PACKET_SAMPLES = 4096
LEAD_SECONDS = 0.5  # A decoder needs the packets before the one that is wanted.
SAMPLE_TYPES = {"u8": np.uint8, "s16": np.int16, "s32": np.int32, "flt": np.float32, "dbl": np.float64}


class Compressed:
    """`length` is what the file declares, if anything. `damage` is where the first fault lay, in samples.

    If `packets` is set to a hash, each packet is added to it.
    """

    def __init__(self, stream: BinaryIO, closing: ExitStack) -> None:
        stream.seek(0)
        options = {"format_whitelist": CONTAINERS, "protocol_whitelist": "none"}
        try:
            # Without a name to go by, the content alone decides the format.
            container = av.open(_Nameless(stream), "r", container_options=options, metadata_errors="replace")
        except (av.FFmpegError, ValueError) as error:
            raise StationError("it is not sound in a known format, or its header is damaged or missing.") from error
        self._container = closing.enter_context(container)
        tracks = [track for track in container.streams.audio if track.codec_context and track.channels and track.rate]
        if not tracks:
            raise StationError("it holds no sound that can be decoded.")
        self._track = track = tracks[0]
        self.kind: str = container.format.name.partition(",")[0]
        self.rate: int = track.rate
        self.channels: int = track.channels
        self.lossy = not track.codec_context.name.startswith(LOSSLESS)
        self.tags = {name.lower(): text for name, text in (container.metadata | track.metadata).items()}
        self.is_timed, self.can_seek = self.kind in TIMED, self.kind in EXACT
        self.packets: Any = None
        self.damage: int | None = None
        self.broke_off = False
        self._tick = float((track.time_base or 0) * self.rate)
        self._origin = max(round((track.start_time or 0) * self._tick), 0)
        self.length: int | None = round(track.duration * self._tick) if track.duration else None
        if self.kind == "flac" and self._origin < (self.length or 0):
            self._origin = 0  # Its frames are numbered from 0, so any before the first are lost.
        self.lacks_start = self.kind == "ogg" and self._origin > JITTER_SECONDS * self.rate
        # Without such a header, an MP3's length is guessed from its first frames.
        self.declares_length = self.is_timed or bool(track.start_time)
        header = track.codec_context.extradata or b""
        if self.length and header.startswith(b"OpusHead") and self.kind == "ogg":
            self.length -= int.from_bytes(header[10:12], "little")  # the samples that only start the decoder
        if self.kind == "flac":
            track.codec_context.options = {"err_detect": "crccheck+explode"}
        is_short_flac = self.kind == "flac" and int.from_bytes(header[12:14]) >> 4 & 31 < 15
        self._keeps_int16 = track.format and track.format.packed.name == "s16" and not is_short_flac

    def read(self, first: int = 0) -> Iterator[tuple[int, Frames]]:
        """A second at a time, from `first` or before it."""
        try:
            yield from self._seconds(first)
        except (av.FFmpegError, ValueError, KeyError) as error:
            raise StationError(f"its sound cannot be decoded ({error}).") from error

    def _seconds(self, first: int) -> Iterator[tuple[int, Frames]]:
        position, enough = 0, self.rate + LAST_PACKET_SAMPLES
        queue = _Queue(self.rate, self.channels)
        waiting = queue.fifo
        for gap, frame in self._frames(first):
            if gap:
                count = waiting.samples
                yield from self._drained(waiting, position, count)
                position += count + gap
            queue.add(frame)
            while waiting.samples >= enough:
                yield position, self._array(waiting.read(self.rate))
                position += self.rate
        # An encoder pads its last packet, and FFmpeg misjudges by how much in a short Ogg file.
        count, excess = waiting.samples, position + waiting.samples - (self.length or 0)
        if self.kind in ("ogg", "mov") and self.length and abs(excess) < min(LAST_PACKET_SAMPLES, count):
            if excess < 0:
                queue.add(_silence(frame, -excess))
            count = min(count - excess, waiting.samples)
        yield from self._drained(waiting, position, count)

    def _drained(self, waiting: av.AudioFifo, position: int, count: int) -> Iterator[tuple[int, Frames]]:
        for done in range(0, count, self.rate):
            yield position + done, self._array(waiting.read(min(self.rate, count - done)))

    def _frames(self, first: int) -> Iterator[tuple[int, av.AudioFrame]]:
        """Each decoded frame, with the number of samples that are missing before it."""
        position = shift = 0.0
        good_bytes = bad_bytes = 0
        sought = self._seek(first)
        jitter = 0 if self.kind == "flac" else JITTER_SECONDS * self.rate
        decode = self._track.codec_context.decode
        for packet in self._packets():
            try:
                frames = decode(packet)
            except av.FFmpegError:
                is_tag = any(tag in bytes(packet) for tag in TAGS)  # as lies between files that were joined
                bad_bytes += 0 if is_tag or not position else packet.size
                continue
            for frame in frames:
                gap = bad_bytes and bad_bytes * position / max(good_bytes, 1)
                if self.is_timed and (pts := frame.pts) is not None:
                    gap = round(pts * self._tick) - self._origin + shift - position
                    if (
                        gap
                        and not sought
                        and not ((position or not jitter) and jitter < gap < LONGEST_HOLE_SECONDS * self.rate)
                    ):
                        shift, gap = shift - gap * (abs(gap) > jitter), 0
                elif 0 < gap < GLITCH_SECONDS * self.rate:
                    yield 0, _silence(frame, math.ceil(gap * frame.rate / self.rate))
                    position, gap = position + gap, 0
                # In a video, a pause is no fault.
                if gap and not sought and (bad_bytes or self.kind in ("flac", "ogg")) and self.damage is None:
                    self.damage = round(position)
                position += gap + frame.samples * self.rate / frame.rate
                bad_bytes, sought = 0, False
                yield round(gap), frame
            good_bytes += (size := packet.size)
            if self.packets and size:
                self.packets.update(packet)

    def is_as_long_as_declared(self) -> bool:
        """By its packets, which takes a tenth of the time that decoding does. The file cannot be read afterwards."""
        samples = sum(packet.duration or 0 for packet in self._packets()) * self._tick
        return self.length is not None and abs(samples - self.length) < LAST_PACKET_SAMPLES

    def _seek(self, first: int) -> bool:
        if first and self.can_seek:
            tick = (self._origin + max(first - LEAD_SECONDS * self.rate, 0)) / self._tick
            with suppress(av.FFmpegError):  # Where it fails, reading goes on from an earlier place.
                self._container.seek(int(tick), stream=self._track)
        return bool(first) and self.can_seek

    def _packets(self) -> Iterator[av.Packet]:
        try:
            yield from self._container.demux(self._track)
        except (av.FFmpegError, IndexError):  # PyAV raises the second when a track appears in mid-file.
            self.broke_off = True

    def _array(self, frame: Any) -> Frames:
        kind = np.dtype(SAMPLE_TYPES[frame.format.packed.name])
        if frame.format.is_planar:
            planes = [AudioPlane(frame, channel) for channel in range(self.channels)]
            samples = np.stack([np.frombuffer(plane, kind, frame.samples) for plane in planes], axis=1)  # type: ignore[call-overload]
        else:
            samples = np.frombuffer(frame.planes[0], kind, frame.samples * self.channels).reshape(-1, self.channels)
        if kind == np.float32 or (kind == np.int16 and self._keeps_int16):
            return samples
        scale = 1 if kind.kind == "f" else 2.0 ** (1 - 8 * kind.itemsize)
        return np.multiply(samples, scale, dtype=np.float32) - np.float32(kind.kind == "u")


class _Queue:
    """Takes frames of any rate and layout, as files that were joined have, and converts them to those given."""

    def __init__(self, rate: int, channels: int) -> None:
        self.fifo = av.AudioFifo()
        self._rate, self._channels = rate, channels
        self._first: av.AudioFrame | None = None
        self._converters: dict[tuple[str, str, int], av.AudioResampler] = {}

    def add(self, frame: av.AudioFrame) -> None:
        frame.pts = None
        if self._first is not None or (frame.rate, frame.layout.nb_channels) == (self._rate, self._channels):
            try:
                self.fifo.write(frame)
                self._first = self._first or frame
                return
            except ValueError:
                pass
        form = frame.format.name, frame.layout.name, frame.rate
        if form not in self._converters:
            layout = self._first.layout if self._first else f"{self._channels}c"
            self._converters[form] = av.AudioResampler((self._first or frame).format, layout, self._rate)
        for part in self._converters[form].resample(frame):
            self._first = self._first or part
            part.pts, part.time_base = None, self._first.time_base
            self.fifo.write(part)


def _silence(like: av.AudioFrame, samples: int) -> av.AudioFrame:
    frame = av.AudioFrame(like.format.name, like.layout.name, samples)
    frame.rate = like.rate
    if like.time_base:
        frame.time_base = like.time_base
    for plane in frame.planes:
        plane.update(bytes(plane.buffer_size))
    return frame


class _Nameless:
    def __init__(self, stream: BinaryIO) -> None:
        self.read, self.tell, self._seek = stream.read, stream.tell, stream.seek

    def seek(self, offset: int, whence: int) -> int:
        try:
            return self._seek(offset, whence)
        except OSError:  # FFmpeg tries places before the start of a short file.
            return -1
