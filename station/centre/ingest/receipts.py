"""When to tell a station what is stored: soon after a change, again while there is a gap, seldom if it is metered."""

import math
from dataclasses import dataclass

from station.centre.ingest.ingestor import Committed, Ingestor, Key
from station.protocol import topics

SOONEST_SECONDS = 1.0
FIRST_REPEAT_SECONDS = 2.0
LAST_REPEAT_SECONDS = 600.0


@dataclass
class _Answer:
    sent_at: float = -math.inf
    payload: bytes = b""
    patience: float = FIRST_REPEAT_SECONDS


class ReceiptScheduler:
    """For one connection to the broker. Times are monotonic seconds."""

    def __init__(self, store: Ingestor, heard_since: float) -> None:
        """Every journal heard from since that time of day is due at once, the newest last so that it stays retained."""
        self._store = store
        self._last: dict[Key, _Answer] = {}
        recent = [key for key, ledger in store.ledgers.items() if ledger.last_heard > heard_since]
        self._due = dict.fromkeys(sorted(recent, key=lambda key: store.ledgers[key].last_heard), -math.inf)

    def schedule(self, committed: Committed) -> None:
        for key in committed.heard:
            pause = self._store.stations[key[0]].health_seconds
            if key in committed.reported:
                pause = 0
            elif pause <= 60 or self._store.ledgers[key].missing:
                pause = SOONEST_SECONDS
            self._due[key] = min(self._due.get(key, math.inf), self._last.get(key, _Answer()).sent_at + pause)

    def take_due(self, now: float) -> list[tuple[str, bytes]]:
        """Topics and payloads to publish now."""
        return [self._take(key, now) for key in [key for key, due in self._due.items() if due <= now]]

    def _take(self, key: Key, now: float) -> tuple[str, bytes]:
        stored, last = self._store.ledgers[key].stored(), self._last.get(key, _Answer())
        payload = stored.encode()
        patience = min(2 * last.patience, LAST_REPEAT_SECONDS) if payload == last.payload else FIRST_REPEAT_SECONDS
        self._last[key] = _Answer(now, payload, patience)
        if stored.missing:
            self._due[key] = now + patience
        else:
            del self._due[key]
        return topics.topic(key[0], "stored"), payload
