"""What a recipe is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from station.training.data.sources import Sources


@dataclass(frozen=True)
class Job:
    sources: Sources
    seed: int
    steps: int | None
    """How long to train, in the recipe's own steps; None leaves it to the recipe."""
    start: Path | None
    """A bundle whose weights to start from, for recipes that can."""
    checkpoint: Path
    """A file in which a long recipe keeps its progress. Its name changes with the data and the options."""
    batch: int = 16
    """Scenes in each step of the recipe `networks`."""


class Trained(NamedTuple):
    description: dict[str, Any]
    """As from `export.describe`."""
    files: dict[str, bytes]


Recipe = Callable[[Job], Trained]
