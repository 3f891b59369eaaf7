"""CPU time of verdicts, the review queue and the tables, for a fleet of 10 million clips and 100,000 excerpts.

    python -m benchmarks.centre_findings [--sites N] [--nights N]

These read only the tallies and excerpts, so those are written directly, as for ten-hour nights on which every species
has a few false clips and two are in chorus half of the time. benchmarks.centre_pages has the records too.
"""

import argparse
import json
import tempfile
import time
from datetime import UTC, date, datetime, timedelta
from functools import partial
from pathlib import Path

import numpy as np

from station.centre.analysis.findings import read_overview, read_seasons
from station.centre.database import tables
from station.centre.database.connection import open_database
from station.centre.export.formats import SURVEY_TABLES, export
from station.centre.export.from_database import database_source
from station.centre.review.calls import read_calls
from station.centre.review.queue import read_queue
from station.centre.review.reviews import review_call
from station.centre.review.sample import read_precision, read_sample
from station.protocol.bands import BAND_FLOORS
from tests.support.records import LABELS, call

START, HOURS = date(2026, 3, 1), (19, 20, 21, 22, 23, 0, 1, 2, 3, 4)


def fill(connection, site, nights, rng):
    name, body = f"pond-{site:03}", json.dumps(call(0) | {"id": "0"})
    rates = {"labels": LABELS, "false_rates": [0.002] * 6, "thresholds": [0.7] * 6}
    rows = {table: [] for table in ("listening", "positives", "detections", "excerpts")}
    rows["sites"] = [{"id": site, "name": name, "stem": name, "station": name, "revision": 0}]
    rows["deployments"] = [
        {"id": site, "site": site, "station": name, "model": "m"} | {key: json.dumps(one) for key, one in rates.items()}
    ]
    sums = {"seconds": 3600, "clips": 360, "noise_sum": -21600, "noise_clips": 360, "temperature_clips": 360}
    for day in range(nights):
        night = START + timedelta(day)
        key, dusk = {"deployment": site, "night": night}, datetime(*night.timetuple()[:3], 20, tzinfo=UTC).timestamp()
        rows["listening"] += [key | sums | {"hour": hour, "temperature_sum": 360 * (hour % 9 + 8)} for hour in HOURS]
        for index, label in enumerate(LABELS):
            chorus, key = index < 2 and nights / 4 < day < 3 * nights / 4, key | {"label": label}
            counts, bands = dict.fromkeys(("clips", "calls"), 200 if chorus else 2), range(2, 9 if chorus else 5)
            rows["positives"] += [key | counts | {"hour": hour} for hour in HOURS[: len(bands)]]
            rows["detections"] += [key | counts | {"band": band, "best": BAND_FLOORS[band]} for band in bands]
            rows["excerpts"] += [
                key
                | {"station": name, "call": f"{day} {index} {turn}", "time": dusk + turn, "counted": True}
                | {"score": BAND_FLOORS[bands[turn % len(bands)]], "peak_hz": int(rng.integers(800, 3000))}
                | {"bytes": 4, "lead": 1.5, "seconds": 4, "received": 0, "body": body.replace(LABELS[0], label)}
                for turn in range(6)
            ]
    for table, theirs in rows.items():
        connection.execute(getattr(tables, table).insert(), theirs)


def timed(name, work):
    start = time.process_time()
    work()
    print(f"| {name} | {1000 * (time.process_time() - start):,.0f} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sites", type=int, default=28)
    parser.add_argument("--nights", type=int, default=100)
    options, rng = parser.parse_args(), np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        engine = open_database(str(Path(folder) / "centre.db"))
        with engine.connect() as connection:
            for site in range(1, options.sites + 1):
                fill(connection, site, options.nights, rng)
            connection.commit()

            def answer(times=1):
                for item in read_queue(connection, limit=times).items:
                    review_call(connection, item.call.sound.excerpt, "rejected", "simulated")

            print("| | CPU ms |")
            timed("first overview, which judges every night", partial(read_overview, connection))
            timed("overview", partial(read_overview, connection))
            timed("queue", partial(read_queue, connection))
            answer(100)
            timed("queue and a review", answer)
            for name in "seasons of a species", "the same again":
                timed(name, partial(read_seasons, connection, LABELS[0]))
            timed("a night's excerpts", partial(read_calls, connection, "pond-001", LABELS[0], START))
            timed("sample across the scores", partial(read_sample, connection, LABELS[0]))
            timed("precision", partial(read_precision, connection))
        for name in *SURVEY_TABLES, "dwc":
            timed(f"export {name}", lambda name=name: sum(map(len, export(database_source(engine), name))))
        engine.dispose()


if __name__ == "__main__":
    main()
