"""A layer-recurrent network: ten hidden units that also read their own last T outputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from station.training.recipes.framewise.methods import padded_batch
from station.training.recipes.framewise.sounds import Classes, Frames, balanced_sample

HIDDEN = 10
PIECE_FRAMES, BATCH = 40, 64


class LayerRecurrent(torch.nn.Module):
    def __init__(self, features: int, delays: int, classes: int) -> None:
        super().__init__()
        self.entry = torch.nn.Linear(features, HIDDEN)
        self.feedback = torch.nn.Parameter(torch.randn(delays * HIDDEN, HIDDEN) * 0.3 / max(delays * HIDDEN, 1) ** 0.5)
        self.exit = torch.nn.Linear(HIDDEN, classes)

    def forward(self, frames: torch.Tensor) -> torch.Tensor:
        """Logits [time, sequences, classes] from frames [time, sequences, features]."""
        past, outputs = frames.new_zeros(frames.shape[1], len(self.feedback)), []
        for drive in self.entry(frames):
            outputs.append(torch.addmm(drive, past, self.feedback).tanh())
            past = torch.cat([past, outputs[-1]], dim=1)[:, HIDDEN:]
        return self.exit(torch.stack(outputs))


@dataclass(frozen=True)
class RecurrentClassifier:
    network: LayerRecurrent

    @classmethod
    def fit(
        cls, window: int, sequences: Sequence[Frames], classes: Sequence[Classes], most: int, seed: int = 0
    ) -> "RecurrentClassifier":
        """T is `window` - 1. It learns from pieces of 0.4 s around a balanced sample of frames, all classes alike."""
        frames, targets = np.concatenate(sequences), np.concatenate(classes)
        centres = balanced_sample(targets, most, seed)
        pieces = np.clip(centres + np.arange(PIECE_FRAMES)[:, None] - PIECE_FRAMES // 2, 0, len(targets) - 1)
        weights = torch.tensor(1 / np.maximum(np.bincount(targets[pieces].ravel()), 1), dtype=torch.float32)
        torch.manual_seed(seed)
        rng = np.random.default_rng(seed)
        network = LayerRecurrent(frames.shape[1], window - 1, len(weights))
        optimiser = torch.optim.Adam(network.parameters(), 0.02)
        for _ in range(most // 2):
            batch = pieces[:, rng.integers(len(centres), size=BATCH)]
            logits = network(torch.from_numpy(frames[batch])).flatten(end_dim=1)
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(logits, torch.from_numpy(targets[batch]).ravel(), weights).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
            optimiser.step()
        return cls(network)

    def __call__(self, sequences: Sequence[Frames]) -> list[Classes]:
        with torch.inference_mode():
            found = self.network(torch.from_numpy(padded_batch(sequences))).argmax(dim=2).numpy()
        return [found[: len(frames), index] for index, frames in enumerate(sequences)]
