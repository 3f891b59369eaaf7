"""Excerpts that wait on disk until the centre confirms them, and the daily budget within which they are sent."""

import json
import logging
import math
import shutil
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from station.atomic import atomic_path
from station.link.client import backoff
from station.link.journal.journal import FLOOR_BYTES
from station.link.wire import MAX_BYTES
from station.protocol.excerpts import Excerpt

log = logging.getLogger(__name__)

MAX_WAITING_BYTES = 100_000_000
ANSWER_SECONDS = 10.0
_FIRST_FEW = 3  # So many of a label's excerpts of a night go before any label's later ones.
_NIGHT_PAUSE_SECONDS = 6 * 3600
_DAY_SECONDS = 86_400


class ExcerptStore:
    """A folder with a file for each excerpt, named so that the most wanted sorts first. One thread calls `add`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.added = 0
        self._tonight: Counter[str] = Counter()
        self._last_added = self._night_began = -math.inf

    def add(self, excerpt: Excerpt) -> bool:
        """False if there is no room: sound gives way to records."""
        call, payload = excerpt.call, excerpt.encode()
        now = time.monotonic()
        if now - self._last_added > _NIGHT_PAUSE_SECONDS or now - self._night_began > _DAY_SECONDS:
            self._tonight, self._night_began = Counter(), now
        self._last_added = now
        turn = min(self._tonight[call.label], _FIRST_FEW)
        self._tonight[call.label] += 1
        path = self.folder / f"{turn}-{round(9999 * (1 - call.score)):04}-{call.id}.excerpt"
        try:
            if len(payload) > MAX_BYTES or shutil.disk_usage(self.folder.parent).free < 2 * FLOOR_BYTES:
                return False
            with atomic_path(path) as draft:
                draft.write_bytes(payload)
            room = MAX_WAITING_BYTES
            for waiting in self.waiting():
                with suppress(FileNotFoundError):
                    if (room := room - waiting.stat().st_size) < 0:
                        waiting.unlink()
        except OSError as error:
            log.warning("An excerpt cannot be kept in %s: %s.", self.folder, error.strerror)
            return False
        self.added += 1
        return True

    def waiting(self) -> list[Path]:
        return sorted(self.folder.glob("*.excerpt"))


class ExcerptSender:
    """Offers one excerpt at a time, on the network thread. Each sending counts against the budget, repeats too."""

    def __init__(self, store: ExcerptStore) -> None:
        self._store = store
        self._spent_path = store.folder / "spent.json"
        self._day, self._spent = 0, 0
        with suppress(OSError, ValueError, TypeError):
            self._day, self._spent = map(int, json.loads(self._spent_path.read_bytes()))
        self._offered: Path | None = None
        self._idle_at: tuple | None = None  # Nothing can be sent until one of these values changes.
        self._centre_is_there = False
        self._retry_at, self._retry_delays = 0.0, backoff(ANSWER_SECONDS, 900.0)

    @property
    def idle_seconds(self) -> float:
        waiting = self._retry_at - time.monotonic()
        return waiting if waiting > 0 else math.inf

    @property
    def is_idle(self) -> bool:
        return not self._centre_is_there or (self._idle_at is not None and self._idle_at[-1] == self._store.added)

    def hear_centre(self) -> None:
        """An excerpt that went unanswered is repeated only after a sign of life, or an outage would eat the budget."""
        self._centre_is_there = True

    def confirm(self, call_ids: Iterable[str]) -> None:
        if self._offered and self._offered.stem.split("-", 2)[-1] in call_ids:
            with suppress(OSError):
                self._offered.unlink(missing_ok=True)
                self._offered, self._centre_is_there = None, True
                self._retry_at, self._retry_delays = 0.0, backoff(ANSWER_SECONDS, 900.0)

    def take(self, daily_bytes: float) -> bytes | None:
        day = int(time.time() // _DAY_SECONDS)
        state = day, daily_bytes, self._store.added
        if not self._centre_is_there or time.monotonic() < self._retry_at or state == self._idle_at:
            return None
        if day != self._day:
            self._day, self._spent = day, 0
        for path in self._store.waiting():
            try:
                payload = path.read_bytes()
                Excerpt.decode(payload)
            except (OSError, ValueError):  # The centre could never confirm it.
                with suppress(OSError):
                    path.unlink()
                continue
            if self._spent + len(payload) > daily_bytes:
                break
            self._spent += len(payload)
            with suppress(OSError), atomic_path(self._spent_path, sync=False) as draft:
                draft.write_text(json.dumps([self._day, self._spent]))
            self._offered, self._centre_is_there = path, False
            self._retry_at = time.monotonic() + next(self._retry_delays)
            return payload
        self._idle_at = state
        return None
