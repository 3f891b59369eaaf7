"""The network thread: keeps a connection up and drains the outbox through a small window."""

import logging
import math
import os
import secrets
import select
import socket
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode
from pydantic_core import from_json

from station.link import wire
from station.link.client import BrokerError, Connector, backoff, hang_up
from station.link.delivery.outbox import Outbox
from station.link.journal.journal import Journal
from station.link.journal.storage import Row, is_damage
from station.link.journal.writer import Writer
from station.link.settings import LinkSettings
from station.protocol import topics
from station.protocol.fields import Fields

log = logging.getLogger(__name__)

WINDOW = 20
STALL_SECONDS = 30.0
CENTRE_SECONDS = 3.0  # How long the centre may take to answer.

_LIVE_RECORDS_PER_SECOND = 4000  # Any faster, a backlog takes a whole core, and frames wait for one.
_GIVE_WAY_SECONDS = 0.005
_LIVE_NICENESS = 10  # Linux keeps it for each thread. The detector then takes this one's core at once.
_NO_SUBSCRIBER = 0x10
_OFFLINE = wire.to_json({"status": "offline"})


class Publisher:
    """paho runs on this thread alone. Other threads call `wake`, `set_health`, `retry_now` and `stop`.

    While another thread keeps `go_ahead` clear, this one pauses between messages.
    """

    def __init__(
        self, journal: Journal, writer: Writer, settings: LinkSettings, live: bool, figures: Callable[[], Fields]
    ) -> None:
        self.outbox: Outbox | None = None
        self.connected = False
        self.error: str | None = None
        self.failures = 0
        self.delivered = 0
        self.unheard = 0
        self.go_ahead = threading.Event()
        self.go_ahead.set()
        self._journal = journal
        self._writer = writer
        self._settings = settings
        self._live = live
        self._figures = figures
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
        self._health: Fields | None = None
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
        if self.connected:
            with suppress(OSError):
                self._wakeup_socket.send(b"!")

    def set_health(self, fields: Fields, publish: bool) -> None:
        self._health = fields
        if publish:
            self._health_due = True
            self.wake()

    def retry_now(self) -> None:
        self._interrupt.set()

    def stop(self, seconds: float) -> None:
        self._stopping = True
        self._interrupt.set()
        self.wake()
        if self.connected:
            self._thread.join(seconds)

    def _run(self) -> None:
        if self._live:
            with suppress(PermissionError):
                os.nice(_LIVE_NICENESS)
        delays = backoff()
        while not self._stopping:
            self._interrupt.clear()
            began, delivered = time.monotonic(), self.delivered
            try:
                client = self._connector.connect(self._prepare)
                began = time.monotonic()
                self._serve(client)
            except BrokerError as error:
                self._report(str(error))
            except Exception as error:  # Nothing that a peer sends may end this thread.
                self._report(f"The connection to {self._settings.broker} failed: {error!r}.")
            self.failures += 1
            if self.delivered > delivered or time.monotonic() - began > 2 * STALL_SECONDS:
                delays = backoff()
            self._interrupt.wait(next(delays))
        self._wakeup_reader.close()
        self._wakeup_socket.close()

    def _report(self, message: str) -> None:
        if message != self.error and not self._stopping:
            log.warning("%s Records wait in the journal.", message)
        self.error = message

    def _prepare(self, client: Client) -> None:
        client.on_publish = self._on_answer
        client.on_message = self._on_stored
        client.on_subscribe = self._on_subscribe

    def _on_answer(self, client: Client, userdata: Any, mid: int, reason: ReasonCode, _: Any) -> None:
        self._answers.append((mid, reason))
        self.go_ahead.wait(_GIVE_WAY_SECONDS)

    def _on_stored(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        try:
            stored = wire.Receipt.decode(bytes(message.payload))
        except wire.Malformed as error:
            log.debug("Ignored a malformed `stored` message: %s", error)
            return
        if self.outbox:
            self.outbox.hear(stored)

    def _on_subscribe(self, client: Client, userdata: Any, mid: int, reasons: list[ReasonCode], _: Any) -> None:
        if any(reason.is_failure for reason in reasons):
            log.warning("The broker's ACL keeps %sstored from this station, so gaps cannot be refilled.", self._prefix)

    def _serve(self, client: Client) -> None:
        if self._stopping:
            client.disconnect()
            return
        if self.error:
            log.info("Connected to %s.", self._settings.broker)
        self.connected, self.error = True, None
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
            self.connected = False
            hang_up(client)
            self._take_answers()
            if self.outbox:
                self.outbox.give_back(sent[1] for sent in self._in_flight.values() if sent and sent[0] is self.outbox)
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
            if self._live and (journal := outbox.id if outbox else None) != announced:
                announced = journal
                self._notify(client, "status", wire.to_json({"status": "online", "journal": announced}))
                self._health_due = True

            # A restored card must hear the centre before it sends anything under numbers that are taken.
            holding = bool(outbox and outbox.confirmed and not outbox.heard_centre and now < hold_until)
            if not holding and len(self._in_flight) < window:
                self._publish_health(client)
                if outbox:
                    self._publish_records(client, outbox, window)
                    self._pace(now)
            if outbox and not self._live and outbox.confirmed and now - self._answered > repeat_after:
                outbox.repeat_last()
                repeat_after = next(repeat_delays)

            marks = self._journal.marks
            busy = outbox and marks and (outbox.acked < marks.last or outbox.refilling or outbox.halted)
            self._exchange(client, 0.1 if busy or holding or not self._live else 5.0)

    def _pace(self, began: float) -> None:
        if self._live and len(self._in_flight) > WINDOW // 2:
            time.sleep(max(began + WINDOW / _LIVE_RECORDS_PER_SECOND - time.monotonic(), 0))

    def _follow_journal(self) -> Outbox | None:
        marks = self._journal.marks
        if marks and (self.outbox is None or self.outbox.id != marks.journal):
            self.outbox = Outbox(self._journal, self._writer, marks)
        return self.outbox

    def _publish_records(self, client: Client, outbox: Outbox, window: int) -> None:
        try:
            while len(self._in_flight) < window and (row := outbox.take()):
                if self._encoding == "json":
                    topic, payload = self._prefix + row.type, row.body
                else:
                    topic, payload = wire.encode(from_json(row.body), "compact", pack=not outbox.is_stuck(row))
                self._track(client.publish(topic, payload, qos=1).mid, (outbox, row))
                self.go_ahead.wait(_GIVE_WAY_SECONDS)
        except sqlite3.Error as error:
            if is_damage(error):
                outbox.halted, cause = True, error
                self._writer.repair(outbox.id, lambda: self._journal.set_aside(cause))
            else:
                self._report(f"Cannot read the journal {self._journal.path}: {error}.")
        outbox.save_progress()

    def _publish_health(self, client: Client) -> None:
        if self._health_due:
            self._health_due = False
            if self._health is not None:
                self._notify(client, "health", wire.to_json(self._health | self._figures()))

    def _notify(self, client: Client, kind: str, payload: bytes) -> None:
        self._track(client.publish(self._prefix + kind, payload, qos=1, retain=True).mid, None)

    def _track(self, mid: int, sent: tuple[Outbox, Row] | None) -> None:
        if not self._in_flight:
            self._answered = time.monotonic()
        self._in_flight[mid] = sent

    def _exchange(self, client: Client, seconds: float) -> None:
        """Wait for the broker or the bell, and take in what came."""
        connection: Any = client.socket()
        if connection is not None:
            poll = select.poll()
            poll.register(connection, select.POLLIN | (select.POLLOUT if client.want_write() else 0))
            poll.register(self._wakeup_reader, select.POLLIN)
            # TLS can hold bytes that it has decrypted already, of which poll knows nothing.
            pending = hasattr(connection, "pending") and connection.pending()
            if self._wakeup_reader.fileno() in dict(poll.poll(0 if pending else math.ceil(1000 * seconds))):
                self._wakeup_reader.recv(4096)
        if connection is None or client.loop_read() or client.loop_write() or client.loop_misc():
            raise BrokerError(f"Lost the connection to {self._settings.broker}.")
        self._take_answers()
        if self._in_flight and time.monotonic() - self._answered > STALL_SECONDS:
            raise BrokerError(f"{self._settings.broker} has not answered for {STALL_SECONDS:g} s.")

    def _take_answers(self) -> None:
        answers, self._answers = self._answers, []
        for mid, reason in answers:
            self._answered = time.monotonic()
            if (sent := self._in_flight.pop(mid, None)) is None:
                continue
            outbox, row = sent
            if reason.is_failure:
                if not outbox.has_refusals or not self.error:
                    topic = self._prefix + (row.type if self._encoding == "json" else topics.COMPACT)
                    self._report(f"The broker refuses {topic}: {reason}. Check its ACL and this station's username.")
                outbox.refuse(row)
            else:
                outbox.acknowledge(row)
                self.delivered += 1
                self.unheard += reason.value == _NO_SUBSCRIBER
                if not outbox.has_refusals:
                    self.error = None
        if answers and self.outbox:
            self.outbox.save_progress()
