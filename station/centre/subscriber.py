"""The centre's side of MQTT: receive, commit, and only then say `stored`."""

import logging
import threading
import time
from dataclasses import dataclass
from typing import Any

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from station.centre.database import cause_of, sole_writer
from station.centre.store import Committed, Key, Message, Store
from station.link import topics
from station.link.client import BrokerError, Connector, backoff, hang_up
from station.link.settings import BrokerSettings

log = logging.getLogger(__name__)

BATCH_MESSAGES = 10_000
BATCH_SECONDS = 0.5
ANSWER_SECONDS = 1.0
REPEAT_SECONDS = (2.0, 600.0)
RECENT_SECONDS = SESSION_SECONDS = 30 * 86_400


@dataclass
class _Answer:
    """When a journal's `stored` was last sent, what it said, and how long to wait before repeating it."""

    sent_at: float = -float("inf")
    payload: bytes = b""
    patience: float = REPEAT_SECONDS[0]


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
        delays = backoff()
        while not stop.is_set():
            try:
                with sole_writer(self._engine) as connection:
                    self._stay_connected(Store(connection), stop)
            except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
                self._report(f"Cannot write to the database: {cause_of(error)}")
                stop.wait(next(delays))

    def _stay_connected(self, store: Store, stop: threading.Event) -> None:
        connector = Connector(self._broker, f"centre-{store.id}", session_seconds=SESSION_SECONDS, timeout=10)
        self.opened.set()
        delays = backoff(longest=10)
        while not stop.is_set():
            try:
                session = _Session(store, connector)
                try:
                    session.subscribe()
                    self.subscribed.set()
                    self._report(None)
                    began = time.monotonic()
                    while not stop.is_set() and session.step():
                        pass
                finally:
                    self.subscribed.clear()
                    session.close()
                if time.monotonic() - began > 5:
                    delays = backoff(longest=10)
            except BrokerError as error:
                self._report(str(error))
            stop.wait(next(delays))

    def _report(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            log.warning("%s", f"{trouble} Trying again." if trouble else "Storing records again.")
        self.trouble = trouble


class _Session:
    """One connection to the broker."""

    def __init__(self, store: Store, connector: Connector) -> None:
        self._store = store
        self._inbox: list[MQTTMessage] = []
        self._answers: dict[Key, _Answer] = {}
        self._due: dict[Key, float] = {}
        self._client = connector.connect(self._prepare)

    def _prepare(self, client: Client) -> None:
        client.on_message = lambda _client, _data, message: self._inbox.append(message)
        # A message acknowledged after the commit is sent again if the centre dies before it. Under 3.1.1 a broker
        # waits after a handful, which would mean a commit for each handful; there the stations' refill covers it.
        client.manual_ack_set(client.protocol == MQTTv5)
        client.max_inflight_messages_set(0)

    def subscribe(self) -> None:
        # A station learns that its card was restored from what the centre held before anything new came.
        for key, ledger in sorted(self._store.ledgers.items(), key=lambda item: item[1].last_heard):
            if ledger.last_heard > time.time() - RECENT_SECONDS:
                self._answer(key)
        reasons: list[Any] = []
        self._client.on_subscribe = lambda _client, _data, _mid, codes, _properties: reasons.extend(codes)
        self._client.subscribe(topics.EVERYTHING, qos=1)
        while not reasons:
            if self._client.loop(0.5):
                raise BrokerError("The broker hung up on the centre's subscription.")
        if reasons[0].is_failure:
            raise BrokerError(f"The broker refuses to let the centre read {topics.EVERYTHING}. Check its ACL.")

    def step(self) -> bool:
        """Store one batch and send the answers that are due. False once the connection is lost."""
        connected = self._gather()
        batch, self._inbox = self._inbox, []
        if batch:
            self._schedule(self._store.add([Message(each.topic, each.payload, each.retain) for each in batch]))
        if connected:
            for message in batch:
                self._client.ack(message.mid, message.qos)
            now = time.monotonic()
            for key in [key for key, due in self._due.items() if due <= now]:
                self._answer(key)
        return connected

    def _gather(self) -> bool:
        """Read until the broker pauses or the batch is full."""
        if self._client.loop(0.1):
            return False
        deadline, count = time.monotonic() + BATCH_SECONDS, 0
        while count < len(self._inbox) < BATCH_MESSAGES and time.monotonic() < deadline:
            count = len(self._inbox)
            if self._client.loop(0.005):
                return False
        return True

    def _schedule(self, committed: Committed) -> None:
        for key in committed.heard:
            answer = self._answers.setdefault(key, _Answer())
            pause = self._store.stations[key[0]].health_seconds
            if key in committed.reported:
                pause = 0
            elif pause <= 60 or self._store.ledgers[key].missing:  # Otherwise it is metered, and pays for each byte.
                pause = (
                    ANSWER_SECONDS if self._store.ledgers[key].stored().encode() != answer.payload else answer.patience
                )
            self._due[key] = min(self._due.get(key, float("inf")), answer.sent_at + pause)

    def _answer(self, key: Key) -> None:
        answer, stored = self._answers.setdefault(key, _Answer()), self._store.ledgers[key].stored()
        payload = stored.encode()
        answer.patience = (
            min(2 * answer.patience, REPEAT_SECONDS[1]) if payload == answer.payload else REPEAT_SECONDS[0]
        )
        answer.sent_at, answer.payload = time.monotonic(), payload
        self._client.publish(topics.topic(key[0], "stored"), payload, qos=1, retain=True)
        if stored.missing:
            self._due[key] = answer.sent_at + answer.patience
        else:
            self._due.pop(key, None)

    def close(self) -> None:
        if self._client.is_connected():
            self._client.disconnect()
        hang_up(self._client)
