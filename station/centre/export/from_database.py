"""Exports from the centre's database, in flat memory."""

from collections.abc import Iterator
from datetime import UTC, datetime

from pydantic_core import from_json
from sqlalchemy import Connection, select

from station.centre.analysis.activity import read_hours
from station.centre.analysis.season import Hour
from station.centre.database.queries import label_names, read_reviews, station_names
from station.centre.database.tables import records, setups
from station.centre.export.source import Entry, Source
from station.centre.ingest.context import Deployment, RecordContext
from station.centre.ingest.writer import as_setup
from station.errors import StationError
from station.protocol.fields import Fields, format_time


def database_source(connection: Connection, station: str | None = None) -> Source:
    stations = station_names(connection)
    if station and station not in stations:
        raise StationError(f"The database has no station {station!r}. It has: {', '.join(stations[:20]) or 'none'}.")
    stations = [station] if station else stations

    def entries() -> Iterator[Entry]:
        query = select(records.c.body, records.c.time, records.c.setup, records.c.counted)
        query = query.order_by(records.c.station, records.c.journal, records.c.seq).execution_options(yield_per=2000)
        known: dict[int, Deployment] = {}
        for body, time, setup, counted in connection.execute(query.filter_by(station=station) if station else query):
            if setup not in known:
                known[setup] = as_setup(connection.execute(select(setups).filter_by(id=setup)).one())
            yield Entry(_corrected(from_json(body), time), RecordContext(time, known[setup]), counted)

    def hours() -> Iterator[tuple[str, str, list[Hour]]]:
        for name in stations:
            for label in label_names(connection, name):
                yield name, label, read_hours(connection, [name], label)[name]

    return Source(label_names(connection, station), read_reviews(connection, stations), entries, hours)


def _corrected(record: Fields, time: float | None) -> Fields:
    if time is None or (record.get("clock_set", True) and datetime.fromisoformat(record["time"]).timestamp() == time):
        return record
    true = format_time(datetime.fromtimestamp(time, UTC))
    return record | {"time": true, "recorded_time": record["time"], "clock_set": True}
