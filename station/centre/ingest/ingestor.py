"""Takes messages, or records as they are, into the database: each record exactly once, a batch to a commit."""

import logging
import secrets
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

from pydantic_core import from_json
from sqlalchemy import Connection, select

from station.centre.database import tables
from station.centre.database.connection import cause_of, database_faults, open_database, sole_writer, upsert
from station.centre.ingest.context import Received, labels_of
from station.centre.ingest.excerpts import ExcerptWriter
from station.centre.ingest.own_clock import OwnClock
from station.centre.ingest.received import HIGHEST_SEQ, ReceivedRanges
from station.centre.ingest.stations import StationState
from station.centre.ingest.writer import RecordWriter
from station.errors import StationError
from station.link import wire
from station.protocol import topics
from station.protocol.excerpts import Excerpt
from station.protocol.fields import Fields
from station.protocol.receipts import ExcerptReceipt
from station.protocol.records import LossRecord, Record, as_fields, is_same

log = logging.getLogger(__name__)

# Stands for every topic that names no valid station.
NO_STATION = "(invalid topic)"
KEPT_ASIDE = 20
# Each model and set of labels slows a station's pages. The lower limit is on those that no deployment record names.
MAX_LABEL_SETS = 1000
MAX_UNANNOUNCED_LABEL_SETS = 20
MAX_UNDER_ONE_SEQ = 100

_KEPT_BYTES = 500
_UPDATE_FIELDS = {"update": "update_pushed", "update-report": "update_report"}
_UPDATE_BYTES = 20_000
_DIRECT_BATCH = 5000

Key = tuple[str, str]


class Message(NamedTuple):
    """`retained` means that the broker kept it from some earlier time."""

    topic: str
    payload: bytes
    retained: bool = False


class Committed(NamedTuple):
    """Journals, by station and id, that were heard from; and those of them that reported their status or health.

    `excerpts` are the calls, by station and id, whose excerpts need not be sent again.
    """

    heard: set[Key]
    reported: set[Key]
    excerpts: set[Key]


class DatabaseRewound(StationError):
    """What an Ingestor holds in memory is no longer what the database holds."""


@contextmanager
def open_ingestor(database: str | Path) -> Iterator["Ingestor"]:
    """For `add_records`, on a database that is made if need be. Any fault of the database is a StationError."""
    engine = open_database(str(database))
    try:
        with database_faults(engine), sole_writer(engine) as connection:
            yield Ingestor(connection)
    finally:
        engine.dispose()


class Ingestor:
    """For one thread, on the connection of `sole_writer`. If `add` raises, the database is at fault: make a new one."""

    def __init__(
        self, connection: Connection, sound_quota_bytes: int | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        """`clock` gives the time of arrival by which records' own times are judged."""
        self._clock = OwnClock(connection, clock)
        self.connection = connection
        self._sound_quota = sound_quota_bytes
        self._own_journal = secrets.token_hex(4)
        dbapi = connection.dialect.loaded_dbapi
        self._outages = (dbapi.OperationalError, dbapi.InterfaceError, dbapi.InternalError, dbapi.ProgrammingError)
        self._load()

    def _load(self) -> None:
        self.connection.rollback()
        with self.connection.begin():
            self.id, self._commits = self.connection.execute(select(*tables.centre.c["id", "commits"])).one()
            stations = self.connection.execute(select(tables.stations))
            self.stations = {row.station: StationState.of(row) for row in stations}
            journals = self.connection.execute(select(tables.journals))
            self.journals = {(row.station, row.journal): ReceivedRanges.of(row) for row in journals}
            self._writer = RecordWriter(self.connection)
            self._excerpt_writer = ExcerptWriter(self.connection, self._writer, self._sound_quota)
        self._journals_of_boot: dict[Key, set[str]] = defaultdict(set)
        for (station, journal), ranges in self.journals.items():
            for boot in ranges.boots:
                self._journals_of_boot[station, boot].add(journal)
        self._begin_batch()

    def _begin_batch(self) -> None:
        self._now, self._arrival = time.time(), self._clock.read()
        self._touched: set[str] = set()
        self._new: list[Received] = []
        self._repeats: list[Received] = []
        self._excerpts: list[tuple[str, Excerpt]] = []
        self._aside: list[dict[str, object]] = []
        self._committed = Committed(set(), set(), set())

    def add_records(self, station: str, records: Iterable[Record], excerpts: Iterable[Excerpt] = ()) -> None:
        """Number and store records that came through no journal, and then excerpts. Raises ValueError for a bad one.

        It commits as it goes. A pass that is cut short replaces no complete one, so it can simply be added again.
        """
        topics.check_station_id(station)
        records, excerpts = iter(records), iter(excerpts)
        while True:
            self._begin_batch()
            batch = list(islice(records, _DIRECT_BATCH))
            sound = list(islice(excerpts, 200)) if len(batch) < _DIRECT_BATCH else []
            if not batch and not sound:
                return
            try:
                with self.connection.begin():
                    self._station(station).last_heard = self._now
                    for seq, record in zip(count(self._journal(station, self._own_journal).last + 1), batch):
                        identity = {"station": station, "journal": self._own_journal, "seq": seq}
                        self._take(Received.of(as_fields(record) | identity, self._arrival))
                    self._excerpts = [(station, excerpt) for excerpt in sound]
                    self._write()
            except ValueError:
                self._load()
                raise

    def add(self, messages: list[Message]) -> Committed:
        if step := self._clock.step():
            self._judge_times_again(step)
        self._begin_batch()
        try:
            with self.connection.begin():
                for message in messages:
                    self._read(message)
                self._write()
            return self._committed
        except DatabaseRewound:
            raise
        except Exception as error:
            cause = getattr(error, "orig", error)
            if isinstance(cause, self._outages) or type(cause) is self.connection.dialect.loaded_dbapi.DatabaseError:
                raise
            self._load()
            return self._single_out(messages, error)

    def _judge_times_again(self, step: float) -> None:
        with self.connection.begin():
            self._count_commit()
            self._clock.mend(step)
            writer = RecordWriter(self.connection)
            for name, change in writer.restate(self._clock.untimed()).items():
                self.stations[name].untimed += change
                upsert(self.connection, tables.stations, [vars(self.stations[name])])
            ExcerptWriter(self.connection, writer, None).restate(tables.excerpts.c.time.is_(None))
            writer.places.save()
        self._load()

    def _single_out(self, messages: list[Message], error: Exception) -> Committed:
        """A message that passed every check and still cannot be stored must not take the others with it."""
        if len(messages) > 1:
            halves = self.add(messages[: len(messages) // 2]), self.add(messages[len(messages) // 2 :])
            return Committed(*(first | second for first, second in zip(*halves, strict=True)))
        with self.connection.begin():
            self._set_aside(messages[0], f"cannot be stored: {cause_of(error)}")
            self._write()
        return self._committed

    def _read(self, message: Message) -> None:
        try:
            if len(message.payload) > wire.MAX_BYTES:
                raise ValueError(f"longer than {wire.MAX_BYTES} bytes")
            name, kind = topics.parse(message.topic)
            if kind not in topics.NOT_RECORDS:
                body = wire.decode(message.topic, message.payload, self._writer.layouts[name])
                self._take(Received.of(body, self._arrival))
            elif kind in _UPDATE_FIELDS:
                text = message.payload[:_UPDATE_BYTES].decode(errors="replace").replace("\0", "")
                setattr(self._station(name), _UPDATE_FIELDS[kind], text or None)
            elif not message.payload:
                pass  # This is how a retained message is cleared.
            elif kind in ("status", "health"):
                self._note(kind, wire.decode_notice(message.topic, message.payload), message.retained)
            elif kind == topics.EXCERPT:
                self._take_excerpt(name, message.payload)
        except wire.UnknownLayout:
            self._set_aside(message, "packed for a deployment record that has not come; it will be asked for again")
        except ValueError as error:
            self._set_aside(message, str(error))

    def _take(self, received: Received) -> None:
        self._check_labels(received)
        if self._journal(received.station, received.journal).accept(received):
            self._keep(received)
        else:
            self._repeats.append(received)
        self._station(received.station).last_heard = self._now

    def _check_labels(self, received: Received) -> None:
        known, labels = self._writer.places.label_sets[received.station], labels_of(received.record)
        if labels is not None and (used := (received.record.model or "", frozenset(labels))) not in known:
            most = MAX_LABEL_SETS if received.record.type == "deployment" else MAX_UNANNOUNCED_LABEL_SETS
            if len(known) >= most:
                raise ValueError(f"its model or labels are new, and the station has used {most} such sets already")
            known.add(used)

    def _keep(self, received: Received) -> None:
        station, journal, seq, record, *_ = received
        self._new.append(received)
        self._writer.learn_layout(received)
        if record.boot and journal not in self._journals_of_boot[station, record.boot]:
            self._journals_of_boot[station, record.boot].add(journal)
            self._journal(station, journal).note_boot(record.boot)
        if isinstance(record, LossRecord):
            of_another = record.lost_journal not in (None, journal)
            self._journal(station, record.lost_journal or journal).note_loss(record, HIGHEST_SEQ if of_another else seq)

    def _keep_different_repeats(self) -> None:
        """Two copies of a card number different records alike."""
        wanted: dict[Key, set[int]] = defaultdict(set)
        for received in self._repeats:
            wanted[received.station, received.journal].add(received.seq)
        held: dict[tuple[str, str, int], list[Fields]] = defaultdict(list)
        for received in self._new:
            held[received[:3]].append(received.body)
        for (station, journal), seqs in wanted.items():
            query = select(*tables.records.c["seq", "body"]).filter_by(station=station, journal=journal)
            for seq, body in self.connection.execute(query.where(tables.records.c.seq.in_(seqs))):
                held[station, journal, seq].append(from_json(body))
        for received in self._repeats:
            others = held[received[:3]]
            if any(is_same(received.body, other) for other in others):
                continue
            if len(others) >= MAX_UNDER_ONE_SEQ:
                self._set_aside(Message(*wire.encode(received.body)), f"{len(others)} other records have its seq")
                continue
            others.append(received.body)
            self._keep(received)
            self._journal(received.station, received.journal).reused += 1
            self._station(received.station).clashed = self._now

    def _take_excerpt(self, station: str, payload: bytes) -> None:
        # One that is malformed would be no better the next time.
        with suppress(ValueError, KeyError, TypeError):
            call = from_json(payload.partition(b"\n")[0])["call"]["id"]
            self._committed.excerpts.update((station, name) for name in ExcerptReceipt(excerpts=[call]).excerpts)
        self._excerpts.append((station, Excerpt.decode(payload)))
        self._station(station).last_heard = self._now

    def _note(self, kind: str, notice: Fields, retained: bool) -> None:
        station = self._station(notice["station"])
        (station.note_status if kind == "status" else station.note_health)(notice, retained, self._now)
        if journal := notice.get("journal"):
            ranges = self._journal(station.station, journal)
            if kind == "health":
                ranges.learn(notice)
            self._committed.reported.add((station.station, journal))

    def _set_aside(self, message: Message, reason: str) -> None:
        name = NO_STATION
        with suppress(ValueError, IndexError):
            name = topics.check_station_id(message.topic.split("/")[2])
        station = self._station(name)
        station.set_aside += 1
        if station.set_aside.bit_count() == 1:
            log.warning("%s: %d set aside so far; the latest: %r", name, station.set_aside, reason)
        texts = {"topic": message.topic[:200], "reason": reason[:300]}
        self._aside.append(
            {"station": name, "received": self._now, "excerpt": repr(message.payload[:_KEPT_BYTES])[2:-1]}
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

    def _write(self) -> None:
        if not self._touched:
            return
        self._count_commit()
        if self._repeats:
            self._keep_different_repeats()
        boots = {(one.station, one.record.boot) for one in self._new if one.record.boot}
        shared = {key for key in boots if len(self._journals_of_boot[key]) > 1}
        for name, change in self._writer.add(self._new, shared).items():
            self.stations[name].untimed += change
        self._excerpt_writer.add(self._excerpts, self._arrival)
        for one in self._new:
            if one.record.type == "deployment":
                newest = one._replace(seq=self.journals[one.station, one.journal].last)
                deployment = self._writer.context(newest).deployment
                self.stations[one.station].deployment = self._writer.places.id_of(one.station, deployment)
        self._writer.places.save()
        upsert(self.connection, tables.stations, [vars(self.stations[name]) for name in self._touched])
        upsert(self.connection, tables.journals, [self.journals[key].row() for key in self._committed.heard])
        if self._aside:
            aside = tables.set_aside
            self.connection.execute(aside.insert(), self._aside)
            for theirs in (aside.c.station == name for name in {row["station"] for row in self._aside}):
                newest_ids = select(aside.c.id).where(theirs).order_by(aside.c.id.desc()).limit(KEPT_ASIDE)
                self.connection.execute(aside.delete().where(theirs, aside.c.id.not_in(newest_ids)))

    def _count_commit(self) -> None:
        as_left = tables.centre.update().filter_by(id=self.id, commits=self._commits)
        self._commits += 1
        if not self.connection.execute(as_left.values(commits=self._commits)).rowcount:
            raise DatabaseRewound("The database was put back to an earlier state, so the centre is reading it again.")
