"""An MQTT broker inside this process, for a centre whose stations and replays run on the same machine."""

import asyncio
import logging
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter
from amqtt.broker import Broker

from station.centre.sockets import listen

CONFIG = {
    "listeners": {"default": {"type": "external"}},
    "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
}
_MQTT_311 = b"MQTT\x04"
_UNSUPPORTED_VERSION = b"\x20\x02\x00\x01"


@contextmanager
def embedded_broker(port: int) -> Iterator[str]:
    """Serve on loopback, at any free port if `port` is 0, and give the URL."""
    advice = f"To use a broker that is already there, give --broker mqtt://127.0.0.1:{port}; or change --broker-port."
    listener = listen("127.0.0.1", port, "the embedded broker", advice)
    # amqtt logs a traceback for each client that vanishes.
    logging.getLogger("amqtt").setLevel(logging.CRITICAL)
    stop = threading.Event()
    thread = threading.Thread(target=asyncio.run, args=[_serve(listener, stop)], name="broker", daemon=True)
    thread.start()
    try:
        yield f"mqtt://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        stop.set()
        thread.join(5)


async def _serve(listener: socket.socket, stop: threading.Event) -> None:
    broker = Broker(CONFIG)
    await broker.start()
    server = await asyncio.start_server(partial(_welcome, broker), sock=listener)
    while not stop.is_set():
        await asyncio.sleep(0.2)
    server.close()
    await broker.shutdown()


async def _welcome(broker: Broker, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    """amqtt reads an MQTT 5 greeting as one of 3.1.1, and can wait for ever for the rest. Turn it away first."""
    # Cancelling is how a connection ends when the broker stops.
    with suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
        greeting = await reader.readuntil(b"MQ") + await reader.readexactly(3)
        if greeting.endswith(_MQTT_311):
            await broker.external_connected(_Rewound(reader, greeting), StreamWriterAdapter(writer), "default")
        else:
            writer.write(_UNSUPPORTED_VERSION)
    writer.close()


class _Rewound(StreamReaderAdapter):
    """A stream with the bytes that were already read put back."""

    def __init__(self, reader: asyncio.StreamReader, head: bytes) -> None:
        super().__init__(reader)
        self._head = head

    async def read(self, n: int = -1) -> bytes:
        taken, self._head = self._head[:n], self._head[n:]
        return taken + await super().read(n - len(taken))
