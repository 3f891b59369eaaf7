"""The network thread: keeps a connection up, and sends notices first, then records, then excerpts."""

import logging
import os
import secrets
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from pydantic_core import from_json

from station.link import wire
from station.link.client import BrokerError, Connector, backoff
from station.link.delivery.connection import QUOTA_EXCEEDED, WINDOW, Connection, Stalled, Wakeup
from station.link.delivery.excerpts import ExcerptSender, ExcerptStore
from station.link.delivery.messages import Mailbox, Message
from station.link.delivery.outbox import Outbox, TellWriter
from station.link.delivery.refill import CENTRE_SECONDS
from station.link.journal.journal import Journal
from station.link.journal.storage import JournalPosition, Progress
from station.link.settings import LinkSettings
from station.protocol import topics
from station.protocol.fields import Fields
from station.protocol.receipts import ExcerptReceipt, Receipt, decode_answer

log = logging.getLogger(__name__)

STEADY_SECONDS = 60.0  # A connection that lasts this long was taken over by nobody.
CLASH_AFTER = 4  # Short connections in a row, each accepted at the first try.

# In a chorus the next call is about a second away, and the broker's answers can be read on that wake-up.
DOZE_SECONDS = 1.2

_LIVE_RECORDS_PER_SECOND = 4000  # Any faster, a backlog takes a whole core, and frames wait for one.
_GIVE_WAY_SECONDS = 0.005
_LIVE_NICENESS = 10  # Linux keeps it for each thread. The detector then takes this one's core at once.
_NO_SUBSCRIBER = 0x10
_OFFLINE = wire.to_json({"status": "offline"})


class DeliveryState(NamedTuple):
    connected: bool = False
    error: str | None = None
    failures: int = 0  # Connections that failed or ended.
    delivered: int = 0
    unheard: int = 0
    heard_centre: bool = False
    id_clash: bool = False
    through: int = 0  # The centre's word on the current id.
    progress: Progress = Progress()

    def rows(self, position: JournalPosition) -> tuple[int, int]:
        """The rows acknowledged and confirmed, of which the journal learns only later."""
        if self.progress.file != position.file:
            return position.acked, position.confirmed
        return max(self.progress.acked, position.first - 1), self.progress.confirmed


class Publisher:
    """paho runs on this thread alone. The public methods, `state`, `mailbox` and `excerpts` are for other threads."""

    def __init__(
        self, journal: Callable[[], Journal], tell_writer: TellWriter, settings: LinkSettings, live: bool, resend: bool
    ) -> None:
        self.state = DeliveryState()
        self.mailbox = Mailbox()
        self.excerpts = ExcerptStore(settings.state_dir / f"excerpts-to-send-{settings.station_id}")
        self._excerpt_sender = ExcerptSender(self.excerpts)
        self._outbox = Outbox(journal(), tell_writer, live, resend)
        self._journal_in_use, self._journal = journal, journal()
        self._tell_writer = tell_writer
        self._settings = settings
        self._live = live
        self._resend = resend
        self._prefix = topics.topic(settings.station_id, "")
        # A live station takes its last connection over, so that a late will cannot follow its "online".
        self._connector = Connector(
            settings,
            f"anuran-{settings.station_id}" + ("" if live else f"-{secrets.token_hex(4)}"),
            will=(self._prefix + "status", _OFFLINE) if live else None,
            keepalive=240 if self._is_metered else 60,
        )
        self._health: Callable[[], Fields] | None = None
        self._health_due = self._stopping = self._centre_sees_clash = False
        self._short_connections = 0
        self._refused_topics: set[str] = set()
        self._go_ahead, self._interrupt = threading.Event(), threading.Event()
        self._go_ahead.set()
        self._wakeup = Wakeup()
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)

    def start(self) -> None:
        self.mailbox.subscribe(self._prefix + "stored", self._hear_centre)
        self._follow_journal()
        self._show()
        self._thread.start()

    def wake(self) -> None:
        if self.state.connected:
            self._wakeup.ring()

    def configure(self, settings: LinkSettings) -> None:
        self._settings = settings
        self.wake()

    def set_health(self, health: Callable[[], Fields], publish: bool) -> None:
        self._health = health
        if publish:
            self.repeat_health()

    def repeat_health(self) -> None:
        self._health_due = True
        self.wake()

    def pause(self, wanted: bool) -> None:
        (self._go_ahead.clear if wanted else self._go_ahead.set)()

    def hurry(self) -> None:
        """Connect again now, if need be, and read the broker's answers as they come."""
        self._interrupt.set()
        self.wake()

    def stop(self, seconds: float) -> None:
        self._stopping = True
        self._interrupt.set()
        self.wake()
        if self.state.connected:
            self._thread.join(seconds)

    @property
    def _is_metered(self) -> bool:
        return self._live and self._settings.send != "all"

    def _run(self) -> None:
        if sys.platform == "linux" and self._live:
            with suppress(PermissionError):
                os.nice(_LIVE_NICENESS)
        delays, broker = backoff(), self._settings.broker or ""
        while not self._stopping:
            self._interrupt.clear()
            self._follow_journal()
            began, stalled, delivered = None, False, self.state.delivered
            try:
                client = self._connector.connect()
                began = time.monotonic()
                self._serve(Connection(client, broker, self._connector.receive_maximum, self._wakeup))
            except BrokerError as error:
                stalled = isinstance(error, Stalled)
                self._report(str(error))
            except Exception as error:  # Nothing that a peer sends may end this thread.
                self._report(f"The connection to {broker} failed: {error!r}.")
            # A broker throws a station off when another connects under its id. An outage also refuses connections.
            short = began is not None and time.monotonic() - began < STEADY_SECONDS
            self._short_connections = self._short_connections + 1 if short and self._live and not stalled else 0
            self._show(failures=self.state.failures + 1)
            if not self.state.id_clash and began is not None and (not short or self.state.delivered > delivered):
                delays = backoff()
            self._interrupt.wait(next(delays))
        self._wakeup.close()

    def _show(self, **changes: Any) -> None:
        self._outbox.save_progress()
        clash = self._live and (self._centre_sees_clash or self._short_connections >= CLASH_AFTER)
        if clash and not self.state.id_clash and not self._stopping:
            log.warning(
                "Another station seems to use the id %s. Give each its own station_id.", self._settings.station_id
            )
        refill, through = self._outbox.refill, self._outbox.refill.through.get(self._journal.position.journal, 0)
        if changes or self.state[-4:] != (refill.heard_centre, clash, through, self._outbox.progress):
            changes |= {"heard_centre": refill.heard_centre, "id_clash": clash, "through": through}
            self.state = self.state._replace(progress=self._outbox.progress, **changes)

    def _report(self, message: str) -> None:
        if message != self.state.error and not self._stopping:
            log.warning("%s Records wait in the journal.", message)
        self._show(error=message)

    def _hear_centre(self, message: Message) -> None:
        try:
            answer = decode_answer(message.payload)
        except ValueError as error:
            log.debug("Ignored a malformed `stored` message: %s", error)
            return
        if isinstance(answer, Receipt):
            self._outbox.hear(answer, message.retained)
            self._centre_sees_clash = bool(answer.clash) and (self._centre_sees_clash or not message.retained)
            self._excerpt_sender.hear_centre()
        elif isinstance(answer, ExcerptReceipt):
            self._excerpt_sender.confirm(answer.excerpts)

    def _serve(self, connection: Connection) -> None:
        try:
            if not self._stopping:
                if self.state.error:
                    log.info("Connected to %s.", self._settings.broker)
                self.mailbox.begin_connection()
                self._show(connected=True, error=None)
                self._deliver(connection)
                if self._live:
                    self._health_due = True
                    self._publish_notices(connection)
                    connection.publish(self._prefix + "status", _OFFLINE, retain=True)
            while connection.in_flight:
                connection.exchange(0.25)
                self._take_answers(connection)
            connection.client.disconnect()
        finally:
            connection.close()
            self._take_answers(connection)
            self._outbox.give_back(sent.row for sent in connection.in_flight.values() if sent.row)
            self._show(connected=False)

    def _deliver(self, connection: Connection) -> None:
        announced: str | None = ""
        steady_at, last_sent, awake_until = time.monotonic() + STEADY_SECONDS, 0.0, 0.0
        while not self._stopping:
            now, outbox = time.monotonic(), self._follow_journal(connection)
            if now > steady_at:
                self._short_connections = 0
            if self.mailbox.update_subscriptions(connection.client):
                awake_until = now + CENTRE_SECONDS
            if self._live and (journal := self._journal.position.journal or None) != announced:
                announced, self._health_due = journal, True
                online = wire.to_json({"status": "online", "journal": journal})
                connection.publish(self._prefix + "status", online, retain=True)
            self._publish_notices(connection)
            sent = self._publish_records(connection, outbox)
            self._publish_excerpt(connection, outbox)
            self._show()

            wait = min(outbox.idle_seconds, self._excerpt_sender.idle_seconds)
            if self._live and len(connection.in_flight) > WINDOW // 2:
                time.sleep(max(now + WINDOW / _LIVE_RECORDS_PER_SECOND - time.monotonic(), 0))
            elif sent and now - last_sent < 2 * DOZE_SECONDS and now > awake_until and self._may_doze(outbox):
                self._wakeup.wait(min(wait, DOZE_SECONDS))
                wait = 0
            last_sent = now if sent else last_sent
            connection.exchange(wait)
            self._take_answers(connection)
            while connection.messages:
                self.mailbox.deliver(message := connection.messages.pop(0))
                if message.topic != self._prefix + "stored":
                    awake_until = now + CENTRE_SECONDS

    def _may_doze(self, outbox: Outbox) -> bool:
        has_excerpts = self._settings.send_audio and not self._excerpt_sender.is_idle
        return self._live and not (outbox.unsent or has_excerpts or self._interrupt.is_set())

    def _follow_journal(self, connection: Connection | None = None) -> Outbox:
        before, self._journal = self._journal, self._journal_in_use()
        if self._journal is not before or self._outbox.file != self._journal.position.file:
            self._outbox = Outbox(self._journal, self._tell_writer, self._live, self._resend)
            if connection:  # Its rows are those of the file that was replaced.
                connection.in_flight = {mid: sent._replace(row=None) for mid, sent in connection.in_flight.items()}
            self._show()
        return self._outbox

    def _publish_notices(self, connection: Connection) -> None:
        while connection.has_room and (message := self.mailbox.take()):
            if message.retained:
                connection.publish(message.topic, message.payload, retain=True)
            else:
                connection.client.publish(message.topic, message.payload)
        if self._health_due and self._health and (connection.has_room or self._stopping):
            self._health_due = False
            connection.publish(self._prefix + "health", wire.to_json(self._health()), retain=True)

    def _publish_records(self, connection: Connection, outbox: Outbox) -> bool:
        sent, several = False, outbox.unsent > 1
        if several:
            connection.hold_packets(True)
        encoding = self._settings.encoding or ("compact" if self._is_metered else "json")
        try:
            while connection.has_room and (row := outbox.take()):
                if encoding == "json":
                    connection.publish(self._prefix + row.type, row.body, row)
                else:
                    connection.publish(*wire.encode(from_json(row.body), "compact", outbox.may_pack(row)), row)
                sent = True
                if not self._go_ahead.is_set():
                    self._go_ahead.wait(_GIVE_WAY_SECONDS)
        except sqlite3.Error as error:
            self._report(f"Cannot read the journal {self._journal.path}: {error}.")
        if several:
            connection.hold_packets(False)
        return sent

    def _publish_excerpt(self, connection: Connection, outbox: Outbox) -> None:
        wanted = self._live and self._settings.send_audio and not connection.in_flight and not outbox.is_busy
        if wanted and (payload := self._excerpt_sender.take(self._settings.audio_mb_per_day * 1e6)):
            connection.publish(self._prefix + topics.EXCERPT, payload)

    def _take_answers(self, connection: Connection) -> None:
        delivered = unheard = 0
        for (topic, row), reason in connection.answers():
            if not reason.is_failure:
                if row:
                    self._outbox.acknowledge(row)
                    delivered += 1
                    unheard += reason.value == _NO_SUBSCRIBER
                continue
            refusal = f"The broker refuses {topic}: {reason}. Check its ACL and this station's username."
            if reason.value == QUOTA_EXCEEDED:
                refusal = "The broker is over its quota, so this station sends more slowly."
            if row:
                if not self._outbox.has_refusals or not self.state.error:
                    self._report(refusal)
                self._outbox.refuse(row)
            elif topic not in self._refused_topics:
                self._refused_topics.add(topic)
                log.warning("%s", refusal)
        if delivered:
            error = self.state.error if self._outbox.has_refusals else None
            self._show(delivered=self.state.delivered + delivered, unheard=self.state.unheard + unheard, error=error)
