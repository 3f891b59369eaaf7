"""How often a species' calls are right at each score, from the calls that people have heard."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from station.protocol.bands import BAND_FLOORS, band_of

MIN_REVIEWS = 20
_Z = 1.96
_SURE = 0.9999  # Scores have four digits, and 1 has no logit.
# A weak prior on intercept and slope keeps the fit finite when a score parts right from wrong perfectly.
_PRIOR_PRECISION = np.eye(2) / 3.0**2


@dataclass(frozen=True)
class Band:
    """Reviewed calls that scored from `from_score` up to `to_score`, with Wilson's 95% interval."""

    from_score: float
    to_score: float
    reviewed: int
    right: int
    precision: float
    low: float
    high: float


@dataclass(frozen=True)
class Point:
    """The fitted chance that a call with this score is right, with its 95% interval."""

    score: float
    precision: float
    low: float
    high: float


@dataclass(frozen=True)
class Cutoff:
    """From `score` up, calls are right at least `precision` of the time. From `sure_score`, the whole interval is.

    Each is None if no score among those reviewed gets there.
    """

    precision: float
    score: float | None
    sure_score: float | None


@dataclass(frozen=True)
class Precision:
    """One species under one model. `curve` and `cutoffs` are empty until `MIN_REVIEWS` calls have been heard."""

    species: str
    model: str
    reviewed: int
    right: int
    bands: list[Band]
    curve: list[Point]
    cutoffs: list[Cutoff]


def measure_precision(species: str, model: str, scores: Sequence[float], right: Sequence[bool]) -> Precision:
    """The curve is a logistic regression of right or wrong on the score's logit, over the scores reviewed."""
    bands = []
    for band, (floor, ceiling) in enumerate(zip(BAND_FLOORS, (*BAND_FLOORS[1:], 1.0), strict=True)):
        if answers := [answer for score, answer in zip(scores, right, strict=True) if band_of(score) == band]:
            reviewed, hits = len(answers), sum(answers)
            bands.append(Band(floor, ceiling, reviewed, hits, round(hits / reviewed, 3), *wilson(hits, reviewed)))
    curve = _fit(np.array(scores), np.array(right, float)) if len(scores) >= MIN_REVIEWS else []
    cutoffs = [
        Cutoff(goal, _reached_from(curve, "precision", goal), _reached_from(curve, "low", goal))
        for goal in (0.9, 0.95)
        if curve
    ]
    return Precision(species, model, len(scores), sum(right), bands, curve, cutoffs)


def wilson(hits: int, trials: int) -> tuple[float, float]:
    centre = (hits + _Z**2 / 2) / (trials + _Z**2)
    half = _Z * math.sqrt(hits * (trials - hits) / trials + _Z**2 / 4) / (trials + _Z**2)
    return round(max(0.0, centre - half), 3), round(centre + half, 3)


def _fit(scores: NDArray[np.float64], right: NDArray[np.float64]) -> list[Point]:
    scores = scores.clip(1 - _SURE, _SURE)
    logits = np.log(scores / (1 - scores))
    design = np.column_stack([np.ones_like(logits), logits - logits.mean()])
    weights = np.zeros(2)
    for _ in range(25):  # Newton's method.
        fitted = _sigmoid(design @ weights)
        covariance = np.linalg.inv(design.T * (fitted * (1 - fitted)) @ design + _PRIOR_PRECISION)
        weights += covariance @ (design.T @ (right - fitted) - _PRIOR_PRECISION @ weights)
    grid = np.unique(np.linspace(logits.min(), logits.max(), 101))
    along = np.column_stack([np.ones_like(grid), grid - logits.mean()])
    middle, spread = along @ weights, _Z * np.sqrt((along @ covariance * along).sum(axis=1))
    points = _sigmoid(np.column_stack([grid, middle, middle - spread, middle + spread])).round(4)
    return [Point(*point) for point in points.tolist()]


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return (1 + np.tanh(logits / 2)) / 2


def _reached_from(curve: list[Point], figure: str, goal: float) -> float | None:
    """The lowest score from which the figure stays at the goal or over it."""
    score = None
    for point in reversed(curve):
        if getattr(point, figure) < goal:
            break
        score = point.score
    return score
