"""Names for a recording's sound, which outlast renaming, new tags and lossless compression."""

import hashlib
from pathlib import Path

from station.audio.files.reader import AudioFile


def source_id(path: Path, channel: int | None) -> str:
    """A hash of all the samples, and the channel."""
    with AudioFile(path, channel) as audio:
        digest = hashlib.sha256(f"{audio.rate} {audio.channels} ".encode())
        flat = True
        for frames in audio.frames():
            digest.update(frames.data)
            flat = flat and bool((frames == frames[0]).all())
        if flat:
            # A dead microphone's files are all alike, and each is still a time that was listened to.
            digest.update(f"{audio.metadata.start} {audio.metadata.serial}".encode())
        return f"{digest.hexdigest()[:24]}:{_heard(audio)}"


def stream_id(audio: AudioFile) -> str:
    """What calls' ids follow from: a hash of pieces from all through the sound, known before it is decoded."""
    return f"{hashlib.sha256(audio.pieces()).hexdigest()[:24]}:{_heard(audio)}"


def _heard(audio: AudioFile) -> int | str:
    return 1 if audio.channels == 1 else audio.channel or "mix"
