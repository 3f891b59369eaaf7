"""Takes MQTT messages into the database: each record exactly once, a batch to a commit."""

import logging
import time
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import Connection, select

from station.centre.database import tables
from station.centre.database.connection import cause_of, upsert
from station.centre.ingest.context import Received
from station.centre.ingest.received import ReceivedRanges, StationState
from station.centre.ingest.writer import RecordWriter
from station.link import wire
from station.protocol import topics
from station.protocol.fields import Fields, timestamp

log = logging.getLogger(__name__)

# Stands for every topic that names no valid station.
NO_STATION = "(invalid topic)"
KEPT_ASIDE = 20
_EXCERPT_BYTES = 500

Key = tuple[str, str]


class Message(NamedTuple):
    """`retained` means that the broker kept it from some earlier time."""

    topic: str
    payload: bytes
    retained: bool = False


class Committed(NamedTuple):
    """Journals, by station and id, that were heard from; and those of them that reported their status or health."""

    heard: set[Key]
    reported: set[Key]


class Ingestor:
    """Needs the connection of `sole_writer`. If `add` raises, the database is at fault: make a new one."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        dbapi = connection.dialect.loaded_dbapi
        self._outages = (dbapi.OperationalError, dbapi.InterfaceError, dbapi.InternalError, dbapi.ProgrammingError)
        self._load()

    def _load(self) -> None:
        self._connection.rollback()
        with self._connection.begin():
            self.id: str = self._connection.execute(select(tables.centre.c.id)).scalar_one()
            stations = self._connection.execute(select(tables.stations))
            self.stations = {row.station: StationState(*row) for row in stations}
            journals = self._connection.execute(select(tables.journals))
            self.journals = {(row.station, row.journal): ReceivedRanges(*row) for row in journals}
            self._writer = RecordWriter(self._connection)
        self._begin_batch()

    def _begin_batch(self) -> None:
        self._now = time.time()
        self._touched: set[str] = set()
        self._aside: list[dict[str, object]] = []
        self._committed = Committed(set(), set())

    def add(self, messages: list[Message]) -> Committed:
        self._begin_batch()
        try:
            with self._connection.begin():
                self._write([record for message in messages if (record := self._read(message))])
            return self._committed
        except Exception as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, self._outages) or type(cause) is self._connection.dialect.loaded_dbapi.DatabaseError:
                raise
            self._load()
            return self._single_out(messages, error)

    def _single_out(self, messages: list[Message], error: Exception) -> Committed:
        """A message that passed every check and still cannot be stored must not take the others with it."""
        if len(messages) > 1:
            first, second = self.add(messages[: len(messages) // 2]), self.add(messages[len(messages) // 2 :])
            return Committed(first.heard | second.heard, first.reported | second.reported)
        with self._connection.begin():
            self._set_aside(messages[0], f"cannot be stored: {cause_of(error)}")
            self._write([])
        return self._committed

    def _read(self, message: Message) -> Received | None:
        """Note what the message says, and give its record if that is new."""
        try:
            if len(message.payload) > wire.MAX_BYTES:
                raise ValueError(f"longer than {wire.MAX_BYTES} bytes")
            name, kind = topics.parse(message.topic)
            if kind in topics.NOT_RECORDS:
                # An empty message is how a retained one is cleared.
                if kind in ("status", "health") and message.payload:
                    self._note(kind, wire.decode_notice(message.topic, message.payload), message.retained)
                return None
            received = Received.of(wire.decode(message.topic, message.payload, self._writer.layouts[name]))
        except wire.UnknownLayout:
            self._set_aside(message, "packed for a deployment record that has not come; it will be asked for again")
            return None
        except ValueError as error:
            self._set_aside(message, str(error))
            return None
        self._station(name).last_heard = self._now
        if not self._journal(name, received.journal).accept(received):
            return None
        self._writer.learn_layout(received)
        return received

    def _note(self, kind: str, notice: Fields, retained: bool) -> None:
        station = self._station(notice["station"])
        if kind == "status":
            station.status = notice["status"]
        else:
            station.health = notice
        if not retained and notice.get("status") != "offline":
            station.last_heard = self._now
        elif kind == "health" and notice.get("time"):
            sent = min(timestamp(notice["time"]), self._now)
            station.last_heard = max(station.last_heard or 0, sent)
        if journal := notice.get("journal"):
            ranges = self._journal(station.station, journal)
            if kind == "health":
                ranges.learn(notice)
            self._committed.reported.add((station.station, journal))

    def _set_aside(self, message: Message, reason: str) -> None:
        name = NO_STATION
        with suppress(ValueError):
            name = topics.check_station_id(message.topic.split("/")[2])
        station = self._station(name)
        station.set_aside += 1
        if station.set_aside.bit_count() == 1:
            log.warning("%s: %d set aside so far; the latest: %r", name, station.set_aside, reason)
        texts = {"topic": message.topic[:200], "reason": reason[:300]}
        self._aside.append(
            {"station": name, "received": self._now, "excerpt": repr(message.payload[:_EXCERPT_BYTES])[2:-1]}
            | {field: text.replace("\0", " ") for field, text in texts.items()}
        )

    def _station(self, name: str) -> StationState:
        self._touched.add(name)
        return self.stations.get(name) or self.stations.setdefault(name, StationState(name))

    def _journal(self, station: str, journal: str) -> ReceivedRanges:
        key = station, journal
        self._committed.heard.add(key)
        ranges = self.journals.get(key) or self.journals.setdefault(key, ReceivedRanges(*key))
        ranges.last_heard = self._now
        return ranges

    def _write(self, records: list[Received]) -> None:
        for name, change in self._writer.add(records).items():
            self.stations[name].untimed += change
        for one in records:
            if one.record.type == "deployment":
                newest = one._replace(seq=self.journals[one.station, one.journal].last)
                self.stations[one.station].deployment = self._writer.deployment_of(newest)
        upsert(self._connection, tables.stations, [vars(self.stations[name]) for name in self._touched])
        upsert(self._connection, tables.journals, [vars(self.journals[key]) for key in self._committed.heard])
        if self._aside:
            aside = tables.set_aside
            self._connection.execute(aside.insert(), self._aside)
            for theirs in (aside.c.station == name for name in {row["station"] for row in self._aside}):
                newest_ids = select(aside.c.id).where(theirs).order_by(aside.c.id.desc()).limit(KEPT_ASIDE)
                self._connection.execute(aside.delete().where(theirs, aside.c.id.not_in(newest_ids)))
