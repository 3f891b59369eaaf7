"""Clips counted by score. The counts add up over any period, and are what a night's verdict rests on."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Sequence

# The lowest score of each band. Each step about doubles or trebles the odds.
BAND_FLOORS = (0.0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.997)
TOP_BAND = len(BAND_FLOORS) - 1


def band_of(score: float) -> int:
    return bisect_right(BAND_FLOORS, score) - 1


def count_bands(scores: Iterable[float]) -> tuple[int, ...]:
    """How many scores lie in each band, from the top band down to the lowest that has any."""
    counts = Counter(map(band_of, scores))
    return tuple(counts[band] for band in range(TOP_BAND, min(counts, default=TOP_BAND + 1) - 1, -1))


def summary_bands(positive: int, best: float | None, counts: Sequence[int] | None) -> dict[int, int]:
    """A summary's positive clips of one label, by band.

    Where it has no `counts` that add up, only its best clip has a known score, and the others go in the lowest band.
    """
    if counts and len(counts) <= len(BAND_FLOORS) and sum(counts) == positive:
        return {TOP_BAND - step: count for step, count in enumerate(counts) if count}
    return dict(Counter({band_of(best or 0): min(positive, 1)}) + Counter({0: positive - 1}))
