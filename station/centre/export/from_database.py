"""Exports from the centre's database, in flat memory."""

from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import cache

from pydantic_core import from_json
from sqlalchemy import Connection, Engine, select

from station.centre.analysis.evidence import Review
from station.centre.analysis.findings import read_findings, read_site_hours
from station.centre.analysis.hours import Hour
from station.centre.analysis.queries import REVIEW_SITE, NotFound, read_reviews, read_sites
from station.centre.analysis.seasons import SiteFindings
from station.centre.database import tables
from station.centre.database.tables import deployments, excerpts, records, reviews
from station.centre.export.source import Entry, Source
from station.centre.ingest.context import RecordContext
from station.centre.ingest.deployment import Deployment
from station.centre.ingest.places import as_deployment
from station.centre.review.calls import Call, read_audio, read_excerpt_calls
from station.protocol.fields import Fields, format_time, timestamp

_EXCERPTS_A_READ = 200


def database_source(database: Engine | Connection, station: str | None = None, site: str | None = None) -> Source:
    """All that the database holds, or one station's or site's. Raises NotFound for a name that it lacks."""
    part = _Part(database.engine, station, site)
    findings, said = cache(part.findings), cache(part.said)
    return Source(part.labels, part.entries, findings, part.hours, part.secret, part.has_reviews, said, part.reviewed)


class _Part:
    """Each read takes a connection of its own, so that a download which is broken off holds up nobody else."""

    def __init__(self, engine: Engine, station: str | None, site: str | None) -> None:
        self._engine, self._station, self._site = engine, station, site
        with engine.connect() as connection:
            stations = sorted(connection.scalars(select(tables.stations.c.station)))
            if station and station not in stations:
                known = ", ".join(stations[:20]) or "none"
                raise NotFound(f"The database has no station {station!r}. It has: {known}.")
            self._deployments = select(deployments)
            if station:
                self._deployments = self._deployments.filter_by(station=station)
            if site:
                self._deployments = self._deployments.filter_by(site=next(iter(read_sites(connection, site))).id)
            rows = connection.execute(self._deployments).all()
            self.has_reviews = connection.scalar(select(reviews.c.id).limit(1)) is not None
        self._site_ids = {row.site for row in rows if row.site}
        self.labels = sorted({label for row in rows for label in as_deployment(row).labels})

    def findings(self) -> list[SiteFindings]:
        with self._engine.connect() as connection:
            return [one for one in read_findings(connection, self._site, exact=True) if one.site.id in self._site_ids]

    def hours(self, site: SiteFindings) -> dict[str, list[Hour]]:
        with self._engine.connect() as connection:
            return read_site_hours(connection, site)

    def secret(self) -> bytes:
        with self._engine.connect() as connection:
            return connection.execute(select(tables.centre.c.secret)).scalar_one().encode()

    def said(self) -> dict[tuple[str, str], Review]:
        with self._engine.connect() as connection:
            by_site = read_reviews(connection, REVIEW_SITE.in_(self._site_ids))
            by_excerpt = {review.excerpt: review for theirs in by_site.values() for review in theirs}
            query = select(*excerpts.c["id", "station", "call"]).where(excerpts.c.id.in_(select(reviews.c.excerpt)))
            rows = connection.execute(query)
            return {(station, call): by_excerpt[excerpt] for excerpt, station, call in rows if excerpt in by_excerpt}

    def reviewed(self) -> Iterator[tuple[Call, bytes]]:
        ids = sorted(review.excerpt for review in self.said().values() if review.excerpt)
        for first in range(0, len(ids), _EXCERPTS_A_READ):
            with self._engine.connect() as connection:
                calls = read_excerpt_calls(connection, ids[first : first + _EXCERPTS_A_READ])
                batch = [(calls[excerpt], read_audio(connection, excerpt)) for excerpt in sorted(calls)]
            yield from batch

    def entries(self) -> Iterator[Entry]:
        query = select(*records.c["body", "time", "deployment", "counted", "call"])
        if self._station or self._site:
            wanted = self._deployments.subquery()
            query = query.where(records.c.station.in_(select(wanted.c.station)))
            query = query.where(records.c.deployment.in_(select(wanted.c.id)))
        query = query.order_by(*records.c["station", "journal", "seq"]).execution_options(yield_per=2000)
        with self._engine.connect() as connection, closing(connection.execute(query)) as rows:

            @cache
            def place(key: int) -> tuple[Deployment, str]:
                named = select(deployments, tables.sites.c.name).where(deployments.c.id == key)
                row = connection.execute(named.outerjoin(tables.sites, deployments.c.site == tables.sites.c.id)).one()
                return as_deployment(row), row.name

            for body, time, key, counted, call in rows:
                deployment, site = place(key)
                record = _corrected(from_json(body), time)
                yield Entry(record | {"id": call} if call else record, RecordContext(time, deployment), site, counted)


def _corrected(record: Fields, time: float | None) -> Fields:
    if time is None or (record.get("clock_set", True) and timestamp(record["time"]) == time):
        return record
    true = format_time(datetime.fromtimestamp(time, UTC))
    return record | {"time": true, "recorded_time": record["time"], "clock_set": True}
