"""The settings of the extractor, and the layout of the rows that it returns."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

FRAMES_PER_SECOND = 100
BANDS = 56
QUARTERS = 4
PULSE_BANDS = BANDS // QUARTERS

FEATURE_NAMES = (
    "total_power",
    "relevant_power",
    "power_centroid",
    "spectral_dispersion",
    "spectrum_flatness",
    "formant_1",
    "formant_2",
    "formant_3",
    "bandwidth_1",
    "bandwidth_2",
    "bandwidth_3",
    "pitch",
    "harmonic_centroid",
    "harmonic_deviation",
    "harmonic_spread",
    "harmonic_variation",
    "harmonicity_ratio",
    "harmonicity_limit",
)

COLUMN_NAMES = (
    *FEATURE_NAMES,
    *(f"envelope_{band + 1}" for band in range(BANDS)),
    *(f"quarter_{quarter + 1}" for quarter in range(QUARTERS)),
    "relative_power",
    *(f"shape_{band + 1}" for band in range(BANDS)),
    *(f"contrast_{band + 1}" for band in range(BANDS)),
    *(f"pulse_{band + 1}_{quarter + 1}" for band in range(PULSE_BANDS) for quarter in range(QUARTERS)),
)
COLUMNS = len(COLUMN_NAMES)

TOTAL_POWER, RELEVANT_POWER, POWER_CENTROID, SPECTRAL_DISPERSION, SPECTRUM_FLATNESS = range(5)
FORMANT, BANDWIDTH = 5, 8
PITCH, HARMONIC_CENTROID, HARMONIC_DEVIATION, HARMONIC_SPREAD, HARMONIC_VARIATION = range(11, 16)
HARMONICITY_RATIO, HARMONICITY_LIMIT = 16, 17
ENVELOPE, QUARTER, RELATIVE_POWER, SHAPE, CONTRAST, PULSE = map(
    COLUMN_NAMES.index, ("envelope_1", "quarter_1", "relative_power", "shape_1", "contrast_1", "pulse_1_1")
)


@dataclass(frozen=True)
class FeatureSettings:
    """The analysis rate and the bands, in Hz. They belong to a model."""

    rate: int = 16_000
    relevant_low: float = 500
    relevant_high: float = 5000
    envelope_low: float = 200
    envelope_high: float = 7500

    def __post_init__(self) -> None:
        # The kernels index without checks, so these bounds keep them inside their arrays.
        if self.rate not in (16_000, 32_000):
            raise ValueError(f"the analysis rate is 16000 or 32000, not {self.rate}")
        for low, high in ((self.relevant_low, self.relevant_high), (self.envelope_low, self.envelope_high)):
            if not 0 <= low <= high - 500 <= self.rate / 2 - 500:
                raise ValueError(f"the band from {low} to {high} Hz is under 500 Hz wide or outside the spectrum")

    @classmethod
    def for_rate(cls, rate: int) -> "FeatureSettings":
        """The default bands, reaching twice as high at twice the rate."""
        return cls(rate, relevant_high=rate * 5 / 16, envelope_high=rate * 15 / 32)

    @property
    def hop(self) -> int:
        return self.rate // FRAMES_PER_SECOND

    @cached_property
    def band_edges(self) -> NDArray[np.float64]:
        """BANDS + 2 mel-spaced frequencies: band b rises from edge b, peaks at b + 1 and ends at b + 2."""
        return np.geomspace(700 + self.envelope_low, 700 + self.envelope_high, BANDS + 2) - 700
