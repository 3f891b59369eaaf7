"""Writes new records, and keeps the hourly tallies true when a late record changes the meaning of earlier ones."""

import json
import math
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select, true

from station.centre.database import tables
from station.centre.database.connection import insert_many, upsert
from station.centre.database.tables import records
from station.centre.ingest.context import Deployment, History, Received, RecordContext
from station.centre.ingest.passes import HEARD, Pass, counted_pass, counts
from station.centre.ingest.tally import Tally
from station.link import wire
from station.protocol.records import CallRecord

_COLUMNS = [column.name for column in records.columns if column.name != "id"]


@lru_cache(maxsize=1024)
def parse_labels(labels: str) -> tuple[str, ...]:
    return tuple(json.loads(labels))


def as_deployment(row: Row) -> Deployment:
    rates = tuple(json.loads(row.false_rates))
    return Deployment(row.model, parse_labels(row.labels), rates, row.latitude, row.longitude, row.timezone)


class RecordWriter:
    """Holds in memory what it has written: after a rollback, make a new one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._histories: dict[str, History] = defaultdict(History)
        self.layouts: dict[str, dict[int, wire.Layout]] = defaultdict(dict)
        for body in connection.scalars(select(records.c.body).where(tables.IS_HISTORY)):
            received = Received.of(from_json(body))
            self._histories[received.station].learn(received)
            self.learn_layout(received)
        rows = connection.execute(select(tables.deployments)).all()
        self._deployments = {row.id: as_deployment(row) for row in rows}
        self._deployment_ids = {(row.station, self._deployments[row.id]): row.id for row in rows}
        self._tally = Tally()
        self._untimed: Counter[str] = Counter()

    def learn_layout(self, received: Received) -> None:
        if received.record.type == "deployment":
            self.layouts[received.station].update([wire.layout(received.body)])

    def deployment_of(self, received: Received) -> int:
        return self._deployment_id(received.station, self._histories[received.station].context(received).deployment)

    def add(self, new: list[Received]) -> Counter[str]:
        """Write records that are not here yet. Gives the change, by station, in the number that have no time."""
        self._tally, self._untimed = Tally(), Counter()
        for received in new:
            if received.record.type in ("clock", "deployment"):
                self._learn(received)
        counted = self._settle_replays(new)
        insert_many(self._connection, records, _COLUMNS, [self._row(one, counts(one, counted)) for one in new])
        self._write_tally()
        return self._untimed

    def rebuild(self) -> None:
        """Work out again all that follows from the records, after a migration has emptied it."""
        self._restate(true(), tallied=False)
        self._write_tally()
        newest = select(records.c.deployment).where(records.c.station == tables.stations.c.station)
        newest = newest.where(records.c.type == "deployment").order_by(records.c.id.desc()).limit(1)
        self._connection.execute(tables.stations.update().values(deployment=newest.scalar_subquery()))

    def _write_tally(self) -> None:
        listening = [
            {"deployment": self._deployment_id(station, deployment), "night": night, "hour": hour, **vars(sums)}
            for (station, deployment, night, hour), sums in self._tally.listening.items()
        ]
        positives = [
            {
                "deployment": self._deployment_id(station, deployment),
                "night": night,
                "hour": hour,
                "label": label,
                "clips": clips,
            }
            for ((station, deployment, night, hour), label), clips in self._tally.positive.items()
        ]
        upsert(self._connection, tables.listening, listening, adding=True)
        upsert(self._connection, tables.positives, positives, adding=True)

    def _row(self, received: Received, counted: bool) -> tuple[Any, ...]:
        station, journal, seq, record, body = received
        context = self._histories[station].context(received)
        self._count(received, context, counted, 1)
        label = record.label if isinstance(record, CallRecord) else None
        made = record.boot, record.mono, record.source, context.time, self._deployment_id(station, context.deployment)
        return station, journal, seq, body["type"], label, *made, counted, to_json(body, inf_nan_mode="null").decode()

    def _count(self, received: Received, context: RecordContext, counted: bool, sign: int) -> None:
        if counted and received.record.type in HEARD:
            self._tally.add(received, context, sign)
            if context.time is None:
                self._untimed[received.station] += sign

    def _deployment_id(self, station: str, deployment: Deployment) -> int:
        if (found := self._deployment_ids.get((station, deployment))) is None:
            row = deployment._asdict() | {"station": station, "labels": json.dumps(deployment.labels)}
            row["false_rates"] = json.dumps(deployment.false_rates)
            found = self._connection.execute(
                tables.deployments.insert().returning(tables.deployments.c.id), row
            ).scalar_one()
            self._deployment_ids[station, deployment], self._deployments[found] = found, deployment
        return found

    def _learn(self, received: Received) -> None:
        history, here = self._histories[received.station], records.c.station == received.station
        boot = received.record.boot or ""
        before = history.spans(boot)
        history.learn(received)
        if received.record.type == "deployment" and not received.record.source:
            reach = records.c.seq.between(*history.reach(received))
            self._restate(here & (records.c.journal == received.journal) & reach)
        after = history.spans(boot)
        known = {(start, end, round(offset, 2)) for start, end, offset in before}
        changed = [(start, end, offset) for start, end, offset in after if (start, end, round(offset, 2)) not in known]
        if after and not before:
            changed.append((after[-1][1], math.inf, after[-1][2]))
        for start, end, offset in changed:
            wrong = records.c.time.is_(None) | (func.abs(records.c.time - records.c.mono - offset) > 0.05)
            self._restate(here & (records.c.boot == boot) & records.c.mono.between(start, end) & wrong)

    def _settle_replays(self, new: list[Received]) -> dict[tuple[str, str], str]:
        """Decide again which pass counts for each source that these records name."""
        replayed = [((one.station, one.record.source), one.record) for one in new if one.record.source]
        if not replayed:
            return {}
        passes: dict[tuple[str, str], dict[str, Pass]] = {key: {} for key, _ in replayed}
        named = tables.passes.c.source.in_({source for _, source in passes})
        for row in self._connection.execute(select(tables.passes).where(named)):
            if (row.station, row.source) in passes:
                passes[row.station, row.source][row.replay] = Pass(row.held, row.records, row.finished)
        before = {key: counted_pass(earlier) for key, earlier in passes.items() if earlier}
        for key, record in replayed:
            if record.replay:
                passes[key].setdefault(record.replay, Pass()).learn(record)
        counted = {key: counted_pass(every) for key, every in passes.items() if every}
        redeployed = {key for key, record in replayed if record.type == "deployment"}
        for (station, source), replay in before.items():
            if replay != counted[station, source] or (station, source) in redeployed:
                self._restate((records.c.source == source) & (records.c.station == station), counted)
        rows = [
            {"station": station, "source": source, "replay": replay, **vars(one)}
            for (station, source), every in passes.items()
            for replay, one in every.items()
        ]
        upsert(self._connection, tables.passes, rows)
        return counted

    def _restate(
        self, which: ColumnElement[bool], counted: dict[tuple[str, str], str] | None = None, tallied: bool = True
    ) -> None:
        """Place stored records again, and move their clips in the tallies."""
        query = select(records.c.id, records.c.time, records.c.deployment, records.c.counted, records.c.body).where(
            which
        )
        for rows in self._connection.execute(query.execution_options(yield_per=5000)).partitions():
            changes = []
            for row in rows:
                received = Received.of(from_json(row.body))
                old = (RecordContext(row.time, self._deployments[row.deployment]), row.counted) if tallied else None
                context = self._histories[received.station].context(received)
                new = context, row.counted if counted is None else counts(received, counted)
                if new != old:
                    if old:
                        self._count(received, *old, -1)
                    self._count(received, *new, 1)
                    deployment = self._deployment_id(received.station, context.deployment)
                    changes.append({"row": row.id, "time": context.time, "deployment": deployment, "counted": new[1]})
            if changes:
                self._connection.execute(records.update().where(records.c.id == bindparam("row")), changes)
