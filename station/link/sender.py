"""The link as the daemon and replay use it: hand it records, and it sees that they arrive."""

import fcntl
import logging
import math
import os
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from station.errors import StationError
from station.link.delivery.publisher import CENTRE_SECONDS, Publisher
from station.link.journal.journal import Journal
from station.link.journal.reader import waiting_records
from station.link.journal.storage import JournalPosition, journal_path
from station.link.journal.writer import Writer
from station.link.settings import LinkSettings
from station.protocol.fields import Fields
from station.protocol.records import Record, as_fields

log = logging.getLogger(__name__)

_HEALTH_SECONDS = {"all": 60, "clips": 900, "summaries": 3600}
_CONFIRM_SECONDS = 1.5


@dataclass(frozen=True)
class Report:
    """What a link had done when it closed, in records."""

    state_dir: Path
    sent: int  # Acknowledged by a broker, repeats included.
    waiting: int  # In the journal, and acknowledged by no broker.
    unconfirmed: int  # Acknowledged, but not yet by the centre that has answered for this journal before.
    unheard: int  # Acknowledged by a broker that had no subscriber for them.
    lost: int

    def __str__(self) -> str:
        notes = [f"Records sent: {self.sent:,}."]
        if self.waiting:
            notes.append(f"Still waiting in {self.state_dir}: {self.waiting:,}; the next run sends them.")
        if self.unconfirmed:
            notes.append(f"Not yet confirmed by the centre: {self.unconfirmed:,}; the next run refills any gap.")
        if self.unheard:
            notes.append(f"The broker had no subscriber for {self.unheard:,}; the journal keeps them for a centre.")
        if self.lost:
            notes.append(f"Lost: {self.lost:,}.")
        return " ".join(notes)


class Link:
    """Journals records on one thread and publishes them on another. With no broker, it only journals.

    A link that is not `live` serves a replay: it publishes no status or health, and drops no unsent record.
    """

    def __init__(self, settings: LinkSettings, live: bool = True) -> None:
        self._settings = settings
        self._live = live
        self._journal = Journal(settings.state_dir, settings.station_id, settings.journal_mb * 1e6, drop_unsent=live)
        self._writer = Writer(self._journal, settings)
        self._publisher = None
        if settings.broker:
            self._publisher = Publisher(self._journal, self._writer, settings, live, self.figures)
            self._writer.on_commit = self._publisher.wake
        self._health_seconds = settings.health_seconds or _HEALTH_SECONDS[settings.send]
        self._health_sent, self._problems = -math.inf, None
        self._closed = False
        self._lock = _lock(self._journal.path)
        try:
            self._writer.start()
        except BaseException:
            os.close(self._lock)
            raise
        self._lost_before = self._marks.lost
        if self._publisher:
            self._publisher.start()
            self._mention_other_backlogs()

    def send(self, record: Record | Fields, block: bool = False) -> None:
        """Queue a record. Any thread may call this.

        By default it returns at once, and a record for which a stalled disk leaves no room is counted as lost.
        With `block` it waits for room, and raises StationError if the journal cannot be written.
        """
        if block:
            self._writer.wait_for_room()
        self._writer.put(as_fields(record) if isinstance(record, Record) else record)

    def give_way(self, wanted: bool) -> None:
        """Ask the network thread to pause, or let it go on. Never blocks.

        While it drains a backlog, it would otherwise take the interpreter at each of the detector's kernels.
        """
        if self._publisher:
            (self._publisher.go_ahead.clear if wanted else self._publisher.go_ahead.set)()

    def publish_health(self, fields: Fields) -> None:
        """Publish these fields with `figures`, at once if `problems` has changed. Never blocks."""
        if self._publisher and self._live:
            # The caller's minute is not exact, so a message that is nearly due goes now.
            due = self._health_seconds == 60 or time.monotonic() - self._health_sent > self._health_seconds - 30
            if publish := due or fields.get("problems") != self._problems:
                self._health_sent, self._problems = time.monotonic(), fields.get("problems")
            self._publisher.set_health(fields, publish)

    def figures(self) -> Fields:
        """The link's part of health. It does not touch the disk."""
        marks, publisher = self._marks, self._publisher
        acked, confirmed = self._progress(marks)
        return {
            "journal": marks.journal or None,
            "first_seq": marks.first_seq,
            "last_seq": marks.last_seq,
            "backlog": marks.last - acked,
            "confirmed": max(confirmed - marks.base, 0),
            "lost": marks.lost + self._writer.dropped,
            "queued": self._writer.queued,
            "unheard": publisher.unheard if publisher else 0,
            "journal_bytes": self._journal.bytes,
            "connected": bool(publisher and publisher.connected),
            "journal_error": self._writer.error,
            "broker_error": publisher and publisher.error,
            "interval_s": self._health_seconds,
        }

    def close(self, patience: float = 5.0) -> Report:
        """Commit, deliver, and say goodbye.

        A live link spends at most `patience` seconds on delivery, and as much again on a stalled disk.
        A replay goes on until nothing has moved for that long.
        """
        if not self._closed:
            self._closed = True
            try:
                self._writer.flush(max(patience, 2.0) if self._live else None)
                if self._publisher:
                    self._drain(self._publisher, patience)
            finally:
                if self._publisher:
                    self._publisher.stop(2.0)
                # A thread that is stuck in the disk may yet write, so the folder stays locked until the process ends.
                if self._writer.stop(2.0 if self._live else 60.0):
                    os.close(self._lock)
            if self._writer.queued and not self._live:
                raise StationError(f"{self._writer.error} Records not saved: {self._writer.queued:,}.")
        return self._make_report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error and self._publisher:
            self._publisher.stop(2.0)  # After Ctrl-C, nobody wants to wait for a backlog.
        self.close(0.0 if error else 5.0)

    @property
    def _marks(self) -> JournalPosition:
        return self._journal.marks or JournalPosition("")

    def _progress(self, marks: JournalPosition) -> tuple[int, int]:
        outbox = self._publisher and self._publisher.outbox
        if outbox and outbox.id == marks.journal:
            return min(max(outbox.acked, marks.acked), marks.last), outbox.confirmed
        return marks.acked, marks.confirmed

    def _drain(self, publisher: Publisher, patience: float) -> None:
        failures = publisher.failures
        publisher.retry_now()
        moved, before = time.monotonic(), None
        while time.monotonic() - moved < patience:
            marks, outbox = self._marks, publisher.outbox
            acked, confirmed = progress = self._progress(marks)
            if progress != before and not self._live:
                moved, before = time.monotonic(), progress
            if not publisher.connected and publisher.failures > failures + (publisher.delivered > 0):
                return
            if outbox and outbox.id == marks.journal and acked == marks.last and not outbox.halted:
                if self._live:
                    settled = not outbox.heard_centre or time.monotonic() - moved > _CONFIRM_SECONDS
                else:
                    # A centre may be about to answer for a new journal, unless the broker says that nobody listens.
                    nobody = publisher.unheard == publisher.delivered or time.monotonic() - moved > CENTRE_SECONDS
                    settled = nobody and not (outbox.heard_centre or confirmed)
                if settled or confirmed == marks.last:
                    return
            time.sleep(0.02)

    def _make_report(self) -> Report:
        marks, publisher = self._marks, self._publisher
        acked, confirmed = self._progress(marks)
        has_centre = confirmed or (publisher and publisher.outbox and publisher.outbox.heard_centre)
        return Report(
            self._settings.state_dir,
            sent=publisher.delivered if publisher else 0,
            waiting=marks.last - acked,
            unconfirmed=max(acked - confirmed, 0) if has_centre else 0,
            unheard=publisher.unheard if publisher and not has_centre else 0,
            lost=max(marks.lost - self._lost_before, 0) + self._writer.dropped + self._writer.queued,
        )

    def _mention_other_backlogs(self) -> None:
        folder = self._settings.state_dir
        for path in folder.glob(journal_path(folder, "*").name):
            if path != self._journal.path and (count := waiting_records(path)):
                station = path.stem.removeprefix("journal-")
                log.warning("%s holds %d unsent records. They go out when the station id is %s.", path, count, station)


def _lock(journal: Path) -> int:
    """Lock the folder itself, which a full or read-only disk allows. The kernel lets go however the process ends."""
    folder, advice = journal.parent, "or choose another folder with --state-dir."
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as error:
        raise StationError(f"Cannot use {folder} as the state folder: {error.strerror}. Mend that, {advice}") from None
    with ExitStack() as on_failure:
        on_failure.callback(os.close, descriptor)
        # A card that has turned read-only is a fault to report in health. Wrong ownership is one to mend now.
        if not os.statvfs(folder).f_flag & os.ST_RDONLY:
            for path in (folder, journal):
                if path.exists() and not os.access(path, os.W_OK):
                    raise StationError(f"This user may not write {path}. Change its owner, {advice}")
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise StationError(f"Another station or replay is using {folder}. Stop it, {advice}") from None
        on_failure.pop_all()
    return descriptor
