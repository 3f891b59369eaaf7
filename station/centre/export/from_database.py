"""Exports from the centre's database, in flat memory."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_core import from_json
from sqlalchemy import Connection, select

from station.centre.analysis.activity import read_hours
from station.centre.analysis.season import Hour
from station.centre.database.queries import label_names, read_reviews, station_names
from station.centre.database.tables import deployments, records
from station.centre.export.source import Entry, Source
from station.centre.ingest.context import Deployment, RecordContext
from station.centre.ingest.writer import as_deployment
from station.errors import StationError
from station.protocol.fields import Fields, format_time, timestamp


def database_source(connection: Connection, station: str | None = None) -> Source:
    stations = station_names(connection)
    if station and station not in stations:
        raise StationError(f"The database has no station {station!r}. It has: {', '.join(stations[:20]) or 'none'}.")
    stations = [station] if station else stations

    def entries() -> Iterator[Entry]:
        query = select(records.c.body, records.c.time, records.c.deployment, records.c.counted)
        query = query.order_by(records.c.station, records.c.journal, records.c.seq).execution_options(yield_per=2000)
        known: dict[int, Deployment] = {}
        for body, time, deployment, counted in connection.execute(
            query.filter_by(station=station) if station else query
        ):
            if deployment not in known:
                known[deployment] = as_deployment(
                    connection.execute(select(deployments).filter_by(id=deployment)).one()
                )
            yield Entry(_corrected(from_json(body), time), RecordContext(time, known[deployment]), counted)

    def hours() -> Iterator[tuple[str, str, list[Hour]]]:
        for name in stations:
            for label in label_names(connection, name):
                yield name, label, read_hours(connection, [name], label)[name]

    return Source(label_names(connection, station), read_reviews(connection, stations), entries, hours)


def _corrected(record: Fields, time: float | None) -> Fields:
    if time is None or (record.get("clock_set", True) and timestamp(record["time"]) == time):
        return record
    true = format_time(datetime.fromtimestamp(time, UTC))
    return record | {"time": true, "recorded_time": record["time"], "clock_set": True}
