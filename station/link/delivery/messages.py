"""Messages that are no records: subscriptions, and what is published without passing through the journal."""

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from paho.mqtt.client import Client, topic_matches_sub

log = logging.getLogger(__name__)

MAX_WAITING = 100


class Message(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


Callback = Callable[[Message], None]


class Mailbox:
    """Any thread may call `subscribe` and `publish`. The other methods are the network thread's."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._callbacks: dict[str, Callback] = {}
        self._changed: deque[str] = deque()  # Subscriptions of which the broker has yet to hear.
        self._retained: dict[str, bytes] = {}
        self._retained_due: dict[str, None] = {}
        self._passing: deque[Message] = deque(maxlen=MAX_WAITING)

    def subscribe(self, topic: str, callback: Callback | None) -> None:
        with self._lock:
            self._callbacks.pop(topic, None)
            self._callbacks |= {topic: callback} if callback else {}
            if topic not in self._changed:
                self._changed.append(topic)

    def publish(self, message: Message) -> None:
        with self._lock:
            if message.retained:
                self._retained[message.topic], self._retained_due[message.topic] = message.payload, None
            else:
                self._passing.append(message)

    def begin_connection(self) -> None:
        with self._lock:
            self._changed, self._retained_due = deque(self._callbacks), dict.fromkeys(self._retained)
            self._passing.clear()

    def update_subscriptions(self, client: Client) -> bool:
        changed = bool(self._changed)
        while self._changed:
            with self._lock:
                topic = self._changed.popleft()
            if topic in self._callbacks:
                client.subscribe(topic, qos=1)
            else:
                client.unsubscribe(topic)
        return changed

    def take(self) -> Message | None:
        if not (self._retained_due or self._passing):
            return None
        with self._lock:
            for topic in self._retained_due:
                del self._retained_due[topic]
                return Message(topic, self._retained[topic], True)
            return self._passing.popleft() if self._passing else None

    def deliver(self, message: Message) -> None:
        with self._lock:
            callbacks = [call for topic, call in self._callbacks.items() if topic_matches_sub(topic, message.topic)]
        for callback in callbacks:
            try:
                callback(message)
            except Exception as error:  # Records must go on, whatever a subscriber makes of its message.
                log.warning("A message on %s could not be handled: %r.", message.topic, error)
