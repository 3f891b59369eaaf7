"""Teaches a bundle more: new labels, more examples of its own, or sounds to ignore.

Only the heads learn. They are held to their old answers about the bundle's memory, so that it forgets nothing.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from tqdm import trange

from station.detect.bundle import MEMORY_FILE
from station.detect.model import Model
from station.detect.verifier import calibrated, support
from station.training.recipes.job import Job, Trained
from station.training.recipes.networks.layers import Head, Networks
from station.training.recipes.networks.losses import label_loss
from station.training.recipes.networks.memory import MOST_MOMENTS, Memory, listen, moments
from station.training.recipes.networks.recipe import flushing_denormals
from station.training.recipes.networks.weights import as_bundle, start_from
from station.training.synthesis.scenes import SceneGenerator

_STEPS = 1500
_MOST_SCENES = 1600
_SCENES_A_STEP, _MOMENTS_A_STEP = 12, 512
_LEARNING_RATE = 3e-3
_MEMORY_WEIGHT = 6.0
_HELD_BACK_SHARE = 5  # One remembered moment in this many is kept for judging the result.


@flushing_denormals()
def fit(job: Job) -> Trained:
    """The job's labels must begin with those of the bundle that it starts from."""
    assert job.start
    torch.manual_seed(job.seed)
    base, labels = Model.load(job.start), job.sources.labels
    old, memory = Networks(len(base.labels)), Memory.read(job.start)
    start_from(old, job.start, heads=True)
    networks = _with_labels(old, len(labels))
    held_back, rehearsed = (memory.take(part) for part in _split(len(memory.context)))

    steps, adds_labels = job.steps or _STEPS, len(labels) > len(base.labels)
    generator = SceneGenerator(job.sources, job.seed, invent=adds_labels)
    heard, fresh = [], []
    for hidden, targets, weights in listen(
        old, generator, min(2 * steps, _MOST_SCENES // (1 if job.sources.calls else 2))
    ):
        heard.append([values.half() for values in (hidden.frame[:, ::10], *hidden[1:], targets, weights)])
        fresh.append(moments(old, hidden).take(slice(None, None, 4)))
    scenes = [torch.cat(parts) for parts in zip(*heard, strict=True)]
    del heard
    _train_heads(networks, old, scenes, rehearsed, steps)

    description, files = as_bundle(networks, labels, job.sources.features)
    files[MEMORY_FILE] = Memory.join([memory.take(slice(MOST_MOMENTS * 9 // 10)), *fresh]).pack()
    description["training"] = {"remembered": _remembered_calls(base, old, networks, held_back)}
    return Trained(description, files)


def _split(count: int) -> tuple[slice, slice]:
    return slice(count // _HELD_BACK_SHARE), slice(count // _HELD_BACK_SHARE, None)


@torch.no_grad()
def _with_labels(old: Networks, labels: int) -> Networks:
    """A copy whose heads have room for more labels."""
    networks, known = Networks(labels), old.verifier.head.labels
    for new, values in zip(networks.parameters(), old.parameters(), strict=True):
        if new.shape == values.shape:
            new.copy_(values)
        else:
            new.unflatten(0, (-1, labels))[:, :known] = values.unflatten(0, (-1, known))
    return networks


def _train_heads(networks: Networks, old: Networks, scenes: list[Tensor], memory: Memory, steps: int) -> None:
    heads = nn.ModuleList([networks.frame.head, networks.context.head, networks.verifier.head])
    optimiser = torch.optim.Adam(heads.parameters())
    for step in trange(steps, desc="training", unit=" steps", disable=None):
        chosen = torch.randint(len(scenes[0]), (_SCENES_A_STEP,))
        frame, *hidden, targets, weights = (values[chosen].float() for values in scenes)
        loss = functional.binary_cross_entropy_with_logits(heads[0](frame), targets[:, ::10], weights[:, ::10])
        for head, teacher, values, remembered in zip(
            heads[1:], (old.context.head, old.verifier.head), hidden, memory, strict=True
        ):
            loss = loss + label_loss(head(values), targets, weights)[0] + _forgetting(head, teacher, remembered)
        optimiser.zero_grad()
        loss.backward()
        optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 30, 1 - step / steps)
        optimiser.step()


def _forgetting(head: Any, teacher: Head, remembered: Tensor) -> Tensor:
    """How far the answers about remembered moments have moved. A new label must not be heard in any of them."""
    first, second = remembered[torch.randint(len(remembered), (2, _MOMENTS_A_STEP))]
    # Blends stand for the many moments that there was no room for.
    blends = first.lerp(second, 0.5 * torch.rand(_MOMENTS_A_STEP, 1) ** 2)
    with torch.no_grad():
        before = functional.pad(teacher(blends), (0, head.labels - teacher.labels), value=-10)
    # Differences between very low logits change no record.
    return _MEMORY_WEIGHT * functional.mse_loss(functional.softplus(head(blends) + 2), functional.softplus(before + 2))


@torch.no_grad()
def _remembered_calls(base: Model, old: Networks, new: Networks, memory: Memory) -> dict[str, list[int]]:
    """For each old label, how many of these moments reached its threshold before, and how many do now."""
    assert base.verifier
    counts: dict[str, list[int]] = {label: [] for label in base.labels}
    for networks in (old, new):
        first = networks.context.head(memory.context).unflatten(0, (len(memory.context), -1)).amax(1)
        for label, logits in zip(base.labels, (first + networks.verifier.head(memory.verifier)).T / 2, strict=False):
            # As though each came after one like it.
            scores = (calibrated(base.verifier, label, logit + support(logit)) for logit in logits.tolist())
            counts[label].append(sum(score >= base.thresholds[label] for score in scores))
    return counts
