"""The disk thread: takes records from a bounded queue and adds them to the journal in batches."""

import logging
import math
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from itertools import islice

from station.errors import StationError
from station.link.journal.journal import Journal
from station.link.journal.memory import MemoryJournal
from station.link.journal.meter import meter, summary_record
from station.link.journal.numbering import loss_record
from station.link.journal.storage import Progress, Repair, is_damage
from station.link.settings import LinkSettings
from station.protocol.records import Record

log = logging.getLogger(__name__)

BATCH_SECONDS = 0.1  # The least time between a live station's batches. A crash loses what waits for the next.
RETRY_SECONDS = 0.5  # After a failure, and between a replay's commits.
SYNC_SECONDS = 5.0  # A power cut loses at most this much.
COMMIT_SECONDS = 120.0  # Between a live station's commits, which are what wears the card.
SUMMARY_IDLE_SECONDS = 60.0
STUCK_SECONDS = 10.0  # Then a replay gives up, and a live station journals in memory, trying the disk this often.
SET_ASIDE_SECONDS = 60.0  # A dying card must not be filled with one damaged journal after another.
BATCH = 1000

# When the disk is away for hours, calls give way first: the clips still count them.
QUEUE_LIMITS = {"call": 15_000, "clip": 20_000}
QUEUE_LIMIT = 21_000


class Writer:
    """Every method may be called from any thread. `journal` is the one in use, and `error` is always the disk's."""

    def __init__(self, journal: Journal, settings: LinkSettings, live: bool) -> None:
        self._live = live
        self.error: str | None = None
        self.dropped = 0  # Not yet in a loss record.
        self.journal = self._disk = journal
        self._settings = settings
        self._changed = threading.Condition()  # Never held while the disk is used.
        self._queue: deque[Record] = deque()
        self._repair: Repair | None = None
        self._progress = Progress()
        self._commit_due = self._sync_due = self._summary_due = math.inf
        self._attempted = self._batched = self._failing_since = self._synced = self._set_aside = -math.inf
        self._hurry = self._stopping = False

    @property
    def queued(self) -> int:
        return len(self._queue)

    @property
    def in_memory(self) -> bool:
        return self.journal is not self._disk

    def start(self, on_batch: Callable[[], None]) -> None:
        """Open the journal if the disk allows. If it does not, records wait in memory until it does."""
        try:
            # After damage, a live station must not wait for the salvage, which the thread then does.
            for _ in range(1 if self._live else 2):
                if not self._disk.is_open:
                    self._attempt(self._disk.open)
        except BaseException:
            self._disk.close()
            raise
        self._thread = threading.Thread(target=self._run, args=(on_batch,), name="journal", daemon=True)
        self._thread.start()

    def put(self, item: Record | Progress | Repair) -> None:
        with self._changed:
            due = self._due()
            if isinstance(item, Progress):
                self._progress = item
                self._commit_due = min(self._commit_due, time.monotonic() + COMMIT_SECONDS)
            elif isinstance(item, Repair):
                self._repair = item
            elif self._stopping or len(self._queue) >= QUEUE_LIMITS.get(item.type, QUEUE_LIMIT):
                self.dropped += 1
            else:
                self._queue.append(item)
            if self._due() < due:
                self._changed.notify_all()

    def configure(self, settings: LinkSettings) -> None:
        self._settings = settings

    def wait_for_room(self) -> None:
        with self._changed:
            while len(self._queue) >= 2 * BATCH:
                if self._stuck():
                    raise StationError(self.error)
                self._changed.wait(0.5)

    def flush(self, seconds: float | None) -> None:
        """Commit what is queued and end the open summary. With None, wait for as long as the disk takes."""
        deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        with self._changed:
            self._hurry, self._summary_due = True, 0.0
            self._changed.notify_all()
            while (self._queue or self._summary_due == 0.0) and time.monotonic() < deadline and not self._stuck():
                self._changed.wait(0.1)

    def stop(self, seconds: float) -> None:
        """Save the progress and close the journal. While the disk does not answer, the folder stays locked."""
        with self._changed:
            self._stopping = True
            self._changed.notify_all()
        self._thread.join(seconds)

    def _stuck(self) -> bool:
        return self.error is not None and not self.in_memory and time.monotonic() - self._failing_since > STUCK_SECONDS

    def _due(self) -> float:
        if self._stopping:
            return 0.0
        if self.error and not self.in_memory:
            return self._attempted + RETRY_SECONDS
        if self._repair or len(self._queue) >= (1 if self._hurry else BATCH):
            return 0.0
        if self._queue or self.dropped:
            return self._batched + (BATCH_SECONDS if self._live else RETRY_SECONDS)
        retry = self._attempted + STUCK_SECONDS if self.in_memory else math.inf
        return min(self._commit_due, self._sync_due, self._summary_due, retry)

    def _run(self, on_batch: Callable[[], None]) -> None:
        stopping = False
        while not stopping:
            with self._changed:
                while (delay := self._due() - time.monotonic()) > 0:
                    self._changed.wait(min(delay, 3600))
                stopping = self._stopping
            before = self.journal.position
            try:
                self._step()
                if self.journal.position is not before:
                    on_batch()
                # A sync that is nearly due comes now, which spares the thread a wake-up.
                if not self.error and time.monotonic() >= self._sync_due - SYNC_SECONDS / 4:
                    self._attempt(self._sync)
            except Exception as error:  # Whatever it was, giving up would lose every later record.
                self._attempted = self._batched = time.monotonic()
                self._report(error)
            with self._changed:
                self._changed.notify_all()
        self._disk.close()

    def _step(self) -> None:
        if self.in_memory and (self._stopping or time.monotonic() >= self._attempted + STUCK_SECONDS):
            self._attempt(self._return_to_disk)
        if not self.in_memory:
            self._attempt(self._write)
            if self._live and self._settings.broker and self._stuck():
                log.warning("Until the journal can be written, records are sent from memory.")
                self.journal = MemoryJournal(self._disk)
        if self.in_memory:
            self._write()

    def _return_to_disk(self) -> None:
        if isinstance(self.journal, MemoryJournal):
            self.journal.hand_back()
            self.journal = self._disk

    def _sync(self) -> None:
        self._synced, self._sync_due = time.monotonic(), math.inf
        self._disk.sync()

    def _attempt(self, action: Callable[[], None]) -> None:
        self._attempted = time.monotonic()
        try:
            action()
        except (sqlite3.Error, OSError) as error:
            if is_damage(error) and self._attempted - self._set_aside > SET_ASIDE_SECONDS:
                self._set_aside = self._attempted
                with suppress(OSError):
                    self._disk.set_aside(error)
            else:
                self._disk.free_reserve()
            self._report(error)
        else:
            if self.error:
                log.info("The journal is being written again.")
            self.error = None

    def _report(self, error: Exception) -> None:
        message = f"Cannot write the journal {self._disk.path}: {getattr(error, 'strerror', None) or error}."
        if message != self.error and not is_damage(error):
            log.error("%s Records wait in memory.", message)
        if not self.error:
            self._failing_since = time.monotonic()
        self.error = message

    def _write(self) -> None:
        journal = self.journal
        if repair := self._repair:
            if journal.is_open and journal.position.journal == repair.journal:
                if repair.damage and not self.in_memory:
                    journal.set_aside(repair.damage)
                else:
                    journal.begin_new_id()
            with self._changed:
                if self._repair is repair:
                    self._repair = None
        if not journal.is_open:
            journal.open()

        now, before = time.monotonic(), journal.position.summary
        with self._changed:
            batch, dropped = list(islice(self._queue, BATCH)), self.dropped
            progress, delivered, summary_due = self._progress, self._delivered(), self._summary_due
            ends_summary = (self._hurry or summary_due <= now) and len(self._queue) <= BATCH
        entries, tally = meter(batch, before, self._settings)
        if tally and ends_summary:
            entries.append((summary_record(tally), True))
            tally = None
        if dropped:
            entries.append((loss_record("queue", dropped), True))
        commits = bool(self.error or self._hurry or self._stopping or not self._live or now >= self._commit_due)
        if commits or entries:
            (journal.commit if commits else journal.append)(entries, summary=tally, **delivered)

        with self._changed:
            for _ in batch:
                self._queue.popleft()
            self.dropped -= dropped
            if commits:
                self._commit_due = math.inf
            if not commits or progress != self._progress:
                self._commit_due = min(self._commit_due, now + COMMIT_SECONDS)
            if self._summary_due == summary_due and (ends_summary or (summary_due and tally is not before)):
                self._summary_due = now + SUMMARY_IDLE_SECONDS if tally else math.inf
        if commits:
            self._sync_due = math.inf
        elif entries:
            self._sync_due = self._synced + SYNC_SECONDS
        if entries:
            self._batched = now

    def _delivered(self) -> dict[str, int]:
        progress, position = self._progress, self.journal.position
        if progress.file != position.file:
            return {}
        return {"acked": max(progress.acked, position.acked), "confirmed": progress.confirmed}
