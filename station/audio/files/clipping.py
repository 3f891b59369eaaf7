"""Whether a recording was too loud for its recorder."""

import numpy as np

from station.audio.files.uncompressed import Frames
from station.protocol.health import MAX_CLIPPED_PERCENT

FULL_SCALE = 0.99
LOWEST_CEILING = 0.2  # An amplifier can clip below full scale, and a file can be turned down afterwards.
NOTE = "it is clipped in places. Clipped calls can be taken for another species: check them, and lower the gain."


def is_clipped(frames: Frames, channel: int | None = None) -> bool:
    """Whether more than 1% of about a second lies at full scale, or flat at its own peak, in any channel heard."""
    scale = 2**15 if frames.dtype == np.int16 else 1
    for column in frames.T[channel - 1 : channel] if channel else frames.T:
        samples = np.ascontiguousarray(column)
        peak = max(float(samples.max()), -float(samples.min()))
        if not peak >= LOWEST_CEILING * scale:
            continue
        ceiling = samples.dtype.type(min(peak * 0.9999, FULL_SCALE * scale))
        at_peak = (samples >= ceiling) | (samples <= -ceiling)
        if peak < FULL_SCALE * scale:  # A pure tone reaches its peak too, but does not stay there.
            at_peak = at_peak[2:] & at_peak[1:-1] & at_peak[:-2]
        if 100 * np.count_nonzero(at_peak) > MAX_CLIPPED_PERCENT * len(samples):
            return True
    return False
