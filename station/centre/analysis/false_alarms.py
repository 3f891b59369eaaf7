"""How likely it is that a model's false alarms alone gave a night's positive clips."""

import math
from collections.abc import Sequence
from functools import lru_cache

from station.centre.analysis.evidence import NightEvidence
from station.centre.ingest.deployment import Deployment
from station.protocol.bands import BAND_FLOORS, TOP_BAND
from station.protocol.labels import species_of

# A rate measured on an hour or two of background can come out as zero.
MIN_FALSE_RATE = 0.002
# False clips thin out above the threshold: the share that reach a score falls as its odds to this power.
THINNING = 1.5
# No score is proof: some sounds fool a model completely.
MIN_RATE_AT_ANY_SCORE = 0.0001
# Of a station that does not say.
USUAL_THRESHOLD = 0.7
NO_RATES = (0.0,) * len(BAND_FLOORS)


def false_alarm_chance(species: str, night: NightEvidence, site_rates: Sequence[float] = NO_RATES) -> float:
    """The chance that false clips alone are this many, at the score where the night is most convincing.

    `site_rates` are the shares of clips that are known to have been false at this site, in each band and above.
    """
    clips = night.clips
    if not clips:
        return 1.0
    # Whatever fools the model goes on for a while: three minutes (19 clips) where a station listens all the time.
    # A recorder that listens for one minute in twenty catches about four clips of it.
    burst = math.sqrt(min(max(clips / sum(effort.hours for effort in night.efforts), 1), 360))
    rates = [(effort.clips, _false_rates(effort.deployment, species)) for effort in night.efforts]
    chance, count = 1.0, 0
    for band in range(TOP_BAND, -1, -1):
        if night.bands[band]:
            count += night.bands[band]
            expected = max(sum(listened * by_band[band] for listened, by_band in rates), clips * site_rates[band])
            chance = min(chance, _burst_tail(count, expected, burst))
    return chance


def _burst_tail(count: int, expected: float, burst: float) -> float:
    """The chance of `count` clips or more, when `expected` come on average, in random bursts of mean length `burst`.

    It is the chance of any burst, times the Chernoff bound for a compound Poisson sum of exponential lengths.
    """
    excess = max(0.0, math.sqrt(count) - math.sqrt(expected))
    return -math.expm1(-expected / burst) * math.exp(-(excess**2) / burst)


@lru_cache(maxsize=65_536)
def _false_rates(deployment: Deployment, species: str) -> tuple[float, ...]:
    """For each band, the share of background clips that are given this species with a score in it or above."""
    labels = [label for label in deployment.labels if species_of(label) == species] or [species]
    known = [(max(deployment.false_rate(label), MIN_FALSE_RATE), deployment.threshold(label)) for label in labels]
    return tuple(
        max(sum(rate * _share_reaching(floor, threshold) for rate, threshold in known), MIN_RATE_AT_ANY_SCORE)
        for floor in BAND_FLOORS
    )


def _share_reaching(score: float, threshold: float | None) -> float:
    threshold = max(threshold or USUAL_THRESHOLD, 0.5)
    return 1.0 if score <= threshold else (threshold / (1 - threshold) * (1 - score) / score) ** THINNING
