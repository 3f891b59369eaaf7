"""Features 6 to 16: the resonances of a linear predictor, and the spectral peaks that stand at them."""

import math

import numpy as np
from numpy.typing import NDArray

from station.features import columns
from station.features.fourier import Floats
from station.kernels import helper
from station.kernels.lanes import any_lane, double, load, single, store, where

Doubles = NDArray[np.float64]

ORDER = 12
_LOWEST_HZ, _WIDEST_HZ, _MERGE_HZ = 90, 400, 100
_WEAKEST_PEAK = 10 ** (-30 / 20)
_FIRST_GUESS = 0.85 * np.exp(2j * np.pi * (np.arange(ORDER) + 0.35) / ORDER)
_MOST_STEPS = 24
_SETTLED = 1e-3  # Convergence is cubic, so the step after one this small would be lost in rounding.


def plan_lags(size: int) -> Doubles:
    """Cosines that take a power spectrum to its autocorrelation at lags 0 to ORDER."""
    return np.cos(2 * np.pi * np.outer(np.arange(size // 2 + 1), np.arange(ORDER + 1)) / size)


@helper
def fit_predictor(cosines: Doubles, power: Floats, lags: Doubles, predictor: Doubles) -> None:
    """Levinson's recursion, in double precision: on a clean tone its condition number is about 1e7."""
    for lag in range(ORDER + 1):
        store(lags, lag, 0)
    for k in range(len(cosines)):
        share = double(load(power, k))
        for lag in range(ORDER + 1):
            store(lags, lag, load(lags, lag) + share * cosines[k, lag])

    error = load(lags, 0) * (1 + 1e-6)
    for order in range(1, ORDER + 1):
        residue = load(lags, order)
        for j in range(1, order):
            residue += load(predictor, j) * load(lags, order - j)
        reflection = (0 - residue) / error
        for j in range(1, order // 2 + 1):
            low, high = load(predictor, j), load(predictor, order - j)
            store(predictor, j, low + reflection * high)
            store(predictor, order - j, high + reflection * low)
        store(predictor, order, reflection)
        error *= 1 - reflection * reflection


@helper
def find_roots(predictor: Doubles, work: Floats, roots: Floats) -> None:
    """Aberth's iteration. Root i has its real part in row i, and its imaginary part in row ORDER + i.

    A lane stands still once it has settled, so that its roots do not depend on how long its neighbours take.
    """
    for i in range(ORDER):
        store(work, i, load(predictor, i + 1))
        store(roots, i, _FIRST_GUESS[i].real)
        store(roots, ORDER + i, _FIRST_GUESS[i].imag)
    moving = single(1) > 0
    for _ in range(_MOST_STEPS):
        # Newton's steps come first, in a loop of their own, because they do not wait for each other.
        for i in range(ORDER):
            x, y = load(roots, i), load(roots, ORDER + i)
            value_x, value_y, slope_x, slope_y = x + load(work, 0), y, single(1), single(0)
            for j in range(1, ORDER):
                slope_x, slope_y = value_x + slope_x * x - slope_y * y, value_y + slope_x * y + slope_y * x
                value_x, value_y = load(work, j) + value_x * x - value_y * y, value_x * y + value_y * x
            scale = 1 / (slope_x * slope_x + slope_y * slope_y + 1e-20)
            store(work, ORDER + i, (value_x * slope_x + value_y * slope_y) * scale)
            store(work, 2 * ORDER + i, (value_y * slope_x - value_x * slope_y) * scale)
        longest = single(0)
        for i in range(ORDER):
            x, y = load(roots, i), load(roots, ORDER + i)
            push_x = push_y = single(0)
            for j in range(ORDER):
                apart_x, apart_y = x - load(roots, j), y - load(roots, ORDER + j)
                scale = 1 / (apart_x * apart_x + apart_y * apart_y + 1e-20)
                push_x += apart_x * scale
                push_y -= apart_y * scale
            newton_x, newton_y = load(work, ORDER + i), load(work, 2 * ORDER + i)
            under_x, under_y = 1 - newton_x * push_x + newton_y * push_y, 0 - newton_x * push_y - newton_y * push_x
            scale = 1 / (under_x * under_x + under_y * under_y + 1e-20)
            step_x = (newton_x * under_x + newton_y * under_y) * scale
            step_y = (newton_y * under_x - newton_x * under_y) * scale
            # Every root lies inside the unit circle; the bounds stop a wild step from overflowing.
            store(roots, i, where(moving, min(max(x - step_x, -1.2), 1.2), x))
            store(roots, ORDER + i, where(moving, min(max(y - step_y, -1.2), 1.2), y))
            longest = max(step_x * step_x + step_y * step_y, longest)
        moving = moving & (longest > _SETTLED**2)
        if not any_lane(moving):
            break


@helper
def _resonances(roots: Floats, lane: int, rate: int, hertz: Doubles, widths: Doubles) -> int:
    """Fill in one frame's narrow resonances, lowest first, with close neighbours merged; return their number."""
    narrow = math.exp(-2 * math.pi * _WIDEST_HZ / rate)
    found = 0
    for i in range(ORDER):
        x, y = roots[i, lane], roots[ORDER + i, lane]
        square = x * x + y * y
        if (y > 1e-3) & (square >= narrow):
            frequency = math.atan2(y, x) * rate / (2 * math.pi)
            if frequency > _LOWEST_HZ:
                place = found
                while place and hertz[place - 1] > frequency:
                    hertz[place], widths[place] = hertz[place - 1], widths[place - 1]
                    place -= 1
                hertz[place], widths[place] = frequency, max(-math.log(square) * rate / (2 * math.pi), 0.01)
                found += 1
    kept = 0
    for i in range(found):
        if kept and hertz[i] - hertz[kept - 1] < _MERGE_HZ:
            hertz[kept - 1] += (hertz[i] - hertz[kept - 1]) * widths[kept - 1] / (widths[kept - 1] + widths[i])
            widths[kept - 1] = min(widths[kept - 1], widths[i])
        else:
            hertz[kept], widths[kept] = hertz[i], widths[i]
            kept += 1
    return kept


@helper
def _peaks(power: Floats, lane: int, rate: int, hertz: Doubles, count: int, heights: Doubles) -> int:
    """Keep the resonances within 30 dB of the strongest, with their amplitudes; return their number."""
    strongest = 0.0
    for i in range(count):
        nearest = int(hertz[i] * 2 * (len(power) - 1) / rate + 0.5)
        total = 1e-20
        for k in range(max(nearest - 3, 0), min(nearest + 4, len(power))):
            total += power[k, lane]
        heights[i] = math.sqrt(2 * total)
        strongest = max(strongest, heights[i])
    kept = 0
    for i in range(count):
        if heights[i] >= strongest * _WEAKEST_PEAK:
            hertz[kept], heights[kept] = hertz[i], heights[i]
            kept += 1
    return kept


@helper
def measure_formants(roots: Floats, power: Floats, lane: int, rate: int, peaks: Doubles, row: Floats) -> None:
    """Write one frame's features 6 to 16. The last of the four rows of `peaks` carries over to the next frame."""
    hertz, widths, heights, earlier = peaks[0], peaks[1], peaks[2], peaks[3]
    count = _resonances(roots, lane, rate, hertz, widths)
    for i in range(3):
        row[columns.FORMANT + i] = hertz[i] if i < count else 0
        row[columns.BANDWIDTH + i] = widths[i] if i < count else 0

    count = _peaks(power, lane, rate, hertz, count, heights)
    for column in range(columns.PITCH, columns.HARMONIC_VARIATION + 1):
        row[column] = 0
    if count:
        total = moment = 0.0
        for i in range(count):
            total += heights[i]
            moment += heights[i] * hertz[i]
        centroid = moment / total
        energy = spread = shared = own = other = 0.0
        deviation = 1.0
        for i in range(count):
            energy += heights[i] ** 2
            spread += (heights[i] * (hertz[i] - centroid)) ** 2
            first, end = max(i - 1, 0), min(i + 2, count)
            around = 0.0
            for j in range(first, end):
                around += heights[j]
            ratio = heights[i] * (end - first) / around
            deviation *= max(ratio, 1 / ratio)
            if earlier[i]:
                shared += heights[i] * earlier[i]
                own += heights[i] ** 2
                other += earlier[i] ** 2
        row[columns.PITCH] = hertz[0]
        row[columns.HARMONIC_CENTROID] = centroid
        row[columns.HARMONIC_DEVIATION] = math.log(deviation) / count
        row[columns.HARMONIC_SPREAD] = math.sqrt(spread / energy) / centroid
        row[columns.HARMONIC_VARIATION] = max(1 - shared / math.sqrt(own * other), 0) if shared else 0
    for i in range(ORDER):
        earlier[i] = heights[i] if i < count else 0
