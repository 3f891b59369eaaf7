"""Slow work, kept off the detector's thread."""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress


class Worker:
    """Runs tasks in order on a thread of its own. While it is stalled and its queue is full, tasks are dropped."""

    def __init__(self, name: str, max_queued: int) -> None:
        self.dropped = 0
        self.error: OSError | None = None  # of the latest task
        self._tasks: queue.Queue[Callable[[], object] | None] = queue.Queue(max_queued)
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, task: Callable[[], object]) -> None:
        try:
            self._tasks.put_nowait(task)
        except queue.Full:
            self.dropped += 1

    def close(self, patience: float = 5) -> None:
        with suppress(queue.Full):
            self._tasks.put(None, timeout=patience)
            self._thread.join(patience)

    def _work(self) -> None:
        while task := self._tasks.get():
            try:
                task()
                self.error = None
            except OSError as error:
                self.error = error
