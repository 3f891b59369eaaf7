"""How often a lone male's quarter of an hour opens a simulated live season on the right night.

    python -m benchmarks.centre_season CARDS --models DIR --folder SURVEYS

The options are those of benchmarks.cards, whose surveys give the real scores. A station listens for ten hours a night,
and the male comes after 10 to 60 nights without frogs. His 90 clips repeat the scores of one clear minute of a card.
False clips come as often as on that card's files without frogs, in random bursts, and with those clips' scores.
"""

import json
from collections import Counter, defaultdict
from datetime import date, timedelta
from pathlib import Path

import numpy as np
from sqlalchemy import select

from benchmarks.cards import arguments, surveys
from station.centre.analysis.evidence import Detections, Effort, Site, SiteEvidence
from station.centre.analysis.seasons import judge_site
from station.centre.database.connection import open_database
from station.centre.database.tables import deployments, records
from station.centre.ingest.places import as_deployment
from station.protocol.bands import band_of

START, HOURS, CLIPS, MALE_CLIPS, CLEAR_DB = date(2027, 2, 1), 10, 3600, 90, 21
SITE = Site(1, "simulated", "simulated", 37.0, -6.4, None)
# The mean length of a burst in clips, and whether all its clips repeat one score.
CASES = {
    "single clips": (1, False),
    "3 minutes": (18, False),
    "3 minutes at one score": (18, True),
    "10 minutes": (60, False),
}


def real_scores(truth, database):
    """The deployment, and by species the false clips' rate, their scores, and each clear minute's positive scores."""
    engine = open_database(str(database))
    with engine.connect() as connection:
        deployment = max(map(as_deployment, connection.execute(select(deployments))), key=lambda one: len(one.labels))
        clips = [json.loads(body) for body in connection.scalars(select(records.c.body).filter_by(type="clip"))]
    engine.dispose()
    with_frogs, positive = {row["file"] for row in truth}, defaultdict(list)
    for clip in clips:
        for label in clip["labels"]:
            positive[label, Path(clip["file"]).name].append(clip["scores"][label])
    background = sum(Path(clip["file"]).name not in with_frogs for clip in clips)
    found = {}
    for species in deployment.labels:
        false = [x for (label, file), xs in positive.items() if label == species and file not in with_frogs for x in xs]
        clear = [row for row in truth if row["species"] == species and int(row["snr_db"]) >= CLEAR_DB]
        if clear:
            found[species] = len(false) / background, false, [positive[species, row["file"]] for row in clear]
    return deployment, found


def trial(rng, deployment, species, scores, burst, one_score):
    """The male's night's verdict, and whether a false night came first."""
    rate, false, minutes = scores
    nights, detections = [START + timedelta(day) for day in range(rng.integers(11, 62))], []
    for night in nights:
        heard = minutes[rng.integers(len(minutes))] * (MALE_CLIPS // 6) if night == nights[-1] else []
        for length in rng.geometric(1 / burst, rng.poisson(rate * CLIPS / burst)):
            heard += [rng.choice(false)] * length if one_score else rng.choice(false, length).tolist()
        bands = Counter(map(band_of, heard))
        detections += [Detections(species, night, band, count, count, max(heard)) for band, count in bands.items()]
    listened = deployment.listening_for([species], deployment.model)
    efforts = [Effort(listened, night, HOURS, CLIPS, 10.0 * CLIPS) for night in nights]
    *before, male = judge_site(SiteEvidence(SITE, efforts, detections, [], [], [], [])).species[species].nights
    return male.verdict, any(night.calling for night in before)


def main():
    parser = arguments(__doc__)
    parser.add_argument("--seasons", type=int, default=20, help="for each card, species and row")
    options = parser.parse_args()
    cards = [real_scores(truth, database) for _, truth, database in surveys(options)]
    print("| false clips in bursts of | seasons | right first night | male only possible | male quiet | opened early |")
    for name, case in CASES.items():
        rng = np.random.default_rng(0)
        results = [
            trial(rng, deployment, species, scores, *case)
            for deployment, found in cards
            for species, scores in found.items()
            for _ in range(options.seasons)
        ]
        shares = np.mean(
            [(male == "calling" and not early, male == "possible", male == "quiet", early) for male, early in results],
            axis=0,
        )
        print(f"| {name} | {len(results)} | {' | '.join(f'{share:.1%}' for share in shares)} |")


if __name__ == "__main__":
    main()
