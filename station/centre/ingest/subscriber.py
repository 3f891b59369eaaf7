"""The centre's side of MQTT: receive, commit, and only then say `stored`."""

import logging
import threading
import time
from contextlib import closing

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.reasoncodes import ReasonCode
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from station.centre.database.connection import cause_of, sole_writer
from station.centre.ingest.ingestor import Ingestor, Message
from station.centre.ingest.receipts import ReceiptScheduler
from station.errors import StationError
from station.link.client import BrokerError, Connector, backoff
from station.link.settings import BrokerSettings
from station.protocol import topics

log = logging.getLogger(__name__)

# Fewer than the broker sends ahead, so that it can go on sending during a commit.
BATCH_MESSAGES = 600
BATCH_SECONDS = 0.5
SESSION_SECONDS = 30 * 86_400


class Subscriber:
    """`run` takes a thread. `trouble` says, for the pages, why nothing is being stored."""

    def __init__(self, engine: Engine, broker: BrokerSettings) -> None:
        self._engine = engine
        self._broker = broker
        self.opened = threading.Event()
        self.subscribed = threading.Event()
        self.trouble: str | None = None

    def run(self, stop: threading.Event) -> None:
        """Outlasts any outage of the broker or the database. Raises StationError for a fault in the set-up."""
        delays = backoff(longest=10)
        while not stop.is_set():
            try:
                with sole_writer(self._engine) as connection:
                    self._stay_connected(Ingestor(connection), stop)
            except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
                self._report(f"Cannot write to the database: {cause_of(error).rstrip('.')}.")
            except StationError as error:
                # After a cut, PostgreSQL can hold the lock of this centre's own last connection for a while.
                if not self.opened.is_set():
                    raise
                self._report(str(error))
            stop.wait(next(delays))

    def _stay_connected(self, ingestor: Ingestor, stop: threading.Event) -> None:
        connector = Connector(self._broker, f"centre-{ingestor.id}", session_seconds=SESSION_SECONDS, timeout=10)
        self.opened.set()
        delays = backoff(longest=5)
        while not stop.is_set():
            try:
                with closing(Session(connector)) as session:
                    self._serve(ingestor, session, stop)
            except BrokerError as error:
                self._report(str(error))
            if self.subscribed.is_set():
                self.subscribed.clear()
                delays = backoff(longest=5)
            stop.wait(next(delays))

    def _serve(self, ingestor: Ingestor, session: "Session", stop: threading.Event) -> None:
        # The first receipts say what was here before anything new came, by which a station knows a restored card.
        receipts = ReceiptScheduler(ingestor, time.time() - SESSION_SECONDS)
        while not stop.is_set():
            if not session.unanswered:
                session.publish_retained(receipts.take_due(time.monotonic()))
            try:
                session.receive()
            finally:
                if session.batch:
                    receipts.schedule(
                        ingestor.add([Message(m.topic, bytes(m.payload), m.retain) for m in session.batch])
                    )
            session.acknowledge()
            if session.subscribed and not self.subscribed.is_set():
                self.subscribed.set()
                self._report(None)

    def _report(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            log.warning("%s", f"{trouble} Trying again." if trouble else "Connected again.")
        self.trouble = trouble


class Session:
    """One connection, for one thread. `unanswered` counts our messages that the broker has yet to acknowledge."""

    def __init__(self, connector: Connector) -> None:
        self.batch: list[MQTTMessage] = []
        self.subscribed = self._refused = False
        self.unanswered = 0
        self._client = connector.connect(self._prepare)
        self._client.subscribe(topics.EVERYTHING, qos=1)

    def _prepare(self, client: Client) -> None:
        # The broker sends again what a dead centre never acknowledged. Under 3.1.1 it sends too few ahead to wait.
        client.manual_ack_set(client.protocol == MQTTv5)
        client.on_message = lambda _client, _data, message: self.batch.append(message)
        client.on_subscribe = lambda _client, _data, _mid, reasons, _properties: self._on_subscribe(reasons[0])
        client.on_publish = lambda _client, _data, _mid, reason, _properties: self._on_publish(reason)

    def _on_subscribe(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            raise BrokerError("The broker refuses the centre's subscription. Check its ACL.")
        self.subscribed = True

    def _on_publish(self, reason: ReasonCode) -> None:
        self.unanswered -= 1
        if reason.is_failure and not self._refused:
            self._refused = True
            log.warning("The broker's ACL refuses the centre's `stored` messages, so stations cannot refill gaps.")

    def publish_retained(self, messages: list[tuple[str, bytes]]) -> None:
        for topic, payload in messages:
            self.unanswered += 1
            self._client.publish(topic, payload, qos=1, retain=True)

    def receive(self) -> None:
        """Fill `batch` until the broker pauses or it is full. Raises BrokerError once the connection is lost."""
        deadline, heard = time.monotonic() + BATCH_SECONDS, time.monotonic()
        while len(self.batch) < BATCH_MESSAGES and (now := time.monotonic()) < deadline:
            before = len(self.batch)
            if self._client.loop(0.01 if before else 0.1):
                raise BrokerError("Lost the connection to the broker.")
            if len(self.batch) > before:
                heard = time.monotonic()
            elif now - heard > 0.005:
                return

    def acknowledge(self) -> None:
        for message in self.batch:
            self._client.ack(message.mid, message.qos)
        self.batch = []

    def close(self) -> None:
        self._client.disconnect()
