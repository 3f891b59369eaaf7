"""The network thread: keeps a connection up and drains the outbox through a small window."""

import logging
import os
import secrets
import selectors
import socket
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode
from pydantic_core import from_json

from station.link import wire
from station.link.client import BrokerError, Connector, backoff, hang_up
from station.link.delivery.outbox import Outbox, TellWriter
from station.link.journal.journal import Journal
from station.link.journal.storage import JournalPosition, Progress, Row
from station.link.settings import LinkSettings
from station.protocol import topics
from station.protocol.fields import Fields
from station.protocol.receipts import Receipt

log = logging.getLogger(__name__)

WINDOW = 20
STALL_SECONDS = 30.0
CENTRE_SECONDS = 3.0  # How long the centre may take to answer.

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
    progress: Progress = Progress()

    def rows(self, position: JournalPosition) -> tuple[int, int]:
        """The rows acknowledged and confirmed, of which the journal learns only later."""
        if self.progress.journal != position.journal:
            return position.acked, position.confirmed
        return min(max(self.progress.acked, position.acked), position.last), self.progress.confirmed


class Publisher:
    """paho runs on this thread alone. The public methods and `state` are for other threads."""

    def __init__(self, journal: Journal, tell_writer: TellWriter, settings: LinkSettings, live: bool) -> None:
        self.state = DeliveryState()
        self._outbox = Outbox(journal, tell_writer)
        self._go_ahead = threading.Event()
        self._go_ahead.set()
        self._journal = journal
        self._tell_writer = tell_writer
        self._settings = settings
        self._live = live
        metered = live and settings.send != "all"
        self._encoding = settings.encoding or ("compact" if metered else "json")
        self._prefix = topics.topic(settings.station_id, "")
        # A live station takes its last connection over, so that a late will cannot follow its "online".
        self._connector = Connector(
            settings,
            f"anuran-{settings.station_id}" + ("" if live else f"-{secrets.token_hex(4)}"),
            will=(self._prefix + "status", _OFFLINE) if live else None,
            keepalive=240 if metered else 60,
        )
        self._health: Callable[[], Fields] | None = None
        self._health_due = False
        self._stopping = False
        self._interrupt = threading.Event()
        self._wakeup_reader, self._wakeup_socket = socket.socketpair()
        self._wakeup_socket.setblocking(False)
        self._in_flight: dict[int, tuple[Outbox, Row] | None] = {}
        self._answers: list[tuple[int, ReasonCode]] = []
        self._answered = 0.0
        self._thread = threading.Thread(target=self._run, name="publisher", daemon=True)

    def start(self) -> None:
        self._follow_journal()
        self._thread.start()

    def wake(self) -> None:
        if self.state.connected:
            with suppress(OSError):
                self._wakeup_socket.send(b"!")

    def set_health(self, health: Callable[[], Fields], publish: bool) -> None:
        self._health = health
        if publish:
            self._health_due = True
            self.wake()

    def pause(self, wanted: bool) -> None:
        (self._go_ahead.clear if wanted else self._go_ahead.set)()

    def retry_now(self) -> None:
        self._interrupt.set()

    def stop(self, seconds: float) -> None:
        self._stopping = True
        self._interrupt.set()
        self.wake()
        if self.state.connected:
            self._thread.join(seconds)

    def _run(self) -> None:
        if sys.platform == "linux" and self._live:
            with suppress(PermissionError):
                os.nice(_LIVE_NICENESS)
        delays = backoff()
        while not self._stopping:
            self._interrupt.clear()
            began, delivered = time.monotonic(), self.state.delivered
            try:
                client = self._connector.connect(self._prepare)
                began = time.monotonic()
                self._serve(client)
            except BrokerError as error:
                self._report(str(error))
            except Exception as error:  # Nothing that a peer sends may end this thread.
                self._report(f"The connection to {self._settings.broker} failed: {error!r}.")
            self._show(failures=self.state.failures + 1)
            if self.state.delivered > delivered or time.monotonic() - began > 2 * STALL_SECONDS:
                delays = backoff()
            self._interrupt.wait(next(delays))
        self._wakeup_reader.close()
        self._wakeup_socket.close()

    def _show(self, **changes: Any) -> None:
        self._outbox.save_progress()
        self.state = self.state._replace(
            progress=self._outbox.progress, heard_centre=self._outbox.heard_centre, **changes
        )

    def _report(self, message: str) -> None:
        if message != self.state.error and not self._stopping:
            log.warning("%s Records wait in the journal.", message)
        self._show(error=message)

    def _prepare(self, client: Client) -> None:
        client.on_publish = self._on_answer
        client.on_message = self._on_stored
        client.on_subscribe = self._on_subscribe

    def _on_answer(self, client: Client, userdata: Any, mid: int, reason: ReasonCode, _: Any) -> None:
        self._answers.append((mid, reason))
        self._go_ahead.wait(_GIVE_WAY_SECONDS)

    def _on_stored(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        try:
            self._outbox.hear(Receipt.decode(bytes(message.payload)))
        except ValueError as error:
            log.debug("Ignored a malformed `stored` message: %s", error)

    def _on_subscribe(self, client: Client, userdata: Any, mid: int, reasons: list[ReasonCode], _: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            log.warning("The broker's ACL keeps %sstored from this station, so gaps cannot be refilled.", self._prefix)

    def _serve(self, client: Client) -> None:
        if self._stopping:
            client.disconnect()
            return
        if self.state.error:
            log.info("Connected to %s.", self._settings.broker)
        self._show(connected=True, error=None)
        self._answered = time.monotonic()
        try:
            self._deliver(client)
            if self._live:
                self._health_due = True
                self._publish_health(client)
                self._notify(client, "status", _OFFLINE)
            while self._in_flight:
                self._exchange(client, 0.25)
            client.disconnect()
        finally:
            self._show(connected=False)
            hang_up(client)
            self._take_answers()
            self._outbox.give_back(sent[1] for sent in self._in_flight.values() if sent and sent[0] is self._outbox)
            self._in_flight.clear()

    def _deliver(self, client: Client) -> None:
        window = max(1, min(WINDOW, self._connector.receive_maximum))
        announced: str | None = ""
        client.subscribe(self._prefix + "stored")
        hold_until = time.monotonic() + CENTRE_SECONDS
        repeat_delays = backoff(CENTRE_SECONDS)
        repeat_after = next(repeat_delays)
        while not self._stopping:
            now, outbox = time.monotonic(), self._follow_journal()
            if self._live and (journal := outbox.id or None) != announced:
                announced = journal
                self._notify(client, "status", wire.to_json({"status": "online", "journal": announced}))
                self._health_due = True

            # A restored card must hear the centre before it sends anything under numbers that are taken.
            holding = outbox.progress.confirmed and not outbox.heard_centre and now < hold_until
            if not holding and len(self._in_flight) < window:
                self._publish_health(client)
                self._publish_records(client, outbox, window)
                self._pace(now)
            if not self._live and outbox.progress.confirmed and now - self._answered > repeat_after:
                outbox.repeat_last()
                repeat_after = next(repeat_delays)
            self._exchange(client, 0.1 if outbox.is_busy or holding or not self._live else 5.0)

    def _pace(self, began: float) -> None:
        if self._live and len(self._in_flight) > WINDOW // 2:
            time.sleep(max(began + WINDOW / _LIVE_RECORDS_PER_SECOND - time.monotonic(), 0))

    def _follow_journal(self) -> Outbox:
        if self._outbox.id != self._journal.position.journal:
            self._outbox = Outbox(self._journal, self._tell_writer)
            self._show()
        return self._outbox

    def _publish_records(self, client: Client, outbox: Outbox, window: int) -> None:
        try:
            while len(self._in_flight) < window and (row := outbox.take()):
                if self._encoding == "json":
                    topic, payload = self._prefix + row.type, row.body
                else:
                    topic, payload = wire.encode(from_json(row.body), "compact", pack=not outbox.is_stuck(row))
                self._track(client.publish(topic, payload, qos=1).mid, (outbox, row))
                self._go_ahead.wait(_GIVE_WAY_SECONDS)
        except sqlite3.Error as error:
            self._report(f"Cannot read the journal {self._journal.path}: {error}.")
        self._show()

    def _publish_health(self, client: Client) -> None:
        if self._health_due:
            self._health_due = False
            if self._health is not None:
                self._notify(client, "health", wire.to_json(self._health()))

    def _notify(self, client: Client, kind: str, payload: bytes) -> None:
        self._track(client.publish(self._prefix + kind, payload, qos=1, retain=True).mid, None)

    def _track(self, mid: int, sent: tuple[Outbox, Row] | None) -> None:
        if not self._in_flight:
            self._answered = time.monotonic()
        self._in_flight[mid] = sent

    def _exchange(self, client: Client, seconds: float) -> None:
        """Wait for the broker or another thread, and take in what came."""
        connection: Any = client.socket()
        if connection is not None:
            with selectors.DefaultSelector() as selector:
                selector.register(connection, selectors.EVENT_READ | selectors.EVENT_WRITE * client.want_write())
                selector.register(self._wakeup_reader, selectors.EVENT_READ)
                # TLS can hold bytes that it has decrypted already, of which the selector knows nothing.
                ready = selector.select(0 if hasattr(connection, "pending") and connection.pending() else seconds)
            if any(key.fileobj is self._wakeup_reader for key, _ in ready):
                self._wakeup_reader.recv(4096)
        if connection is None or client.loop_read() or client.loop_write() or client.loop_misc():
            raise BrokerError(f"Lost the connection to {self._settings.broker}.")
        self._take_answers()
        if self._in_flight and time.monotonic() - self._answered > STALL_SECONDS:
            raise BrokerError(f"{self._settings.broker} has not answered for {STALL_SECONDS:g} s.")

    def _take_answers(self) -> None:
        answers, self._answers = self._answers, []
        delivered = unheard = 0
        for mid, reason in answers:
            self._answered = time.monotonic()
            if (sent := self._in_flight.pop(mid, None)) is None:
                continue
            outbox, row = sent
            if reason.is_failure:
                if not outbox.has_refusals or not self.state.error:
                    topic = self._prefix + (row.type if self._encoding == "json" else topics.COMPACT)
                    self._report(f"The broker refuses {topic}: {reason}. Check its ACL and this station's username.")
                outbox.refuse(row)
            else:
                outbox.acknowledge(row)
                delivered += 1
                unheard += reason.value == _NO_SUBSCRIBER
        if delivered:
            error = self.state.error if self._outbox.has_refusals else None
            self._show(delivered=self.state.delivered + delivered, unheard=self.state.unheard + unheard, error=error)
