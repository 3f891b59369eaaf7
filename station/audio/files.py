"""Audio files as mono samples, read in constant memory."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Self

import numpy as np
import soundfile
from numpy.typing import NDArray

from station.audio.channels import Mixer
from station.errors import StationError

READABLE = {".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc"}
BLOCK_SECONDS = 10


def find_audio(folder: Path) -> list[Path]:
    return sorted(p for p in folder.rglob("*") if p.suffix.lower() in READABLE and not p.name.startswith("."))


class _Stream(soundfile.SoundFile):
    def seekable(self) -> bool:
        # soundfile seeks after each read of a seekable file, which costs an MP3 decoder its bit reservoir.
        return False


class AudioFile:
    """An open recording. `channel` counts from 1; without one, the channels are mixed."""

    def __init__(self, path: Path, channel: int | None = None) -> None:
        try:
            self._sound = _Stream(os.fsencode(path))
        except soundfile.LibsndfileError as error:
            raise StationError(f"{path}: cannot be read as audio ({error.error_string})") from error
        self.channel = channel
        self.rate: int = self._sound.samplerate
        self.channels: int = self._sound.channels
        self.seconds: float = self._sound.frames / self.rate

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._sound.close()

    def blocks(self) -> Iterator[NDArray[np.float32]]:
        mixer = Mixer(self.channels, self.rate)
        while len(frames := self._sound.read(BLOCK_SECONDS * self.rate, "float32", always_2d=True)):
            if self.channel or self.channels == 1:
                yield np.ascontiguousarray(frames[:, (self.channel or 1) - 1])
            else:
                yield np.concatenate([mixer.mix(frames[i : i + self.rate]) for i in range(0, len(frames), self.rate)])


def read_audio(path: Path, channel: int | None = None) -> tuple[NDArray[np.float32], int]:
    """All of a file's mono samples, and their rate."""
    with AudioFile(Path(path), channel) as audio:
        return np.concatenate(list(audio.blocks())), audio.rate
