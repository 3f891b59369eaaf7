"""A real Mosquitto on loopback, and a subscriber that knows nothing of this project."""

import getpass
import json
import socket
import subprocess
import threading
import time

from paho.mqtt import publish
from paho.mqtt.client import CallbackAPIVersion, Client

from tests.support import program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition, seconds=30):
    """Wait for `condition()` to be true, and return it."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {seconds} s"
        time.sleep(0.02)
    return result


class Mosquitto:
    """Keeps nothing on disk and lets anyone in, unless the lines in `config` say otherwise."""

    def __init__(self, folder, config=""):
        self.port = free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self.process = None
        self.log = folder / f"mosquitto-{self.port}.log"
        self._config = folder / f"mosquitto-{self.port}.conf"
        anonymous = "" if "allow_anonymous" in config else "allow_anonymous true"
        self._config.write_text(
            f"user {getpass.getuser()}\nlistener {self.port} 127.0.0.1\nset_tcp_nodelay true\n{anonymous}\n{config}\n"
        )

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen([program("mosquitto"), "-c", self._config], stdout=log, stderr=log)
        until(self._listening)
        return self

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.kill()
        self.start()

    def publish(self, topic, payload, retain=False):
        publish.single(topic, payload, qos=1, retain=retain, hostname="127.0.0.1", port=self.port)

    def _listening(self):
        assert self.process.poll() is None, self.log.read_text()
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()


class Subscriber:
    """Collects `messages` as (topic, payload), and subscribes again when the broker comes back."""

    def __init__(self, port, topic="anuran/#", login=None, keepalive=60):
        self.messages = []
        self.subscribed = threading.Event()
        self.client = Client(CallbackAPIVersion.VERSION2)
        if login:
            self.client.username_pw_set(*login)
        self.client.on_connect = lambda client, *_: client.subscribe(topic, qos=1)
        self.client.on_subscribe = lambda *_: self.subscribed.set()
        self.client.on_disconnect = lambda *_: self.subscribed.clear()
        self.client.on_message = lambda _client, _data, message: self.receive(message.topic, message.payload)
        self.client.reconnect_delay_set(0.05, 0.2)
        self.client.connect("127.0.0.1", port, keepalive)
        self.client.loop_start()
        until(self.subscribed.is_set)

    def receive(self, topic, payload):
        self.messages.append((topic, payload))

    def json(self, kind):
        """The objects received so far on topics whose last level is `kind`."""
        return [json.loads(payload) for topic, payload in list(self.messages) if topic.endswith(f"/{kind}")]

    wait = staticmethod(until)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()
