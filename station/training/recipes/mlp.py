"""The recipe `mlp`: the paper's three-frame sliding window under a scikit-learn perceptron. It needs no PyTorch."""

import numpy as np
from numpy.typing import NDArray
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from tqdm import trange

from station.detect.bundle import FRAME_FILE
from station.features import columns
from station.training.recipes.export import describe, sklearn_frame_model
from station.training.recipes.framewise.methods import construct
from station.training.recipes.job import Job, Trained
from station.training.synthesis.scenes import SceneGenerator

WINDOW = 3
# Every column that does not change with gain.
INPUTS = [*range(columns.POWER_CENTROID, columns.ENVELOPE), *range(columns.RELATIVE_POWER, columns.COLUMNS)]
_STEPS, _SCENES_A_STEP = 75, 100
_BEST_FRAMES = 25


def fit(job: Job) -> Trained:
    labels = job.sources.labels
    frame = sklearn_frame_model(fit_classifier(job), INPUTS, WINDOW, range(len(labels)))
    return Trained(describe(labels, job.sources.features, WINDOW, _BEST_FRAMES), {FRAME_FILE: frame})


def fit_classifier(job: Job) -> Pipeline:
    """Each step is one pass over fresh scenes, so memory does not grow with the training."""
    scenes = SceneGenerator(job.sources, job.seed)
    rng = np.random.default_rng(job.seed)
    scaler = StandardScaler()
    network = MLPClassifier((128, 64), alpha=1e-2, batch_size=256, learning_rate_init=1e-3, random_state=job.seed)
    steps, late = job.steps or _STEPS, []
    for step in trange(steps, desc="training", unit=" steps", disable=None):
        batches = [_examples(scenes, step * _SCENES_A_STEP + number, rng) for number in range(_SCENES_A_STEP)]
        windows, targets = map(np.concatenate, zip(*batches, strict=True))
        if not step:
            scaler.fit(windows)
        network.partial_fit(scaler.transform(windows), targets, classes=range(targets.shape[1]))
        if step >= 2 * steps // 3:
            late.append([weights.copy() for weights in network.coefs_ + network.intercepts_])
    # The learning rate never falls, so the last weights jitter. Their mean does not.
    for weights, history in zip(network.coefs_ + network.intercepts_, zip(*late, strict=True), strict=True):
        weights[:] = np.mean(history, axis=0)
    return make_pipeline(scaler, network)


def _examples(
    scenes: SceneGenerator, number: int, rng: np.random.Generator
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """A frame is taken as often as its least certain label allows."""
    rows, targets, weights, _ = scenes.scene(number)
    taken = rng.random(len(rows)) < weights.min(axis=1) * np.where(targets.any(axis=1), 1, 0.6)
    windows = construct("SW", rows[:, INPUTS], WINDOW)
    # The last column, for "no call", makes even one species a problem with several labels to scikit-learn.
    return windows[taken], np.column_stack([targets > 0, ~targets.any(axis=1)])[taken]
