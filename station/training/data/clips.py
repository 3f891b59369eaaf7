"""Recordings cut into the station's 10 s clips, with what each holds according to the labels."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from station.audio.files.reader import AudioFile
from station.audio.resample import resample
from station.errors import StationError
from station.features.spectrograms import decibels, short_time_power
from station.protocol.records import CLIP_SECONDS
from station.training.data.dataset import Recording

log = logging.getLogger(__name__)

CALL_BAND_HZ = (400, 5000)


@dataclass(frozen=True, eq=False)
class Excerpt:
    recording: Recording
    start: float
    end: float
    labels: frozenset[str]
    unsure: frozenset[str]

    @property
    def is_background(self) -> bool:
        return not self.labels and not self.unsure


def excerpt(recording: Recording, start: float, end: float) -> Excerpt:
    """A label is unsure where only a sliver of its span falls inside, or where a file's label meets its short tail."""
    spans = recording.spans or ()
    untimed = set(recording.labels) - {span.label for span in spans}
    heard = set(untimed) if start == 0 or end - start >= CLIP_SECONDS / 2 else set()
    is_unchecked = any(first < end and last > start for first, last in recording.unchecked)
    touched = set(recording.may_hold if is_unchecked else ())
    for span in spans:
        if span.start < end and (span.end > start or span.start >= start):
            touched.add(span.label)
            if min(span.end, end) - max(span.start, start) >= min((span.end - span.start) / 2, 0.5):
                heard.add(span.label)
    return Excerpt(recording, start, end, frozenset(heard), frozenset({*recording.unsure, *untimed, *touched} - heard))


def cut(recordings: Iterable[Recording]) -> list[Excerpt]:
    """Every clip of at least 5 s, and the whole of a shorter recording."""
    return [
        excerpt(recording, start, min(start + CLIP_SECONDS, recording.seconds))
        for recording in recordings
        for start in range(0, max(1, math.floor(recording.seconds - CLIP_SECONDS / 2) + 1), CLIP_SECONDS)
    ]


def read(excerpts: Iterable[Excerpt], rate: int) -> Iterator[tuple[Excerpt, NDArray[np.float32]]]:
    """Each distinct excerpt with its samples, going once through each file."""
    wanted: dict[Recording, dict[float, dict[Excerpt, None]]] = defaultdict(lambda: defaultdict(dict))
    for item in excerpts:
        wanted[item.recording][item.start][item] = None
    for recording, starts in wanted.items():
        with AudioFile(recording.path, recording.channel) as audio:
            for index, block in enumerate(audio.blocks()):
                for item in starts.pop(index * CLIP_SECONDS, ()):
                    yield item, resample(block, audio.rate, rate)
                if not starts:
                    break
        if starts:
            raise StationError(
                f"{recording.path}: the sound ends before {min(starts):g} s, sooner than its header says."
            )


def as_decisions(sets: Iterable[Iterable[str]], labels: Sequence[str]) -> NDArray[np.bool_]:
    """Sets of labels as a table [items, labels]."""
    return np.array([[label in held for label in labels] for held in sets], bool).reshape(-1, len(labels))


def comparable_labels(recordings: Sequence[Recording], groups: int) -> list[str]:
    """The labels that enough groups hold to be trained on some and tested on others."""
    holders = defaultdict(set)
    for recording in recordings:
        for label in recording.labels:
            holders[label].add(recording.group)
    labels = sorted(label for label in holders if len(holders[label]) >= groups)
    if len(labels) < 2:
        raise StationError(
            f"A study needs two labels that each come from {groups} or more groups (recordists or sites), "
            f"and there are {len(labels)}. Add recordings from other groups."
        )
    if rare := sorted(set(holders) - set(labels)):
        log.warning("Left out, as fewer than %d groups hold them: %s", groups, ", ".join(rare))
    return labels


def band_power(samples: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
    """Power in the call band, each 10 ms."""
    size = rate // 50
    low, high = (hz * size // rate for hz in CALL_BAND_HZ)
    # A Hamming window spreads a sine's squared amplitude over 1.36 bins, and its power is half of that.
    return short_time_power(samples, size, rate // 100, size)[:, low:high].sum(axis=1) / (2 * 1.36)


def at_level(samples: NDArray[np.float32], rate: int, level_db: float, percentile: float = 98) -> NDArray[np.float32]:
    """A full clip, looped if need be, scaled so that this percentile of its call-band power has the given level."""
    samples = np.resize(samples, CLIP_SECONDS * rate)
    return samples * np.float32(
        10 ** ((level_db - np.percentile(decibels(band_power(samples, rate)), percentile)) / 20)
    )
