"""The frame-based methods: NTA, LIQR, SW and RSW. Each gives every frame a class."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sklearn
from numpy.lib.stride_tricks import sliding_window_view

from station.training.recipes.framewise.classifiers import fit_classifier
from station.training.recipes.framewise.sounds import NOISE, Classes, Frames, balanced_sample

FRAME_METHODS = ("NTA", "LIQR", "SW", "RSW")
LIQR_FRAMES = 10
# The quartiles of ten sorted values lie at positions 2.25 and 6.75.
IQR_WEIGHTS = np.array([0, 0, -0.75, -0.25, 0, 0, 0.25, 0.75, 0, 0], np.float32)


def neighbours(frames: Frames, window: int) -> Frames:
    """[frames, window, features], centred on each frame. An even window reaches one frame further back than ahead."""
    padded = np.pad(frames, ((window // 2, (window - 1) // 2), (0, 0)), "edge")
    return sliding_window_view(padded, window, axis=0).transpose(0, 2, 1)


def construct(method: str, frames: Frames, window: int) -> Frames:
    """What the classifier sees of each frame, apart from RSW's earlier classes."""
    if method == "LIQR":
        ordered = np.sort(neighbours(frames, LIQR_FRAMES).mT.copy())
        return np.hstack([frames, ordered @ IQR_WEIGHTS])
    return neighbours(frames, window).reshape(len(frames), -1)


def padded_batch(sequences: Sequence[Frames]) -> Frames:
    """[time, sequences, features], with zeros after the end of the shorter ones."""
    longest = max(map(len, sequences))
    return np.stack([np.pad(frames, ((0, longest - len(frames)), (0, 0))) for frames in sequences], axis=1)


@dataclass(frozen=True)
class FrameClassifier:
    """RSW also sees the classes of the last `window // 2` frames, each as its row of `codes`."""

    method: str
    window: int
    estimator: Any
    codes: Frames

    @property
    def memory(self) -> int:
        return self.window // 2 if self.method == "RSW" else 0

    @classmethod
    def fit(
        cls,
        method: str,
        window: int,
        classifier: str,
        sequences: Sequence[Frames],
        classes: Sequence[Classes],
        most: int,
        seed: int = 0,
    ) -> "FrameClassifier":
        """From up to `most` frames of each class. RSW learns from the true earlier classes."""
        targets = np.concatenate(classes)
        chosen = np.zeros(len(targets), bool)
        chosen[balanced_sample(targets, most, seed)] = True
        codes = np.eye(targets.max() + 1, dtype=np.float32)[:, 1:]  # Noise is all zeros.
        memory = window // 2 if method == "RSW" else 0
        values = []
        for frames, kinds, rows in zip(
            sequences, classes, np.split(chosen, np.cumsum([len(kinds) for kinds in classes])[:-1]), strict=True
        ):
            earlier = sliding_window_view(np.pad(kinds, (memory, 0), constant_values=NOISE), memory + 1)[rows, :-1]
            past = codes[earlier].reshape(len(earlier), memory * codes.shape[1])
            values.append(np.hstack([construct(method, frames, window)[rows], past]))
        return cls(method, window, fit_classifier(classifier, np.concatenate(values), targets[chosen]), codes)

    def __call__(self, sequences: Sequence[Frames]) -> list[Classes]:
        values = [construct(self.method, frames, self.window) for frames in sequences]
        with sklearn.config_context(assume_finite=True):
            if not self.memory:
                return [self.estimator.predict(rows) for rows in values]
            # All sequences step together, as a call to `predict` costs far more than a row does.
            batch = padded_batch(values)
            found = np.full((self.memory + len(batch), len(values)), NOISE)
            for time, rows in enumerate(batch):
                past = self.codes[found[time : time + self.memory].T].reshape(len(rows), -1)
                found[time + self.memory] = self.estimator.predict(np.hstack([rows, past]))
        return [found[self.memory : self.memory + len(rows), index] for index, rows in enumerate(values)]
