"""How often a simulated season's first and last calling nights come out exactly right.

    python -m benchmarks.centre_season [--seasons N]

A season has 150 nights of 10 hours. Its first and last nights have a bout of calling of the given length, and all of
the model's false clips fall on the same species, in bursts. The first row has the default model's rate.
"""

import argparse
from datetime import date

import numpy as np

from station.centre.analysis.season import find_seasons, judge_nights
from station.demo import season as simulation
from station.detect.model import Model
from tests.support.centre import simulated_hours

START = date(2027, 2, 1)
# False-clip rate, mean minutes of a burst, and minutes of calling on the first and last nights.
CASES = [
    *((rate, 3, 100) for rate in (0.005, 0.02, 0.05)),
    *((0.02, burst, 100) for burst in (0, 5, 10)),
    *((0.02, 3, bout) for bout in (80, 60, 45)),
]


def trial(seed, rate, burst_minutes, bout_minutes):
    """Whether both ends are right, whether both are at least marked possible, and the number of false nights."""
    rng = np.random.default_rng(seed)
    year, first, last = simulation.weather(rng, START, 150), rng.integers(10, 60), rng.integers(90, 140)
    toads = simulation.toads(rng, year, first, last, bout_minutes)
    nights = judge_nights(
        simulated_hours(year, toads | simulation.false_clips(rng, 150, rate, burst_minutes), rate), {}
    )
    (season,) = find_seasons(nights)
    return (
        (season.first, season.last) == (nights[first].night, nights[last].night),
        "quiet" not in (nights[first].verdict, nights[last].verdict),
        sum(night.calling and not called for night, called in zip(nights, toads.any(axis=1), strict=True)),
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seasons", type=int, default=200)
    seasons = parser.parse_args().seasons
    print("| false clips | burst, min | bout, min | both right | both flagged | false nights a season |")
    for case in [(Model.load().false_clip_rate, 3, 100), *CASES]:
        right, flagged, false = np.mean([trial(seed, *case) for seed in range(seasons)], axis=0)
        print(f"| {' | '.join(map(str, case))} | {right:.1%} | {flagged:.1%} | {false:.3f} |")


if __name__ == "__main__":
    main()
