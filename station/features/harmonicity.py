"""Features 17 and 18: how periodic a frame is, and up to what frequency."""

import math

import numpy as np

from station.features import columns
from station.features.fourier import Floats, Transform, real_transform
from station.kernels import helper
from station.kernels.lanes import LANES, load, single, store, where

_SHORTEST_LAG_S = 0.0002
# Longer lags wrap round in a transform that is hardly longer than the window.
_LONGEST_LAG_S = 0.008


def plan_taper(window: Floats, rate: int) -> Floats:
    """For each lag, the factor that undoes the window's own autocorrelation (Boersma 1993)."""
    own = np.correlate(window, window, "full")[len(window) - 1 :][: round(_LONGEST_LAG_S * rate) + 2]
    return (own[0] / own).astype(np.float32)


@helper
def measure_harmonicity(
    transform: Transform,
    taper: Floats,
    octaves: Floats,
    rate: int,
    power: Floats,
    work: Floats,
    lags: Floats,
    out: Floats,
) -> None:
    """`power` sums to 1 in each lane; `work` and `lags` are scratch space."""
    size, nyquist = len(transform.slot), len(power) - 1
    for k in range(size):
        store(work, transform.slot[k], load(power, k) if k <= nyquist else single(0))
    real_transform(transform, work, lags, False)

    shortest, longest = int(_SHORTEST_LAG_S * rate), len(taper) - 2
    best = single(0)
    here, after = load(lags, shortest - 1) * taper[shortest - 1], load(lags, shortest) * taper[shortest]
    for lag in range(shortest, longest + 1):
        before, here, after = here, after, load(lags, lag + 1) * taper[lag + 1]
        shift = (after - before) / max(4 * here - 2 * (before + after), 1e-9)
        height = where((here > before) & (here >= after), here + 0.25 * (after - before) * shift, 0)
        store(work, 2 * lag, height)
        store(work, 2 * lag + 1, lag + shift)
        best = max(height, best)
    delay = single(0)
    for lag in range(longest, shortest - 1, -1):
        delay = where(load(work, 2 * lag) > 0.97 * best, load(work, 2 * lag + 1), delay)
    ratio = min(best, 1)

    # The comb x[n] - ratio·x[n - delay] passes 1 + ratio² - 2·ratio·cos(k·angle) of bin k's power.
    store(work, 0, delay * (2 * math.pi / size))
    for lane in range(LANES):
        angle = np.float64(work[0, lane])
        work[1, lane] = 2 * math.cos(angle)
        work[2, lane] = math.cos(angle * nyquist)
        work[3, lane] = math.cos(angle * (nyquist + 1))
    step, cosine, above = load(work, 1), load(work, 2), load(work, 3)
    surplus = single(1e-3 / 2)  # What the comb passes, less half of what it is given; both with 1e-3 added.
    limit = single(octaves[0])
    for k in range(nyquist, -1, -1):
        surplus += load(power, k) * (0.5 + ratio * ratio - 2 * ratio * cosine)
        limit = max(where(surplus < 0, octaves[k], octaves[0]), limit)
        cosine, above = step * cosine - above, cosine
    store(out, columns.HARMONICITY_RATIO, ratio)
    store(out, columns.HARMONICITY_LIMIT, limit)
