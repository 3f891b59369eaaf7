"""Vector autoregression: a segment is described by the matrices that predict each frame from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import softmax

from station.studies.temporal.hmm import mean_region_length
from station.training.recipes.framewise.classifiers import fit_classifier
from station.training.recipes.framewise.sounds import NOISE, Classes, Frames, balanced_sample, runs

HIGHEST_ORDER = 10
SHORTEST_SEGMENT, LONGEST_SEGMENT = 30, 100
MOST_REGIONS = 40


def _lagged(segments: Frames, order: int) -> NDArray[np.float64]:
    """The normal equations for predicting each frame from `order` before it and a constant.

    Returns the products [segments, columns, columns] of the lags, nearest first, followed by the frame itself.
    """
    length = segments.shape[1]
    lags = [*range(1, order + 1), 0]
    values = np.concatenate([segments[:, order - lag : length - lag] for lag in lags], axis=2, dtype=float)
    values -= values.mean(axis=1, keepdims=True)
    return values.mT @ values


def fit_var(segments: Frames, order: int) -> NDArray[np.floating]:
    """A [segments, order, to, from] by least squares, from segments [segments, frames, features] of unit scale.

    A ridge worth one frame keeps the answer defined where a segment has fewer frames than coefficients.
    """
    count, _, features = segments.shape
    products, past = _lagged(segments, order), order * features
    weights = np.linalg.solve(products[:, :past, :past] + np.eye(past), products[:, :past, past:])
    return weights.reshape(count, order, features, features).mT


def weighted_order(frames: Frames) -> float:
    """The mean of the orders 1 to 10 under their Akaike weights, exp(-AIC / 2), all fitted to the same frames."""
    count, features = len(frames) - HIGHEST_ORDER, frames.shape[1]
    (products,) = _lagged(frames[None], HIGHEST_ORDER) / count
    # In the Cholesky factor's last rows, the columns after the first few lags hold what those lags leave unexplained.
    factor = np.linalg.cholesky(products + 1e-4 * np.eye(len(products)))[-features:]
    orders = np.arange(1, HIGHEST_ORDER + 1)
    residuals = [factor[:, order * features :] for order in orders]
    criteria = count * np.array([np.linalg.slogdet(r @ r.T)[1] for r in residuals]) + 2 * orders * features**2
    return float(softmax(-criteria / 2) @ orders)


def choose_order(sequences: Sequence[Frames], classes: Sequence[Classes], seed: int = 0) -> int:
    """The mean weighted order of the regions of interest, each widened to three frames for every coefficient."""
    needed = 3 * HIGHEST_ORDER * sequences[0].shape[1] + HIGHEST_ORDER
    regions = []
    for frames, kinds in zip(sequences, classes, strict=True):
        for run in runs(kinds != NOISE) if len(frames) >= needed else ():
            length = max(needed, run.stop - run.start)
            first = np.clip((run.start + run.stop - length) // 2, 0, len(frames) - length)
            regions.append(frames[first : first + length])
    chosen = np.random.default_rng(seed).permutation(len(regions))[:MOST_REGIONS]
    return round(np.mean([weighted_order(regions[index]) for index in chosen] or [1]))


def cut_segments(values: NDArray, length: int, step: int) -> NDArray:
    """[segments, length, ...]. A sequence shorter than one segment is looped."""
    if len(values) < length:
        values = np.resize(values, (length, *values.shape[1:]))
    return np.moveaxis(sliding_window_view(values, length, axis=0)[::step], -1, 1)


def coefficients(segments: Frames, order: int) -> Frames:
    return fit_var(segments, order).reshape(len(segments), -1).astype(np.float32)


@dataclass(frozen=True)
class AutoregressiveClassifier:
    """Segments last as long as the mean region of interest, within 0.3 to 1 s, and overlap by half."""

    order: int
    length: int
    estimator: Any

    @classmethod
    def fit(
        cls, classifier: str, sequences: Sequence[Frames], classes: Sequence[Classes], most: int, seed: int = 0
    ) -> "AutoregressiveClassifier":
        """It learns from segments of which a fifth or more is call, and from those of noise alone."""
        order = choose_order(sequences, classes, seed)
        length = int(np.clip(mean_region_length(classes), SHORTEST_SEGMENT, LONGEST_SEGMENT))
        segments, kinds = (
            np.concatenate([cut_segments(values, length, length // 4) for values in part])
            for part in (sequences, classes)
        )
        calling = (kinds != NOISE).mean(axis=1)
        clear = np.flatnonzero((calling == 0) | (calling >= 0.2))
        rows = clear[balanced_sample(kinds[clear].max(axis=1), most // 2, seed)]
        return cls(order, length, fit_classifier(classifier, coefficients(segments[rows], order), kinds[rows].max(1)))

    def __call__(self, sequences: Sequence[Frames]) -> list[Classes]:
        segments = (cut_segments(frames, self.length, self.length // 2) for frames in sequences)
        return [self.estimator.predict(coefficients(part, self.order)) for part in segments]
