"""Writes new records, and keeps the hourly tallies true when a late record changes the meaning of earlier ones."""

import json
import math
from collections import Counter, defaultdict
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, Row, bindparam, func, select

from station.centre.database import tables
from station.centre.database.connection import insert_many, upsert
from station.centre.database.tables import records
from station.centre.ingest.context import Deployment, History, RecordContext
from station.centre.ingest.passes import HEARD, Pass, counted_pass, counts, in_a_pass
from station.centre.ingest.tally import Tally
from station.link import wire
from station.protocol.fields import Fields

_COLUMNS = [column.name for column in records.columns if column.name != "id"]


@lru_cache(maxsize=1024)
def parse_labels(labels: str) -> tuple[str, ...]:
    return tuple(json.loads(labels))


def as_setup(row: Row) -> Deployment:
    return Deployment(
        row.model, parse_labels(row.labels), row.false_clip_rate, row.latitude, row.longitude, row.timezone
    )


class RecordWriter:
    """Holds in memory what it has written: after a rollback, make a new one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._histories: dict[str, History] = defaultdict(History)
        self.layouts: dict[str, dict[int, wire.Layout]] = defaultdict(dict)
        for body in connection.scalars(select(records.c.body).where(tables.IS_HISTORY)):
            record = from_json(body)
            self._histories[record["station"]].learn(record)
            self.learn_layout(record)
        rows = connection.execute(select(tables.setups)).all()
        self._setups = {row.id: as_setup(row) for row in rows}
        self._setup_ids = {(row.station, self._setups[row.id]): row.id for row in rows}
        self._tally = Tally()
        self._untimed: Counter[str] = Counter()

    def learn_layout(self, record: Fields) -> None:
        if record["type"] == "deployment":
            self.layouts[record["station"]].update([wire.layout(record)])

    def setup_of(self, record: Fields) -> int:
        return self._setup_id(record["station"], self._histories[record["station"]].place(record).setup)

    def add(self, new: list[Fields]) -> Counter[str]:
        """Write records that are not here yet. Gives the change, by station, in the number that have no time."""
        self._tally, self._untimed = Tally(), Counter()
        for record in new:
            if record["type"] in ("clock", "deployment"):
                self._learn(record)
        counted = self._settle_replays([record for record in new if "source" in record])
        insert_many(self._connection, records, _COLUMNS, [self._row(record, counts(record, counted)) for record in new])
        listening = [
            {"setup": self._setup_id(station, setup), "night": night, "hour": hour, **vars(sums)}
            for (station, setup, night, hour), sums in self._tally.listening.items()
        ]
        positives = [
            {"setup": self._setup_id(station, setup), "night": night, "hour": hour, "label": label, "clips": clips}
            for ((station, setup, night, hour), label), clips in self._tally.positive.items()
        ]
        upsert(self._connection, tables.listening, listening, adding=True)
        upsert(self._connection, tables.positives, positives, adding=True)
        return self._untimed

    def _row(self, record: Fields, counted: bool) -> tuple[Any, ...]:
        station, kind = record["station"], record["type"]
        place = self._histories[station].place(record)
        self._count(record, place, counted, 1)
        return (
            station,
            record["journal"],
            record["seq"],
            kind,
            record["label"] if kind == "call" else None,
            record.get("boot"),
            record.get("mono"),
            record.get("source"),
            place.time,
            self._setup_id(station, place.setup),
            counted,
            to_json(record, inf_nan_mode="null").decode(),
        )

    def _count(self, record: Fields, place: RecordContext, counted: bool, sign: int) -> None:
        if counted and record["type"] in HEARD:
            self._tally.add(record, place, sign)
            if place.time is None:
                self._untimed[record["station"]] += sign

    def _setup_id(self, station: str, setup: Deployment) -> int:
        if (found := self._setup_ids.get((station, setup))) is None:
            row = setup._asdict() | {"station": station, "labels": json.dumps(setup.labels)}
            found = self._connection.execute(tables.setups.insert().returning(tables.setups.c.id), row).scalar_one()
            self._setup_ids[station, setup], self._setups[found] = found, setup
        return found

    def _learn(self, record: Fields) -> None:
        history, here = self._histories[record["station"]], records.c.station == record["station"]
        if record["type"] == "deployment":
            history.learn(record)
            if "source" not in record:
                reach = records.c.seq.between(*history.reach(record))
                self._restate(here & (records.c.journal == record["journal"]) & reach)
            return
        before = history.spans(record["boot"])
        history.learn(record)
        after = history.spans(record["boot"])
        known = {(start, end, round(offset, 2)) for start, end, offset in before}
        changed = [(start, end, offset) for start, end, offset in after if (start, end, round(offset, 2)) not in known]
        if after and not before:
            changed.append((after[-1][1], math.inf, after[-1][2]))
        for start, end, offset in changed:
            wrong = records.c.time.is_(None) | (func.abs(records.c.time - records.c.mono - offset) > 0.05)
            self._restate(here & (records.c.boot == record["boot"]) & records.c.mono.between(start, end) & wrong)

    def _settle_replays(self, replayed: list[Fields]) -> dict[tuple[str, str], str]:
        """Decide again which pass counts for each source that these records name."""
        if not replayed:
            return {}
        passes: dict[tuple[str, str], dict[str, Pass]] = {(r["station"], r["source"]): {} for r in replayed}
        named = tables.passes.c.source.in_({source for _, source in passes})
        for row in self._connection.execute(select(tables.passes).where(named)):
            if (row.station, row.source) in passes:
                passes[row.station, row.source][row.replay] = Pass(row.held, row.records, row.finished)
        before = {key: counted_pass(earlier) for key, earlier in passes.items() if earlier}
        for record in filter(in_a_pass, replayed):
            passes[record["station"], record["source"]].setdefault(record["replay"], Pass()).learn(record)
        counted = {key: counted_pass(every) for key, every in passes.items() if every}
        redeployed = {(record["station"], record["source"]) for record in replayed if record["type"] == "deployment"}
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

    def _restate(self, which: ColumnElement[bool], counted: dict[tuple[str, str], str] | None = None) -> None:
        """Place stored records again, and move their clips in the tallies."""
        query = select(records.c.id, records.c.time, records.c.setup, records.c.counted, records.c.body).where(which)
        for rows in self._connection.execute(query.execution_options(yield_per=5000)).partitions():
            changes = []
            for row in rows:
                record = from_json(row.body)
                old = RecordContext(row.time, self._setups[row.setup]), row.counted
                place = self._histories[record["station"]].place(record)
                new = place, row.counted if counted is None else counts(record, counted)
                if new != old:
                    self._count(record, *old, -1)
                    self._count(record, *new, 1)
                    setup = self._setup_id(record["station"], place.setup)
                    changes.append({"row": row.id, "time": place.time, "setup": setup, "counted": new[1]})
            if changes:
                self._connection.execute(records.update().where(records.c.id == bindparam("row")), changes)
