"""One method with its settings, trained on patterns and asked to name sounds."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.studies.temporal.hmm import MarkovClassifier
from station.studies.temporal.rnn import RecurrentClassifier
from station.studies.temporal.var import AutoregressiveClassifier
from station.training.recipes.framewise.methods import FRAME_METHODS, FrameClassifier
from station.training.recipes.framewise.sounds import Classes, Frames, Selection, Sound, vote

METHODS = (*FRAME_METHODS, "HMM-F", "HMM-ROI", "HMM-SW", "RNN", "VAR")
WITH_CLASSIFIER = (*FRAME_METHODS, "VAR")
WITH_WINDOW = ("SW", "RSW", "HMM-SW", "RNN")


class Trial(NamedTuple):
    method: str
    features: int
    window: int = 1
    classifier: str = ""


class ReceiptScheduler(NamedTuple):
    """A class for each sound, and how many frames a decision rested on: for VAR, its order."""

    votes: Classes
    frames: int


def fit(
    trial: Trial, sequences: Sequence[Frames], classes: Sequence[Classes], most: int, seed: int = 0
) -> Callable[[Sequence[Frames]], list[Classes]]:
    """A function from sequences to the classes of their frames or segments. `most` caps each class's examples."""
    training = sequences, classes, most, seed
    if trial.method in FRAME_METHODS:
        return FrameClassifier.fit(trial.method, trial.window, trial.classifier, *training)
    if trial.method == "RNN":
        return RecurrentClassifier.fit(trial.window, *training)
    if trial.method == "VAR":
        return AutoregressiveClassifier.fit(trial.classifier, *training)
    return MarkovClassifier.fit(trial.method, trial.window, *training)


def answer(
    trial: Trial,
    patterns: Sequence[Sound],
    separable: NDArray[np.float64],
    sounds: Sequence[Sound],
    most: int,
    seed: int,
) -> ReceiptScheduler:
    select = Selection.fit(patterns, separable, trial.features)
    classify = fit(trial, [select(s.frames) for s in patterns], [s.classes for s in patterns], most, seed)
    votes = np.array([vote(classes) for classes in classify([select(sound.frames) for sound in sounds])])
    if isinstance(classify, AutoregressiveClassifier):
        return ReceiptScheduler(votes, classify.order)
    return ReceiptScheduler(votes, classify.length if isinstance(classify, MarkovClassifier) else trial.window)
