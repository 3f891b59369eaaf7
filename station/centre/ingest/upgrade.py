"""Finishes the move from database 1: every record is stored again, so that all that follows from it is up to date."""

import logging
import time
from collections import defaultdict
from datetime import date

from pydantic_core import from_json
from sqlalchemy import JSON, Connection, Date, column, func, select, table

from station.centre.database import tables
from station.centre.database.connection import upsert
from station.centre.database.tables import deployments, listening, records, sites
from station.centre.ingest.context import Received
from station.centre.ingest.received import ReceivedRanges
from station.centre.ingest.stations import StationState
from station.centre.ingest.writer import RecordWriter

log = logging.getLogger(__name__)

_BATCH = 5000

_RECORDS = table("old_records", column("id"), column("body"))
_STATIONS = table(
    "old_stations", *map(column, ("station", "status", "last_heard", "set_aside")), column("health", JSON)
)
_JOURNALS = table(
    "old_journals",
    *map(
        column, ("station", "journal", "sent", "dropped", "last_time", "boot", "earlier", "earlier_time", "last_heard")
    ),
    *(column(name, JSON) for name in ("held", "gone")),
)
_REVIEWS = table("old_reviews", *map(column, ("station", "label", "verdict", "time")), column("night", Date))


def take_in_old_tables(connection: Connection) -> None:
    """Within the migration's transaction, so that a failure leaves database 1 as it was."""
    stations = {row.station: StationState(**row._asdict()) for row in connection.execute(select(_STATIONS))}
    journals = {
        (row.station, row.journal): ReceivedRanges(**row._asdict()) for row in connection.execute(select(_JOURNALS))
    }
    for station in stations.values():
        if station.health:
            station.note_health(station.health, retained=True, now=time.time())
            station.health_time = station.last_heard
        if ranges := journals.get((station.station, station.health.get("journal"))):
            ranges.made = station.health.get("last_seq", 0)
    _store_again(connection, stations, journals)
    upsert(connection, tables.stations, [vars(station) for station in stations.values()])
    upsert(connection, tables.journals, [ranges.row() for ranges in journals.values()])
    for review in connection.execute(select(_REVIEWS).order_by(_REVIEWS.c.time)).all():
        row = {name: getattr(review, name) for name in ("night", "label", "verdict", "time")}
        for site in _sites_of(connection, review.station, review.night):
            connection.execute(tables.reviews.insert(), row | {"site": site, "reviewer": ""})
    for old in _RECORDS, _STATIONS, _JOURNALS, _REVIEWS:
        connection.exec_driver_sql(f"DROP TABLE {old.name}")


def _store_again(
    connection: Connection, stations: dict[str, StationState], journals: dict[tuple[str, str], ReceivedRanges]
) -> None:
    if (total := connection.scalar(select(func.max(_RECORDS.c.id))) or 0) > 20 * _BATCH:
        log.warning("Upgrading a database of %s records, which takes about a minute for each million.", f"{total:,}")
    writer, now, last = RecordWriter(connection), time.time(), 0
    journals_of_boot: dict[tuple[str, str], set[str]] = defaultdict(set)
    while rows := connection.execute(select(_RECORDS).where(_RECORDS.c.id > last).order_by("id").limit(_BATCH)).all():
        batch, last = [Received.of(from_json(row.body), now) for row in rows], rows[-1].id
        for station, journal, _, record, *_ in batch:
            if record.boot and journal not in journals_of_boot[station, record.boot]:
                journals_of_boot[station, record.boot].add(journal)
                journals[station, journal].note_boot(record.boot)
        shared = {key for key, theirs in journals_of_boot.items() if len(theirs) > 1}
        for name, change in writer.add(batch, shared).items():
            stations[name].untimed += change
    newest = select(func.max(records.c.id)).where(records.c.type == "deployment").group_by(records.c.station)
    for name, deployment in connection.execute(
        select(records.c.station, records.c.deployment).where(records.c.id.in_(newest))
    ):
        stations[name].deployment = deployment


def _sites_of(connection: Connection, station: str, night: date) -> list[int]:
    """A review of a station's night spoke of every place at which that station listened then."""
    theirs = select(deployments.c.site).distinct().where(deployments.c.station == station)
    listened = theirs.join(listening, listening.c.deployment == deployments.c.id).where(listening.c.night == night)
    first = select(sites.c.id).where(sites.c.station == station).order_by(sites.c.id).limit(1)
    return list(connection.scalars(listened)) or list(connection.scalars(first))
