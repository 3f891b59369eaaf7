"""Progress of long comparisons, on standard error."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def progress(items: Iterable[Any] | None, title: str, unit: str, total: int | None = None) -> tqdm:
    """A bar on a terminal. In a log, a line every half minute, and none for a short step."""
    pause = 0.1 if sys.stderr.isatty() else 30
    return tqdm(items, title, total, unit=f" {unit}", mininterval=pause, maxinterval=60, delay=pause)
