"""What the pages and the API show, read from the database. Nothing here grows with the number of records."""

import time
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, Literal

from sqlalchemy import Connection, select

from station.centre.analysis.season import Review
from station.centre.database import tables
from station.centre.database.connection import upsert
from station.centre.database.tables import deployments, records, reviews
from station.centre.ingest.context import local_time
from station.centre.ingest.received import ReceivedRanges, StationState
from station.centre.ingest.writer import as_deployment, parse_labels
from station.protocol.health import MAX_CLIPPED_PERCENT, MIN_FREE_MB
from station.protocol.nights import night_of
from station.protocol.ranges import size
from station.protocol.records import CallRecord, validator

LONGEST_GAP_LIST = 50
OUT_OF_TOUCH_SECONDS = 86_400
_DEAF = ("absent", "stalled", "silent")


@dataclass
class Station:
    """`silent` is online by its last word, but long unheard. `replay` has sent only replayed recordings.

    `backlog` records are still to come, `lost` ones never will, and `untimed` ones have no known time.
    `problems` are in the station's own words.
    """

    station: str
    state: Literal["online", "offline", "silent", "replay"]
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
    gaps: list[Gap]
    set_aside: list[SetAside]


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


def list_stations(connection: Connection, only: str | None = None) -> list[Station]:
    """Those that need a visit come first."""
    stations, journals = tables.stations, tables.journals
    by_station = defaultdict(list)
    for row in connection.execute(select(journals).filter_by(station=only) if only else select(journals)):
        by_station[row.station].append(ReceivedRanges(*row))
    query = select(deployments.c.latitude, deployments.c.longitude, deployments.c.timezone, stations)
    query = query.outerjoin_from(stations, deployments, stations.c.deployment == deployments.c.id)
    found = []
    for latitude, longitude, timezone, *columns in connection.execute(
        query.where(stations.c.station == only) if only else query
    ):
        station = StationState(*columns)
        theirs = by_station[station.station]
        found.append(
            Station(
                station=station.station,
                state=_state(station),
                last_heard=_utc(station.last_heard),
                needs=_needs(station),
                problems=station.health.get("problems", []),
                records=sum(size(received.held) for received in theirs),
                backlog=sum(_backlog(received, station.health) for received in theirs),
                lost=sum(received.lost_count for received in theirs),
                untimed=station.untimed,
                set_aside=station.set_aside,
                latitude=latitude,
                longitude=longitude,
                timezone=timezone,
                health=station.health,
            )
        )
    return sorted(found, key=lambda station: (not station.needs, station.station))


def _state(station: StationState) -> Literal["online", "offline", "silent", "replay"]:
    if station.status == "offline":
        return "offline"
    if station.status is None and not station.health:
        return "replay"
    # A broker that restarts forgets the last will of a station that died meanwhile.
    return "online" if time.time() - (station.last_heard or 0) < 3 * station.health_seconds else "silent"


def _needs(station: StationState) -> list[str]:
    health, unheard = station.health, time.time() - (station.last_heard or 0)
    clipped, free = health.get("clipped_percent"), health.get("disk_free_mb")
    checks = {
        "out of touch": _state(station) in ("offline", "silent") and unheard > OUT_OF_TOUCH_SECONDS,
        "deaf": health.get("microphone") in _DEAF,
        "clipping": isinstance(clipped, int | float) and clipped > MAX_CLIPPED_PERCENT,
        "clock unset": health.get("clock_set") is False,
        "disk full": isinstance(free, int | float) and free < MIN_FREE_MB,
        "journal fault": bool(health.get("journal_error")),
    }
    return [need for need, found in checks.items() if found] or (["check"] if health.get("problems") else [])


def _backlog(received: ReceivedRanges, health: dict[str, Any]) -> int:
    made = health.get("last_seq", 0) if health.get("journal") == received.journal else 0
    return size(received.outstanding(made))


def station_faults(connection: Connection, station: str) -> Faults:
    gaps = []
    for row in connection.execute(select(tables.journals).where(tables.journals.c.station == station)):
        received = ReceivedRanges(*row)
        gaps += [Gap(received.journal, first, last, True, None) for first, last in received.lost[-LONGEST_GAP_LIST:]]
        gaps += [Gap(received.journal, first, last, False, None) for first, last in received.missing[:LONGEST_GAP_LIST]]
    gaps = gaps[: 2 * LONGEST_GAP_LIST]
    for gap in gaps:
        before = records.c.station == station, records.c.journal == gap.journal, records.c.seq == gap.first - 1
        gap.after = _utc(connection.scalar(select(records.c.time).where(*before)))
    aside = tables.set_aside
    rows = connection.execute(select(aside).where(aside.c.station == station).order_by(aside.c.id.desc()))
    return Faults(
        gaps, [SetAside(datetime.fromtimestamp(row.received, UTC), row.topic, row.reason, row.excerpt) for row in rows]
    )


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
    query = select(reviews).where(reviews.c.station.in_(stations))
    found: dict[tuple[str, str], dict[date, Review]] = defaultdict(dict)
    for row in connection.execute(query.where(reviews.c.label == label) if label else query):
        found[row.station, row.label][row.night] = row.verdict
    return found


def write_review(connection: Connection, station: str, label: str, night: date, verdict: Review | None) -> None:
    """A `verdict` of None withdraws the review."""
    key = {"station": station, "label": label, "night": night}
    if verdict:
        upsert(connection, reviews, [key | {"verdict": verdict, "time": time.time()}])
    else:
        connection.execute(reviews.delete().filter_by(**key))
    connection.commit()


def _utc(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
