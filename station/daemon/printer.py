"""Records to standard output, for a run without a broker."""

import json
import os
import queue
import sys
import threading
from contextlib import suppress

from station.protocol.fields import Fields

MOST_WAITING = 50_000


class Printer:
    """Prints JSON Lines from a thread of its own, so that a slow reader cannot hold up the detector."""

    def __init__(self) -> None:
        self.dropped = 0
        self.error: OSError | None = None
        self._waiting: queue.Queue[Fields | None] = queue.Queue(MOST_WAITING)
        self._thread = threading.Thread(target=self._print, name="printer", daemon=True)
        self._thread.start()

    def send(self, record: Fields) -> None:
        try:
            self._waiting.put_nowait(record)
        except queue.Full:
            self.dropped += 1

    def close(self, patience: float = 5) -> None:
        with suppress(queue.Full):
            self._waiting.put(None, timeout=patience)
            self._thread.join(patience)

    def _print(self) -> None:
        try:
            while record := self._waiting.get():
                # Not through sys.stdout, whose lock a stuck write would still hold when Python exits.
                line = json.dumps(record).encode() + b"\n"
                while line:
                    line = line[os.write(sys.stdout.fileno(), line) :]
        except OSError as error:
            self.error = error
