"""Trying the broker as the station would, for `station doctor`."""

import secrets
import time

from paho.mqtt.client import MQTTv5
from paho.mqtt.reasoncodes import ReasonCode

from station.link.client import BrokerError, Connector
from station.link.settings import LinkSettings
from station.protocol import topics


def check_broker(settings: LinkSettings, timeout: float = 10.0) -> str:
    """Say what works, or raise BrokerError. It uses a client id of its own, and publishes nothing that is kept."""
    client_id = f"anuran-{settings.station_id}-{secrets.token_hex(4)}"
    client = Connector(settings, client_id, timeout=timeout).connect()
    stored, check = (topics.topic(settings.station_id, kind) for kind in ("stored", "check"))
    answers: dict[str, ReasonCode] = {}
    centre = []
    client.on_subscribe = lambda _client, _data, _mid, reasons, _properties: answers.update({stored: reasons[0]})
    client.on_publish = lambda _client, _data, _mid, reason, _properties: answers.update({check: reason})
    client.on_message = lambda _client, _data, message: centre.append(message)
    client.subscribe(stored)
    client.publish(check, b"{}", qos=1)
    deadline = time.monotonic() + timeout
    while len(answers) < 2 and time.monotonic() < deadline and client.loop(0.5) == 0:
        pass
    client.disconnect()

    advice = f"Let this station's user write {topics.topic(settings.station_id, '+')} and read {stored}."
    if len(answers) < 2:
        raise BrokerError(f"{settings.broker} accepted the login, but not a test message. {advice}")
    for topic, answer in answers.items():
        if answer.is_failure:
            raise BrokerError(f"{settings.broker} refuses {topic}: {answer}. {advice}")
    version = "5" if client.protocol == MQTTv5 else "3.1.1, under which a refusal cannot be seen"
    return (
        f"{settings.broker} accepts station {settings.station_id} "
        f"{'with' if settings.address.tls else 'without'} TLS, in MQTT {version}. "
        f"{'A' if centre else 'No'} centre has confirmed records there."
    )
