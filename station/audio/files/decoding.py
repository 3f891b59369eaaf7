"""Opens a file with libsndfile, round the ways in which it would stop early without a word."""

import os
import re
import shutil
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.audio.files.riff import Wave
from station.errors import StationError

UNKNOWN_LENGTH = 2**63 - 1
FFMPEG_HINT = "Convert it first, as in: ffmpeg -i FILE FILE.wav"
KALEIDOSCOPE_HINT = "Convert it to WAV first, with Wildlife Acoustics' Kaleidoscope."
MPEG_SYNC = re.compile(rb"\xff[\xe2-\xe7\xf2-\xf7\xfa-\xff]")


class Sound(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after each read of a seekable file, which costs an MP3 decoder its bit reservoir.
        return False


def open_sound(path: Path, stream: BinaryIO, wave: Wave, closing: ExitStack) -> tuple[Sound, BinaryIO]:
    """The decoder, and the unbuffered stream that it draws on. The content decides the format, not the extension."""
    try:
        if wave.unfinished:
            if not (encoding := wave.encoding()):
                raise StationError(f"{path}: its header is unfinished, and its encoding needs one. {FFMPEG_HINT}")
            rate, channels, subtype, _ = encoding
            stream = closing.enter_context(_piped(path, stream, wave.data_start))
            sound = Sound(os.dup(stream.fileno()), "r", rate, channels, subtype, "LITTLE", "RAW")
        elif (start := _mpeg_start(path, stream)) is not None:
            # Given a file's size, libsndfile guesses an MP3's length from its first frame and reads no further.
            stream = closing.enter_context(_piped(path, stream, start))
            sound = Sound(os.dup(stream.fileno()))
        else:
            stream.seek(0)
            sound = Sound(os.dup(stream.fileno()))
    except soundfile.LibsndfileError as error:
        raise StationError(f"{path}: {_why_unreadable(path, error)}") from error
    return closing.enter_context(sound), stream


def read_24_bits(path: Path, wave: Wave, buffer: NDArray[np.float32]) -> Iterator[int]:
    """Fill `buffer` again and again, and say with how many frames. libsndfile takes several times as long over this."""
    frame_bytes = 3 * buffer.shape[1]
    raw = np.zeros(1 + 3 * buffer.size, np.uint8)
    # Each sample with the byte before it, which the shift drops again.
    words: NDArray[np.int32] = np.ndarray(buffer.size, "<i4", raw, strides=(3,))
    left = wave.data_bytes
    with path.open("rb") as stream:
        stream.seek(wave.data_start)
        while read := stream.readinto(raw[1 : 1 + left].data) // frame_bytes:
            np.multiply(words.copy() >> 8, 2**-23, out=buffer.reshape(-1), dtype=np.float32)
            left -= read * frame_bytes
            yield read


def _mpeg_start(path: Path, stream: BinaryIO) -> int | None:
    """Where the first frame of an MP3 lies, past any tags and padding."""
    offset = 0
    stream.seek(0)
    while (head := stream.read(10)).startswith(b"ID3"):
        offset = stream.seek(sum(byte << 7 * place for place, byte in enumerate(reversed(head[6:]))), os.SEEK_CUR)
    if head.startswith((b"RIFF", b"RF64", b"riff", b"fLaC", b"OggS", b"FORM")) or head[4:8] == b"ftyp":
        return None
    stream.seek(offset)
    search = MPEG_SYNC.search if offset or path.suffix.lower() == ".mp3" else MPEG_SYNC.match
    sync = search(stream.read(1 << 16))
    return offset + sync.start() if sync else None


@contextmanager
def _piped(path: Path, stream: BinaryIO, start: int) -> Iterator[BinaryIO]:
    """The bytes from `start` on. libsndfile reads a pipe until it ends, whatever a header says."""
    reading, writing = os.pipe()
    faults: list[OSError] = []

    def pour() -> None:
        with suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            try:
                stream.seek(start)
                shutil.copyfileobj(stream, pipe)
            except BrokenPipeError:
                raise
            except OSError as error:
                faults.append(error)

    thread = threading.Thread(target=pour, daemon=True)
    thread.start()
    try:
        with os.fdopen(reading, "rb", buffering=0) as pipe:
            yield pipe
    finally:
        thread.join()
    if faults:
        raise StationError(f"{path}: {faults[0].strerror}.")


def _why_unreadable(path: Path, error: soundfile.LibsndfileError) -> str:
    with path.open("rb") as stream:
        head = stream.read(512)
    suffix = path.suffix.lower()
    if suffix in (".wac", ".w4v"):
        return f"{suffix[1:].upper()} is not supported. {KALEIDOSCOPE_HINT}"
    if head[4:8] == b"ftyp":
        return f"M4A is not supported. {FFMPEG_HINT}"
    if suffix in (".m4a", ".aac", ".wma", ".amr"):
        return f"{suffix[1:].upper()} is not supported. {FFMPEG_HINT}"
    if not any(head):
        return "its header is blank, so its rate and format are unknown."
    if head.startswith((b"RIFF", b"RF64", b"fLaC", b"OggS", b"FORM")):
        return f"its header is damaged, or its encoding is not supported ({error.error_string.rstrip('.')})."
    return "not WAV, FLAC, Ogg, MP3 or AIFF audio."
