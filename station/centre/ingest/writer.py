"""Writes new records, and keeps the tallies true when a late record changes the meaning of earlier ones."""

import math
from collections import Counter, defaultdict
from collections.abc import Set
from datetime import date
from itertools import groupby
from operator import attrgetter
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, bindparam, func, select

from station.centre.database import tables
from station.centre.database.connection import insert_many, upsert
from station.centre.database.tables import records
from station.centre.ingest.context import History, Received, RecordContext, id_of
from station.centre.ingest.deployment import Deployment, local_time
from station.centre.ingest.passes import HEARD, channel_of, recording_of
from station.centre.ingest.places import Places
from station.centre.ingest.recordings import Recordings
from station.centre.ingest.tally import Tally
from station.link import wire
from station.protocol.nights import night_of
from station.protocol.records import CallRecord

_COLUMNS = ["station", "journal", "seq", "type", "label", "call", "score", "boot", "mono", "recording"]
_COLUMNS += ["time", "deployment", "counted", "received", "body"]
_TALLIES = ("listening", "positives", "detections", "pitches", "undated_listening", "undated_detections")
# A packed summary has its `mono` in whole seconds.
_SAME_MOMENT_SECONDS = {"call": 0.002, "clip": 0.002, "summary": 1.0}


class RecordWriter:
    """Holds in memory what it has written: after a rollback, make a new one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.histories: dict[str, History] = defaultdict(History)
        self.layouts: dict[str, dict[int, wire.Layout]] = defaultdict(dict)
        self.places = Places(connection)
        self.recordings = Recordings(connection, self.places, self.histories)
        for body, at in connection.execute(select(records.c.body, records.c.received).where(tables.IS_HISTORY)):
            received = Received.of(from_json(body), at)
            self.histories[received.station].learn(received)
            self.learn_layout(received)
        self.changed_boots: set[tuple[str, str | None]] = set()
        self._tally = Tally()
        self._moves: set[tuple[int | None, int | None, date | None]] = set()
        self._untimed: Counter[str] = Counter()

    def learn_layout(self, received: Received) -> None:
        if received.record.type == "deployment":
            self.layouts[received.station].update([wire.layout(received.body)])

    def context(self, received: Received) -> RecordContext:
        """With its site, if the record is of something heard or of a deployment."""
        time, deployment = self.histories[received.station].context(received)
        if received.record.type in HEARD or received.record.type == "deployment":
            return RecordContext(time, self.places.locate(received.station, deployment))
        return RecordContext(time, Deployment())

    def add(self, new: list[Received], shared_boots: Set[tuple[str, str]] = frozenset()) -> Counter[str]:
        """Write records that are not here yet. Gives the change, by station, in the number that have no time.

        `shared_boots`, by station and boot, have records in more than one journal.
        Afterwards, `changed_boots` names those whose times or sites may have changed.
        """
        self._tally, self._untimed, self.changed_boots = Tally(), Counter(), set()
        self.recordings.forget()
        for received in new:
            if received.record.type in ("clock", "deployment") and not received.record.source:
                self._learn(received)
        for station, recording in self.recordings.learn(new):
            self._restate((records.c.recording == recording) & (records.c.station == station))
        insert_many(self._connection, records, _COLUMNS, [self._row(received) for received in new])
        for station, boot in shared_boots:
            moments = [r.record.mono for r in new if (r.station, r.record.boot) == (station, boot) and r.record.mono]
            if moments:
                self._count_once(station, boot, min(moments), max(moments))
        self._write_tally()
        return self._untimed

    def restate(self, which: ColumnElement[bool]) -> Counter[str]:
        """Work out the context of stored records again. Gives what `add` gives."""
        self._tally, self._untimed = Tally(), Counter()
        self._restate(which)
        self._write_tally()
        return self._untimed

    def _row(self, received: Received) -> tuple[Any, ...]:
        station, journal, seq, record, body, at = received
        context, counted = self.context(received), self.histories[station].counts(received)
        self._count(received, context, counted, 1)
        call = (record.label, id_of(record), record.score) if isinstance(record, CallRecord) else (None, None, None)
        made = record.boot, record.mono, recording_of(record), context.time
        deployment, text = self.places.id_of(station, context.deployment), to_json(body, inf_nan_mode="null").decode()
        return station, journal, seq, body["type"], *call, *made, deployment, counted, at, text

    def _count(self, received: Received, context: RecordContext, counted: bool, sign: int) -> None:
        if counted and received.record.type in HEARD:
            self._tally.add(received, context, sign)
            if context.time is None:
                self._untimed[received.station] += sign

    def _learn(self, received: Received) -> None:
        history, here = self.histories[received.station], records.c.station == received.station
        boot = received.record.boot or ""
        of_boot = here & (records.c.boot == boot)
        before = history.spans(boot)
        history.learn(received)
        self.changed_boots.add((received.station, boot))
        if received.record.type == "deployment":
            self.context(received)  # Sites are named in the order in which their deployments come.
            in_journal = records.c.journal == received.journal
            self._restate(here & in_journal & records.c.seq.between(*history.reach(received)))
            if boot and history.reach(received, boot) != history.reach(received):
                self._restate(of_boot & in_journal & records.c.seq.between(*history.reach(received, boot)))
        after = history.spans(boot)
        known = {(start, end, round(offset, 2)) for start, end, offset in before}
        changed = [(start, end, offset) for start, end, offset in after if (start, end, round(offset, 2)) not in known]
        if after and not before:
            changed.append((after[-1][1], math.inf, after[-1][2]))
        if before and (end := after[-1][1] if after else -math.inf) < before[-1][1]:
            self._restate(of_boot & (records.c.mono >= end))
        for start, end, offset in changed:
            wrong = records.c.time.is_(None) | (func.abs(records.c.time - records.c.mono - offset) > 0.05)
            self._restate(of_boot & records.c.mono.between(start, end) & wrong)

    def _count_once(self, station: str, boot: str, first: float, last: float) -> None:
        """A restored or copied card can send again, in a new journal, what was heard at a moment of an earlier boot."""
        query = select(*records.c["id", "type", "label", "mono", "journal", "body"]).filter_by(
            station=station, boot=boot
        )
        query = query.where(records.c.mono.between(first - 1, last + 1), records.c.type.in_(HEARD), records.c.counted)
        rows = self._connection.execute(query.order_by(records.c.type, records.c.label, records.c.mono)).all()
        doubles = []
        for (kind, _), alike in groupby(rows, attrgetter("type", "label")):
            kept, *later = alike
            for row in later:
                if row.mono - kept.mono > _SAME_MOMENT_SECONDS[kind] or row.journal == kept.journal:
                    kept = row
                else:
                    # The backup held a summary that was still open.
                    double, kept = sorted(
                        (kept, row), key=lambda one: (from_json(one.body).get("clips", 0), one.journal)
                    )
                    doubles.append(double.id)
        for start in range(0, len(doubles), 1000):
            self._restate(records.c.id.in_(doubles[start : start + 1000]), doubled=True)

    def _restate(self, which: ColumnElement[bool], doubled: bool = False) -> None:
        query = select(*records.c["id", "time", "deployment", "counted", "received", "body"]).where(which)
        for rows in self._connection.execute(query.execution_options(yield_per=5000)).partitions():
            changes = []
            stored = [Received.of(from_json(row.body), row.received) for row in rows]
            self.recordings.load((one.station, name) for one in stored if (name := recording_of(one.record)))
            for row, received in zip(rows, stored, strict=True):
                old, new = RecordContext(row.time, self.places.deployments[row.deployment]), self.context(received)
                counted = self.histories[received.station].counts(received) if received.record.source else row.counted
                counted = counted and not doubled
                if (new, counted) != (old, row.counted):
                    self._count(received, old, row.counted, -1)
                    self._count(received, new, counted, 1)
                    if row.counted and received.record.type in ("clip", "summary"):
                        self._note_move(received, old, new.deployment.site)
                    deployment = self.places.id_of(received.station, new.deployment)
                    changes.append({"row": row.id, "time": new.time, "deployment": deployment, "counted": counted})
            if changes:
                self._connection.execute(records.update().where(records.c.id == bindparam("row")), changes)

    def _note_move(self, received: Received, old: RecordContext, site: int | None) -> None:
        """Listening that was at one site may now be at another, in this record or in the pass that replaced it."""
        if recording := recording_of(received.record):
            passes = self.histories[received.station].recordings[recording].passes.values()
            site = next((one.deployment.site for one in passes if one.shares_sound(channel_of(received.record))), site)
        if site != old.deployment.site:
            night = None if old.time is None else night_of(local_time(old.time, old.deployment))
            self._moves.add((old.deployment.site, site, night))

    def _write_tally(self) -> None:
        for name in _TALLIES:
            table, tallied = tables.metadata.tables[name], getattr(self._tally, name)
            keys = table.primary_key.columns.keys()
            rows = [
                dict(zip(keys, (self.places.id_of(station, deployment), *rest), strict=True)) | vars(sums)
                for (station, deployment, *rest), sums in tallied.items()
            ]
            self.places.changed.update(key[1].site for key in tallied)
            upsert(self._connection, table, rows, adding=True)
            counts = [count for count in ("seconds", "clips", "calls") if count in table.c]
            if shrunk := [{key: row[key] for key in keys} for row in rows if max(row[count] for count in counts) <= 0]:
                emptied = [table.c[key] == bindparam(key) for key in keys] + [table.c[count] == 0 for count in counts]
                self._connection.execute(table.delete().where(*emptied), shrunk)
        for move in self._moves:
            self.places.follow(*move)
        self._moves.clear()
