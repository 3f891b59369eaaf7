"""Audio files as mono samples, read in constant memory."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.audio.channels import Mixer
from station.audio.files.metadata import Metadata, read_metadata
from station.audio.files.riff import Run, read_wave
from station.audio.files.triggered import is_triggered, recorded_runs
from station.audio.files.uncompressed import Frames, Plain, Sndfile, is_uncompressed
from station.errors import StationError

if TYPE_CHECKING:
    from station.audio.files.compressed import Compressed

Samples = NDArray[np.float32]

MIN_RATE, MAX_RATE, MAX_CHANNELS = 8_000, 384_000, 1024
MAX_WHOLE_SAMPLES = 2**29  # 2 GiB as float32
LAST_PACKET_SAMPLES = 4096  # by which a sound file may fall short of its declared length
PIECES, PIECE_SAMPLES, PIECE_BYTES = 8, 1024, 4096
OGG_PAGE_BYTES = 1 << 16
KALEIDOSCOPE_HINT = "Convert it to WAV first, with Wildlife Acoustics' Kaleidoscope."


class Damaged(StationError):
    """Part of a recording is lost. It is raised once all the rest has been read."""


class AudioFile:
    """An open recording, to be read once. `channel` counts from 1; without one, the channels are mixed.

    `length` counts samples from start to end, with any stretches that were not recorded. Until the file has been read,
    it is what the header says, or None. `notes` gathers what a user should know about a file that could be read all
    the same. `observers` are shown all frames that are read, with their position. Any fault is a `StationError` that
    names the file.
    """

    def __init__(self, path: Path, channel: int | None = None) -> None:
        self.path = path
        self.channel = channel
        self.notes: list[str] = []
        self.observers: list[Callable[[int, Frames], None]] = []
        self.compressed: Compressed | None = None
        with ExitStack() as closing, self._named_faults():
            self._open(closing)
            self._closing = closing.pop_all()

    def _open(self, closing: ExitStack) -> None:
        status = self.path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise StationError("not a regular file.")
        if not status.st_size:
            raise StationError("the file is empty.")
        self._stream = closing.enter_context(self.path.open("rb", buffering=0))
        self._wave = read_wave(self._stream, status.st_size)
        self._decoder = decoder = self._open_decoder(closing)
        self.rate: int = decoder.rate
        self.channels: int = decoder.channels
        self.length: int | None = decoder.length
        self._measured = not self.compressed
        self.metadata: Metadata = read_metadata(self.path.name, self._wave.chunks, decoder.tags)
        if self.length == 0:
            raise StationError("the file holds no samples.")
        if not MIN_RATE <= self.rate <= MAX_RATE:
            raise StationError(f"its rate of {self.rate:,} Hz is outside 8 to 384 kHz. Resample it first.")
        if self.channels > MAX_CHANNELS:
            raise StationError(f"it has more than {MAX_CHANNELS:,} channels.")
        if self.channel and self.channel > self.channels:
            raise StationError(f"there is no channel {self.channel}; it has {self.channels}.")
        if self.metadata.time_expanded:
            raise StationError("it is time-expanded, so its pitch and times would be wrong. Restore its rate first.")

    def _open_decoder(self, closing: ExitStack) -> "Plain | Sndfile | Compressed":
        stream, wave = self._stream, self._wave
        if encoding := wave.encoding():
            if wave.unfinished:
                self.notes.append("its header has wrong sizes, as after a power cut. It is read to its real end.")
            length = wave.data_bytes // encoding.frame_bytes
            runs = [Run(0, wave.data_start, length)]
            if encoding[1:] == (1, "PCM_16", 2) and is_triggered(self.path.name, wave.text(b"ICMT")):
                runs, length = recorded_runs(stream, wave)
                if sum(run.length for run in runs) < length:
                    self.notes.append("it is a triggered recording. Only what it holds counts as listened to.")
            return Plain(stream, encoding, runs, length)
        stream.seek(0)
        head = stream.read(512)
        if (suffix := self.path.suffix.upper()[1:]) in ("WAC", "W4V"):
            raise StationError(f"{suffix} is not supported. {KALEIDOSCOPE_HINT}")
        if is_uncompressed(head, wave):
            if wave.unfinished:
                raise StationError("its header is unfinished. Convert it first, as in: ffmpeg -i FILE FILE.wav")
            with suppress(UnicodeDecodeError):
                return Sndfile(stream, closing)
        from station.audio.files.compressed import Compressed  # PyAV takes a tenth of a second to import.

        try:
            self.compressed = Compressed(stream, closing)
        except StationError as error:
            raise error if any(head) else StationError("its header is blank, so its format is unknown.") from None
        if self.compressed.lacks_start:
            self.notes.append("its beginning is missing, so its times count from the first sound that is left.")
        return self.compressed

    @contextmanager
    def _named_faults(self) -> Iterator[None]:
        try:
            yield
        except StationError as error:
            raise type(error)(f"{self.path}: {error}") from error
        except OSError as error:
            raise StationError(f"{self.path}: {error.strerror}.") from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._closing.__exit__(*exception)

    @property
    def seconds(self) -> float:
        """The duration, at the cost of decoding the file where no header can be trusted with it."""
        if not self._measured and not (self.length and self._declares_true_length()):
            self.length = _count(self.path)
        self._measured = True
        return (self.length or 0) / self.rate

    def _declares_true_length(self) -> bool:
        kind = self.compressed.kind if self.compressed else ""
        if kind == "mp3":
            with AudioFile(self.path) as again:
                return bool(again.compressed and again.compressed.is_as_long_as_declared())
        if kind == "ogg":  # Of files that were joined, each has its own serial number on its pages.
            with self._named_faults(), self.path.open("rb") as stream:
                first = stream.read(18)
                stream.seek(max(stream.seek(0, os.SEEK_END) - OGG_PAGE_BYTES, 0))
                return stream.read().rpartition(b"OggS")[2][10:14] == first[14:]
        return kind == "mov" or (kind == "flac" and bool(self._pieces()))

    def pieces(self) -> bytes:
        """The length, and short pieces from start to end: of the samples where those are exact, else of the file."""
        if pieces := self._pieces():
            return pieces
        with self._named_faults(), self.path.open("rb") as stream:
            size = stream.seek(0, os.SEEK_END)
            places = map(stream.seek, _spread(size, PIECE_BYTES))
            return b"%d " % size + b"".join(stream.read(PIECE_BYTES) for _ in places)

    def _pieces(self) -> bytes | None:
        """None also if the samples end before their declared length."""
        if not self.length or (self.compressed and self.compressed.kind != "flac"):
            return None
        if isinstance(self._decoder, Plain):
            length = self._wave.data_bytes // self._decoder.frame_bytes
            with self._named_faults():
                pieces = [
                    self._decoder.frames_at(self._wave.data_start, first, min(PIECE_SAMPLES, length))
                    for first in _spread(length, PIECE_SAMPLES)
                ]
            samples = np.concatenate(pieces)
            return b"%d " % length + (samples * np.float32(2**-15) if samples.dtype == np.int16 else samples).tobytes()
        with (
            suppress(soundfile.LibsndfileError, OSError),
            self.path.open("rb", buffering=0) as stream,
            _SoughtOnRequest(os.dup(stream.fileno())) as sound,
        ):
            places = map(sound.seek, _spread(sound.frames, PIECE_SAMPLES))
            return b"%d " % sound.frames + b"".join(sound.read(PIECE_SAMPLES, "float32").data for _ in places)
        return None

    def recorded(self, first: int = 0) -> Iterator[tuple[int, Frames]]:
        """Up to a second of frames at a time, with their position, from `first` or before it. Gaps are left out."""
        end = 0
        with self._named_faults():
            for position, frames in self._decoder.read(first):
                for observe in self.observers:
                    observe(position, frames)
                end = position + len(frames)
                yield position, frames
            if self.compressed and not first:
                self._check_end(self.compressed, end)

    def _check_end(self, decoder: "Compressed", end: int) -> None:
        declared, self.length, self._measured = decoder.length or 0, end, True
        if not end:
            raise StationError("it is damaged, and none of its sound can be decoded.")
        if decoder.damage is not None:
            later = "right" if decoder.is_timed else "estimated"
            raise Damaged(f"it is damaged at {decoder.damage / self.rate:.0f} s. Times after that are {later}.")
        # Frontier Labs' firmware 3.17 to 3.28 declares exactly twice the samples that it writes.
        is_short = (
            decoder.declares_length and end < declared - LAST_PACKET_SAMPLES * decoder.lossy and 2 * end != declared
        )
        if decoder.broke_off or (is_short and not decoder.lossy):
            raise Damaged(f"it is damaged or cut off after {end / self.rate:.1f} s.")
        if is_short:
            self.notes.append("it is shorter than it declares, and is read to its real end.")

    def frames(self) -> Iterator[tuple[int, Frames]]:
        """Like `recorded`, with silence in the gaps."""
        done = 0
        for position, frames in self.recorded():
            yield from self._silence(done, position)
            yield position, frames
            done = position + len(frames)
        yield from self._silence(done, self.length or 0)

    def _silence(self, start: int, end: int) -> Iterator[tuple[int, Frames]]:
        for position in range(start, end, self.rate):
            yield position, np.zeros((min(self.rate, end - position), self.channels), np.int16)

    def blocks(self, seconds: int = 10) -> Iterator[Samples]:
        """Mono samples with full scale at 1, of `seconds` each but for the last. Gaps are filled with silence."""
        return (block for _, block in self._mono(self.frames(), seconds))

    def recorded_blocks(self, seconds: int = 10, first: int = 0) -> Iterator[tuple[int, Samples]]:
        """Mono samples with their position. A block ends at a gap, and holds nothing that was not recorded."""
        return self._mono(self.recorded(first), seconds)

    def _mono(self, pieces: Iterable[tuple[int, Frames]], seconds: int) -> Iterator[tuple[int, Samples]]:
        mixer = Mixer(self.channels, self.rate) if self.channels > 1 and not self.channel else None
        block, start, filled = np.empty(seconds * self.rate, np.float32), 0, 0
        fault = None
        try:
            for position, frames in pieces:
                scale = np.float32(2**-15 if frames.dtype == np.int16 else 1)
                mono = mixer.mix(frames.astype(np.float32, copy=False)) if mixer else frames[:, (self.channel or 1) - 1]
                while len(mono):
                    if filled and (filled == len(block) or position != start + filled):
                        yield start, block[:filled]
                        block, filled = np.empty_like(block), 0
                    count = min(len(mono), len(block) - filled)
                    np.multiply(mono[:count], scale, out=block[filled : filled + count])
                    start, filled, position, mono = position - filled, filled + count, position + count, mono[count:]
        except StationError as error:
            fault = error
        if filled:
            yield start, block[:filled]
        if fault:
            raise fault

    def check_fits_memory(self) -> None:
        if self.seconds * self.rate > MAX_WHOLE_SAMPLES:
            limit = MAX_WHOLE_SAMPLES // self.rate // 60
            raise StationError(f"{self.path}: longer than the {limit} minutes that can be held in memory. Split it.")


class _SoughtOnRequest(soundfile.SoundFile):
    def seekable(self) -> bool:
        return False  # Otherwise soundfile seeks after each read too, which in a FLAC means decoding a frame.


def _count(path: Path) -> int | None:
    with AudioFile(path) as audio, suppress(Damaged):
        for _ in audio.recorded():
            pass
    return audio.length


def _spread(length: int, piece: int) -> list[int]:
    return [max(length - piece, 0) * number // (PIECES - 1) for number in range(PIECES)]


def read_audio(path: Path, channel: int | None = None) -> tuple[Samples, int]:
    """All of a file's mono samples, and their rate."""
    with AudioFile(Path(path), channel) as audio:
        if (audio.length or 0) > MAX_WHOLE_SAMPLES:
            audio.check_fits_memory()
        return np.concatenate(list(audio.blocks())), audio.rate


def read_stretches(
    path: Path, stretches: Sequence[tuple[float, float]], channel: int | None = None
) -> tuple[list[Samples], int]:
    """The mono samples of each (start, seconds), and their rate. Ask for all of a file's stretches at once.

    What was not recorded, is damaged or lies before the start is silence. A stretch ends early where the file does.
    """
    with AudioFile(Path(path), channel) as audio:
        edges = [(round(start * audio.rate), round((start + seconds) * audio.rate)) for start, seconds in stretches]
        sounds = [np.zeros(last - first, np.float32) for first, last in edges]
        waiting = sorted(range(len(edges)), key=edges.__getitem__)
        can_seek = not audio.compressed or audio.compressed.can_seek
        while waiting:
            count = max(sum(edges[index][0] <= 0 for index in waiting), 1) if can_seek else len(waiting)
            wanted, waiting = waiting[:count], waiting[count:]
            reached, goal = 0, max(edges[index][1] for index in wanted)
            with suppress(Damaged):
                for position, block in audio.recorded_blocks(1, max(edges[wanted[0]][0], 0)):
                    reached = position + len(block)
                    for index in wanted:
                        first, last = edges[index]
                        if (low := max(first, position)) < (high := min(last, reached)):
                            sounds[index][low - first : high - first] = block[low - position : high - position]
                    if reached >= goal:
                        break
            end = reached if audio.compressed else audio.length or 0
            for index in wanted:
                sounds[index] = sounds[index][: max(end - edges[index][0], 0)]
        return sounds, audio.rate
