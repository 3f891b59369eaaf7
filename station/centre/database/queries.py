"""Stations, their faults and their newest calls. Nothing here grows with the number of records."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any

from sqlalchemy import Connection, func, select

from station.centre.analysis.evidence import Site
from station.centre.database import tables
from station.centre.database.tables import deployments, excerpts, records, reviews
from station.centre.ingest.places import HAS_LISTENED, parse_list
from station.centre.ingest.received import ReceivedRanges
from station.centre.ingest.stations import State, StationState
from station.protocol.labels import species_of
from station.protocol.nights import night_of, zone_of
from station.protocol.records import CallRecord, validator
from station.protocol.updates import describe

LONGEST_GAP_LIST = 50
_STATES: tuple[State, ...] = ("offline", "silent", "online", "replay", "malformed")


@dataclass
class Update:
    """The number of the update that is `running`, or 0 for the card's own settings, and of one that is `pending`."""

    running: int
    settings: dict[str, Any]
    pending: int | None
    refusal: str | None
    summary: str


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
    sites: list[str]
    model: str | None
    update: Update | None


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
    """`number` grows with each record that arrives. `time` is on the station's clock.

    `review` is that of the call's whole night, and `excerpt` has its sound.
    """

    number: int
    station: str
    site: str | None
    label: str
    time: datetime | None
    night: date | None
    seconds: float
    score: float
    peak_hz: int | None
    snr_db: float | None
    chorus: bool
    review: str | None
    excerpt: int | None


def station_names(connection: Connection) -> list[str]:
    return sorted(connection.scalars(select(tables.stations.c.station)))


def label_names(connection: Connection, station: str | None = None) -> list[str]:
    query = select(deployments.c.labels).distinct()
    lists = connection.scalars(query.where(deployments.c.station == station) if station else query)
    return sorted({label for labels in lists for label in parse_list(labels)})


def list_sites(connection: Connection) -> list[Site]:
    """Those at which something was listened to, by name."""
    query = select(*tables.sites.c["id", "name", "station", "latitude", "longitude", "timezone"]).where(HAS_LISTENED)
    return sorted((Site(*row) for row in connection.execute(query)), key=lambda site: site.name)


def station_sites(connection: Connection, only: str | None = None) -> dict[str, list[str]]:
    """By station, the names of the sites where it has listened: its present one, and then the newest first."""
    sites, stations = tables.sites, tables.stations
    own = deployments.alias()
    query = select(own.c.station, sites.c.name).join_from(own, sites, own.c.site == sites.c.id).where(HAS_LISTENED)
    query = query.join(stations, stations.c.station == own.c.station)
    query = query.order_by(own.c.id.is_distinct_from(stations.c.deployment), own.c.id.desc())
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for station, site in connection.execute(query.where(own.c.station == only) if only else query):
        found[station][site] = None
    return {station: list(names) for station, names in found.items()}


def list_stations(connection: Connection, only: str | None = None) -> list[Station]:
    """Those that need a visit come first, and then those that are not online."""
    stations, journals = tables.stations, tables.journals
    sums = select(journals.c.station, *map(func.sum, journals.c["records", "backlog", "lost"])).group_by("station")
    query = select(stations, *deployments.c["latitude", "longitude", "timezone", "model"])
    query = query.outerjoin_from(stations, deployments, stations.c.deployment == deployments.c.id)
    if only:
        sums, query = sums.where(journals.c.station == only), query.where(stations.c.station == only)
    totals = {name: [int(total) for total in rest] for name, *rest in connection.execute(sums)}
    found, sites = [], station_sites(connection, only)
    for row in connection.execute(query):
        station = StationState.of(row)
        update, model = describe(station.update_pushed, station.update_report), station.health.get("model")
        held, backlog, lost = totals.get(station.station, (0, 0, 0))
        found.append(
            Station(
                station=station.station,
                state=station.state,
                last_heard=_utc(station.last_heard),
                needs=station.all_needs(),
                problems=station.health.get("problems", []),
                records=held,
                backlog=station.backlog(backlog),
                lost=lost,
                untimed=station.untimed,
                set_aside=station.set_aside,
                latitude=row.latitude,
                longitude=row.longitude,
                timezone=row.timezone,
                health=station.health,
                health_time=_utc(station.health_time),
                sites=sites.get(station.station, []),
                model=model if isinstance(model, str) else row.model or None,
                update=Update(*update) if update else None,
            )
        )
    return sorted(found, key=lambda station: (not station.needs, _STATES.index(station.state), station.station))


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
    query = select(*records.c["id", "call", "time", "deployment", "body"])
    query = query.where(records.c.label.is_not(None), records.c.counted)
    if station and label:
        query = query.where(records.c.station == station)
    if wanted := label or station:
        # Given an equality, PostgreSQL may walk back through everyone's calls in the hope of meeting these soon.
        column = records.c.label if label else records.c.station
        query = query.where(column.between(wanted, wanted)).order_by(column.desc())
    rows = connection.execute(query.order_by(records.c.id.desc()).limit(limit)).all()
    used = select(*deployments.c["id", "site", "timezone", "longitude"], tables.sites.c.name)
    used = used.outerjoin_from(deployments, tables.sites, deployments.c.site == tables.sites.c.id)
    places = {
        one.id: one for one in connection.execute(used.where(deployments.c.id.in_({row.deployment for row in rows})))
    }
    kept = select(*excerpts.c["station", "call", "id"]).where(excerpts.c.call.in_({row.call for row in rows}))
    excerpt_of = {(one.station, one.call): one.id for one in connection.execute(kept)}
    said = select(reviews).where(reviews.c.site.in_({one.site for one in places.values()})).order_by(reviews.c.id)
    verdicts = {(one.site, species_of(one.label), one.night): one.verdict for one in connection.execute(said)}
    calls = []
    for row in rows:
        call, place = validator(CallRecord).validate_json(row.body), places[row.deployment]
        local = None if row.time is None else datetime.fromtimestamp(row.time, zone_of(place.timezone, place.longitude))
        night = night_of(local) if local else None
        sound = round(call.end - call.start, 3), call.score, call.peak_hz, call.snr_db, call.chorus
        evidence = verdicts.get((place.site, species_of(call.label), night)), excerpt_of.get((call.station, row.call))
        calls.append(Call(row.id, call.station, place.name, call.label, local, night, *sound, *evidence))
    return calls


def _utc(seconds: float | None) -> datetime | None:
    return None if seconds is None else datetime.fromtimestamp(seconds, UTC)
