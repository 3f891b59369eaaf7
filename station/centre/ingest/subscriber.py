"""The centre's side of MQTT: receive, commit, and only then say `stored`."""

import logging
import threading
import time
from collections import deque
from contextlib import closing, suppress

from sqlalchemy import Engine
from sqlalchemy.exc import SQLAlchemyError

from station.centre.database.connection import DatabaseRemoved, cause_of, check_in_place, sole_writer
from station.centre.ingest.ingestor import Ingestor, Message
from station.centre.ingest.receipts import ReceiptScheduler, excerpt_receipts
from station.centre.ingest.session import Session
from station.errors import StationError
from station.link.client import BrokerError, Connector, backoff
from station.link.settings import BrokerSettings
from station.protocol import topics
from station.protocol.receipts import Probe
from station.protocol.sound_check import Levels, Request

log = logging.getLogger(__name__)

SESSION_SECONDS = 30 * 86_400
LEVELS_FRESH_SECONDS = 5


class Subscriber:
    """`run` takes a thread, and the rest is for any other.

    `trouble` says why records are not being stored, and `checked` is the monotonic time at which that was last known.
    `subscribed` is set while messages are proven to pass to and from the broker.
    """

    def __init__(self, engine: Engine, broker: BrokerSettings, sound_quota_bytes: int | None = None) -> None:
        self._engine = engine
        self._settings = broker
        self._sound_quota = sound_quota_bytes
        self._requests: deque[tuple[str, bytes]] = deque(maxlen=100)
        self._levels: dict[str, tuple[float, Levels]] = {}
        self.broker = str(broker.broker)
        self.opened = threading.Event()
        self.subscribed = threading.Event()
        self.trouble: str | None = None
        self.checked = time.monotonic()

    def request_sound_check(self, station: str, seconds: float) -> bool:
        """False if there is no broker to take the request."""
        if connected := self.subscribed.is_set():
            self._requests.append((topics.topic(station, Request.kind), Request(seconds).encode()))
        return connected

    def levels(self, station: str) -> Levels | None:
        """The latest of a sound check that is running."""
        heard, levels = self._levels.get(station, (0.0, None))
        return levels if time.monotonic() - heard < LEVELS_FRESH_SECONDS else None

    def run(self, stop: threading.Event) -> None:
        """Outlasts any outage of the broker or the database. Raises StationError for a fault in the set-up."""
        delays = backoff(longest=10)
        while not stop.is_set():
            try:
                with sole_writer(self._engine) as connection:
                    self._stay_connected(Ingestor(connection, self._sound_quota), stop)
            except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
                self._report(f"Cannot write to the database: {cause_of(error).rstrip('.')}.")
            except StationError as error:
                # After a cut, PostgreSQL can hold the lock of this centre's own last connection for a while.
                if not self.opened.is_set() or isinstance(error, DatabaseRemoved):
                    raise
                self._report(str(error))
            stop.wait(next(delays))

    def _stay_connected(self, ingestor: Ingestor, stop: threading.Event) -> None:
        connector = Connector(self._settings, f"centre-{ingestor.id}", session_seconds=SESSION_SECONDS, timeout=10)
        self.opened.set()
        delays = backoff(longest=5)
        while not stop.is_set():
            try:
                with closing(Session(connector)) as session:
                    self._serve(ingestor, session, stop)
            except BrokerError as error:
                self._report(str(error))
            finally:
                if self.subscribed.is_set():
                    delays = backoff(longest=5)
                self.subscribed.clear()
            stop.wait(next(delays))

    def _serve(self, ingestor: Ingestor, session: Session, stop: threading.Event) -> None:
        # The first receipts say what was here before anything new came, by which a station knows a restored card.
        receipts = ReceiptScheduler(ingestor, time.time() - SESSION_SECONDS)
        self._requests.clear()
        while not stop.is_set():
            for topic, payload in [] if session.unanswered else receipts.take_due(time.monotonic()):
                session.publish_retained(topic, payload)
            while self._requests:
                session.publish(*self._requests.popleft(), qos=0)
            try:
                session.receive()
            finally:
                messages = [Message(one.topic, bytes(one.payload), one.retain) for one in session.batch]
                committed = ingestor.add(messages) if messages else None
                check_in_place(ingestor.connection)
            if committed:
                receipts.schedule(committed)
                for topic, payload in excerpt_receipts(committed):
                    session.publish(topic, payload)
            self._answer(session, messages)
            session.acknowledge()
            self._note_proof(session.passes)

    def _answer(self, session: Session, messages: list[Message]) -> None:
        """Messages that are never stored: a station's probe, and the levels of its sound check."""
        for topic, payload, retained in messages:
            if not retained and topic.endswith(("/check", f"/{Levels.kind}")):
                with suppress(ValueError):
                    station, kind = topics.parse(topic)
                    if kind == Levels.kind:
                        self._levels[station] = time.monotonic(), Levels.decode(payload)
                    else:
                        session.publish(topics.topic(station, "stored"), Probe.decode(payload).encode())

    def _note_proof(self, passes: bool | None) -> None:
        self.checked = time.monotonic()
        if passes:
            self._report(None)
            self.subscribed.set()
        elif passes is False:
            self.subscribed.clear()
            user = f"the user {self._settings.username!r}" if self._settings.username else "a client with no username"
            self._report(
                f"The broker does not pass on the messages of {user}. Check --username, and that the broker's ACL lets "
                f"it read {topics.EVERYTHING} and write {topics.ROOT}/+/stored."
            )

    def _report(self, trouble: str | None) -> None:
        if trouble != self.trouble:
            log.warning("%s", f"{trouble} Trying again." if trouble else "Connected again.")
        self.trouble, self.checked = trouble, time.monotonic()
