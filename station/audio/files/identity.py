"""Names for a recording's sound, which outlast renaming, new tags and lossless compression."""

import hashlib
from contextlib import suppress
from pathlib import Path

from station.audio.files.reader import AudioFile, Damaged
from station.audio.files.uncompressed import Frames


class SourceHash:
    """Hashes a recording while it is read. Centres have stored these names, so they must never change."""

    def __init__(self, audio: AudioFile) -> None:
        self._audio = audio
        self._digest = hashlib.sha256(f"{audio.rate} {audio.channels} ".encode())
        # Lossy sound is known by its packets, since decoders differ in the last bit.
        self._packets = None
        if audio.compressed and audio.compressed.lossy:
            self._packets = audio.compressed.packets = hashlib.sha256()
        self._done, self._flat = 0, True
        audio.observers.append(self._add)

    def _add(self, position: int, frames: Frames) -> None:
        self._flat = self._flat and bool((frames == frames[0]).all())
        if not self._packets:
            self._add_silence(position)
            self._digest.update(frames.data)
            self._done = position + len(frames)

    def _add_silence(self, until: int) -> None:
        """A triggered recording gets the name of its expanded copy."""
        for position in range(self._done, until, 1 << 20):
            self._digest.update(bytes(2 * min(until - position, 1 << 20)))

    def name(self, damaged: bool = False) -> str:
        """HASH:CHANNEL, once the whole recording has been read."""
        if self._packets:
            self._digest.update(self._packets.digest())
        else:
            self._add_silence(self._audio.length or 0)
        if self._flat:
            # A dead microphone's files are all alike, and each is still a time that was listened to.
            self._digest.update(f"{self._audio.metadata.start} {self._audio.metadata.serial}".encode())
        return f"{'damaged-' * damaged}{self._digest.hexdigest()[:24]}:{_heard(self._audio)}"


def source_id(path: Path, channel: int | None = None) -> str:
    with AudioFile(path, channel) as audio:
        source = SourceHash(audio)
        with suppress(Damaged):
            for _ in audio.recorded():
                pass
            return source.name()
        return source.name(damaged=True)


def stream_id(audio: AudioFile) -> str:
    """What calls' ids follow from: a hash of pieces from all through the sound, known before it is decoded."""
    return f"{hashlib.sha256(audio.pieces()).hexdigest()[:24]}:{_heard(audio)}"


def _heard(audio: AudioFile) -> int | str:
    return 1 if audio.channels == 1 else audio.channel or "mix"
