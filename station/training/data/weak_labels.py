"""Finds the calls in recordings that are labelled only as a whole. What it marks is model-labelled."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from station.detect.calls import LONGEST_GAP

Floats = NDArray[np.float32]

_BAND_DEPTH_DB = 12
_PICK_DEPTH_DB = 16  # Frames within this of the loud level are surely calls.
_OVER_NOISE_DB = 7
_WIDEST_CHORUS_BANDS = 25


class Picks(NamedTuple):
    """For one label in one recording."""

    level: Floats  # Of each frame in the label's band, in dB.
    loud: float  # The level of the loud calls.
    calling: NDArray[np.bool_]
    faint: NDArray[np.bool_]  # Neither a call nor plainly free of one.


def calling_band(envelopes: Sequence[Floats]) -> slice:
    """The envelope bands in which a label's recordings agree that loud sounds come and go."""
    profiles = []
    for envelope in envelopes:
        calm, loud = 10 ** (np.percentile(envelope, [20, 99], axis=0) / 10)
        # Steady noise also wavers, to about eight times its calm power.
        rise = ndimage.uniform_filter1d(10 * np.log10(np.maximum(loud - 8 * calm, loud / 30)), 3)
        profiles.append(np.maximum(rise - rise.max(), -30))
    profile = np.mean(profiles, axis=0)
    regions, _ = ndimage.label(profile > profile.max() - _BAND_DEPTH_DB)
    inside = np.flatnonzero(regions == regions[profile.argmax()])
    return slice(max(int(inside[0]) - 1, 0), int(inside[-1]) + 2)


def band_level(envelope: NDArray[np.floating], band: slice) -> Floats:
    return 10 * np.log10(np.exp(envelope[..., band] * np.float32(np.log(10) / 10)).sum(axis=-1))


def pick_calls(envelope: Floats, band: slice, marked: NDArray[np.bool_] | None = None) -> Picks:
    """Frames near the loud level that also stand out of the noise.

    Where a user has `marked` the calls, only those frames are candidates, and each stretch has a loud level of its own.
    A box round a whole bout then still gives its calls their edges.
    """
    level = band_level(envelope, band)
    # A chorus never pauses, so the noise under it is read from the bands on either side.
    calm = ndimage.grey_opening(np.percentile(envelope, 30, axis=0), _WIDEST_CHORUS_BANDS, mode="nearest")
    noise = float(band_level(calm, band)) + 3
    candidates = np.ones(len(level), bool) if marked is None else marked
    calling = np.zeros(len(level), bool)
    for first, last in runs(candidates):
        edge = _edge(_loud(level[first:last]), noise)
        for start, end in runs(level[first:last] > edge):
            call = slice(first + start, first + end)
            calling[call] = end - start >= 3 and (marked is not None or level[call].max() > max(edge + 3, noise + 5))
    loud = _loud(level[candidates])
    return Picks(level, loud, calling, candidates & ~calling & (level > max(noise + 4, loud - 2 * _PICK_DEPTH_DB)))


def _loud(level: Floats) -> float:
    return float(np.sort(level)[-max(len(level) // 200, min(len(level), 4))])


def _edge(loud: float, noise: float) -> float:
    return max(loud - _PICK_DEPTH_DB, min(noise + _OVER_NOISE_DB, loud - 4))


def runs(frames: NDArray[np.bool_]) -> list[tuple[int, int]]:
    """Start and end of each stretch of true frames, joined across gaps as the detector joins them."""
    indices = np.flatnonzero(frames)
    parts = np.split(indices, np.flatnonzero(np.diff(indices) > LONGEST_GAP) + 1)
    return [(int(part[0]), int(part[-1]) + 1) for part in parts if len(part)]
