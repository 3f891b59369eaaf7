"""The recipe `networks`: trains the frame network, the context network and the verifier on the same scenes.

It uses a GPU if PyTorch finds one.
"""

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset
from tqdm import tqdm

from station.atomic import atomic_path
from station.detect.bundle import MEMORY_FILE
from station.features import columns
from station.features.columns import BANDS, COLUMNS
from station.training.recipes.job import Job, Trained
from station.training.recipes.networks.layers import CONTEXT_WIDTH, PLANE_OFFSETS, VERIFIER_WIDTH, Networks
from station.training.recipes.networks.losses import SourceLoss, is_absent, label_loss
from station.training.recipes.networks.memory import remember
from station.training.recipes.networks.muon import Muon
from station.training.recipes.networks.weights import as_bundle, start_from
from station.training.synthesis.mixes import FINISHING, USUAL, Mix
from station.training.synthesis.scenes import SCENE_FRAMES, Scene, SceneGenerator

_STEPS, _STEPS_FROM_A_START = 6000, 2000
_LEARNING_RATE, _WEIGHT_DECAY = 5e-3, 0.1
_FINISHING_STEPS, _FINISHING_BATCH, _FINISHING_RATE = 450, 16, 1e-3
_STEPS_TO_A_FINISHING_STEP = 10
_SOURCE_LOSS_WEIGHT = 0.02
_REMEMBERED_SCENES = 1600
_CHECKPOINT_SECONDS = 30

log = logging.getLogger(__name__)


class _Stage(NamedTuple):
    name: str
    mix: Mix
    steps: int
    batch: int
    rate: float
    tells_sources: bool


class _Scenes(Dataset[Scene]):
    def __init__(self, generator: SceneGenerator) -> None:
        self._generator = generator

    def __getitem__(self, number: int) -> Scene:
        return self._generator.scene(number)


def _stacked(scenes: list[Scene]) -> list[Any]:
    *arrays, leaders = zip(*scenes, strict=True)
    return [*(np.array(part, np.float16) for part in arrays), np.array(leaders)]


class _Pool:
    """Recent scenes, since they cost too much to be used once. Those that raise false alarms come up more often."""

    def __init__(self, generator: SceneGenerator, batch: int, device: torch.device) -> None:
        self.new = min(6 + batch // 16, batch)
        """How many scenes each step adds."""
        self._scenes, self._seed, self._batch, self._device = _Scenes(generator), generator.seed, batch, device
        self._size = size = self.new * 8 * batch
        by_label = (size, SCENE_FRAMES, len(generator.sources.labels))
        self.alarms = torch.zeros(size, device=device)
        self._parts = [
            *(
                torch.empty(shape, dtype=torch.half, device=device)
                for shape in ((*by_label[:2], COLUMNS), *[by_label] * 2)
            ),
            torch.empty(size, dtype=torch.long, device=device),
        ]

    def batches(self, first: int, steps: int) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """For each step, the slots of its scenes, and their rows, targets, weights and leaders."""
        filling = range(max(first - self._size // self.new, 0), steps)  # A resumed training first refills the pool.
        numbers = [list(range(step * self.new, (step + 1) * self.new)) for step in filling]
        # On a CPU, the training itself takes every core.
        workers = torch.get_num_threads() if self._device.type == "cuda" else 0
        loader: Iterable[Any] = DataLoader(
            self._scenes, batch_sampler=numbers, num_workers=workers, collate_fn=_stacked
        )
        for step, fresh in zip(filling, loader, strict=True):
            start = step * self.new % self._size
            for part, values in zip(self._parts, fresh, strict=True):
                part[start : start + self.new] = torch.from_numpy(values)
            if step >= first:
                yield self._draw(step, start)

    def _draw(self, step: int, start: int) -> tuple[Tensor, list[Tensor]]:
        torch.manual_seed(hash((self._seed, step)))
        chances = (0.1 + self.alarms[: (step + 1) * self.new]).cumsum(0)
        older = torch.searchsorted(chances, torch.rand(self._batch - self.new, device=self._device) * chances[-1])
        slots = torch.cat((torch.arange(start, start + self.new, device=self._device), older))
        return slots, [*(part[slots].float() for part in self._parts[:-1]), self._parts[-1][slots]]


@contextmanager
def flushing_denormals() -> Iterator[None]:
    """Numbers near zero slow a training down. The setting holds for the whole thread, so it is put back."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@flushing_denormals()
def fit(job: Job) -> Trained:
    torch.manual_seed(job.seed)
    networks = Networks(len(job.sources.labels))
    if job.start:
        start_from(networks, job.start)
    steps = job.steps or (_STEPS_FROM_A_START if job.start else _STEPS)
    _train(networks, job, _Stage("training", USUAL, steps, job.batch, _LEARNING_RATE, tells_sources=True))
    _finish(networks, job, steps)
    result = as_bundle(networks, job.sources.labels, job.sources.features)
    result.files[MEMORY_FILE] = remember(networks, job.sources, job.seed, min(steps, _REMEMBERED_SCENES)).pack()
    return result


def _finish(networks: Networks, job: Job, trained_steps: int) -> None:
    """A short last stage that favours lone and unusual calls.

    The weights end halfway between its start and its end. At its end, labels also take in species that are unknown.
    """
    before = [weights.detach().clone() for weights in networks.parameters()]
    steps, batch = min(trained_steps // _STEPS_TO_A_FINISHING_STEP, _FINISHING_STEPS), min(job.batch, _FINISHING_BATCH)
    _train(networks, job, _Stage("finishing", FINISHING, steps, batch, _FINISHING_RATE, tells_sources=False))
    with torch.no_grad():
        for weights, earlier in zip(networks.parameters(), before, strict=True):
            weights.lerp_(earlier.to(weights.device), 0.5)


def _train(networks: Networks, job: Job, stage: _Stage) -> None:
    torch.manual_seed(job.seed)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    generator = SceneGenerator(job.sources, job.seed, mix=stage.mix)
    widths = (CONTEXT_WIDTH, VERIFIER_WIDTH) if stage.tells_sources else ()
    source_losses = [SourceLoss(width, generator.leaders) for width in widths]
    trained = nn.ModuleList([networks, *source_losses]).to(device)
    matrices = [value for name, value in trained.named_parameters() if value.ndim > 1 and "head" not in name]
    others = [value for name, value in trained.named_parameters() if value.ndim == 1 or "head" in name]
    optimisers = [Muon(matrices, 0, _WEIGHT_DECAY), torch.optim.AdamW(others, 0, weight_decay=0.01)]
    pool = _Pool(generator, stage.batch, device)
    parts: list[Any] = [trained, *optimisers]

    steps, checkpoint = stage.steps, job.checkpoint.with_suffix(f".{stage.name}.pt")
    first = _resume(checkpoint, parts, pool) if checkpoint.exists() else 0
    if first == steps:
        return
    saved = time.monotonic()
    progress = tqdm(pool.batches(first, steps), stage.name, steps, initial=first, unit=" steps", disable=None)
    for step, (slots, batch) in enumerate(progress, first):
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type == "cuda"):
            loss, alarms = _loss(networks, source_losses, *batch)
        pool.alarms.scatter_reduce_(0, slots, alarms, "amax", include_self=False)
        trained.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(trained.parameters(), 1.0)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = stage.rate * min((step + 1) / 50, 1.3 * (1 - step / steps), 1)
            optimiser.step()
        if time.monotonic() - saved > _CHECKPOINT_SECONDS or step + 1 == steps:
            _save(checkpoint, step + 1, parts, pool)
            saved = time.monotonic()
            if progress.disable:
                log.info("%s: step %d of %d, loss %.3f", stage.name.capitalize(), step + 1, steps, loss.item())


def _loss(
    networks: Networks, source_losses: list[SourceLoss], rows: Tensor, targets: Tensor, weights: Tensor, leaders: Tensor
) -> tuple[Tensor, Tensor]:
    """The loss of all three networks, and each scene's worst false alarm, from 0 to 1."""
    hidden = networks(_masked(rows))
    loss = 0.5 * functional.binary_cross_entropy_with_logits(
        networks.frame.head(hidden.frame).float(), targets, weights
    )
    votes = []
    heads = networks.context.head, networks.verifier.head
    for head, values in zip(heads, hidden[1:], strict=True):
        own, vote = label_loss(head(values), targets, weights)
        loss = loss + own
        votes.append(vote.detach())
    for source_loss, values in zip(source_losses, hidden[1:], strict=False):
        loss = loss + _SOURCE_LOSS_WEIGHT * source_loss(values, leaders)
    return loss, (torch.maximum(*votes).sigmoid() * is_absent(targets, weights)).amax(1)


def _masked(rows: Tensor) -> Tensor:
    """Tilt the spectrum, and blank a few bands and the 18 features in some scenes, so that no one cue is leant on."""
    chance, width, first, tilt, ripple, phase, plain = torch.rand(7, len(rows), 1, 1, device=rows.device)
    bands = torch.arange(BANDS, device=rows.device) / BANDS
    shape, *others = rows[..., columns.SHAPE :].split(BANDS, dim=2)
    shape = shape + 10 * (tilt - 0.5) * (bands - 0.4) + 3 * ripple * torch.sin(12 * ripple * bands + 6.3 * phase)
    blank = (chance < 0.4) & (bands >= first) & (bands < first + width / 8)
    planes = [plane.masked_fill(blank, -offset) for plane, offset in zip((shape, *others), PLANE_OFFSETS, strict=True)]
    return torch.cat((rows[..., : columns.SHAPE] * (plain > 0.3), *planes), dim=2)


def _save(path: Path, step: int, parts: list[Any], pool: _Pool) -> None:
    with atomic_path(path) as draft, draft.open("wb") as file:
        torch.save((step, [part.state_dict() for part in parts], pool.alarms), file)


def _resume(path: Path, parts: list[Any], pool: _Pool) -> int:
    try:
        step, states, pool.alarms = torch.load(path, pool.alarms.device, weights_only=True)
    except (RuntimeError, EOFError, OSError):
        log.warning("%s is damaged, so the training starts again.", path)
        return 0
    log.info("Resuming at step %d.", step)
    for part, state in zip(parts, states, strict=True):
        part.load_state_dict(state)
    return step
