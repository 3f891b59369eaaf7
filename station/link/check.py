"""Trying the path to the centre as the station would, for `station doctor`."""

import secrets
import time
from contextlib import suppress

from paho.mqtt.client import MQTTv5
from paho.mqtt.reasoncodes import ReasonCode

from station.link.client import BrokerError, Connector
from station.link.delivery.refill import CENTRE_SECONDS
from station.link.settings import LinkSettings
from station.protocol import topics
from station.protocol.receipts import Probe, decode_answer


class NoCentre(BrokerError):
    """The broker takes this station's messages, but no answer came back."""


def check_broker(settings: LinkSettings, timeout: float = 10.0) -> str:
    """Say what works, or raise BrokerError. It uses a client id of its own, and publishes nothing that is kept.

    A broker's consent proves little: Mosquitto grants any subscription, and then withholds what its ACL forbids.
    So the centre must echo a probe.
    """
    probe = Probe(probe=secrets.token_hex(8))
    client = Connector(settings, f"anuran-{settings.station_id}-{probe.probe[:8]}", timeout=timeout).connect()
    stored, check = (topics.topic(settings.station_id, kind) for kind in ("stored", "check"))
    answers: dict[str, ReasonCode] = {}
    heard: list[bytes] = []
    client.on_subscribe = lambda _client, _data, _mid, reasons, _properties: answers.update({stored: reasons[0]})
    client.on_publish = lambda _client, _data, _mid, reason, _properties: answers.update({check: reason})
    client.on_message = lambda _client, _data, message: heard.append(bytes(message.payload))
    client.subscribe(stored)
    client.publish(check, probe.encode(), qos=1)
    deadline = time.monotonic() + timeout
    while len(answers) < 2 and time.monotonic() < deadline and client.loop(0.1) == 0:
        pass
    nobody = any(answer.is_failure or answer.value == 0x10 for answer in answers.values())
    deadline = time.monotonic() + (0 if nobody or len(answers) < 2 else min(timeout, 2 * CENTRE_SECONDS))
    while not (echoed := any(_is_echo(one, probe) for one in heard)) and time.monotonic() < deadline:
        if client.loop(0.1):
            break
    client.disconnect()

    advice = f"Let this station's user write {topics.topic(settings.station_id, '+')} and read {stored}."
    if len(answers) < 2:
        raise BrokerError(f"{settings.broker} accepted the login, but not a test message. {advice}")
    for topic, answer in answers.items():
        if answer.is_failure:
            raise BrokerError(f"{settings.broker} refuses {topic}: {answer}. {advice}")
    version = "5" if client.protocol == MQTTv5 else "3.1.1, under which a refusal cannot be seen"
    tls = "with" if settings.address.tls else "without"
    accepts = f"{settings.broker} accepts station {settings.station_id} {tls} TLS, in MQTT {version}."
    if not echoed:
        raise NoCentre(
            f"{accepts} No centre answered a test message. Check that `station centre` runs, and that the broker's ACL "
            f"lets its user read {check} and this station's user read {stored}."
        )
    return f"{accepts} A centre answered."


def _is_echo(payload: bytes, probe: Probe) -> bool:
    with suppress(ValueError):
        return decode_answer(payload) == probe
    return False
