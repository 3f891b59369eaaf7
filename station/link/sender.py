"""The link as the daemon and replay use it: hand it records, and it sees that they arrive.

    callers ── records ──► Writer ── JournalPosition ──► Publisher ──► broker
                             ▲                               │
                             └── Progress, Repair, losses ───┘

The disk thread (`Writer`) alone changes the `Journal`. The network thread (`Publisher`) alone touches paho and the
`Outbox`; it reads the journal's rows, and tells the writer what it has learnt in plain values. Each thread shows where
it stands in one immutable value, `JournalPosition` and `DeliveryState`, which any thread may read.
"""

import logging
import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from station.errors import StationError
from station.link.delivery.messages import Callback, Message
from station.link.delivery.publisher import DeliveryState, Publisher
from station.link.delivery.refill import CENTRE_SECONDS
from station.link.journal.journal import Journal
from station.link.journal.reader import warn_of_other_backlogs
from station.link.journal.writer import Writer
from station.link.settings import LinkSettings
from station.protocol.excerpts import Excerpt
from station.protocol.fields import Fields
from station.protocol.records import Record

log = logging.getLogger(__name__)

_HEALTH_SECONDS = {"all": 60, "clips": 900, "summaries": 3600}
_CONFIRM_SECONDS = 1.5
_CHANGEABLE = ("send", "summary_minutes", "encoding", "health_seconds", "audio_mb_per_day")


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
    """Journals records and publishes them. With no broker, it only journals. Any thread may call any method.

    A link that is not `live` serves a replay: it publishes no status or health, and drops no unsent record.
    With `resend`, everything that the journal holds is sent again.
    """

    def __init__(self, settings: LinkSettings, live: bool = True, resend: bool = False) -> None:
        self._settings = settings
        self._live = live
        journal = Journal(settings.state_dir, settings.station_id, settings.journal_mb * 1e6, drop_unsent=live)
        self._writer = Writer(journal, settings, live)
        self._publisher = (
            Publisher(lambda: self._journal, self._writer.put, settings, live, resend) if settings.broker else None
        )
        self._health_sent, self._problems = -math.inf, None
        self._closed = False
        self._writer.start(on_batch=self._publisher.wake if self._publisher else lambda: None)
        self._lost_before = self._journal.position.lost
        if self._publisher:
            self._publisher.start()
            warn_of_other_backlogs(self._journal.path)

    def send(self, record: Record, block: bool = False) -> None:
        """Queue a record.

        By default it returns at once, and a record for which a stalled disk leaves no room is counted as lost.
        With `block` it waits for room, and raises StationError if the journal cannot be written.
        """
        if block:
            self._writer.wait_for_room()
        self._writer.put(record)

    def send_excerpt(self, excerpt: Excerpt) -> bool:
        """Keep an excerpt until the centre has it, and say whether it was taken. Without `send_audio`, none is.

        This writes a file, so it is for one thread that may wait for the disk.
        """
        if not (self._publisher and self._settings.send_audio and self._publisher.excerpts.add(excerpt)):
            return False
        self._publisher.wake()
        return True

    def subscribe(self, topic: str, callback: Callback | None) -> None:
        """Have the network thread call back with each message on a topic or filter, across reconnections.

        The callback must not wait. None ends the subscription, and subscribing again repeats what is retained.
        """
        if self._publisher:
            self._publisher.mailbox.subscribe(topic, callback)
            self._publisher.wake()

    def publish(self, topic: str, payload: bytes, retain: bool = False) -> None:
        """Publish a message that is no record. Never blocks.

        The newest retained message of each topic is published again on every connection. Any other goes once, with
        QoS 0, and only if the broker is connected.
        """
        if self._publisher:
            self._publisher.mailbox.publish(Message(topic, payload, retain))
            self._publisher.wake()

    def configure(self, settings: LinkSettings) -> None:
        """Take a new sending mode and audio budget. The broker, the paths and `send_audio` stay as they are."""
        self._settings = self._settings.model_copy(update={name: getattr(settings, name) for name in _CHANGEABLE})
        self._health_sent = -math.inf  # The centre must learn how often to expect health.
        self._writer.configure(self._settings)
        if self._publisher:
            self._publisher.configure(self._settings)

    def give_way(self, wanted: bool) -> None:
        """Ask the network thread to pause, or let it go on. Never blocks.

        While it drains a backlog, it would otherwise take the interpreter at each of the detector's kernels.
        """
        if self._publisher:
            self._publisher.pause(wanted)

    def publish_health(self, fields: Fields) -> None:
        """Publish these fields with `figures`, at once if `problems` has changed. Never blocks."""
        if self._publisher and self._live:
            # The caller's minute is not exact, so a message that is nearly due goes now.
            due = self._health_seconds == 60 or time.monotonic() - self._health_sent > self._health_seconds - 30
            if publish := due or fields.get("problems") != self._problems:
                self._health_sent, self._problems = time.monotonic(), fields.get("problems")
            self._publisher.set_health(lambda: fields | self.figures(), publish)

    def figures(self) -> Fields:
        """The link's part of health. It does not touch the disk."""
        position, delivery = self._journal.position, self._delivery
        acked, confirmed = delivery.rows(position)
        return {
            "journal": position.journal or None,
            "first_seq": position.first_seq,
            "last_seq": position.last_seq,
            "backlog": position.last - acked,
            "confirmed": max(confirmed - position.base, delivery.through),
            "lost": position.lost + self._writer.dropped,
            "queued": self._writer.queued,
            "unheard": delivery.unheard,
            "journal_bytes": self._journal.bytes,
            "connected": delivery.connected,
            "journal_error": self._writer.error,
            "broker_error": delivery.error,
            "id_clash": delivery.id_clash,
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
                self._writer.stop(2.0 if self._live else 60.0)
            if self._writer.queued and not self._live:
                raise StationError(f"{self._writer.error} Records not saved: {self._writer.queued:,}.")
        position, delivery = self._journal.position, self._delivery
        acked, confirmed = delivery.rows(position)
        has_centre = confirmed or delivery.heard_centre
        unsaved = position.last - acked if self._writer.in_memory else 0
        return Report(
            self._settings.state_dir,
            sent=delivery.delivered,
            waiting=position.last - acked - unsaved,
            unconfirmed=max(acked - confirmed, 0) if has_centre else 0,
            unheard=0 if has_centre else delivery.unheard,
            lost=max(position.lost - self._lost_before, 0) + self._writer.dropped + self._writer.queued + unsaved,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error and self._publisher:
            self._publisher.stop(2.0)  # After Ctrl-C, nobody wants to wait for a backlog.
        self.close(0.0 if error else 5.0)

    @property
    def _journal(self) -> Journal:
        return self._writer.journal

    @property
    def _health_seconds(self) -> int:
        return self._settings.health_seconds or _HEALTH_SECONDS[self._settings.send]

    @property
    def _delivery(self) -> DeliveryState:
        return self._publisher.state if self._publisher else DeliveryState()

    def _drain(self, publisher: Publisher, patience: float) -> None:
        failures = publisher.state.failures
        publisher.hurry()
        moved, before, asked = time.monotonic(), None, False
        while (waited := time.monotonic() - moved) < patience:
            position, delivery = self._journal.position, publisher.state
            acked, confirmed = delivery.rows(position)
            if (rows := (acked, confirmed, delivery.delivered // 100)) != before and not self._live:
                moved, before, waited = time.monotonic(), rows, 0
            if not delivery.connected and delivery.failures > failures + (delivery.delivered > 0):
                return
            if acked == position.last and delivery.progress.file == position.file:
                if self._live:
                    if not asked and delivery.heard_centre and confirmed < position.last:
                        asked = True
                        publisher.repeat_health()  # The centre answers that at once.
                    settled = not delivery.heard_centre or waited > _CONFIRM_SECONDS
                else:
                    # A centre may be about to answer for a new journal, unless the broker says that nobody listens.
                    nobody = delivery.unheard == delivery.delivered or waited > CENTRE_SECONDS
                    settled = nobody and not (delivery.heard_centre or confirmed)
                if settled or confirmed == position.last:
                    return
            time.sleep(0.02)
