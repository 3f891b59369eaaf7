"""The streaming extractor: samples in, a row of features out for each 10 ms frame."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.features import columns
from station.features.columns import BANDS, COLUMN_NAMES, COLUMNS, FEATURE_NAMES, FRAMES_PER_SECOND, FeatureSettings
from station.features.formants import ORDER, Doubles, find_roots, fit_predictor, measure_formants, plan_lags
from station.features.fourier import Floats
from station.features.harmonicity import measure_harmonicity, plan_taper
from station.features.spectrum import (
    Periodogram,
    measure_quarters,
    measure_spectrum,
    plan_frames,
    plan_octaves,
    plan_quarters,
    power_spectrum,
)
from station.kernels import fixed_types, helper, kernel
from station.kernels.lanes import LANES, lane_array, load, magnitude, store, where

__all__ = ["COLUMN_NAMES", "FEATURE_NAMES", "Extractor", "FeatureSettings", "extract"]

_WILDEST_SAMPLE = 1e10  # Float files are sometimes scaled like 32-bit integers; beyond that, squares overflow.
_MEMORY_FRAMES = FRAMES_PER_SECOND
_LOWEST_SHAPE_DB, _MOST_CONTRAST_DB = -60, 40


class _Tables(NamedTuple):
    rate: int
    frames: Periodogram
    quarters: Periodogram
    octaves: Floats
    cosines: Doubles
    taper: Floats


class _State(NamedTuple):
    """Scratch space for eight frames, then what one frame leaves to the next."""

    samples: Floats
    work: Floats
    power: Floats
    spare: Floats
    lags: Doubles
    predictor: Doubles
    out: Floats
    peaks: Doubles
    band_means: Floats
    running: Doubles  # Frames seen, and their mean relevant power.


class Extractor:
    """Rows of `COLUMN_NAMES` from samples at the settings' rate, the same however the samples are cut into blocks.

    Frame n covers samples n·hop to (n + 1)·hop, and its row comes out once the next hop is in.
    Samples that are not finite count as zero.
    """

    def __init__(self, settings: FeatureSettings) -> None:
        self._hop = settings.hop
        self._tables = _tables(settings)
        size = len(self._tables.frames.transform.slot)
        self._state = _State(
            samples=lane_array(3 * self._hop),
            work=lane_array(size),
            power=lane_array(size // 2 + 1),
            spare=lane_array(size // 2 + 1),
            lags=lane_array(ORDER + 1, np.float64),
            predictor=lane_array(ORDER + 1, np.float64),
            out=lane_array(COLUMNS),
            peaks=np.zeros((4, ORDER)),
            band_means=np.zeros(BANDS, np.float32),
            running=np.zeros(2),
        )
        self._held = np.zeros(self._hop, np.float32)

    def feed(self, samples: NDArray[np.floating]) -> Floats:
        held = np.concatenate((self._held, samples), dtype=np.float32)
        rows = np.empty((max(len(held) // self._hop - 2, 0), COLUMNS), np.float32)
        _extract_fixed(self._tables, self._state, held, rows)
        self._held = held[len(rows) * self._hop :]
        return rows

    def flush(self) -> Floats:
        """The rows of the last frames, a partial one too, as though silence followed."""
        return self.feed(np.zeros(self._hop + -len(self._held) % self._hop, np.float32))


def extract(samples: NDArray[np.floating], settings: FeatureSettings) -> Floats:
    """All rows of a whole recording, of shape (frames, len(COLUMN_NAMES))."""
    return Extractor(settings).feed(np.pad(samples, (0, settings.hop + -len(samples) % settings.hop)))


@cache
def _tables(settings: FeatureSettings) -> _Tables:
    frames = plan_frames(settings)
    size = len(frames.transform.slot)
    taper = plan_taper(frames.window, settings.rate)
    return _Tables(settings.rate, frames, plan_quarters(settings), plan_octaves(settings, size), plan_lags(size), taper)


@helper
def _spread_frames(samples: Floats, count: int, lanes: Floats) -> None:
    """Give each lane the window of one of the first `count` frames."""
    hop = len(lanes) // 3
    for lane in range(LANES):
        window = samples[min(lane, count - 1) * hop :]
        for n in range(len(lanes)):
            lanes[n, lane] = window[n]
    for n in range(len(lanes)):
        sample = load(lanes, n)
        store(lanes, n, where(magnitude(sample) < _WILDEST_SAMPLE, sample, 0))


@helper
def _compare_with_past(running: Doubles, band_means: Floats, row: Floats) -> None:
    """Write the columns that stand against the last second or so, and so do not change with gain."""
    running[0] = min(running[0] + 1, _MEMORY_FRAMES)
    weight = 1 / running[0]
    running[1] += weight * (math.exp(row[columns.RELEVANT_POWER] * (math.log(10) / 10)) - running[1])
    level = 10 * math.log10(running[1])
    row[columns.RELATIVE_POWER] = max(row[columns.RELEVANT_POWER] - level, _LOWEST_SHAPE_DB)
    for band in range(0, BANDS, LANES):
        envelope, mean = load(row, columns.ENVELOPE + band), load(band_means, band)
        mean += (envelope - mean) * weight
        store(band_means, band, mean)
        store(row, columns.SHAPE + band, min(max(envelope - level, _LOWEST_SHAPE_DB), _MOST_CONTRAST_DB))
        store(row, columns.CONTRAST + band, min(max(envelope - mean, -_MOST_CONTRAST_DB), _MOST_CONTRAST_DB))


@kernel
def _extract(tables: _Tables, state: _State, samples: Floats, rows: Floats) -> None:
    hop = len(state.samples) // 3
    work, power, spare, out = state.work, state.power, state.spare, state.out
    for first in range(0, len(rows), LANES):
        count = min(len(rows) - first, LANES)
        _spread_frames(samples[first * hop :], count, state.samples)
        measure_quarters(tables.quarters, state.samples, work, power, out)
        power_spectrum(tables.frames, state.samples, np.intp(0), work, power)
        measure_spectrum(tables.frames, tables.octaves, power, out)
        measure_harmonicity(tables.frames.transform, tables.taper, tables.octaves, tables.rate, power, work, spare, out)
        fit_predictor(tables.cosines, power, state.lags, state.predictor)
        find_roots(state.predictor, work, spare)
        for lane in range(count):
            row = rows[first + lane]
            for column in range(columns.RELATIVE_POWER):
                row[column] = out[column, lane]
            for column in range(columns.PULSE, COLUMNS):
                row[column] = out[column, lane]
            measure_formants(spare, power, lane, tables.rate, state.peaks, row)
            _compare_with_past(state.running, state.band_means, row)


_extract_fixed = fixed_types(_extract)
