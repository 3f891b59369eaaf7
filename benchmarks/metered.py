"""Bytes a night in each mode of the link, counted on the connection to a real Mosquitto.

    python -m benchmarks.metered

The night is made up: 12 hours of clips for six labels, with a call every 2 s for the first four. Health is a real
station's. The link's clock is stepped, so that health and keep-alives come as often as they would. The centre answers
each health message and, unless the link is metered, each clip. The counts are of MQTT, without TCP/IP or TLS.
"""

import tempfile
import threading
import time
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from station.audio.inputs.playback import Playback
from station.daemon.config import load_config
from station.daemon.service import Station
from station.demo.pond import RATE, pond
from station.link.sender import Link
from station.link.settings import LinkSettings
from tests.link.records import call, clip, deployment
from tests.support.minimal_centre import MinimalCentre
from tests.support.mosquitto import Mosquitto
from tests.support.relay import Relay

NIGHT_SECONDS = 12 * 3600
CALLING_SECONDS = 4 * 3600
MODES = [("all", "json"), ("all", "compact"), ("clips", "compact"), ("summaries", "compact")]


def real_health():
    config = load_config(None, {"clock": {"trusted": True}}, environment=False)
    return Station(config, Playback(pond()[: 11 * RATE], RATE, speed=20), quiet=True).run(threading.Event())


def settle(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.0002)


def night(folder, send, encoding, health):
    """Records sent, and bytes up and down."""
    clock = SimpleNamespace(ahead=0.0, sleep=time.sleep)
    clock.monotonic = lambda: time.monotonic() + clock.ahead
    with (
        patch("station.link.sender.time", clock),
        patch("station.link.journal.writer.BATCH_SECONDS", 0),
        patch("station.link.delivery.publisher.DOZE_SECONDS", 0),
        patch("paho.mqtt.client.time_func", clock.monotonic),
        Mosquitto(folder) as broker,
        Relay(broker.port) as relay,
        MinimalCentre(broker.port, every=1e6, keepalive=0) as centre,
        Link(LinkSettings(broker=relay.url, station_id="pond", state_dir=folder, send=send, encoding=encoding)) as link,
    ):
        link.send(deployment())
        answered = 0
        for start in range(0, NIGHT_SECONDS, 10):
            calls = [call(start + second) for second in range(0, 10, 2) if start < CALLING_SECONDS]
            for record in [*calls, clip(start, len(calls))]:
                link.send(record)
            if start % 60 == 0:
                link.publish_health(health)
            settle(lambda: link.figures()["queued"] == 0 and centre.count == link.figures()["last_seq"])
            if send == "all" or centre.healths > answered:
                answered = centre.healths
                centre.answer()
            clock.ahead += 10
        link.close()
        return link.figures()["last_seq"], relay.up, relay.down


def main():
    health = real_health()
    print("send       encoding  records   kB up  kB down")
    for send, encoding in MODES:
        with tempfile.TemporaryDirectory() as folder:
            records, up, down = night(Path(folder), send, encoding, health)
        print(f"{send:10} {encoding:8} {records:8} {up / 1000:7.0f} {down / 1000:8.0f}", flush=True)


if __name__ == "__main__":
    main()
