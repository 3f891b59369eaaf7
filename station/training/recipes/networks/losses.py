"""What the networks are asked to get right in a batch of scenes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from station.training.recipes.networks.layers import VERIFIER_STEP

_VOTING_FRAMES, _VOTING_STEPS = 8, 2
_SOURCE_WIDTH = 256


def label_loss(logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The loss on each frame, or each of the verifier's steps, and on each scene's vote; and those votes."""
    entropy = functional.binary_cross_entropy_with_logits
    heard, absent = (targets * weights).sum(1) >= 4, is_absent(targets, weights)
    voting = _VOTING_FRAMES
    if logits.shape[1] < targets.shape[1]:
        calling, targets, least = (_step_maxima(values) for values in (targets * weights, targets, -weights))
        weights, voting = torch.where(targets > 0, calling, -least), _VOTING_STEPS
    votes = logits.topk(voting, dim=1).values.mean(1)
    # Nobody has checked the labels, so no vote is asked to be certain.
    scenes = entropy(votes, 0.02 + 0.96 * heard.float() - 0.018 * absent, (heard | absent).float())
    return 2 * entropy(logits, targets, weights) + 0.7 * scenes, votes


def is_absent(targets: Tensor, weights: Tensor) -> Tensor:
    """Whether each scene is known to be free of each label."""
    return (targets.sum(1) == 0) & (weights.amin(1) == 1)


def _step_maxima(frames: Tensor) -> Tensor:
    return functional.max_pool1d(frames.mT, VERIFIER_STEP, ceil_mode=True).mT


class SourceLoss(nn.Module):
    """Asks which recording or made-up caller leads each scene, as Perch 2.0 does (van Merriënboer et al. 2025).

    Trained on a few labels alone, a network forgets how all other sounds differ, and could not be taught a new one.
    """

    def __init__(self, width: int, sources: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(width, _SOURCE_WIDTH)
        self.head = nn.Linear(_SOURCE_WIDTH, sources)

    def forward(self, hidden: Tensor, leaders: Tensor) -> Tensor:
        return functional.cross_entropy(self.head(self.hidden(hidden).amax(1).relu()).float(), leaders)
