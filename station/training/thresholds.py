"""Thresholds, set on background groups that the model was not trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from station.audio.resample import resample
from station.detect.detector import Detector
from station.detect.model import Model
from station.protocol.records import CLIP_SECONDS, Clip
from station.training.data.dataset import Recording
from station.training.data.sources import Source
from station.training.synthesis.decoys import decoy

LOWEST, HIGHEST = 0.65, 0.8
_HELD_OUT_SHARE = 0.15
_FALSE_CLIPS_A_LABEL = 0.005
_SPEEDS = (1, 0.8, 0.9, 1.1, 1.25)
_DECOY_CLIPS = 60
_FEWEST_CLIPS = 30


def held_out_groups(recordings: Sequence[Recording], seed: int) -> set[str]:
    """Some of the groups that have only background. Those with calls are too few and too precious to spare."""
    groups = sorted({r.group for r in recordings} - {r.group for r in recordings if r.labels})
    rng = np.random.default_rng(seed)
    count = max(round(len(groups) * _HELD_OUT_SHARE), len(groups) > 1)
    return {groups[index] for index in rng.permutation(len(groups))[:count]}


def calibrate(model: Model, backgrounds: Sequence[Source], seed: int) -> dict[str, Any]:
    """Each label's lowest threshold that the backgrounds, at several speeds, and fresh decoys all but never reach.

    The bounds keep a small sample from deciding too much: one odd bird must not make a label deaf.
    """
    rng = np.random.default_rng([seed, 2])
    real = [
        _clip_scores(model, [resample(source.samples, round(model.rate * speed), model.rate) for source in backgrounds])
        for speed in _SPEEDS
    ]
    decoys = _clip_scores(
        model, [0.03 * decoy(rng, CLIP_SECONDS * model.rate, model.rate) for _ in range(_DECOY_CLIPS)]
    )
    reached = np.quantile(np.concatenate([*real, decoys]), 1 - _FALSE_CLIPS_A_LABEL, axis=0)
    thresholds = np.clip(reached, LOWEST, HIGHEST).round(2)
    # Laplace's rule: the centre judges nights by this rate, and none false in a small sample does not mean never.
    false = real[0] >= thresholds
    *each, together = ((np.append(false.sum(axis=0), false.any(axis=1).sum()) + 1) / (len(false) + 2)).round(4).tolist()
    return {
        "thresholds": dict(zip(model.labels, thresholds.tolist(), strict=True)),
        "false_rates": dict(zip(model.labels, each, strict=True)) if len(false) >= _FEWEST_CLIPS else None,
        "false_clip_rate": together if len(false) >= _FEWEST_CLIPS else None,
    }


def _clip_scores(model: Model, sounds: Sequence[NDArray[np.float32]]) -> NDArray[np.float64]:
    scores = []
    for samples in sounds:
        detector = Detector(model)
        clips = [found for found in detector.feed(samples) + detector.flush() if isinstance(found, Clip)]
        scores += [list(clip.scores.values()) for clip in clips if clip.end - clip.start >= 1]
    return np.reshape(scores, (-1, len(model.labels)))
