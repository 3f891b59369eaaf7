"""A TCP relay on loopback that stands for a poor link: it counts bytes, and can be cut or stalled."""

import socket
import threading
from contextlib import suppress


class Relay:
    def __init__(self, port):
        self.up = self.down = self.connections = 0
        self._target = port
        self._flowing = threading.Event()
        self._flowing.set()
        self._refusing = False
        self._sockets = []
        self._server = socket.create_server(("127.0.0.1", 0))
        self.port = self._server.getsockname()[1]
        self.url = f"mqtt://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def stall(self):
        """Connections stay open, and nothing passes."""
        self._flowing.clear()

    def cut(self):
        """Drop every connection with whatever it was carrying, and take no new one."""
        self._refusing = True
        while self._sockets:
            _drop(self._sockets.pop())

    def mend(self):
        self._refusing = False
        self._flowing.set()

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._server.accept()
                far = socket.socket()
                if self._refusing or far.connect_ex(("127.0.0.1", self._target)):
                    near.close()
                    far.close()
                    continue
                self.connections += 1
                self._sockets += [near, far]
                for source, sink, way in ((near, far, "up"), (far, near, "down")):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=(source, sink, way), daemon=True).start()

    def _carry(self, source, sink, way):
        with suppress(OSError), source:
            while data := source.recv(65536):
                self._flowing.wait()
                setattr(self, way, getattr(self, way) + len(data))
                sink.sendall(data)
        _drop(sink)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _drop(self._server)
        self._server.close()
        self.cut()
        self._flowing.set()


def _drop(connection):
    with suppress(OSError):
        connection.shutdown(socket.SHUT_RDWR)
