"""The journal: keeps records on disk within a quota, and never gives two of them the same id and seq."""

import logging
import shutil
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from station.link import identity
from station.link.journal import damage, quota, storage
from station.link.journal.lock import FolderLock
from station.link.journal.meter import summary_record
from station.link.journal.numbering import Entry, loss_record, lost_range, number
from station.link.journal.pages import PAGE_BYTES
from station.link.journal.storage import Damaged, JournalPosition, Row, Stretch, new_id
from station.link.journal.tail import Batch, Tail, advanced, read_tail
from station.protocol.ranges import within
from station.protocol.records import ClockRecord, DeploymentRecord, Record

log = logging.getLogger(__name__)

FLOOR_BYTES = 32_000_000
RESERVE_BYTES = 4_000_000

# A disk that is short of room for a moment must not cost the newest records, which the broker may have lost.
_SPARED_ROWS = 10_000
_PRAGMAS = (
    f"page_size={PAGE_BYTES}",
    "journal_mode=WAL",
    "synchronous=FULL",
    "secure_delete=OFF",
    "wal_autocheckpoint=256",
    f"journal_size_limit={RESERVE_BYTES}",
)


class QuotaFull(OSError):
    """The journal holds only unsent records, and was told to drop none."""


class Journal:
    """One thread writes. Any thread may call `read` and look at `position`, which shows only what a crash would leave.

    A method that raises has changed nothing, and may be called again.

    A power cut can take back rows that were sent, and a copy or a backup goes on from rows that the original has gone
    on from too. So a journal that finds itself in another boot or another folder begins a new id.
    """

    def __init__(self, state_dir: Path, station: str, quota_bytes: float, drop_unsent: bool = True) -> None:
        self.path = storage.journal_path(state_dir, station)
        self.position = JournalPosition()
        self.bytes = 0
        self.station = station
        self._quota = quota_bytes
        self._drop_unsent = drop_unsent
        self._reserve = state_dir / "reserve"
        self._stamp = Path(f"{self.path}-stamp")
        self._folder_lock = FolderLock(self.path)
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._tail: Tail | None = None
        self._uncommitted: list[Batch] = []
        self._draft = JournalPosition()
        self.context: dict[str, Record] = {}  # The newest deployment and clock, which other records need.

    @property
    def is_open(self) -> bool:
        return self._db is not None

    def open(self) -> None:
        self._folder_lock.acquire()
        try:
            self._tail = Tail(self.path)
            self._db = db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
            db.text_factory = storage.lenient_text
            found = storage.read_position(db, self.path)
            for pragma in _PRAGMAS:
                db.execute(f"PRAGMA {pragma}")
            self._uncommitted = [batch for batch in read_tail(self.path) if found and batch.commit == found.commit]
            with self._transaction(advanced(found or JournalPosition(new_id()), self._uncommitted)):
                if found is None:
                    self._create()
                is_elsewhere = found and (
                    found.origin != identity.origin(self._stamp) if found.file else self._migrate()
                )
                self._end_summary()
                if is_elsewhere:
                    self._begin_id(self.context)
                if not self._draft.file:
                    self._move(file=new_id())
                    db.execute(f"PRAGMA user_version = {storage.FORMAT}")
                self._renew_stamp()
        except BaseException:
            self._close_files()
            raise
        identity.note_hardware(self.path.parent)

    def close(self) -> None:
        if self.is_open:
            # A backup from the middle of this run then differs from the folder, however it is put back.
            with suppress(OSError, sqlite3.Error), self._transaction():
                self._renew_stamp()
        self._close_files()
        self._folder_lock.release()

    def read(self, file: str, first: int, last: int) -> list[Row] | None:
        """The rows in a range that are still held. None if the disk is busy or the file has been replaced."""
        if not self._lock.acquire(timeout=0.1):
            return None
        try:
            if self._db is None or self.position.file != file:
                return None
            first, last = max(first, self.position.first), min(last, self.position.last)
            recent: list[Row] = []
            for batch in reversed(self._uncommitted):
                recent[:0] = (row for row in batch.sent if first <= row.row <= last)
                if recent and recent[0].row == first:
                    return recent
            rows = self._db.execute("SELECT * FROM records WHERE row BETWEEN ? AND ?", (first, last)).fetchall()
        finally:
            self._lock.release()
        if len(rows) + len(recent) != max(last - first + 1, 0) or not all(_is_whole(*row[1:]) for row in rows):
            raise Damaged("a record is missing or fails its checksum")
        return [Row(*row[:3]) for row in rows] + recent

    def append(self, entries: Sequence[Entry], **changes: Any) -> None:
        """Add records, and changes to the position, to the tail. Until `sync`, a power cut can take them back."""
        batch = number(entries, self.position, self.station, **changes)
        if self._tail and self._tail.append(batch):
            with self._lock:
                self._uncommitted.append(batch)
                self.position = self.position._replace(**batch.changes)
            self._remember(entries)
        else:
            self.commit(entries, **changes)

    def sync(self) -> None:
        if self._tail and self._uncommitted:
            self._tail.sync()

    def commit(self, entries: Sequence[Entry], **changes: Any) -> None:
        """Move the tail and these records into the file, and sync it."""
        self._make_room(
            1000 * (len(entries) + sum(len(batch.sent + batch.kept) for batch in self._uncommitted)), changes
        )
        with self._transaction():
            self._insert(entries, **changes)
        self._remember(entries)

    def begin_new_id(self) -> None:
        old = self.position.journal
        with self._transaction():
            self._begin_id(self.context)
        log.warning("The centre knows journal %s from another copy. Going on as %s.", old, self.position.journal)

    def adopt(self, rows: Batch, theirs: JournalPosition, context: dict[str, Record]) -> None:
        """Add all the rows of another journal, under their own ids, and go on under a new one."""
        self._make_room(1000 * len(rows.sent + rows.kept), {})
        with self._transaction():
            self._end_summary()
            self._begin_id({})
            ours = self._draft
            shift = ours.last + 1 - theirs.first
            sent = [row._replace(row=row.row + shift) for row in rows.sent]
            self._store(Batch("", {}, sent, [(max(after + shift, ours.last), body) for after, body in rows.kept]))
            added = tuple(
                Stretch(journal, base + shift, max(first, theirs.first) + shift, last + shift)
                for journal, base, first, last in theirs.stretches
                if last >= max(first, theirs.first)
            )
            self._move(base=theirs.last + shift, last=theirs.last + shift, earlier=ours.earlier + added)
            self._move(lost=ours.lost + theirs.lost, summary=theirs.summary)
            if ours.acked == ours.last:
                self._move(acked=theirs.acked + shift)
            self._begin_id(context)
        self.context = dict(context)

    def set_aside(self, cause: object) -> None:
        """Keep the damaged file under another name. The next `open` begins afresh with what can be saved from it."""
        self._close_files()
        aside = damage.set_aside(self.path)
        log.error("The journal is damaged (%s). It is kept as %s, and a new one begins.", cause, aside)

    def free_reserve(self) -> None:
        """Give a full disk enough room for SQLite to go on, and to drop delivered records."""
        with suppress(OSError, sqlite3.Error), self._lock:
            self._reserve.unlink(missing_ok=True)
            if self._db:
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")

    @property
    def _open_db(self) -> sqlite3.Connection:
        assert self._db is not None
        return self._db

    def _close_files(self) -> None:
        with self._lock:
            for file in self._db, self._tail:
                if file:
                    file.close()
            self._db = self._tail = None

    @contextmanager
    def _transaction(self, position: JournalPosition | None = None) -> Iterator[sqlite3.Connection]:
        """Takes in the tail first. The block changes `_draft`, which becomes the position."""
        with self._lock:
            db, self._draft = self._open_db, position or self.position
            db.execute("BEGIN IMMEDIATE")
            try:
                for batch in self._uncommitted:
                    self._store(batch)
                yield db
                self._move(commit=new_id())
                storage.write_position(db, self._draft, self._draft.earlier is not self.position.earlier)
                used = quota.sizes(db)[0]
                db.execute("COMMIT")
            finally:
                db.rollback()
            self.position, self.bytes, self._uncommitted = self._draft, used, []
        if self._tail:
            self._tail.clear()

    def _move(self, **changes: Any) -> None:
        self._draft = self._draft._replace(**changes)

    def _remember(self, entries: Iterable[Entry]) -> None:
        self.context |= {one.type: one for one, _ in entries if isinstance(one, DeploymentRecord | ClockRecord)}

    def _insert(self, entries: Iterable[Entry], **changes: Any) -> None:
        batch = number(entries, self._draft, self.station, **changes)
        self._store(batch)
        self._move(**batch.changes)

    def _store(self, batch: Batch) -> None:
        # A commit that reported an error may have reached the disk all the same.
        sent = ((*row, zlib.crc32(row.body)) for row in batch.sent)
        self._open_db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", sent)
        kept = ((after, body, zlib.crc32(body)) for after, body in batch.kept)
        self._open_db.executemany("INSERT INTO kept VALUES (NULL, ?, ?, ?)", kept)

    def _renew_stamp(self) -> None:
        self._stamp.touch()
        self._move(origin=identity.origin(self._stamp))

    def _end_summary(self) -> None:
        if tally := self._draft.summary:
            self._insert([(summary_record(tally), True)], summary=None)

    def _begin_id(self, context: dict[str, Record]) -> None:
        old = self._draft
        earlier = old.stretches if old.last_seq else old.earlier
        self._move(journal=new_id(), base=old.last, earlier=earlier)
        self._insert((record, True) for record in context.values())

    def _create(self) -> None:
        db = self._open_db
        for statement in storage.SCHEMA:
            db.execute(statement)
        if asides := damage.asides(self.path):
            self._draft, losses = damage.salvage(
                asides[-1], self.position if self.position.file else None, db, self._draft
            )
            self._insert((record, True) for record in (*self.context.values(), *losses))

    def _migrate(self) -> bool:
        """From format 1, which kept no list of earlier ids. Says whether its newest record is of another boot."""
        db = self._open_db
        rows = db.execute("SELECT row, body, crc FROM records WHERE row <= ?", (self._draft.base,))
        self._move(
            earlier=storage.find_stretches(
                (row, from_json(body)) for row, body, crc in rows if storage.intact(body, crc)
            )
        )
        newest = db.execute("SELECT body, crc FROM records WHERE type != 'loss' ORDER BY row DESC LIMIT 1").fetchone()
        if newest and not storage.intact(*newest):
            raise Damaged("a record fails its checksum")
        return bool(newest) and from_json(newest[0]).get("boot") not in (None, identity.boot())

    def _make_room(self, needed: int, changes: dict[str, Any]) -> None:
        disk_free = shutil.disk_usage(self.path.parent).free
        if disk_free > 2 * FLOOR_BYTES and not self._reserve.exists():
            with suppress(OSError):
                self._reserve.write_bytes(bytes(RESERVE_BYTES))
        if self.bytes > self._quota:
            self._shrink(0.98 * self._quota, changes, at_a_loss=self._drop_unsent)
            if self.bytes > self._quota and needed and not self._drop_unsent:
                raise QuotaFull(f"it has reached its quota of {self._quota / 1e6:g} MB with records not yet sent")
        elif disk_free < FLOOR_BYTES:
            with self._lock:
                used, spare = quota.sizes(self._open_db)
            if spare < needed:
                self._shrink(used + spare - needed, changes, at_a_loss=False, spared=_SPARED_ROWS)

    def _shrink(self, target: float, changes: dict[str, Any], at_a_loss: bool, spared: int = 0) -> None:
        with self._transaction() as db:
            self._move(**{name: changes[name] for name in ("acked", "confirmed") if name in changes})
            before = self._draft
            first, kept, types = quota.drop(db, before, target, at_a_loss=at_a_loss, spared=spared)
            self._move(first=first, acked=max(before.acked, first - 1))
            notes: list[Record] = [loss_record("kept", kept)] if kept else []
            for journal, base, *rows in before.stretches:
                for low, high in within([[before.acked + 1, first - 1]], *rows):
                    notes.append(lost_range("quota", journal, low - base, high - base, before))
            if "deployment" in types & self.context.keys():
                notes.append(self.context["deployment"])
            self._insert((note, True) for note in notes)
        if "acked" in changes:
            changes["acked"] = self.position.acked


def _is_whole(kind: object, body: bytes, crc: int) -> bool:
    return storage.intact(body, crc) and f'"type":"{kind}"'.encode() in body
