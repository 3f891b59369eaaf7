"""Plays the pond to a real station, and tells what comes out at the other end."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory

from paho.mqtt.client import Client, MQTTMessage
from pydantic_core import from_json

from station.audio.inputs.playback import Playback
from station.centre.database import queries
from station.centre.database.connection import open_database
from station.centre.ingest.ingestor import open_ingestor
from station.centre.service import Centre, WebSettings, running_centre
from station.daemon.config import load_config
from station.daemon.service import Station
from station.demo import pond
from station.demo.history import last_spring
from station.errors import StationError
from station.link.client import Connector
from station.link.settings import BrokerSettings
from station.protocol import topics

STATION = "synthetic-pond"
SPEED = 5

Say = Callable[[str], None]


def show(say: Say, port: int, stay: bool) -> None:
    with TemporaryDirectory(prefix="anuran-demo-") as name:
        folder = Path(name)
        database = str(folder / "centre.db")
        if stay:
            with open_ingestor(database) as ingestor:
                ingestor.add_records("simulated-season", *last_spring(datetime.now(UTC).date()))
        with running_centre(database, BrokerSettings(), WebSettings(port=port)) as centre:
            if not centre.subscribed.wait(60):
                raise StationError("The centre could not reach its own broker on 127.0.0.1.")
            say(f"A synthetic pond of {pond.SECONDS} s plays to a station at {SPEED} times real time: 10 s of wind,")
            say(f"then midwife toads ({pond.MIDWIFE}), a natterjack ({pond.NATTERJACK}), and both.\n")
            say(f"The centre's pages: {centre.address}")
            say(f"A subscriber to {centre.broker} receives:\n")
            samples = pond.pond()
            with _subscriber(centre.broker, say):
                _listen(centre, folder, Playback(samples, pond.RATE, SPEED, block_ms=100))
            say(f"\n{_stored(database)}")
            if not stay:
                say("To keep the pages up: station demo --stay, or make demo ARGS=--stay")
                return
            say(f"Listen to the calls, and say what they are: {centre.address}review")
            say(f"The pond plays on, beside a simulated season, at {centre.address} until Ctrl-C.")
            _listen(centre, folder, Playback(samples, pond.RATE, block_ms=100, repeat=True))


def _listen(centre: Centre, folder: Path, source: Playback) -> None:
    settings: dict[str, dict] = {
        "link": {"broker": centre.broker, "station_id": STATION, "state_dir": folder / "station", "send_audio": True},
        "site": {"latitude": 37.0, "longitude": -6.4, "timezone": "Europe/Madrid"},
        "clock": {"trusted": True},
    }
    Station(load_config(None, settings, environment=False), source).run(centre.stopped)


@contextmanager
def _subscriber(broker: str, say: Say) -> Iterator[None]:
    subscribed, ended = threading.Event(), threading.Event()

    def receive(client: Client, userdata: object, message: MQTTMessage) -> None:
        kind = message.topic.rpartition("/")[2]
        record = from_json(message.payload) if kind in ("call", "clip", "health", "status") else {}
        if line := _describe(kind, record):
            with suppress(BrokenPipeError):  # The main thread meets it too, and ends quietly.
                say(f"{message.topic:32} {line}")
        if record.get("status") == "offline":
            ended.set()

    client = Connector(BrokerSettings(broker=broker), "demo-subscriber").connect()
    client.on_message, client.on_subscribe = receive, lambda *_: subscribed.set()
    client.subscribe(topics.topic(STATION, "+"), qos=1)
    client.loop_start()
    try:
        subscribed.wait(30)
        yield
        ended.wait(10)
    finally:
        client.disconnect()
        client.loop_stop()


def _describe(kind: str, record: dict) -> str | None:
    if kind == "call":
        heard = f"{record['label']:20} score {record['score']:.2f}, {record['peak_hz']} Hz"
        return f"{record['start']:5.2f} to {record['end']:5.2f} s  {heard}{', chorus' if record['chorus'] else ''}"
    if kind == "clip":
        return f"{record['start']:5.2f} to {record['end']:5.2f} s  vote: {', '.join(record['labels']) or 'nothing'}"
    if kind == "health" and record["frames"]:
        return f"{record['frames']} frames, {record['dropped_frames']} dropped"
    return record.get("status")


def _stored(database: str) -> str:
    engine, deadline = open_database(database), time.monotonic() + 20
    with engine.connect() as connection:
        while True:
            found = queries.list_stations(connection, STATION)
            if found and found[0].state == "offline" and not found[0].backlog:
                break
            if time.monotonic() > deadline:
                raise StationError("The centre did not receive all of the station's records.")
            time.sleep(0.05)
    engine.dispose()
    return f"The centre has stored all {found[0].records} records."
