"""Listening sockets, bound before any thread starts so that a port in use is one clear message."""

import socket

from station.errors import StationError


def listen(host: str, port: int, purpose: str, advice: str) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (")[0]
        raise StationError(f"Cannot serve {purpose} on {host}:{port}: {cause}. {advice}") from None
    # asyncio sets this only on sockets of its own making. Without it, each answer waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
