"""Thresholds, set on background groups that the model was not trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from station.audio.resample import resample
from station.detect.detector import Detector
from station.detect.model import Model
from station.protocol.records import CLIP_SECONDS, Clip
from station.training.data.dataset import Recording
from station.training.data.sources import Source

FALSE_CLIPS_AN_HOUR = 2.0
_MOST_SHARES = 6
_HELD_OUT_SHARE = 0.15
_SPEEDS = (1, 0.8, 1.25, 0.6)
_TAIL_SHARE, _TAIL_SCORE = 0.01, 0.5
_USUAL_START, _USUAL_SPREAD = 0.0, 0.8
_TRUSTED_CLIPS = 100
_PLAIN_THRESHOLDS = 0.65, 0.8
_FEWEST_CLIPS = 30


def held_out_groups(recordings: Sequence[Recording], seed: int) -> set[str]:
    """Some of the groups that have only background. Those with calls are too few and too precious to spare."""
    groups = sorted({r.group for r in recordings} - {r.group for r in recordings if r.labels})
    rng = np.random.default_rng(seed)
    count = max(round(len(groups) * _HELD_OUT_SHARE), len(groups) > 1)
    return {groups[index] for index in rng.permutation(len(groups))[:count]}


def calibrate(model: Model, backgrounds: Sequence[Source], base: Model | None = None) -> dict[str, Any]:
    """A bundle's thresholds and false rates and, with a verifier, what calibrates its scores.

    The labels of the `base` that it extends keep what they had, which rests on far more background.
    """
    by_speed = [
        _clip_scores(model, [resample(source.samples, round(model.rate * speed), model.rate) for source in backgrounds])
        for speed in _SPEEDS
    ]
    scores = np.concatenate(by_speed)
    wanted = FALSE_CLIPS_AN_HOUR * CLIP_SECONDS / 3600 / min(len(model.labels), _MOST_SHARES)
    if not model.verifier:
        # These simple recipes could be quiet enough only by being deaf.
        reached = np.quantile(scores, 1 - wanted, axis=0) if len(scores) else np.zeros(len(model.labels))
        thresholds = np.clip(reached, *_PLAIN_THRESHOLDS).round(2)
        # Laplace's rule: none false in a small sample does not mean never.
        rates = ((by_speed[0] >= thresholds).sum(axis=0) + 1) / (len(by_speed[0]) + 2)
        return _described(model, thresholds, rates if len(by_speed[0]) >= _FEWEST_CLIPS else None)

    starts, spread = _tails(logit(scores.clip(1e-4, 1 - 1e-4)), len(by_speed[0]))
    slope = base.verifier.slope if base and base.verifier else round(1 / spread, 3)
    offsets = logit(_TAIL_SCORE) - slope * starts
    rates = np.full(len(model.labels), wanted)
    thresholds = expit(logit(_TAIL_SCORE) + np.log(_TAIL_SHARE / rates)).round(2)
    if base and base.verifier:
        for index, label in enumerate(base.labels):
            offsets[index], thresholds[index] = base.verifier.offsets[label], base.thresholds[label]
            rates[index] = (base.false_rates or {}).get(label, wanted)
    verifier = {"step": model.verifier.step, "delay": model.verifier.delay, "slope": slope}
    verifier |= {"offsets": dict(zip(model.labels, offsets.round(3).tolist(), strict=True))}
    known = base.false_rates if base else len(by_speed[0]) >= _FEWEST_CLIPS
    return _described(model, thresholds, rates if known else None) | {"verifier": verifier}


def _tails(logits: NDArray[np.float64], clips: int) -> tuple[NDArray[np.float64], float]:
    """The logit that _TAIL_SHARE of the clips reach, for each label; and by how much they exceed it on average."""
    if not clips:
        return np.full(logits.shape[1], _USUAL_START), _USUAL_SPREAD
    trust = clips / (clips + _TRUSTED_CLIPS)
    start = np.quantile(logits, 1 - _TAIL_SHARE)
    spread = np.mean(logits[logits >= start] - start)
    starts = (np.quantile(logits, 1 - _TAIL_SHARE, axis=0) + start) / 2
    return trust * starts + (1 - trust) * _USUAL_START, trust * spread + (1 - trust) * _USUAL_SPREAD


def _described(model: Model, thresholds: NDArray[np.float64], rates: NDArray[np.float64] | None) -> dict[str, Any]:
    return {
        "thresholds": dict(zip(model.labels, thresholds.tolist(), strict=True)),
        "false_rates": None if rates is None else dict(zip(model.labels, rates.round(6).tolist(), strict=True)),
        "false_clip_rate": None if rates is None else round(1 - np.prod(1 - rates).item(), 6),
    }


def _clip_scores(model: Model, sounds: Sequence[NDArray[np.float32]]) -> NDArray[np.float64]:
    scores = [list(clip.scores.values()) for samples in sounds for clip in clips_of(model, samples)]
    return np.reshape(scores, (-1, len(model.labels)))


def clips_of(model: Model, samples: NDArray[np.float32]) -> list[Clip]:
    """The votes on a sound at the model's rate, less that on a sliver at its end."""
    detector = Detector(model)
    return [c for c in detector.feed(samples) + detector.flush() if isinstance(c, Clip) and c.seconds >= 1]
