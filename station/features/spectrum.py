"""Features 1 to 5, the spectrum envelope and the power in each quarter of a frame."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.features import columns
from station.features.columns import BANDS, PULSE_BANDS, QUARTERS, FeatureSettings
from station.features.fourier import Floats, Transform, plan_transform, real_transform
from station.kernels import helper
from station.kernels.lanes import load, log, single, sqrt, store, where

SILENCE = 1e-12
_FLOOR = 1e-10  # Of a frame's power: what lies under it is float32 rounding.


class Bands(NamedTuple):
    """Band b sums weights[b, k]·P_k over bins[b, 0] <= k < bins[b, 1]."""

    weights: Floats
    bins: NDArray[np.intp]


class Periodogram(NamedTuple):
    transform: Transform
    window: Floats  # Scaled so that the one-sided spectrum sums to the mean square.
    bands: Bands
    relevant: tuple[int, int]


def plan_frames(settings: FeatureSettings) -> Periodogram:
    """A Hamming window of three hops, under the envelope's bands."""
    edges = settings.band_edges
    return _plan(settings, np.hamming(3 * settings.hop), edges[:-2], edges[1:-1], edges[2:])


def plan_quarters(settings: FeatureSettings) -> Periodogram:
    """A Hann window of 4 ms, under one band for every four of the envelope's."""
    edges = settings.band_edges
    centres = edges[1:-1].reshape(PULSE_BANDS, -1).mean(axis=1)
    reach = np.maximum(np.gradient(centres), 250)
    return _plan(settings, np.hanning(settings.rate // 250 + 2)[1:-1], centres - reach, centres, centres + reach)


def plan_octaves(settings: FeatureSettings, size: int) -> Floats:
    """Each bin's distance from 1 kHz."""
    hertz = np.fft.rfftfreq(size, 1 / settings.rate)
    return np.log2(np.where(hertz < 62.5, 31.25, hertz) / 1000).astype(np.float32)


def _plan(settings: FeatureSettings, window: Any, lows: Any, centres: Any, highs: Any) -> Periodogram:
    size = 1 << (len(window) - 1).bit_length()
    hertz = np.fft.rfftfreq(size, 1 / settings.rate)
    weights = [np.interp(hertz, corners, [0, 1, 0]) for corners in zip(lows, centres, highs, strict=True)]
    bins = np.searchsorted(hertz, np.column_stack([lows, highs]))
    first, end = np.searchsorted(hertz, settings.relevant_low), np.searchsorted(hertz, settings.relevant_high, "right")
    scaled = window * np.sqrt(2 / (size * np.sum(window**2)))
    bands = Bands(np.array(weights, np.float32), bins)
    return Periodogram(plan_transform(size), scaled.astype(np.float32), bands, (int(first), int(end)))


@helper
def decibels(power: Any) -> Any:
    return log(power) * (10 / math.log(10))


@helper
def power_spectrum(plan: Periodogram, samples: Floats, start: int, work: Floats, power: Floats) -> None:
    slot = plan.transform.slot
    for n in range(len(plan.window)):
        store(work, slot[n], load(samples, start + n) * plan.window[n])
    for n in range(len(plan.window), len(slot)):
        store(work, slot[n], 0)
    real_transform(plan.transform, work, power, True)
    for k in (0, len(slot) // 2):
        store(power, k, load(power, k) * 0.5)


@helper
def _sum(power: Floats, first: int, end: int) -> Any:
    total = single(0)
    for k in range(first, end):
        total += load(power, k)
    return total


@helper
def _band_power(bands: Bands, band: int, power: Floats) -> Any:
    total = single(0)
    for k in range(np.uintp(bands.bins[band, 0]), np.uintp(bands.bins[band, 1])):
        total += load(power, k) * bands.weights[band, k]
    return total


@helper
def measure_spectrum(plan: Periodogram, octaves: Floats, power: Floats, out: Floats) -> None:
    """Write features 1 to 5 and the envelope, and leave `power` scaled to sum to 1, or flat where silent."""
    bins = len(octaves)
    total = _sum(power, 0, bins)
    audible = total >= SILENCE
    total = max(total, SILENCE)
    scale = 1 / total
    centroid = single(0)
    for k in range(bins):
        share = where(audible, load(power, k) * scale, 1 / bins)
        store(power, k, share)
        centroid += share * octaves[k]
    variance = single(0)
    for k in range(bins):
        distance = octaves[k] - centroid
        variance += load(power, k) * distance * distance

    first, end = plan.relevant
    relevant = _sum(power, first, end) + _FLOOR
    logarithms = single(0)
    for k in range(first, end):
        logarithms += log(load(power, k) + _FLOOR / (end - first))

    level = decibels(total)
    store(out, columns.TOTAL_POWER, level)
    store(out, columns.RELEVANT_POWER, level + decibels(relevant))
    store(out, columns.POWER_CENTROID, centroid)
    store(out, columns.SPECTRAL_DISPERSION, sqrt(variance))
    store(out, columns.SPECTRUM_FLATNESS, logarithms / (end - first) - log(relevant / (end - first)))
    flatness = out[columns.SPECTRUM_FLATNESS]
    for lane in range(len(flatness)):
        flatness[lane] = min(math.exp(flatness[lane]), 1.0)
    for band in range(BANDS):
        store(out, columns.ENVELOPE + band, level + decibels(_band_power(plan.bands, band, power) + _FLOOR))


@helper
def measure_quarters(plan: Periodogram, samples: Floats, work: Floats, power: Floats, out: Floats) -> None:
    """Write each quarter's relevant power, and in each pulse band its power against the mean of the four, in dB."""
    hop = len(samples) // 3
    floor = single(SILENCE / 100)
    for quarter in range(QUARTERS):
        centre = hop + (2 * quarter + 1) * hop // (2 * QUARTERS)
        power_spectrum(plan, samples, centre - len(plan.window) // 2, work, power)
        store(out, columns.QUARTER + quarter, decibels(max(_sum(power, *plan.relevant), SILENCE)))
        for band in range(PULSE_BANDS):
            store(out, columns.PULSE + band * QUARTERS + quarter, _band_power(plan.bands, band, power) + floor)
    for first in range(columns.PULSE, columns.PULSE + BANDS, QUARTERS):
        scale = QUARTERS / _sum(out, first, first + QUARTERS)
        for column in range(first, first + QUARTERS):
            store(out, column, decibels(load(out, column) * scale + 0.01))
