"""What a bundle remembers of its training: the networks' hidden values at some moments, from which no sound follows.

`station train --extend` rehearses them in place of the recordings, which its user does not have.
"""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import trange

from station.detect.bundle import MEMORY_FILE
from station.training.data.sources import Sources
from station.training.recipes.networks.layers import STEP, VERIFIER_STEP, Hidden, Networks
from station.training.recipes.networks.weights import pack_arrays, read_arrays
from station.training.synthesis.scenes import SceneGenerator

MOST_MOMENTS = 10_000
_MOMENTS_A_SCENE = 5
_SCENES_AT_ONCE = 8


class Memory(NamedTuple):
    """The hidden values of both networks at the same moments, each of shape (moments, width)."""

    context: Tensor
    verifier: Tensor

    def take(self, indices: Tensor | slice) -> "Memory":
        return Memory(self.context[indices], self.verifier[indices])

    def pack(self) -> bytes:
        arrays: dict[str, Tensor] = {}
        for name, values in self._asdict().items():
            low, step = values.amin(0), (values.amax(0) - values.amin(0)).clamp(min=1e-6) / 255
            arrays |= {name: ((values - low) / step).round().byte(), f"{name}_low": low, f"{name}_step": step}
        return pack_arrays(arrays)

    @classmethod
    def read(cls, bundle: Path) -> "Memory":
        arrays = read_arrays(bundle, MEMORY_FILE)
        return cls(*(arrays[name] * arrays[f"{name}_step"] + arrays[f"{name}_low"] for name in cls._fields))

    @classmethod
    def join(cls, parts: "list[Memory]") -> "Memory":
        """In random order, and no more than MOST_MOMENTS."""
        joined = cls(*map(torch.cat, zip(*parts, strict=True)))
        return joined.take(torch.randperm(len(joined.context))[:MOST_MOMENTS])


def remember(networks: Networks, sources: Sources, seed: int, scenes: int) -> Memory:
    """Other species are left out, since a user may want to add one of them."""
    generator = SceneGenerator(
        replace(sources, backgrounds=[s for s in sources.backgrounds if not s.stranger]), seed + 1
    )
    return Memory.join([moments(networks, hidden) for hidden, _, _ in listen(networks, generator, scenes)])


@torch.no_grad()
def listen(networks: Networks, generator: SceneGenerator, scenes: int) -> Iterator[tuple[Hidden, Tensor, Tensor]]:
    """The hidden values, targets and weights of that many scenes, a few at a time."""
    for first in trange(0, scenes, _SCENES_AT_ONCE, desc="listening", disable=None, leave=False):
        batch = [generator.scene(number) for number in range(first, first + _SCENES_AT_ONCE)]
        rows, targets, weights = (torch.stack([torch.from_numpy(scene[part]) for scene in batch]) for part in range(3))
        yield networks.eval()(rows.to(networks.frame.scale.device)), targets, weights


@torch.no_grad()
def moments(networks: Networks, hidden: Hidden) -> Memory:
    """A few of each scene, chosen the more often the more they sound like a call to the context network."""
    scores = networks.context.head(hidden.context).amax(2).sigmoid()
    frames = torch.multinomial(scores + 0.02, _MOMENTS_A_SCENE)
    scenes = torch.arange(len(frames), device=frames.device)[:, None]
    context, verifier = hidden.context[scenes, frames // STEP], hidden.verifier[scenes, frames // VERIFIER_STEP]
    return Memory(context.flatten(0, 1).cpu(), verifier.flatten(0, 1).cpu())
