"""`station.analyse`: a recording's calls and clips in one line, for notebooks and scripts."""

import logging
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import ArrayLike

from station.audio.files.clock import Clock, parse_zone, start_time
from station.audio.files.reader import MAX_RATE, MIN_RATE, AudioFile
from station.detect.detector import Detector
from station.detect.model import Model
from station.errors import StationError
from station.protocol.records import Call, Clip, Detection
from station.replay.listen import detect
from station.replay.settings import Context, ready_model

log = logging.getLogger(__name__)


class Found(NamedTuple):
    """`pandas.DataFrame` takes either list as it is."""

    calls: list[Call]
    clips: list[Clip]


def analyse(
    sound: str | os.PathLike[str] | ArrayLike,
    rate: int | None = None,
    *,
    model: Model | str | os.PathLike[str] | None = None,
    species: str | Collection[str] | None = None,
    channel: int | None = None,
    timezone: str | None = None,
) -> Found:
    """The calls and clips in an audio file, or in mono samples at `rate` Hz. Raises `StationError`.

    The other arguments mean what `station replay`'s options do. `time` is UTC text, or None where it is not known.
    """
    if not isinstance(model, Model):
        model = Model.load(Path(model)) if model else ready_model(None)
    species = [species] if isinstance(species, str) else species
    if isinstance(sound, str | os.PathLike):
        if rate:
            raise StationError("A file gives its own rate. Leave out rate=.")
        with AudioFile(Path(sound).expanduser(), channel) as audio:
            start, doubt = start_time(audio.path, audio.metadata, Clock(parse_zone(timezone) if timezone else None))
            found = _sorted_out((item for batch in detect(audio, model, species) for item in batch), start)
        # Without a zone or a time in the file, it is no surprise that there is no time.
        doubt = doubt and doubt.replace("--timezone", "timezone=") if timezone or audio.metadata.start else None
        for note in filter(None, [*audio.notes, doubt]):
            log.warning("%s: %s", sound, note)
        return found
    if not rate or not MIN_RATE <= rate <= MAX_RATE or rate % 1:
        raise StationError(f"Samples need their rate, from {MIN_RATE} to {MAX_RATE} Hz, as in rate=48000.")
    if channel or timezone:
        raise StationError("channel= and timezone= are for files, not for samples.")
    samples = np.ascontiguousarray(sound)
    detector = Detector(model, int(rate), species=species, stream=f"{crc32(samples.data)} {len(samples)}")
    return _sorted_out(detector.feed(samples) + detector.flush(), None)


def _sorted_out(detections: Iterable[Detection], start: datetime | None) -> Found:
    timed = [replace(item, time=Context(start).time(item.start)) for item in detections]
    return Found([item for item in timed if isinstance(item, Call)], [item for item in timed if isinstance(item, Clip)])
