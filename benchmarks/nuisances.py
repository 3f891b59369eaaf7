"""Counts the labels that a model gives to an hour each of synthetic silence, noise, hum and tones.

python -m benchmarks.nuisances [MODEL]

Every minute has its own level and frequencies.
"""

import sys

from station.detect.model import Model
from tests.support.sounds import NUISANCES, detect, nuisance

if __name__ == "__main__":
    model = Model.load(*sys.argv[1:])
    for name in NUISANCES:
        found = [detect(model, nuisance(name, 1000 + minute, 60)) for minute in range(60)]
        calls, clips = ([record for records in kind for record in records] for kind in zip(*found, strict=True))
        labelled, highest = sum(bool(clip.labels) for clip in clips), max(max(c.scores.values()) for c in clips)
        print(f"{name:16}{labelled} of {len(clips)} clips labelled, {len(calls)} calls, highest score {highest:.3f}")
