"""How long each page of `station centre` takes over 10 million records.

    python -m benchmarks.centre_pages [--postgres] [--folder DIR]

Two simulated stations go through the centre's own ingestor, and SQL copies them into a fleet of 500: twenty with 100
nights over two years, which fill the first page of the season, and 480 with one night. The database takes about
7 GB, and is kept in the folder for the next run.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
from contextlib import ExitStack
from datetime import date
from pathlib import Path

import httpx
import numpy as np
from sqlalchemy import func, literal, select

from station.centre.database import tables
from station.centre.ingest.ingestor import Message
from station.demo import season
from station.link.wire import encode
from tests.support.centre import MIDWIFE, CentreProcess, notice, opened_ingestor
from tests.support.postgres import Postgres
from tests.support.records import DUSK, LABELS, call, clip, deployment

FLEET = {"long": (20, [2026, 2027], 50), "short": (480, [2027], 1)}  # Stations, years, and nights in each.
MUST_MS = 500
PAGES = [
    "/",
    "/calls",
    "/calls?station=long-007",
    f"/calls?label={LABELS[1]}",
    f"/calls?station=long-007&label={LABELS[1]}",
    "/stations/long-007",
    "/stations/long-007?year=2026&nights=all",
    "/season",
    "/season?page=9",
    "/season?station=long-007",
    "/exports",
    "/api",
    "/api/stations",
    f"/api/seasons?label={MIDWIFE}",
    f"/api/stations/long-007/activity?label={MIDWIFE}",
]


def simulated_records(years, nights):
    rng = np.random.default_rng(0)
    yield deployment()
    for number in years:
        year = season.weather(rng, date(number, 4, 2), 50)
        positive = season.toads(rng, year, 0, 40) | season.false_clips(rng, 50, 0.02)
        for (night, index), heard in np.ndenumerate(positive[:nights]):
            start = (year.dusk(night) - DUSK).total_seconds() + 10 * index
            yield clip(start, calls=int(heard), temperature_c=round(year.temperature_c[night, index // 360].item(), 1))
            if heard:
                yield call(start + 3)


def copy_station(connection, original, name):
    def copy(table, where, **changes):
        names = [column.name for column in table.columns if column.name != "id"]
        values = [changes.get(name, table.c[name]) for name in names]
        connection.execute(table.insert().from_select(names, select(*values).where(where)))

    deployment = select(tables.deployments.c.id)
    old = connection.execute(deployment.filter_by(station=original)).scalar_one()
    copy(tables.deployments, tables.deployments.c.id == old, station=literal(name))
    new = connection.execute(deployment.filter_by(station=name)).scalar_one()
    for table in tables.listening, tables.positives:
        copy(table, table.c.deployment == old, deployment=literal(new))
    for table in tables.records, tables.journals, tables.stations:
        body = {"body": func.replace(table.c.body, original, name)} if table is tables.records else {}
        copy(table, table.c.station == original, station=literal(name), deployment=literal(new), **body)


def fill(database):
    """Goes on from wherever an earlier run stopped."""
    with opened_ingestor(database) as (ingestor, engine):
        for kind, (count, years, nights) in FLEET.items():
            original, *copies = (f"{kind}-{number:03}" for number in range(count))
            if original not in ingestor.stations or not ingestor.stations[original].status:
                identity = {"station": original, "journal": "0000aaaa"}
                numbered = enumerate(simulated_records(years, nights), 1)
                made = (Message(*encode(record | identity | {"seq": seq})) for seq, record in numbered)
                while batch := list(itertools.islice(made, 20_000)):
                    ingestor.add(batch)
                ingestor.add([notice("status", original, status="online")])
            for name in copies:
                if name not in ingestor.stations:
                    with engine.begin() as connection:
                        copy_station(connection, original, name)
        with engine.begin() as connection:
            if engine.name == "postgresql":
                connection.exec_driver_sql("ANALYZE")  # As autovacuum would have done over a season.
            return connection.scalar(select(func.count()).select_from(tables.records))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "anuran-centre-benchmark")
    options = parser.parse_args()
    with ExitStack() as stack:
        database = str(options.folder / "centre.db")
        if options.postgres:
            database = stack.enter_context(Postgres(options.folder / "postgres")).url()
        print(f"{fill(database):,} records in {'PostgreSQL' if options.postgres else 'SQLite'}")
        centre = stack.enter_context(CentreProcess(database, "--broker-port", 0))
        client = stack.enter_context(httpx.Client(base_url=centre.address, timeout=60, trust_env=False))
        print(f"{'median ms':>9} {'worst ms':>9} {'kB':>6}  page, asked for five times")
        worst = 0
        for page in PAGES:
            answers = [client.get(page).raise_for_status() for _ in range(5)]
            times = [1000 * answer.elapsed.total_seconds() for answer in answers]
            print(f"{statistics.median(times):9.0f} {max(times):9.0f} {len(answers[0].content) / 1000:6.0f}  {page}")
            worst = max(worst, *times)
    sys.exit(worst > MUST_MS)


if __name__ == "__main__":
    main()
