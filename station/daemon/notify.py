"""Messages to systemd."""

import os
import socket
from contextlib import suppress


def notify(message: str) -> None:
    """Send READY=1, WATCHDOG=1 or the like, if systemd asked for them. Never waits."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, suppress(OSError):
            sender.sendto(message.encode(), socket.MSG_DONTWAIT, "\0" + address[1:] if address[0] == "@" else address)


class Watchdog:
    """systemd's, which restarts a station that has stopped feeding it."""

    def __init__(self) -> None:
        self._interval = int(os.environ.get("WATCHDOG_USEC", 0)) / 1e6 / 6
        self._due = 0.0

    def feed(self, now: float) -> None:
        if now >= self._due:
            self._due = now + self._interval
            notify("WATCHDOG=1")
