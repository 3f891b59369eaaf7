"""Scores of yes-or-no decisions, with their bootstrap distributions.

Decisions are boolean arrays [items, labels]. Every score is an array whose row 0 is the score of the data as they are,
and whose other rows are its scores on the bootstrap samples. A score with nothing to count is NaN.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

Decisions = NDArray[np.bool_]
Score = NDArray[np.float64]


class Bootstrap:
    """Draws whole groups with replacement. Scores from one Bootstrap are paired, and so can be subtracted."""

    def __init__(self, groups: Sequence[str], samples: int = 1000, seed: int = 0) -> None:
        names, self._group = np.unique(groups, return_inverse=True)
        self.groups = len(names)
        draws = np.random.default_rng(seed).multinomial(self.groups, np.full(self.groups, 1 / self.groups), samples)
        self._weights = np.vstack([np.ones(self.groups), draws])

    def sum(self, values: NDArray) -> Score:
        """Totals over the items, which are the first axis of `values`."""
        by_group = np.zeros((self.groups, *values.shape[1:]))
        np.add.at(by_group, self._group, values)
        return np.tensordot(self._weights, by_group, 1)

    def mean(self, values: NDArray) -> Score:
        return ratio(self.sum(values), self.sum(np.ones_like(values)))


class Counts(NamedTuple):
    hits: Score
    false_alarms: Score
    misses: Score
    rejections: Score

    @property
    def precision(self) -> Score:
        return ratio(self.hits, self.hits + self.false_alarms)

    @property
    def recall(self) -> Score:
        return ratio(self.hits, self.hits + self.misses)

    @property
    def f1(self) -> Score:
        return ratio(2 * self.hits, 2 * self.hits + self.false_alarms + self.misses)


def ratio(part: ArrayLike, whole: ArrayLike) -> Score:
    return np.divide(part, np.where(np.equal(whole, 0), np.nan, whole))


def macro(by_label: Score) -> Score:
    """The mean over the labels for which the score is defined."""
    return ratio(np.nansum(by_label, axis=-1), np.isfinite(by_label).sum(axis=-1))


def count(truth: Decisions, said: Decisions, bootstrap: Bootstrap, unsure: Decisions | None = None) -> Counts:
    """Each label's confusion counts. What is `unsure` counts neither way."""
    sure = np.True_ if unsure is None else ~unsure
    cases = (truth & said, ~truth & said, truth & ~said, ~truth & ~said)
    return Counts(*(bootstrap.sum(case & sure) for case in cases))


def single_label_scores(truth: Decisions, said: Decisions, bootstrap: Bootstrap) -> dict[str, Score]:
    """Luque et al. 2018, Table 5, in percent.

    ACC, PRC, SNS and SPC are means over the classes, each taken against the rest. F1, GM and AUC come from those means,
    as in the paper's tables. A class that is present but never named has a precision of 0.
    """
    counts = count(truth, said, bootstrap)
    accuracy = macro(ratio(counts.hits + counts.rejections, sum(counts)))
    precision = macro(np.where(np.isnan(counts.recall), np.nan, np.nan_to_num(counts.precision)))
    sensitivity = macro(counts.recall)
    specificity = macro(ratio(counts.rejections, counts.rejections + counts.false_alarms))
    scores = {
        "ACC": accuracy,
        "PRC": precision,
        "SNS": sensitivity,
        "SPC": specificity,
        "F1": np.nan_to_num(ratio(2 * precision * sensitivity, precision + sensitivity)),
        "GM": np.sqrt(sensitivity * specificity),
        "AUC": (sensitivity + specificity) / 2,
    }
    return {name: 100 * score for name, score in scores.items()}


def multi_label_scores(truth: Decisions, said: Decisions, bootstrap: Bootstrap, unsure: Decisions) -> dict[str, Score]:
    """Xie 2017's three measures. Accuracy is the Jaccard index, which is 1 where both sets are empty."""
    wrong = ((truth != said) & ~unsure).sum(axis=1)
    either = ((truth | said) & ~unsure).sum(axis=1)
    return {
        "Hamming loss": ratio(bootstrap.sum(wrong), bootstrap.sum((~unsure).sum(axis=1))),
        "Accuracy": bootstrap.mean(1 - wrong / np.maximum(either, 1)),
        "Subset accuracy": bootstrap.mean(wrong == 0),
    }


def interval(score: Score) -> tuple[float, float]:
    """The 2.5th and 97.5th percentiles of one score's bootstrap samples."""
    samples = score[1:][np.isfinite(score[1:])]
    low, high = np.percentile(samples, [2.5, 97.5]) if len(samples) else (np.nan, np.nan)
    return float(low), float(high)


def outperforming(score: Score, baseline: Score) -> float:
    """The share of bootstrap samples in which `score` is above `baseline`: 1 - F(0) of their difference."""
    return float(np.mean(score[1:] > baseline[1:]))
