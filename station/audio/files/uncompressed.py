"""WAV and AIFF. Plain samples are read straight from the file, which needs no finished header."""

import io
import os
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.audio.files.riff import Encoding, Run, Wave
from station.errors import StationError

Frames = NDArray[Any]
"""Of shape (samples, channels): int16 where the file has 16 bits, else float32."""

SPARE = 16  # bytes before the samples in a buffer


class Plain:
    """Samples that lie in `runs` of a WAV file. Between runs, the recorder wrote nothing."""

    def __init__(self, stream: BinaryIO, encoding: Encoding, runs: list[Run], length: int) -> None:
        self._stream, self._encoding, self._runs = stream, encoding, runs
        self.rate, self.channels, self.length = encoding.rate, encoding.channels, length
        self.frame_bytes = encoding.frame_bytes
        self.tags: dict[str, str] = {}

    def read(self, first: int = 0) -> Iterator[tuple[int, Frames]]:
        for run in self._runs:
            for done in range(max(first - run.position, 0), run.length, self.rate):
                yield run.position + done, self.frames_at(run.offset, done, min(self.rate, run.length - done))

    def frames_at(self, offset: int, first: int, count: int) -> Frames:
        """`first` counts frames from the byte `offset`."""
        raw = np.empty(SPARE + count * self.frame_bytes, np.uint8)
        self._stream.seek(offset + first * self.frame_bytes)
        if self._stream.readinto(raw[SPARE:].data) < len(raw) - SPARE:  # type: ignore[attr-defined]
            raise StationError("it became shorter while it was read.")
        return self._decoded(raw).reshape(-1, self.channels)

    def _decoded(self, raw: NDArray[np.uint8]) -> Frames:
        rate, channels, subtype, _ = self._encoding
        if subtype in ("PCM_16", "FLOAT"):
            return raw[SPARE:].view("<i2" if subtype == "PCM_16" else "<f4")
        if subtype == "PCM_24":
            # Each sample with the byte before it, which the shift drops. libsndfile takes several times as long.
            words: NDArray[np.int32] = np.ndarray((len(raw) - SPARE) // 3, "<i4", raw, SPARE - 1, (3,))
            return np.multiply(words.copy() >> 8, 2**-23, dtype=np.float32)
        with soundfile.SoundFile(io.BytesIO(raw[SPARE:].data), "r", rate, channels, subtype, "LITTLE", "RAW") as sound:
            return sound.read(dtype="float32")


class Sndfile:
    """Whatever else libsndfile reads, such as AIFF and ADPCM."""

    def __init__(self, stream: BinaryIO, closing: ExitStack) -> None:
        stream.seek(0)
        try:
            self._sound = sound = closing.enter_context(soundfile.SoundFile(os.dup(stream.fileno())))
        except soundfile.LibsndfileError as error:
            cause = error.error_string.rstrip(".")
            raise StationError(f"its header is damaged, or its encoding is not supported ({cause}).") from error
        self.rate, self.channels, self.length = sound.samplerate, sound.channels, sound.frames
        self.tags = {"comment": sound.comment}

    def read(self, first: int = 0) -> Iterator[tuple[int, Frames]]:
        dtype = "int16" if self._sound.subtype == "PCM_16" else "float32"
        try:
            position = self._sound.seek(min(first, self.length)) if self._sound.seekable() else 0
            while len(frames := self._sound.read(self.rate, dtype, always_2d=True)):
                yield position, frames
                position += len(frames)
        except soundfile.LibsndfileError as error:
            raise StationError(f"it is damaged ({error.error_string.rstrip('.')}).") from error


def is_uncompressed(head: bytes, wave: Wave) -> bool:
    return head.startswith((b"RIFX", b"riff", b"FORM", b".snd")) or (head[8:12] == b"WAVE" and not wave.holds_mp3)
