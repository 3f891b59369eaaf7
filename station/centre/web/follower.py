"""Work that follows reviews without holding them up."""

import logging
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

log = logging.getLogger(__name__)


class Follower:
    """Runs `work` in the background after each `nudge`. Nudges that come during a run share one more run.

    `fault` says why the last run failed, if it did.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self._work = work
        self._thread = ThreadPoolExecutor(1, "after-review")
        self._due = threading.Event()
        self.fault: str | None = None

    def nudge(self) -> None:
        self._due.set()
        self._thread.submit(self._run)

    def _run(self) -> None:
        if not self._due.is_set():
            return
        self._due.clear()
        try:
            self._work()
            self.fault = None
        except Exception as error:  # Such as a table that is open in a spreadsheet. The pages show it.
            self.fault = str(error)
            log.warning("The tables could not follow a review: %s", error)
