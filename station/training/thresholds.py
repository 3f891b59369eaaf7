"""Calibrates a model's scores and thresholds on background groups that it was not trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from station.audio.resample import resample
from station.detect.detector import Detector
from station.detect.model import Model
from station.protocol.records import CLIP_SECONDS, Clip
from station.training.data.dataset import Recording
from station.training.data.sources import Source

Doubles = NDArray[np.float64]

THRESHOLD = 0.9
FALSE_RATE = CLIP_SECONDS / (24 * 3600)
"""Each label's scores are scaled so that this share of background clips reach THRESHOLD: one in 24 hours."""
_HELD_OUT_SHARE = 0.15
_SPEEDS = (1, 0.8, 1.25, 0.6)
_FEWEST_CLIPS = 30
_TAIL_SHARE, _OWN_TAIL_SHARE = 0.003, 0.01
# What a small sample is drawn towards, and how many clips and tail values weigh as much as that does.
_USUAL_START, _USUAL_CLIPS = 1.0, 100
_USUAL_SPREAD, _USUAL_VALUES = 0.9, 30
_GREATEST_EXCESS = 2  # One odd bird must not make a label deaf.
# A label that only the heads have learnt scores low on other animals. Its false rate is as measured without background.
_ADDED_THRESHOLD, _ADDED_RATE = 0.5, 0.03
_PLAIN_THRESHOLDS = 0.65, 0.8


def held_out_groups(recordings: Sequence[Recording], seed: int) -> set[str]:
    """Some of the groups that have only background. Those with calls are too few and too precious to spare."""
    groups = sorted({r.group for r in recordings} - {r.group for r in recordings if r.labels})
    rng = np.random.default_rng(seed)
    count = max(round(len(groups) * _HELD_OUT_SHARE), len(groups) > 1)
    return {groups[index] for index in rng.permutation(len(groups))[:count]}


def calibrate(model: Model, backgrounds: Sequence[Source], base: Model | None = None) -> dict[str, Any]:
    """The bundle's thresholds, false rates and verifier, for a model whose verifier has slope 1 and offsets 0.

    The labels of the `base` that it extends keep what they had, which rests on far more background.
    """
    # Other species are no background, and at another speed they can truly sound like one of the model's.
    sounds = [source.samples for source in backgrounds if not source.stranger]
    by_speed = [
        _clip_scores(model, [resample(samples, round(model.rate * speed), model.rate) for samples in sounds])
        for speed in (_SPEEDS if not base or base.labels != model.labels else [1])
    ]
    scores, clips = np.concatenate(by_speed), len(by_speed[0])
    if not model.verifier:
        # These simple recipes could be quiet enough only by being deaf, so their rate is counted and not chosen.
        thresholds = np.clip(scores.max(axis=0, initial=0), *_PLAIN_THRESHOLDS).round(2)
        # Laplace's rule: none false in a small sample does not mean never.
        rates = ((by_speed[0] >= thresholds).sum(axis=0) + 1) / (clips + 2)
        return _described(model, thresholds, rates if clips >= _FEWEST_CLIPS else None)

    evidence = logit(scores.clip(1e-4, 1 - 1e-4))
    starts, spread = _tails(evidence)
    slope = base.verifier.slope if base and base.verifier else round(1 / spread, 3)
    offsets = logit(THRESHOLD) - np.log(_TAIL_SHARE / FALSE_RATE) - slope * starts
    thresholds = np.full(len(offsets), _ADDED_THRESHOLD if base else THRESHOLD)
    # Where a sound fools the model too well for any scale to help, the centre must be told the rate as it is.
    rates = np.maximum(
        (slope * evidence[:clips] + offsets >= logit(thresholds)).sum(axis=0) / max(clips, 1), FALSE_RATE
    )
    if base and base.verifier:
        rates = np.maximum(rates, min(1 / (clips + 2), _ADDED_RATE))
        for index, label in enumerate(base.labels):
            offsets[index], thresholds[index] = base.verifier.offsets[label], base.thresholds[label]
            rates[index] = (base.false_rates or {}).get(label, 0)
    verifier: dict[str, Any] = {"step": model.verifier.step, "delay": model.verifier.delay, "slope": slope}
    verifier |= {"offsets": dict(zip(model.labels, offsets.round(3).tolist(), strict=True))}
    known = base.false_rates if base else clips >= _FEWEST_CLIPS
    return _described(model, thresholds, rates if known else None) | {"verifier": verifier}


def _tails(evidence: Doubles) -> tuple[Doubles, float]:
    """Where each label's tail of false alarms starts, and the evidence over which its share of clips falls by 1/e.

    An hour of background cannot show a rate of one a day, so the tail is taken to be exponential. Its few highest clips
    say more about the sample than about the model. So a tail is the usual one, unless it is plainly worse.
    """
    if not len(evidence):
        return np.full(evidence.shape[1], _USUAL_START), _USUAL_SPREAD
    start = np.quantile(evidence, 1 - _TAIL_SHARE)
    excesses = np.minimum(evidence[evidence > start] - start, _GREATEST_EXCESS)
    spread = (excesses.sum() + _USUAL_VALUES * _USUAL_SPREAD) / (len(excesses) + _USUAL_VALUES)
    own = np.quantile(evidence, 1 - _OWN_TAIL_SHARE, axis=0).clip(_USUAL_START, _GREATEST_EXCESS)
    starts = (len(evidence) * own + _USUAL_CLIPS * _USUAL_START) / (len(evidence) + _USUAL_CLIPS)
    return starts, max(spread.item(), _USUAL_SPREAD)


def _described(model: Model, thresholds: Doubles, rates: Doubles | None) -> dict[str, Any]:
    return {
        "thresholds": dict(zip(model.labels, thresholds.tolist(), strict=True)),
        "false_rates": None if rates is None else dict(zip(model.labels, rates.round(6).tolist(), strict=True)),
        "false_clip_rate": None if rates is None else round(1 - np.prod(1 - rates).item(), 6),
    }


def _clip_scores(model: Model, sounds: Sequence[NDArray[np.float32]]) -> Doubles:
    scores = [list(clip.scores.values()) for samples in sounds for clip in clips_of(model, samples)]
    return np.reshape(scores, (-1, len(model.labels)))


def clips_of(model: Model, samples: NDArray[np.float32]) -> list[Clip]:
    """The votes on a sound at the model's rate, less that on a sliver at its end."""
    detector = Detector(model)
    return [c for c in detector.feed(samples) + detector.flush() if isinstance(c, Clip) and c.seconds >= 1]
