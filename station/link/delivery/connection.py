"""One connection to the broker, driven by the network thread: what is in flight, and waiting for answers."""

import selectors
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, NamedTuple, cast

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from station.link.client import BrokerError, hang_up
from station.link.delivery.messages import Message
from station.link.journal.storage import Row

WINDOW = 20
STALL_SECONDS = 30.0
QUOTA_EXCEEDED = 0x97


class Stalled(BrokerError):
    """The connection is open, but nothing comes through."""


class Sent(NamedTuple):
    topic: str
    row: Row | None


class Wakeup:
    """Lets any thread end the network thread's wait."""

    def __init__(self) -> None:
        self.reader, self._writer = socket.socketpair()
        self._writer.setblocking(False)

    def ring(self) -> None:
        with suppress(OSError):
            self._writer.send(b"!")

    def wait(self, seconds: float) -> None:
        self.reader.settimeout(seconds)
        with suppress(TimeoutError, BlockingIOError):
            self.reader.recv(4096)

    def close(self) -> None:
        self.reader.close()
        self._writer.close()


class Connection:
    """What arrives is kept in `answers` and `messages`, so that nothing of ours runs inside paho's callbacks."""

    def __init__(self, client: Client, broker: str, receive_maximum: int, wakeup: Wakeup) -> None:
        self.client = client
        self.in_flight: dict[int, Sent] = {}
        self.messages: list[Message] = []
        self._answers: list[tuple[int, ReasonCode]] = []
        self._broker = broker
        self._wakeup = wakeup
        self._widest = max(1, min(WINDOW, receive_maximum))
        self._window: float = self._widest
        self._answered = time.monotonic()
        self._socket = cast(Any, client.socket())
        self._watches_room = False
        self._selector = selectors.DefaultSelector()
        self._selector.register(self._socket, selectors.EVENT_READ)
        self._selector.register(wakeup.reader, selectors.EVENT_READ)
        client.on_publish = lambda _client, _data, mid, reason, _properties: self._answers.append((mid, reason))
        client.on_message = self._on_message

    @property
    def has_room(self) -> bool:
        return len(self.in_flight) + 1 <= self._window

    @property
    def silent_seconds(self) -> float:
        return time.monotonic() - self._answered

    def publish(self, topic: str, payload: bytes, row: Row | None = None, retain: bool = False) -> None:
        if not self.in_flight:
            self._answered = time.monotonic()
        self.in_flight[self.client.publish(topic, payload, qos=1, retain=retain).mid] = Sent(topic, row)

    def hold_packets(self, wanted: bool) -> None:
        """Messages that are published meanwhile share a TCP packet, so that the radio wakes once for all."""
        if sys.platform == "linux":
            with suppress(OSError):
                self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, wanted)

    def exchange(self, seconds: float) -> None:
        """Wait for the broker or the wakeup, and take in what came. Raises BrokerError."""
        client = self.client
        if client.socket() is not None:
            if self._watches_room != client.want_write():
                self._watches_room = not self._watches_room
                self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE * self._watches_room)
            # TLS can hold bytes that it has decrypted already, of which the selector knows nothing.
            pending = hasattr(self._socket, "pending") and self._socket.pending()
            seconds = min(seconds, STALL_SECONDS / 4 if self.in_flight else client.keepalive / 4)
            ready = [key.fileobj for key, _ in self._selector.select(0 if pending else seconds)]
            if self._wakeup.reader in ready:
                self._wakeup.reader.recv(4096)
            if (pending or self._socket in ready) and not client.loop_read() and client.want_write():
                client.loop_write()
        if client.socket() is None or client.loop_misc():
            raise BrokerError(f"Lost the connection to {self._broker}.")
        if self.in_flight and not self._answers and self.silent_seconds > STALL_SECONDS:
            raise Stalled(f"{self._broker} has not answered for {STALL_SECONDS:g} s.")

    def answers(self) -> Iterator[tuple[Sent, ReasonCode]]:
        """A broker that is over its quota halves the window, which then widens again with each answer."""
        answers, self._answers = self._answers, []
        for mid, reason in answers:
            if sent := self.in_flight.pop(mid, None):
                self._answered = time.monotonic()
                wanted = self._window / 2 if reason.value == QUOTA_EXCEEDED else self._window + 1 / self._window
                self._window = max(1, min(wanted, self._widest))
                yield sent, reason

    def close(self) -> None:
        self._selector.close()
        hang_up(self.client)

    def _on_message(self, client: Client, userdata: Any, message: MQTTMessage) -> None:
        self.messages.append(Message(message.topic, bytes(message.payload), bool(message.retain)))
