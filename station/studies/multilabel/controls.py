"""Controls, by which a reader can tell a poor score on frogs from a fault in the study."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from station.features.spectrograms import RATE
from station.studies.multilabel.mixtures import Clips
from station.studies.multilabel.relevance import predict_fold
from station.training.data.clips import band_power
from station.training.evaluation.metrics import Bootstrap, multi_label_scores
from station.training.report import Row

# Each planted sound: its pitch in Hz, and the seconds from one note to the next.
PLANTED = ((450, 1.1), (3300, 0.6), (6000, 1.7))
PLANTED_DB = 10
NOTE_SECONDS = 0.3
CLASSIFIERS = ("kNN", "LogReg")

Describe = Callable[[NDArray[np.float32]], NDArray[np.float32]]


def with_planted_sounds(clips: Clips, seed: int) -> Clips:
    """The same clips and folds, labelled instead by which of three loud synthetic whistles were added to each."""
    rng = np.random.default_rng(seed)
    truth = rng.random((len(clips.samples), len(PLANTED))) < clips.truth.mean()
    samples, time = clips.samples.copy(), np.arange(clips.samples.shape[1]) / RATE
    for sound, planted in zip(samples, truth, strict=True):
        amplitude = np.sqrt(2 * np.percentile(band_power(sound, RATE), 98) * 10 ** (PLANTED_DB / 10))
        for hz, period in np.compress(planted, PLANTED, axis=0):
            into_note = np.minimum((time + rng.uniform(0, period)) % period / NOTE_SECONDS, 1)
            sound += amplitude * np.sin(np.pi * into_note) ** 2 * np.sin(2 * np.pi * hz * rng.normal(1, 0.03) * time)
    return replace(clips, samples=samples, truth=truth, unsure=np.zeros_like(truth))


def split_by_clip(clips: Clips, seed: int) -> Clips:
    """As in the paper: clips are dealt into folds at random, so that a recording can be on both sides."""
    return replace(clips, folds=np.random.default_rng(seed).permutation(clips.folds))


def control_rows(clips: Clips, describers: Mapping[str, Describe], quick: bool, seed: int) -> list[Row]:
    """The Hamming loss of each kind of features on each task, beside that of giving no label."""
    rows: list[Row] = []
    planted = with_planted_sounds(clips, seed)
    bootstrap = Bootstrap(clips.groups, seed=seed)
    for name, describe in describers.items():
        frogs = describe(clips.samples)
        tasks = {
            "Planted whistles, split by group": (planted, describe(planted.samples)),
            "Frogs, split by clip": (split_by_clip(clips, seed), frogs),
            "Frogs, split by group": (clips, frogs),
        }
        for title, (task, features) in tasks.items():
            said = {classifier: _predict(classifier, features, task, quick) for classifier in CLASSIFIERS}
            said["No label"] = np.zeros_like(task.truth)
            losses = {
                method: multi_label_scores(task.truth, answers, bootstrap, task.unsure)["Hamming loss"]
                for method, answers in said.items()
            }
            rows.append({"Features": name, "Task": title, **losses})
    return rows


def _predict(classifier: str, features: NDArray[np.float32], clips: Clips, quick: bool) -> NDArray[np.bool_]:
    folds, said = np.unique(clips.folds), np.zeros_like(clips.truth)
    outcomes = Parallel(n_jobs=-1)(
        delayed(predict_fold)(classifier, features, clips.truth, clips.unsure, clips.folds, fold, quick)
        for fold in folds
    )
    for fold, outcome in zip(folds, outcomes, strict=True):
        said[clips.folds == fold] = outcome.said
    return said
