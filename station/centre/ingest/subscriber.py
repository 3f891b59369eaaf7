"""The centre's side of MQTT: receive, commit, and only then say `stored`."""

import logging
import socket
import threading
import time
from contextlib import closing
from typing import cast

from paho.mqtt.client import MQTTv5
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from station.centre.database.connection import cause_of, sole_writer
from station.centre.ingest.ingestor import Ingestor
from station.centre.ingest.receipts import ReceiptScheduler
from station.centre.ingest.stream import Message, Stream
from station.errors import StationError
from station.link.client import BrokerError, Connector, backoff
from station.link.settings import BrokerSettings
from station.protocol import topics

log = logging.getLogger(__name__)

BATCH_MESSAGES = 5000
BATCH_SECONDS = 0.5
SESSION_SECONDS = 30 * 86_400
# The newest messages of a batch are acknowledged after its commit, so that the broker sends them again if the centre
# dies. A broker waits once too many are unacknowledged; for the earlier ones the stations' refill must do.
HELD_BACK = 300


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

    def _stay_connected(self, store: Ingestor, stop: threading.Event) -> None:
        connector = Connector(self._broker, f"centre-{store.id}", session_seconds=SESSION_SECONDS, timeout=10)
        self.opened.set()
        delays = backoff(longest=5)
        while not stop.is_set():
            try:
                client = connector.connect()
                version_5 = client.protocol == MQTTv5
                stream = Stream(cast(socket.socket, client.socket()), version_5, min(connector.receive_maximum, 1000))
                with closing(stream):
                    self._serve(store, stream, HELD_BACK if version_5 else 0, stop)
            except BrokerError as error:
                self._report(str(error))
            if self.subscribed.is_set():
                self.subscribed.clear()
                delays = backoff(longest=5)
            stop.wait(next(delays))

    def _serve(self, store: Ingestor, stream: Stream, held_back: int, stop: threading.Event) -> None:
        # The first answers say what was here before anything new came, by which a station knows a restored card.
        answers, warned = ReceiptScheduler(store, time.time() - SESSION_SECONDS), False
        stream.subscribe(topics.EVERYTHING)
        while not stop.is_set():
            for topic, payload in answers.take_due(time.monotonic()):
                stream.publish_retained(topic, payload)
            batch: list[Message] = []
            try:
                acknowledged = _gather(stream, batch, held_back)
            finally:
                if batch:
                    answers.schedule(store.add(batch))
            stream.acknowledge(batch[acknowledged:])
            if stream.subscribed and not self.subscribed.is_set():
                self.subscribed.set()
                self._report(None)
            if stream.refused and not warned:
                warned = True
                log.warning("The broker's ACL refuses the centre's `stored` messages, so stations cannot refill gaps.")

    def _report(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            log.warning("%s", f"{trouble} Trying again." if trouble else "Connected again.")
        self.trouble = trouble


def _gather(stream: Stream, batch: list[Message], held_back: int) -> int:
    """Fill the batch until the broker pauses or it is full, and say how many of it are acknowledged already."""
    acknowledged, deadline = 0, time.monotonic() + BATCH_SECONDS
    while len(batch) < BATCH_MESSAGES and time.monotonic() < deadline:
        if (messages := stream.receive(0.01 if batch else 0.1)) is None:
            break
        batch += messages
        stream.acknowledge(batch[acknowledged : max(acknowledged, len(batch) - held_back)])
        acknowledged = max(acknowledged, len(batch) - held_back)
    return acknowledged
