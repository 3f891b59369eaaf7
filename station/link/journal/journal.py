"""The journal: numbers records, syncs them to disk, and stays within its quota."""

import json
import logging
import os
import secrets
import shutil
import sqlite3
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import filelock

from station.errors import StationError
from station.link import wire
from station.link.journal import damage, quota, storage
from station.link.journal.storage import Damaged, JournalPosition, Row
from station.protocol.fields import format_time
from station.protocol.records import ClockRecord, DeploymentRecord, LossRecord, Record, as_fields

log = logging.getLogger(__name__)

FLOOR_BYTES = 32_000_000
RESERVE_BYTES = 4_000_000

# A disk that is short of room for a moment must not cost the newest records, which the broker may have lost.
_SPARED_ROWS = 10_000


class QuotaFull(OSError):
    """The journal holds only unsent records, and was told to drop none."""


def loss_record(reason: str, records: int | None, **span: Any) -> LossRecord:
    return LossRecord(time=format_time(datetime.now(UTC)), reason=reason, records=records, **span)


class Journal:
    """One thread writes. Any thread may call `read` and look at `position`, which shows only what is on the disk.

    A method that raises has changed nothing, and may be called again.
    """

    def __init__(self, state_dir: Path, station: str, quota_bytes: float, drop_unsent: bool = True) -> None:
        self.path = storage.journal_path(state_dir, station)
        self.position = JournalPosition("")
        self.bytes = 0
        self._station = station
        self._quota = quota_bytes
        self._drop_unsent = drop_unsent
        self._reserve = state_dir / "reserve"
        self._folder_lock = filelock.FileLock(state_dir / "lock", timeout=0, thread_local=False)
        self._lock = threading.Lock()
        self._db: sqlite3.Connection | None = None
        self._draft = JournalPosition("")
        self._context: dict[str, Record] = {}  # The newest deployment and clock, which other records need.

    @property
    def is_open(self) -> bool:
        return self._db is not None

    def open(self) -> None:
        self._lock_folder()
        db = sqlite3.connect(self.path, isolation_level=None, check_same_thread=False)
        self._db = db
        try:
            db.text_factory = storage.lenient_text
            position = storage.read_position(db, self.path)
            # FULL syncs each commit, so that no record is sent whose seq a power cut could take back.
            for pragma in ("journal_mode=WAL", "synchronous=FULL", "secure_delete=OFF", "wal_autocheckpoint=256"):
                db.execute(f"PRAGMA {pragma}")
            db.execute(f"PRAGMA journal_size_limit={RESERVE_BYTES}")
            with self._transaction(position or JournalPosition(secrets.token_hex(4))):
                if position is None:
                    self._create()
                self._move(starts=sorted({*self._draft.starts, self._draft.last + 1})[:50])
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._lock:
            if self._db:
                self._db.close()
            self._db = None
        self._folder_lock.release()

    def _lock_folder(self) -> None:
        """A full or read-only card is an OSError, to report in health. Wrong ownership is a fault to mend now."""
        folder, advice = self.path.parent, "or choose another folder with --state-dir."
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._folder_lock.acquire()
            if self.path.exists() and not os.access(self.path, os.W_OK):
                raise PermissionError(0, f"this user may not write {self.path.name}")
        except filelock.Timeout:
            raise StationError(f"Another station or replay is using {folder}. Stop it, {advice}") from None
        except OSError as error:
            self._folder_lock.release()
            if folder.is_dir() and not isinstance(error, PermissionError):
                raise
            cause = error.strerror
            raise StationError(f"Cannot use {folder} as the state folder: {cause}. Mend that, {advice}") from None

    def read(self, journal: str, first: int, last: int) -> list[Row] | None:
        """The rows in a range that are still held. None if the disk is busy or the journal has another id by now."""
        if not self._lock.acquire(timeout=0.1):
            return None
        try:
            if self._db is None or self.position.journal != journal:
                return None
            first, last = max(first, self.position.first), min(last, self.position.last)
            rows = self._db.execute("SELECT * FROM records WHERE row BETWEEN ? AND ?", (first, last)).fetchall()
        finally:
            self._lock.release()
        if len(rows) != max(last - first + 1, 0) or not all(_is_whole(*row[1:]) for row in rows):
            raise Damaged("a record is missing or fails its checksum")
        return [Row(*row[:3]) for row in rows]

    def append(self, entries: Sequence[tuple[Record, bool]], **changes: Any) -> None:
        """Commit records, each with whether it is to be sent, together with changes to the position."""
        self._make_room(1000 * len(entries), changes)
        with self._transaction():
            self._move(**changes)
            self._insert(entries)
        self._context |= {one.type: one for one, _ in entries if isinstance(one, DeploymentRecord | ClockRecord)}

    def renumber(self, missing: Sequence[Sequence[int]]) -> None:
        """Begin a new id, because the centre knows this one from a future that a restored backup never had.

        The histories parted at a start of the program. Records from the first start that the centre has not
        confirmed move to the new id, so that a doubt costs a double and never a loss.
        """
        with self._transaction() as db:
            old = self._draft
            safe = max(old.confirmed, old.base)
            base = max(min((start - 1 for start in old.starts if start > safe), default=safe), old.first - 1)
            acked = min(old.acked, base, *(max(old.base + first, old.first) - 1 for first, _ in missing))
            self._move(journal=secrets.token_hex(4), base=base, acked=acked, confirmed=0, starts=[base + 1])
            for row, _, body in storage.readable_rows(db, "records", base + 1, old.last):
                body = wire.to_json(json.loads(body) | {"journal": self._draft.journal, "seq": row - base})
                db.execute("UPDATE records SET body = ?, crc = ? WHERE row = ?", (body, zlib.crc32(body), row))
            self._insert((record, True) for record in self._context.values())
        log.warning(
            "The centre holds more of journal %s than this station, as after restoring a card. Going on as journal %s.",
            old.journal,
            self._draft.journal,
        )

    def set_aside(self, cause: object) -> None:
        """Keep the damaged file under another name. The next `open` begins afresh with what can be saved from it."""
        self.close()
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

    @contextmanager
    def _transaction(self, position: JournalPosition | None = None) -> Iterator[sqlite3.Connection]:
        with self._lock:
            db, self._draft = self._open_db, position or self.position
            db.execute("BEGIN IMMEDIATE")
            try:
                yield db
                self._move(starts=[start for start in self._draft.starts if start > self._draft.confirmed])
                body = wire.to_json(vars(self._draft))
                db.execute("UPDATE marks SET body = ?, crc = ?", (body, zlib.crc32(body)))
                used = quota.sizes(db)[0]
                db.execute("COMMIT")
            finally:
                db.rollback()
            self.position, self.bytes = self._draft, used

    def _move(self, **changes: Any) -> None:
        self._draft = replace(self._draft, **changes)

    def _create(self) -> None:
        db = self._open_db
        for statement in storage.SCHEMA:
            db.execute(statement)
        db.execute("INSERT INTO marks VALUES ('', 0)")
        if asides := damage.asides(self.path):
            self._draft, lost = damage.salvage(
                asides[-1], self.position if self.position.journal else None, db, self._draft
            )
            self._move(starts=[self._draft.last + 1])
            self._insert((record, True) for record in (*self._context.values(), loss_record("damage", lost)))

    def _insert(self, entries: Iterable[tuple[Record, bool]]) -> None:
        position = self._draft
        last, lost, invalid = position.last, position.lost, 0
        sent, kept = [], []
        for record, send in entries:
            identity = {"journal": position.journal, "seq": last + 1 - position.base} if send else {}
            try:
                body = wire.to_json({**as_fields(record), "station": self._station, **identity})
            except (TypeError, ValueError):
                body = b""
            if not 0 < len(body) <= wire.MAX_BYTES:
                invalid += 1
            elif send:
                last += 1
                sent.append((last, record.type, body, zlib.crc32(body)))
                if isinstance(record, LossRecord) and record.reason != "expired":
                    lost += record.records or 0
            else:
                kept.append((last, body, zlib.crc32(body)))
        # A commit that reported an error may have reached the disk all the same. Its rows were never sent.
        self._open_db.executemany("REPLACE INTO records VALUES (?, ?, ?, ?)", sent)
        self._open_db.executemany("INSERT INTO kept VALUES (NULL, ?, ?, ?)", kept)
        self._move(last=last, lost=lost)
        if invalid:
            self._insert([(loss_record("invalid", invalid), True)])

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
            if (unsent := first - 1 - before.acked) > 0:
                span = {"first_seq": max(before.acked + 1 - before.base, 1), "last_seq": first - 1 - before.base}
                notes.append(loss_record("quota", unsent, **(span if span["last_seq"] > 0 else {})))
            if "deployment" in types & self._context.keys():
                notes.append(self._context["deployment"])
            self._insert((note, True) for note in notes)


def _is_whole(kind: object, body: bytes, crc: int) -> bool:
    return storage.intact(body, crc) and f'"type":"{kind}"'.encode() in body
