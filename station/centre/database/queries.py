"""What the pages and the API show, read from the database. Nothing here grows with the number of records."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import Connection, func, select

from station.centre.analysis.season import Review
from station.centre.database import tables
from station.centre.database.tables import deployments, records, reviews
from station.centre.ingest.context import local_time
from station.centre.ingest.places import HAS_LISTENED
from station.centre.ingest.received import ReceivedRanges
from station.centre.ingest.stations import State, StationState
from station.centre.ingest.writer import as_deployment, parse_labels
from station.protocol.nights import night_of
from station.protocol.records import CallRecord, validator

LONGEST_GAP_LIST = 50


@dataclass
class Station:
    """`silent` is online by its last word, but long unheard. `replay` has sent only replayed recordings.

    `malformed` has sent nothing that could be stored. `backlog` records are still to come, `lost` ones never will, and
    `untimed` ones have no time, or one that cannot be right.
    `problems` are in the station's own words.
    """

    station: str
    state: State
    last_heard: datetime | None
    needs: list[str]
    problems: list[str]
    records: int
    backlog: int
    lost: int
    untimed: int
    set_aside: int
    latitude: float | None
    longitude: float | None
    timezone: str | None
    health: dict[str, Any]
    health_time: datetime | None
    update_pushed: str | None
    update_report: str | None


@dataclass
class Site:
    id: int
    name: str
    station: str
    latitude: float | None
    longitude: float | None
    timezone: str | None


@dataclass
class Gap:
    """Records that are not here. `after` is the time of the one before them."""

    journal: str
    first: int
    last: int
    lost: bool
    after: datetime | None


@dataclass
class SetAside:
    received: datetime
    topic: str
    reason: str
    excerpt: str


@dataclass
class Faults:
    """`unlisted` records are lost and in none of these `gaps`: they had no number yet, or the list was too long."""

    gaps: list[Gap]
    set_aside: list[SetAside]
    unlisted: int


@dataclass
class Call:
    """`time` is on the station's clock, and `review` is that of the call's night."""

    station: str
    label: str
    time: datetime | None
    seconds: float
    score: float
    peak_hz: int | None
    snr_db: float | None
    chorus: bool
    review: Review | None


def station_names(connection: Connection) -> list[str]:
    return sorted(connection.scalars(select(tables.stations.c.station)))


def label_names(connection: Connection, station: str | None = None) -> list[str]:
    query = select(deployments.c.labels).distinct()
    lists = connection.scalars(query.where(deployments.c.station == station) if station else query)
    return sorted({label for labels in lists for label in parse_labels(labels)})


def list_sites(connection: Connection) -> list[Site]:
    """Those at which something was listened to, by name."""
    query = select(*tables.sites.c["id", "name", "station", "latitude", "longitude", "timezone"]).where(HAS_LISTENED)
    return sorted((Site(*row) for row in connection.execute(query)), key=lambda site: site.name)


def excerpt_audio(connection: Connection, excerpt: int) -> bytes | None:
    return connection.scalar(select(tables.sounds.c.audio).filter_by(excerpt=excerpt))


def list_stations(connection: Connection, only: str | None = None) -> list[Station]:
    """Those that need a visit come first."""
    stations, journals = tables.stations, tables.journals
    sums = select(journals.c.station, *map(func.sum, journals.c["records", "backlog", "lost"])).group_by("station")
    query = select(stations, *deployments.c["latitude", "longitude", "timezone"])
    query = query.outerjoin_from(stations, deployments, stations.c.deployment == deployments.c.id)
    if only:
        sums, query = sums.where(journals.c.station == only), query.where(stations.c.station == only)
    totals = {name: [int(total) for total in rest] for name, *rest in connection.execute(sums)}
    found = []
    for row in connection.execute(query):
        station = StationState.of(row)
        held, backlog, lost = totals.get(station.station, (0, 0, 0))
        found.append(
            Station(
                station=station.station,
                state=station.state,
                last_heard=_utc(station.last_heard),
                needs=station.all_needs(),
                problems=station.health.get("problems", []),
                records=held,
                backlog=backlog,
                lost=lost,
                untimed=station.untimed,
                set_aside=station.set_aside,
                latitude=row.latitude,
                longitude=row.longitude,
                timezone=row.timezone,
                health=station.health,
                health_time=_utc(station.health_time),
                update_pushed=station.update_pushed,
                update_report=station.update_report,
            )
        )
    return sorted(found, key=lambda station: (not station.needs, station.station))


def station_faults(connection: Connection, station: str) -> Faults:
    gaps, lost = [], 0
    faulty = (
        select(tables.journals).filter_by(station=station).where(tables.journals.c.lost + tables.journals.c.backlog > 0)
    )
    for row in connection.execute(faulty.order_by(tables.journals.c.last_heard.desc())):
        received, lost = ReceivedRanges.of(row), lost + row.lost
        gaps += [Gap(row.journal, first, last, True, None) for first, last in received.lost[-LONGEST_GAP_LIST:]]
        gaps += [Gap(row.journal, first, last, False, None) for first, last in received.missing[:LONGEST_GAP_LIST]]
    gaps = gaps[: 2 * LONGEST_GAP_LIST]
    for gap in gaps:
        before = records.c.station == station, records.c.journal == gap.journal, records.c.seq == gap.first - 1
        gap.after = _utc(connection.scalar(select(records.c.time).where(*before)))
    aside = tables.set_aside
    rows = connection.execute(select(aside).where(aside.c.station == station).order_by(aside.c.id.desc()))
    set_aside = [SetAside(datetime.fromtimestamp(r.received, UTC), r.topic, r.reason, r.excerpt) for r in rows]
    return Faults(gaps, set_aside, lost - sum(gap.last - gap.first + 1 for gap in gaps if gap.lost))


def recent_calls(connection: Connection, station: str | None, label: str | None, limit: int) -> list[Call]:
    """The last to arrive come first."""
    query = select(records.c.time, records.c.deployment, records.c.body).where(
        records.c.label.is_not(None), records.c.counted
    )
    if station and label:
        query = query.where(records.c.station == station)
    if wanted := label or station:
        # Given an equality, PostgreSQL may walk back through everyone's calls in the hope of meeting these soon.
        column = records.c.label if label else records.c.station
        query = query.where(column.between(wanted, wanted)).order_by(column.desc())
    rows = connection.execute(query.order_by(records.c.id.desc()).limit(limit)).all()
    used = connection.execute(select(deployments).where(deployments.c.id.in_({row.deployment for row in rows})))
    deployment_of = {row.id: as_deployment(row) for row in used}
    made = [validator(CallRecord).validate_json(row.body) for row in rows]
    verdicts = read_reviews(connection, {call.station for call in made}, label)
    calls = []
    for row, call in zip(rows, made, strict=True):
        local = None if row.time is None else local_time(row.time, deployment_of[row.deployment])
        review = verdicts[call.station, call.label].get(night_of(local)) if local else None
        sound = round(call.end - call.start, 3), call.score, call.peak_hz, call.snr_db, call.chorus
        calls.append(Call(call.station, call.label, local, *sound, review))
    return calls


def read_reviews(
    connection: Connection, stations: Iterable[str], label: str | None = None
) -> dict[tuple[str, str], dict[date, Review]]:
    """By station and label, then by night."""
    query = select(reviews, tables.sites.c.station).join_from(
        reviews, tables.sites, reviews.c.site == tables.sites.c.id
    )
    query = query.where(tables.sites.c.station.in_(stations)).order_by(reviews.c.id)
    found: dict[tuple[str, str], dict[date, Review]] = defaultdict(dict)
    for row in connection.execute(query.where(reviews.c.label == label) if label else query):
        found[row.station, row.label][row.night] = row.verdict
    return found


def write_review(connection: Connection, station: str, label: str, night: date, verdict: Review | None) -> None:
    """A `verdict` of None withdraws the review."""
    for site in connection.scalars(select(tables.sites.c.id).filter_by(station=station)).all():
        key = {"site": site, "label": label, "night": night}
        connection.execute(reviews.delete().filter_by(**key))
        if verdict:
            connection.execute(reviews.insert(), key | {"verdict": verdict, "reviewer": "", "time": time.time()})
    connection.commit()


def _utc(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
