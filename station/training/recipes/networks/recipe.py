"""The recipe `networks`: trains the frame network and the context network together, on scenes."""

import io
import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn import functional
from tqdm import tqdm

from station.atomic import atomic_path
from station.detect.bundle import CONTEXT_FILE, FRAME_FILE, read_bundle
from station.errors import StationError
from station.features import columns
from station.features.columns import BANDS, COLUMNS
from station.training.recipes.export import describe
from station.training.recipes.job import Job, Trained
from station.training.recipes.networks.layers import DELAY, STEP, WINDOW, Networks, export_networks
from station.training.recipes.networks.muon import Muon
from station.training.synthesis.scenes import SCENE_FRAMES, SceneGenerator

WEIGHTS_FILE = "weights.npz"
BEST_FRAMES = 20
_STEPS, _STEPS_FROM_A_START = 6000, 2000
_BATCH, _NEW_SCENES, _POOL = 16, 6, 768
_LEARNING_RATE, _WEIGHT_DECAY = 6e-3, 0.1
_CHECKPOINT_SECONDS = 30

log = logging.getLogger(__name__)


class _Pool:
    """Recent scenes, since one costs half as much to make as to learn from. Those with false alarms come up more."""

    def __init__(self, scenes: SceneGenerator) -> None:
        self._scenes = scenes
        self.numbers = torch.full((_POOL,), -1)
        self.alarms = torch.zeros(_POOL)
        self.rows = torch.empty(_POOL, SCENE_FRAMES, COLUMNS)
        self.targets, self.weights = torch.empty(2, _POOL, SCENE_FRAMES, len(scenes.sources.labels))

    def put(self, slot: int, number: int) -> None:
        self.rows[slot], self.targets[slot], self.weights[slot] = map(torch.from_numpy, self._scenes.scene(number))
        self.numbers[slot] = number

    def draw(self, step: int, rng: Generator) -> Tensor:
        """The slots of a batch: a few new scenes, and older ones."""
        numbers = range(step * _NEW_SCENES, (step + 1) * _NEW_SCENES)
        for number in numbers:
            self.put(number % _POOL, number)
        chances = 0.1 + self.alarms[: numbers.stop].double().numpy()
        older = rng.choice(len(chances), _BATCH - _NEW_SCENES, p=chances / chances.sum())
        return torch.tensor([*(number % _POOL for number in numbers), *older])


def fit(job: Job) -> Trained:
    torch.manual_seed(job.seed)
    torch.set_flush_denormal(True)
    labels = job.sources.labels
    networks = Networks(len(labels))
    if job.start:
        _load_weights(networks, job.start)
    matrices = [value for name, value in networks.named_parameters() if value.ndim > 1 and "head" not in name]
    others = [value for name, value in networks.named_parameters() if value.ndim == 1 or "head" in name]
    optimisers = [Muon(matrices, 0, _WEIGHT_DECAY), torch.optim.AdamW(others, 0, weight_decay=0.01)]
    pool = _Pool(SceneGenerator(job.sources, job.seed))
    parts: list[Any] = [networks, *optimisers]

    steps = job.steps or (_STEPS_FROM_A_START if job.start else _STEPS)
    first = _resume(job.checkpoint, parts, pool) if job.checkpoint.exists() else 0
    saved = time.monotonic()
    progress = tqdm(range(first, steps), "training", steps, initial=first, unit=" steps", disable=None)
    for step in progress:
        rng = np.random.default_rng([job.seed, step, 1])
        torch.manual_seed(rng.integers(2**31))
        slots = pool.draw(step, rng)
        frame_logits, logits = networks(_masked(pool.rows[slots], rng))
        loss, pool.alarms[slots] = _loss(frame_logits, logits, pool.targets[slots], pool.weights[slots])
        networks.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(networks.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = _LEARNING_RATE * min((step + 1) / 50, 1.3 * (1 - step / steps), 1)
            optimiser.step()
        progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
        if time.monotonic() - saved > _CHECKPOINT_SECONDS:
            _save(job.checkpoint, step + 1, parts, pool)
            saved = time.monotonic()
            if progress.disable:
                log.info("Step %d of %d, loss %.3f", step + 1, steps, loss.item())

    weights = io.BytesIO()
    arrays: dict[str, Any] = {name: value.half().numpy() for name, value in networks.state_dict().items()}
    np.savez(weights, **arrays)
    networks.load_state_dict({name: torch.from_numpy(value) for name, value in arrays.items()})
    frame, context = export_networks(networks)
    description = describe(labels, job.sources.features, WINDOW, BEST_FRAMES, {"step": STEP, "delay": DELAY})
    return Trained(description, {FRAME_FILE: frame, CONTEXT_FILE: context, WEIGHTS_FILE: weights.getvalue()})


def _masked(rows: Tensor, rng: Generator) -> Tensor:
    """Blank a few bands and the 18 features in some scenes, so that no one cue is leant on."""
    for scene in rows.numpy():
        if rng.random() < 0.4:
            width = rng.integers(1, 7)
            first = rng.integers(BANDS - width)
            planes = scene[:, columns.SHAPE :].reshape(-1, 3, BANDS)
            planes[:, :, first : first + width] = np.array([-30, 0, -1])[:, None]
        if rng.random() < 0.3:
            scene[:, : columns.ENVELOPE] = 0
    return rows


def _loss(frame_logits: Tensor, logits: Tensor, targets: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """A loss on both networks' frames and on each scene's vote; and each scene's worst false alarm, from 0 to 1."""
    entropy = functional.binary_cross_entropy_with_logits
    frames = 2 * entropy(logits, targets, weights) + 0.5 * entropy(frame_logits, targets, weights)
    heard = (targets * weights).sum(1) >= 4
    absent = (targets.sum(1) == 0) & (weights.amin(1) == 1)
    votes = logits.topk(BEST_FRAMES // 2, dim=1).values.mean(1)
    scenes = entropy(votes, 0.02 + 0.96 * heard.float() - 0.018 * absent, (heard | absent).float())
    return frames + 0.5 * scenes, (votes.detach().sigmoid() * absent).amax(1)


def _load_weights(networks: Networks, bundle: Path) -> None:
    """Everything but the heads, which belong to the other model's labels."""
    _, files = read_bundle(bundle)
    if WEIGHTS_FILE not in files:
        raise StationError(f"{bundle}: only a bundle from the recipe `networks` has weights to start from.")
    arrays = np.load(io.BytesIO(files[WEIGHTS_FILE]), allow_pickle=False)
    networks.load_state_dict({name: torch.from_numpy(arrays[name]) for name in arrays if "head" not in name}, False)


def _save(path: Path, step: int, parts: list[Any], pool: _Pool) -> None:
    with atomic_path(path) as draft, draft.open("wb") as file:
        torch.save((step, [part.state_dict() for part in parts], pool.numbers, pool.alarms), file)


def _resume(path: Path, parts: list[Any], pool: _Pool) -> int:
    try:
        step, states, numbers, pool.alarms = torch.load(path, weights_only=True)
    except (RuntimeError, EOFError, OSError):
        log.warning("%s is damaged, so the training starts again.", path)
        return 0
    log.info("Resuming at step %d.", step)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    for slot, number in enumerate(numbers.tolist()):
        if number >= 0:
            pool.put(slot, number)
    return step
