"""Clips as MPEG-7 frames with a class each, and the choice of patterns and features among them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.distance import jensenshannon

from station.detect.votes import CLIP_FRAMES
from station.features.columns import FEATURE_NAMES, FeatureSettings
from station.features.extractor import extract
from station.training.data.dataset import Recording
from station.training.data.sources import Source

Frames = NDArray[np.float32]
Classes = NDArray[np.intp]

NOISE = 0
"""The class of silence and noise. Label i is class i + 1."""


@dataclass(frozen=True, eq=False)
class Sound:
    """A clip of one label, or of background. `frames` is [frames, 18], and `kind` is the class of its calls.

    `contrast` is how far those stand above the quiet frames in their band, in dB.
    """

    frames: Frames
    classes: Classes
    kind: int
    contrast: float
    recording: Recording


def runs(mask: NDArray[np.bool_]) -> list[slice]:
    return [where for (where,) in ndimage.find_objects(ndimage.label(mask)[0])]


def sounds_of(source: Source, labels: Sequence[str], settings: FeatureSettings) -> Iterator[Sound]:
    """The clips of a background, or those in which one of the labels calls alone. Its calls are the paper's ROIs."""
    if len(source.recording.labels) > 1 and source.picks and not source.recording.spans:
        return  # Nothing says which label made which sound.
    frames = extract(source.samples, settings)[:, : len(FEATURE_NAMES)]
    for first in range(0, len(frames), CLIP_FRAMES):
        clip = slice(first, first + CLIP_FRAMES)
        calling = [label for label, picks in source.picks.items() if picks.calling[clip].any()]
        if not source.picks:
            yield Sound(frames[clip].copy(), np.full(len(frames[clip]), NOISE), NOISE, 0, source.recording)
        elif len(calling) == 1 and calling[0] in labels:
            kind, picks = labels.index(calling[0]) + 1, source.picks[calling[0]]
            contrast = np.median(picks.level[clip][picks.calling[clip]]) - np.percentile(picks.level[clip], 10)
            yield Sound(frames[clip].copy(), picks.calling[clip] * kind, kind, float(contrast), source.recording)


def cleanest(sounds: Sequence[Sound], count: int = 3) -> list[Sound]:
    """Instance selection without a listener: each class's clips of highest contrast, with no unsure label if it can."""
    ordered = sorted(sounds, key=lambda sound: (sound.kind, bool(sound.recording.unsure), -sound.contrast))
    return [sound for _, kin in itertools.groupby(ordered, lambda sound: sound.kind) for sound in list(kin)[:count]]


def balanced_sample(classes: Classes, most: int, seed: int) -> NDArray[np.intp]:
    """The indices of up to `most` items of each class."""
    rng = np.random.default_rng(seed)
    return np.concatenate([rng.permutation(np.flatnonzero(classes == kind))[:most] for kind in np.unique(classes)])


def separability(values: Frames, classes: Classes, bins: int = 32) -> float:
    """Geometric mean of the Jensen-Shannon distances between all pairs of classes.

    0 means that some pair overlaps fully, 1 that no pair overlaps. Luque et al. 2018, eq. 3. The densities are
    histograms over bins of equal mass, so the index does not depend on the feature's unit.
    """
    edges = np.unique(np.quantile(values, np.arange(1, bins) / bins, method="lower"))
    cells = np.searchsorted(edges, values)
    densities = [np.bincount(cells[classes == kind], minlength=bins) for kind in np.unique(classes)]
    distances = [jensenshannon(first, second, base=2) for first, second in itertools.combinations(densities, 2)]
    return float(np.prod(np.nan_to_num(distances) ** (1 / len(distances))))


def separabilities(patterns: Sequence[Sound], seed: int = 0) -> NDArray[np.float64]:
    classes = np.concatenate([sound.classes for sound in patterns])
    rows = balanced_sample(classes, 2000, seed)
    frames = np.concatenate([sound.frames for sound in patterns])[rows]
    return np.array([separability(values, classes[rows]) for values in frames.T])


@dataclass(frozen=True)
class Selection:
    """Columns of the frames, most separable first, each brought to mean 0 and deviation 1 on the patterns."""

    columns: list[int]
    mean: Frames
    scale: Frames

    @classmethod
    def fit(cls, patterns: Sequence[Sound], separable: NDArray[np.float64], count: int) -> "Selection":
        columns = np.argsort(-separable, kind="stable")[:count].tolist()
        frames = np.concatenate([sound.frames[:, columns] for sound in patterns])
        spread = frames.std(axis=0)
        return cls(columns, frames.mean(axis=0), np.where(spread > 1e-6, spread, np.float32(1)))

    def __call__(self, frames: Frames) -> Frames:
        return (frames[:, self.columns] - self.mean) / self.scale


def vote(classes: Classes) -> int:
    """The class that most frames or segments have, noise aside. NOISE only if all are noise."""
    tally = np.bincount(classes, minlength=1)
    tally[NOISE] = 0
    return int(tally.argmax())
