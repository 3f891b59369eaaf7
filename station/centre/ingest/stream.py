"""Reads a connected MQTT client's socket in bulk.

paho connects, logs in and chooses the version. It would then spend four system calls and, under MQTT 5, some 100 µs on
each message: twice what checking and storing the record costs.
"""

import socket
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from station.link.client import BrokerError
from station.link.wire import MAX_BYTES

PING_SECONDS = 20
DEAD_SECONDS = 60
# Room for the longest topic and a payload that is too long. The rest of a longer packet is read and dropped.
_KEPT_BYTES = 4 * MAX_BYTES

_PUBLISH, _PUBACK, _SUBSCRIBE, _SUBACK, _PINGREQ, _DISCONNECT = 0x30, 0x40, 0x80, 0x90, 0xC0, 0xE0
_QOS_1, _RETAIN, _FAILURE = 0x02, 0x01, 0x80


class Message(NamedTuple):
    """`retained` means that the broker kept it from some earlier time. One with no `id` needs no acknowledgement."""

    topic: str
    payload: bytes
    retained: bool = False
    id: bytes = b""


class Stream:
    """For one thread. Every method but `close` raises BrokerError once the connection is lost.

    `window` is how many of our messages the broker takes ahead. `refused` counts those that its ACL turned down.
    """

    def __init__(self, connection: socket.socket, version_5: bool, window: int) -> None:
        self.subscribed = False
        self.refused = 0
        self._socket = connection
        self._no_properties = b"\0" if version_5 else b""
        self._room = window
        self._waiting: deque[tuple[str, bytes]] = deque()
        self._last_id = 0
        self._unread = b""
        self._excess = 0
        self._heard = self._pinged = time.monotonic()

    def subscribe(self, topic: str) -> None:
        self._send(_packet(_SUBSCRIBE | _QOS_1, self._new_id() + self._no_properties + _text(topic) + b"\x01"))

    def publish_retained(self, topic: str, payload: bytes) -> None:
        self._waiting.append((topic, payload))
        self._publish_waiting()

    def acknowledge(self, messages: Iterable[Message]) -> None:
        self._send(b"".join(b"\x40\x02" + message.id for message in messages if message.id))

    def receive(self, seconds: float) -> list[Message] | None:
        """The messages that one read completes, or None if the broker says nothing for that long."""
        if time.monotonic() - self._pinged > PING_SECONDS:
            self._pinged = time.monotonic()
            self._send(_packet(_PINGREQ, b""))
        try:
            self._socket.settimeout(seconds)
            data = self._socket.recv(_KEPT_BYTES)
        except TimeoutError:
            # Time spent in a long commit, with no ping out, is not the broker's silence.
            if self._pinged - self._heard > DEAD_SECONDS and time.monotonic() - self._pinged > PING_SECONDS / 2:
                raise BrokerError("The broker has stopped answering.") from None
            return None
        except OSError as error:
            raise BrokerError(f"Lost the connection to the broker: {error.strerror or error}.") from None
        if not data:
            raise BrokerError("The broker hung up.")
        self._heard = time.monotonic()
        try:
            messages = self._split(data)
        except IndexError:
            raise BrokerError("The broker sent something that is not MQTT.") from None
        self._publish_waiting()
        return messages

    def close(self) -> None:
        with suppress(OSError), self._socket:
            self._socket.settimeout(1)
            self._socket.sendall(_packet(_DISCONNECT, b""))

    def _split(self, data: bytes) -> list[Message]:
        dropped = min(self._excess, len(data))
        data, self._excess = self._unread + data[dropped:], self._excess - dropped
        messages, position = [], 0
        while position < len(data):
            try:
                length, start = _length(data, position + 1)
            except IndexError:
                break
            if len(data) - start < min(length, _KEPT_BYTES):
                break
            header, body = data[position], data[start : start + min(length, _KEPT_BYTES)]
            position = start + length
            self._excess = max(0, position - len(data))
            if header & 0xF0 == _PUBLISH:
                messages.append(self._message(header, body))
            else:
                self._note(header, body)
        self._unread = data[position:]
        return messages

    def _message(self, header: int, body: bytes) -> Message:
        topic_end = 2 + (body[0] << 8 | body[1])
        id_end = payload_start = topic_end + (2 if header & _QOS_1 else 0)
        if self._no_properties:
            payload_start = sum(_length(body, id_end))
        topic = body[2:topic_end].decode(errors="replace")
        return Message(topic, body[payload_start:], bool(header & _RETAIN), body[topic_end:id_end])

    def _note(self, header: int, body: bytes) -> None:
        if header == _PUBACK:
            self._room += 1
            self.refused += len(body) > 2 and body[2] >= _FAILURE
        elif header == _SUBACK and body[-1] >= _FAILURE:
            raise BrokerError("The broker refuses the centre's subscription. Check its ACL.")
        elif header == _SUBACK:
            self.subscribed = True

    def _publish_waiting(self) -> None:
        packets = []
        while self._waiting and self._room:
            (topic, payload), self._room = self._waiting.popleft(), self._room - 1
            body = _text(topic) + self._new_id() + self._no_properties + payload
            packets.append(_packet(_PUBLISH | _QOS_1 | _RETAIN, body))
        self._send(b"".join(packets))

    def _new_id(self) -> bytes:
        self._last_id = self._last_id % 65_535 + 1
        return self._last_id.to_bytes(2)

    def _send(self, data: bytes) -> None:
        if data:
            try:
                self._socket.settimeout(DEAD_SECONDS)
                self._socket.sendall(data)
            except OSError as error:
                raise BrokerError(f"Lost the connection to the broker: {error.strerror or error}.") from None


def _length(data: bytes, position: int) -> tuple[int, int]:
    """The variable-length integer at this position, and the position after it."""
    length = 0
    for shift in 0, 7, 14, 21:
        byte, position = data[position], position + 1
        length |= (byte & 0x7F) << shift
        if byte < 0x80:
            break
    return length, position


def _text(text: str) -> bytes:
    encoded = text.encode()
    return len(encoded).to_bytes(2) + encoded


def _packet(header: int, body: bytes) -> bytes:
    start, length = bytearray([header]), len(body)
    while length >= 0x80:
        start.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*start, length]) + body
