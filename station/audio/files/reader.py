"""Audio files as mono samples, read in constant memory."""

import os
import re
import stat
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.audio.channels import Mixer
from station.audio.files.decoding import FFMPEG_HINT, UNKNOWN_LENGTH, Sound, open_sound, read_24_bits
from station.audio.files.metadata import Metadata, read_metadata
from station.audio.files.riff import read_wave
from station.errors import StationError

MIN_RATE, MAX_RATE = 8_000, 384_000
MAX_WHOLE_SAMPLES = 2**29  # 2 GiB as float32
LAST_PACKET_SAMPLES = 4096  # by which a sound Ogg file may fall short of its declared length
PIECES, PIECE_SAMPLES = 8, 1024
COMPRESSED = ("FLAC", "OGG", "MP3")

TRIGGERED_NAME = re.compile(r"(?<![a-z])\d{6}T\.\w+$", re.IGNORECASE)
TRIGGERED_COMMENT = re.compile(r"AudioMoth.*(threshold|trigger)", re.IGNORECASE)
# AudioMoth writes the length of a silence as 32 samples of 1 or -1, and fills the 512 bytes with zeros.
SILENCE_MARK = re.compile(rb"(?:\x01\x00|\xff\xff){32}\x00{448}")


class AudioFile:
    """An open recording, to be read once. `channel` counts from 1; without one, the channels are mixed.

    `length` counts samples, and is None where only decoding would tell. `notes` gathers what a user should know
    about a file that could be read all the same. Any fault is a `StationError` that names the file.
    """

    def __init__(self, path: Path, channel: int | None = None) -> None:
        self.path = path
        self.channel = channel
        self.notes: list[str] = []
        with ExitStack() as closing:
            try:
                self._open(closing)
            except OSError as error:
                raise StationError(f"{path}: {error.strerror}.") from error
            self._closing = closing.pop_all()

    def _open(self, closing: ExitStack) -> None:
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise self._fault("not a regular file.")
        if not status.st_size:
            raise self._fault("the file is empty.")
        stream = closing.enter_context(self.path.open("rb", buffering=0))
        self._wave = wave = read_wave(stream, status.st_size)
        comment = wave.chunks.get(b"ICMT", b"").decode(errors="replace")
        if TRIGGERED_NAME.search(self.path.name) or (TRIGGERED_COMMENT.search(comment) and _has_silence_mark(stream)):
            raise self._fault(
                "a triggered AudioMoth recording, whose silences are cut out, so that its times would be wrong. "
                'Expand it first with "Expand AudioMoth T.WAV Files" in the AudioMoth Configuration App.'
            )

        self._sound, self._stream = open_sound(self.path, stream, wave, closing)
        self._format: str = self._sound.format
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        self.length: int | None = None if self._sound.frames == UNKNOWN_LENGTH else self._sound.frames
        if wave.unfinished and (encoding := wave.encoding()):
            self.length = wave.data_bytes // encoding[-1]
        self.metadata: Metadata = read_metadata(self.path.name, comment or self._comment(), wave.chunks)
        self._check()
        if wave.unfinished:
            self.notes.append("the sizes in its header are wrong, as after a power cut; it is read to its real end.")

    def _comment(self) -> str:
        try:
            return self._sound.comment
        except UnicodeDecodeError:
            return ""  # Not a recorder's, then.

    def _check(self) -> None:
        if self.length == 0:
            raise self._fault("the file holds no samples.")
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise self._fault(f"its rate of {self.rate:,} Hz is outside 8 to 384 kHz. Resample it first.")
        if self.channel and self.channel > self.channels:
            raise self._fault(f"there is no channel {self.channel}; it has {self.channels}.")
        if self.metadata.time_expanded:
            raise self._fault(
                "a time-expanded recording, whose pitch and times would be wrong. Restore its rate first."
            )

    def _fault(self, cause: str) -> StationError:
        return StationError(f"{self.path}: {cause}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._closing.__exit__(*exception)

    @property
    def seconds(self) -> float:
        """The duration, at the cost of decoding the file where no header gives it."""
        if self.length is None:
            with AudioFile(self.path) as again:
                self.length = sum(map(len, again.frames()))
        return self.length / self.rate

    def pieces(self) -> bytes:
        """The length, and short pieces from start to end: of the samples where those are exact, else of the file."""
        with self.path.open("rb", buffering=0) as stream:
            if self.length and self._sound.subtype.startswith(("PCM", "FLOAT")) and not self._wave.unfinished:
                with suppress(soundfile.LibsndfileError), Sound(os.dup(stream.fileno())) as sound:
                    starts = map(sound.seek, _spread(self.length, PIECE_SAMPLES))
                    return b"%d " % self.length + b"".join(sound.read(PIECE_SAMPLES, "float32").data for _ in starts)
            size = stream.seek(0, os.SEEK_END)
            return b"%d " % size + b"".join(stream.read(4096) for _ in map(stream.seek, _spread(size, 4096)))

    def frames(self) -> Iterator[NDArray[Any]]:
        """A second at a time, of shape (samples, channels): int16 where the file is, else float32.

        Each array is overwritten by the next. Damage is raised after the sound before it.
        """
        # libsndfile hands 16-bit samples over in one read, but converts them to floats in pieces of 8 kB.
        dtype = np.int16 if self._sound.subtype == "PCM_16" else np.float32
        buffer = np.empty((self.rate, self.channels), dtype)
        count = 0
        try:
            for read in self._reads(buffer):
                count += read
                yield buffer[:read]
        except OSError as error:
            raise self._fault(f"{error.strerror}.") from error
        except soundfile.LibsndfileError as error:
            if self._format != "MP3" or self._stream.read(1):
                cause = error.error_string.removeprefix("Error : ").rstrip(".")
                raise self._fault(f"damaged or cut off after {count / self.rate:.0f} s ({cause}).") from error
            # An MP3 that ends inside a frame, as most do that were cut.
            read = int(np.count_nonzero(~np.isnan(buffer[:, 0])))
            count += read
            yield buffer[:read]
        self._check_end(count)

    def _reads(self, buffer: NDArray[Any]) -> Iterator[int]:
        if self._wave.encoding() == (self.rate, self.channels, "PCM_24", 3 * self.channels):
            yield from read_24_bits(self.path, self._wave, buffer)
            return
        sample_type = buffer.dtype.name
        while True:
            if self._format == "MP3":
                buffer.fill(np.nan)  # A read that fails does not say how far it came.
            if not (read := self._sound.buffer_read_into(buffer, sample_type)):
                return
            yield read

    def _check_end(self, count: int) -> None:
        if not count:
            raise self._fault("the file holds no samples.")
        if self.length and count < self.length - LAST_PACKET_SAMPLES:
            lack = f"holds {count / self.rate:.1f} s of the {self.length / self.rate:.1f} s that it declares"
            if self._format != "MP3":  # whose decoder stops at a hole, where others jump over it
                raise self._fault(f"damaged: it {lack}, so times after the damage are wrong.")
            self.notes.append(f"it {lack}, and is read to its real end.")
        if self._format in COMPRESSED:
            rest = self._stream.read(4096)
            if len(rest) == 4096 and any(rest) and b"APETAGEX" not in rest:
                raise self._fault(
                    f"decoding ends after {count / self.rate:.1f} s but the file goes on, as when files are joined. "
                    + FFMPEG_HINT
                )

    def blocks(self, seconds: int = 10) -> Iterator[NDArray[np.float32]]:
        """New arrays of mono samples, full scale at 1, of `seconds` each but for the last."""
        mixer = Mixer(self.channels, self.rate) if self.channels > 1 and not self.channel else None
        block, filled = np.empty(seconds * self.rate, np.float32), 0
        try:
            for frames in self.frames():
                if filled + len(frames) > len(block):
                    yield block[:filled]
                    block, filled = np.empty_like(block), 0
                scale = np.float32(2**-15 if frames.dtype == np.int16 else 1)
                mono = mixer.mix(frames.astype(np.float32, copy=False)) if mixer else frames[:, (self.channel or 1) - 1]
                np.multiply(mono, scale, out=block[filled : filled + len(frames)])
                filled += len(frames)
        except StationError:
            if filled:
                yield block[:filled]
            raise
        yield block[:filled]

    def check_fits_memory(self) -> None:
        if self.seconds * self.rate > MAX_WHOLE_SAMPLES:
            limit = MAX_WHOLE_SAMPLES // self.rate // 60
            raise self._fault(f"longer than the {limit} minutes that can be held in memory at its rate. Split it.")


def _spread(length: int, piece: int) -> list[int]:
    return [max(length - piece, 0) * number // (PIECES - 1) for number in range(PIECES)]


def _has_silence_mark(stream: BinaryIO) -> bool:
    stream.seek(0)
    while chunk := stream.read(1 << 20):
        if any(SILENCE_MARK.match(chunk, offset) for offset in range(0, len(chunk), 512)):
            return True
    return False


def read_audio(path: Path, channel: int | None = None) -> tuple[NDArray[np.float32], int]:
    """All of a file's mono samples, and their rate."""
    with AudioFile(Path(path), channel) as audio:
        if audio.length:
            audio.check_fits_memory()
        return np.concatenate(list(audio.blocks())), audio.rate
