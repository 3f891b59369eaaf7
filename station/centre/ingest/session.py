"""One connection of the centre to its broker, and the proof that messages pass along it."""

import secrets
import time

from paho.mqtt.client import Client, MQTTMessage, MQTTv5
from paho.mqtt.reasoncodes import ReasonCode

from station.link.client import BrokerError, Connector
from station.protocol import topics
from station.protocol.receipts import Probe

# Fewer than the broker sends ahead, so that it can go on sending during a commit.
BATCH_MESSAGES = 800
BATCH_SECONDS = 0.5
PROBE_EVERY_SECONDS = 60
PROBE_AGAIN_SECONDS = 2


class Session:
    """For one thread. `unanswered` are our retained messages that the broker has yet to acknowledge.

    Mosquitto grants a subscription that its ACL will never serve, so the centre sends itself a probe. `passes` says
    whether the last one came back, and is None until that is known.
    """

    def __init__(self, connector: Connector) -> None:
        self.batch: list[MQTTMessage] = []
        self.unanswered: set[int] = set()
        self.passes: bool | None = None
        self._probe = Probe(probe=secrets.token_hex(8)).encode()
        self._next_probe = 0.0
        self._probes_missed = 0
        self._client = connector.connect(self._prepare)
        self._client.subscribe(topics.EVERYTHING, qos=1)

    def _prepare(self, client: Client) -> None:
        # The broker sends again what a dead centre never acknowledged. Under 3.1.1 it sends too few ahead to wait.
        client.manual_ack_set(client.protocol == MQTTv5)
        client.on_message = lambda _client, _data, message: self._on_message(message)
        client.on_subscribe = lambda _client, _data, _mid, reasons, _properties: self._on_subscribe(reasons[0])
        client.on_publish = lambda _client, _data, mid, _reason, _properties: self.unanswered.discard(mid)

    def _on_message(self, message: MQTTMessage) -> None:
        self.batch.append(message)
        if message.payload == self._probe:
            self.passes, self._probes_missed = True, 0
            self._next_probe = time.monotonic() + PROBE_EVERY_SECONDS

    def _on_subscribe(self, reason: ReasonCode) -> None:
        if reason.is_failure:
            raise BrokerError("The broker refuses the centre's subscription. Check its ACL.")

    def publish(self, topic: str, payload: bytes, qos: int = 1) -> None:
        self._client.publish(topic, payload, qos)

    def publish_retained(self, topic: str, payload: bytes) -> None:
        self.unanswered.add(self._client.publish(topic, payload, qos=1, retain=True).mid)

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
                break
        self._probe_if_due()

    def _probe_if_due(self) -> None:
        """A probe can wait behind a backlog, or be dropped with it, so it is missed only while the centre is idle."""
        if time.monotonic() >= self._next_probe:
            self._probes_missed += not self.batch
            if self._probes_missed > 2:
                self.passes = False
            self._next_probe = time.monotonic() + PROBE_AGAIN_SECONDS
            self.publish(topics.CENTRE_PROBE, self._probe)

    def acknowledge(self) -> None:
        for message in self.batch:
            self._client.ack(message.mid, message.qos)
        self.batch = []

    def close(self) -> None:
        self._client.disconnect()
