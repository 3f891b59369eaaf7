"""How long each page takes over 10 million records and 100,000 excerpts, and a key press on the review page.

    python -m benchmarks.centre_pages [--postgres] [--folder DIR] [--no-browser]

Two simulated stations go through the centre's own ingestor, and SQL copies them into a fleet of 500: twenty with 100
nights over two years, which fill the first page of the season, and 480 with one night. The database takes about
9 GB, and is kept in the folder for the next run.
"""

import argparse
import itertools
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from datetime import date, timedelta
from pathlib import Path

import httpx
import numpy as np
import psutil
from sqlalchemy import func, literal, select

from station.centre.database import tables
from station.centre.ingest.ingestor import Message
from station.demo import season
from station.link.wire import encode
from station.protocol import topics
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.records import from_fields
from tests.support.browser import chromium
from tests.support.centre import MIDWIFE, CentreProcess, notice, opened_ingestor
from tests.support.mosquitto import until
from tests.support.postgres import Postgres
from tests.support.records import LABELS, call, clip, deployment
from tests.support.simulated_sites import sound

FLEET = {"long": (20, [2025, 2026], 50), "short": (480, [2026], 1)}  # Stations, years, and nights in each.
SCORES = (0.999, 0.995, 0.99, 0.85, 0.75, 0.65, 0.55)  # Of a species' excerpts each night.
PAGE_MS, KEY_MS = 500, 100
NIGHT = f"site=long-007&species={MIDWIFE}&night=2026-04-22"
PAGES = [
    "/",
    "/review",
    "/review/cards",
    f"/review?{NIGHT}",
    f"/review?species={MIDWIFE}&sample=true",
    "/site?site=long-007",
    "/site?site=long-007&year=2025&nights=all",
    f"/night?{NIGHT}",
    f"/night?{NIGHT}&hour=23",
    "/season",
    "/season?page=9",
    "/season?site=long-007",
    "/precision",
    "/calls",
    "/calls?station=long-007",
    f"/calls?label={LABELS[1]}",
    f"/calls?station=long-007&label={LABELS[1]}",
    "/stations",
    "/stations/long-007",
    "/exports",
    "/api",
    "/api/overview",
    "/api/queue",
    "/api/stations",
    f"/api/seasons?species={MIDWIFE}",
    "/api/activity?site=long-007",
    "/api/excerpts/1/spectrogram.png",
    "/api/excerpts/1/sound.wav",
]
# From the key's own time stamp until the frame with the next card has been drawn, and until its sound runs.
TIME_KEYS = """
window.timings = [];
addEventListener("keydown", async ({ timeStamp }) => {
  const since = () => performance.now() - timeStamp;
  const next = (target, name) => new Promise((done) => target.addEventListener(name, done, { once: true }));
  const [before, heard] = [stage.firstChild, next(document.querySelector("audio"), "playing").then(since)];
  do await new Promise(requestAnimationFrame);
  while (stage.firstChild === before || !stage.querySelector("img")?.naturalWidth);
  await new Promise(setTimeout);
  timings.push([since(), await heard]);
}, true);
"""


def simulated_records(years, nights):
    """Midwife toads' clips and calls, and a few calls of every species with an id, which get excerpts."""
    rng = np.random.default_rng(0)
    quiet, positive, one_call = clip(0, calls=0), clip(0, calls=1), call(0)
    first_dusk = season.weather(rng, date(years[0], 4, 2), 1).dusk(0)

    def at(record, moment, **fields):
        start, length = (moment - first_dusk).total_seconds(), record["end"] - record["start"]
        return record | {"time": format_time(moment), "start": start, "end": start + length, "mono": start} | fields

    yield deployment() | {"time": format_time(first_dusk), "mono": 0}
    for number in years:
        year = season.weather(rng, date(number, 4, 2), 50)
        heard = season.toads(rng, year, 0, 40) | season.false_clips(rng, 50, 0.02)
        for night in range(nights):
            dusk, celsius = year.dusk(night), year.temperature_c[night].round(1).tolist()
            for index, has_call in enumerate(heard[night].tolist()):
                moment = dusk + timedelta(seconds=10 * index)
                yield at(positive if has_call else quiet, moment, temperature_c=celsius[index // 360])
                if has_call:
                    yield at(one_call, moment)
            for index, (label, score) in enumerate(itertools.product(LABELS, SCORES)):
                moment = dusk + timedelta(minutes=index, seconds=5)
                yield at(one_call, moment, label=label, score=score, id=f"{number}{night:06}{index:06}")


def add_station(ingestor, name, years, nights):
    identity = {"station": name, "journal": "0000aaaa"}
    records = (record | identity | {"seq": seq} for seq, record in enumerate(simulated_records(years, nights), 1))
    while batch := list(itertools.islice(records, 20_000)):
        excerpts = [Excerpt(from_fields(one), 2.0, 6.0, sound(MIDWIFE)[0]) for one in batch if "id" in one]
        ingestor.add([Message(*encode(record)) for record in batch])
        ingestor.add([Message(topics.topic(name, "excerpt"), excerpt.encode()) for excerpt in excerpts])
    ingestor.add([notice("status", name, status="online")])


def copy_station(connection, original, name, number):
    """The copy's rows have the original's ids, plus a multiple of its `number`."""
    step, excerpt_step = 100 * number, 10_000 * number

    def copy(table, where, **changes):
        names = [column.name for column in table.columns if column.name != "id" or "id" in changes]
        changes["station"] = literal(name)
        if "deployment" in table.c:
            changes["deployment"] = table.c.deployment + step
        values = [changes.get(column, table.c[column]) for column in names]
        connection.execute(table.insert().from_select(names, select(*values).where(where)))

    sites, deployments, excerpts, records = tables.sites, tables.deployments, tables.excerpts, tables.records
    used = connection.scalars(select(deployments.c.id).filter_by(station=original)).all()
    copy(sites, sites.c.station == original, id=sites.c.id + step, name=literal(name), stem=literal(name))
    copy(deployments, deployments.c.id.in_(used), id=deployments.c.id + step, site=deployments.c.site + step)
    for tally in tables.metadata.sorted_tables:
        if "deployment" in tally.primary_key.columns:
            copy(tally, tally.c.deployment.in_(used))
    theirs = tables.sounds.c.excerpt.in_(select(excerpts.c.id).where(excerpts.c.deployment.in_(used)))
    copy(tables.sounds, theirs, excerpt=tables.sounds.c.excerpt + excerpt_step)
    copy(excerpts, excerpts.c.deployment.in_(used), id=excerpts.c.id + excerpt_step)
    copy(records, records.c.station == original, body=func.replace(records.c.body, original, name))
    for table in tables.journals, tables.stations:
        copy(table, table.c.station == original)


def fill(database):
    """Goes on from wherever an earlier run stopped."""
    with opened_ingestor(database) as (ingestor, engine):
        for kind, (_, years, nights) in FLEET.items():
            if not getattr(ingestor.stations.get(f"{kind}-000"), "status", None):
                add_station(ingestor, f"{kind}-000", years, nights)
        connection = ingestor.connection
        if engine.name == "sqlite":
            for setting in "synchronous = OFF", "journal_mode = DELETE", "cache_size = -500000":
                engine.dispose()
                connection.exec_driver_sql(f"PRAGMA {setting}")
        copies = [(kind, number) for kind, (count, *_) in FLEET.items() for number in range(1, count)]
        for index, (kind, number) in enumerate(copies, 1):
            if (name := f"{kind}-{number:03}") not in ingestor.stations:
                copy_station(connection, f"{kind}-000", name, index)
                connection.commit()
        connection.execute(tables.reviews.delete())
        connection.commit()
        # As PostgreSQL's autovacuum would have done over a season.
        connection.exec_driver_sql("ANALYZE" if engine.name == "postgresql" else "PRAGMA journal_mode = WAL")
        connection.commit()
        return [connection.scalar(select(func.count()).select_from(one)) for one in (tables.records, tables.excerpts)]


def time_pages(centre):
    """The slowest page's median, in ms. The first request of all also judges every site's nights."""
    server = psutil.Process(centre.process.pid)

    def report(name, ask):
        before = sum(server.cpu_times()[:2])
        answers = [ask().raise_for_status() for _ in range(5)]
        cpu = 200 * (sum(server.cpu_times()[:2]) - before)
        times = [1000 * answer.elapsed.total_seconds() for answer in answers]
        size = answers[0].num_bytes_downloaded / 1000
        print(f"{statistics.median(times):9.0f} {max(times):9.0f} {cpu:7.0f} {size:6.0f}  {name}", flush=True)
        return statistics.median(times)

    print(f"{'median ms':>9} {'worst ms':>9} {'CPU ms':>7} {'kB':>6}  asked for five times")
    with httpx.Client(base_url=centre.address, timeout=600, trust_env=False) as client:
        excerpts = itertools.count(1, 42)

        def review():
            return client.put(f"/api/excerpts/{next(excerpts)}/review", json={"verdict": "confirmed"})

        medians = [report(page, lambda page=page: client.get(page)) for page in PAGES]
        return max(*medians, report("a review", review))


def time_keys(centre):
    """The slowest of 30 key presses, in ms. Each comes when the call has been heard for a second."""
    with chromium() as browser:
        browser.open(centre.address)
        browser.find("#queue a").click()
        until(lambda: browser.texts("[data-sound=playing]"))
        browser.script(TIME_KEYS)
        for count, key in enumerate("yynu" * 7 + "yz", 1):
            time.sleep(1.6)
            browser.press(key)
            until(lambda count=count: browser.script("return timings.length") == count)
        shown, heard = zip(*browser.script("return timings"), strict=True)
    for name, times in ("is shown", shown), ("sounds", heard):
        print(f"{statistics.median(times):9.0f} {max(times):9.0f}  from a key press until the next excerpt {name}")
    return max(shown)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgres", action="store_true")
    parser.add_argument("--no-browser", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "anuran-pages-benchmark")
    options = parser.parse_args()
    with ExitStack() as stack:
        database = str(options.folder / "centre.db")
        if options.postgres:
            database = stack.enter_context(Postgres(options.folder / "postgres")).url()
        print("{:,} records and {:,} excerpts".format(*fill(database)), flush=True)
        centre = stack.enter_context(CentreProcess(database, "--broker-port", 0))
        too_slow = time_pages(centre) > PAGE_MS
        sys.exit((not options.no_browser and time_keys(centre) > KEY_MS) or too_slow)


if __name__ == "__main__":
    main()
