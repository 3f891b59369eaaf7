"""Stores the sound around calls, keeps each excerpt's time and site true, and holds all of them within a quota."""

import logging
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, bindparam, exists, func, select

from station.centre.database.connection import insert_many
from station.centre.database.tables import excerpts, records, reviews, sounds
from station.centre.ingest.context import Received, id_of
from station.centre.ingest.deployment import local_time
from station.centre.ingest.passes import recording_of
from station.centre.ingest.writer import RecordWriter
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.nights import night_of
from station.protocol.records import CallRecord, as_fields, validator

log = logging.getLogger(__name__)

# Making room takes a look at every excerpt, so it makes enough for many.
_FILLED_AFTER_CLEARING = 0.95

_KNOWN = select(excerpts.c.id).where(excerpts.c.call == bindparam("call"), excerpts.c.station == bindparam("station"))
# Joining an empty text keeps SQLite from walking through the station's records in place of the index of ids.
_CALL = select(records.c.body).where(
    records.c.call == bindparam("call"), records.c.station.concat("") == bindparam("station"), records.c.counted
)
_UNREVIEWED = ~exists().where(reviews.c.excerpt == excerpts.c.id)


class ExcerptWriter:
    """Holds in memory how much it has written: after a rollback, make a new one."""

    def __init__(self, connection: Connection, writer: RecordWriter, quota_bytes: int | None) -> None:
        self._connection = connection
        self._writer = writer
        self._quota = quota_bytes
        self._bytes = int(connection.scalar(select(func.sum(excerpts.c.bytes))) or 0)

    def add(self, new: list[tuple[str, Excerpt]], now: float) -> None:
        """Follows each `RecordWriter.add`, also when there is no new excerpt."""
        if self._bytes:
            for station, boot in self._writer.changed_boots:
                self.restate((excerpts.c.station == station) & (excerpts.c.boot == boot))
            names = sorted({recording for _, recording in self._writer.recordings.loaded})
            for start in range(0, len(names), 1000):
                self.restate(excerpts.c.recording.in_(names[start : start + 1000]))
        for station, excerpt in new:
            self._store(station, excerpt, now)
        if new and self._quota is not None and self._bytes > self._quota:
            self._make_room(self._bytes - int(self._quota * _FILLED_AFTER_CLEARING))

    def _store(self, station: str, excerpt: Excerpt, now: float) -> None:
        key = {"station": station, "call": id_of(excerpt.call)}
        if self._connection.scalar(_KNOWN, key):
            return
        call = replace(excerpt.call, id=key["call"])
        if not call.replay and not call.boot and (body := self._connection.scalar(_CALL, key)):
            call = validator(CallRecord).validate_json(body)
        row = key | self._context(station, call, now) | {"boot": call.boot, "recording": recording_of(call)}
        row |= {"label": call.label, "score": call.score, "peak_hz": call.peak_hz, "received": now}
        row |= {"lead": excerpt.offset, "seconds": excerpt.seconds, "bytes": len(excerpt.audio)}
        row["body"] = to_json(as_fields(call), inf_nan_mode="null").decode()
        number = self._connection.scalar(excerpts.insert().returning(excerpts.c.id), row)
        insert_many(self._connection, sounds, ["excerpt", "audio"], [(number, excerpt.audio)])
        self._bytes += len(excerpt.audio)

    def _context(self, station: str, call: CallRecord, at: float) -> dict[str, Any]:
        """The columns that other records decide. A replayed call follows the pass that now counts for its species."""
        writer, counted, standing = self._writer, True, None
        if recording := recording_of(call):
            writer.recordings.load([(station, recording)])
            passes = writer.histories[station].recordings[recording]
            standing = passes.standing_for(call)
            if call.replay in passes.passes and not (standing and standing.replay == call.replay):
                counted = bool(self._connection.scalar(_CALL, {"station": station, "call": id_of(call)}))
        if standing:
            stamp = (
                None
                if standing.start is None
                else format_time(datetime.fromtimestamp(standing.start + call.start, UTC))
            )
            call = replace(call, replay=standing.replay, time=stamp)
        time, deployment = writer.context(
            Received(station, call.journal or "", call.seq or 0, call, as_fields(call), at)
        )
        writer.places.changed.add(deployment.site)
        night = None if time is None else night_of(local_time(time, deployment))
        return {
            "time": time,
            "night": night,
            "deployment": writer.places.id_of(station, deployment),
            "counted": counted,
        }

    def restate(self, which: ColumnElement[bool]) -> None:
        """Work out the context of stored excerpts again."""
        query = select(*excerpts.c["id", "station", "received", "body", "time", "night", "deployment", "counted"])
        changes = []
        for row in self._connection.execute(query.where(which)).all():
            context = self._context(
                row.station, validator(CallRecord).validate_python(from_json(row.body)), row.received
            )
            if any(getattr(row, name) != value for name, value in context.items()):
                self._writer.places.changed.add(self._writer.places.deployments[row.deployment].site)
                changes.append({"row": row.id} | context)
        if changes:
            self._connection.execute(excerpts.update().where(excerpts.c.id == bindparam("row")), changes)

    def _make_room(self, wanted: int) -> None:
        """Thin the nights with most excerpts first, from their lowest scores up, and the oldest of equals first."""
        night = excerpts.c.deployment, excerpts.c.label, excerpts.c.night, excerpts.c.counted
        place = func.row_number().over(partition_by=night, order_by=excerpts.c.score.desc())
        query = select(excerpts.c.id, excerpts.c.bytes).where(_UNREVIEWED)
        chosen = []
        for number, size in self._connection.execute(
            query.order_by(excerpts.c.counted, place.desc(), excerpts.c.id)
        ).all():
            if wanted > 0:
                chosen.append(number)
                wanted -= size
        for start in range(0, len(chosen), 1000):
            # Someone may have reviewed one of them since.
            drop = excerpts.delete().where(excerpts.c.id.in_(chosen[start : start + 1000]), _UNREVIEWED)
            dropped = self._connection.execute(drop.returning(*excerpts.c["id", "bytes", "deployment"])).all()
            self._connection.execute(sounds.delete().where(sounds.c.excerpt.in_([row.id for row in dropped])))
            self._bytes -= sum(row.bytes for row in dropped)
            self._writer.places.changed.update(self._writer.places.deployments[row.deployment].site for row in dropped)
        log.info("The sound is at its quota, so %d excerpts that nobody has reviewed were deleted.", len(chosen))
