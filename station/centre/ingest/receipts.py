"""When to tell a station what is stored: soon after a change, again while there is a gap, seldom if it is metered."""

import math
from collections import Counter
from dataclasses import dataclass
from operator import attrgetter

from station.centre.ingest.ingestor import Committed, Ingestor, Key
from station.protocol import topics
from station.protocol.health import HEALTH_SECONDS
from station.protocol.receipts import ExcerptReceipt

SOONEST_SECONDS = 1.0
# Each receipt wakes a station, and only a replay waits for one.
LIVE_SECONDS = 5.0
JOURNALS_AT_START = 3
FIRST_REPEAT_SECONDS = 2.0
LAST_REPEAT_SECONDS = 600.0


@dataclass
class _Sent:
    sent_at: float = -math.inf
    payload: bytes = b""
    patience: float = FIRST_REPEAT_SECONDS


def excerpt_receipts(committed: Committed) -> list[tuple[str, bytes]]:
    """Topics and payloads to publish at once, since a station sends one excerpt at a time."""
    return [
        (topics.topic(station, "stored"), ExcerptReceipt(excerpts=[call]).encode())
        for station, call in committed.excerpts
    ]


class ReceiptScheduler:
    """For one connection to the broker. Times are monotonic seconds."""

    def __init__(self, ingestor: Ingestor, heard_since: float) -> None:
        """Of the journals heard from since that time of day, each station's newest and any with a gap are due at once.

        The newest goes last, so that it stays retained.
        """
        self._ingestor = ingestor
        self._last: dict[Key, _Sent] = {}
        recent = [ranges for ranges in ingestor.journals.values() if ranges.last_heard > heard_since]
        seen: Counter[str] = Counter()
        due = []
        for ranges in sorted(recent, key=attrgetter("last_heard"), reverse=True):
            seen[ranges.station] += 1
            if seen[ranges.station] <= JOURNALS_AT_START or ranges.missing:
                due.append((ranges.station, ranges.journal))
        self._due = dict.fromkeys(reversed(due), -math.inf)

    def schedule(self, committed: Committed) -> None:
        for key in committed.heard:
            station = self._ingestor.stations[key[0]]
            if key in committed.reported:
                pause = 0.0
            elif self._ingestor.journals[key].missing or station.health.get("journal") != key[1]:
                pause = SOONEST_SECONDS
            else:
                pause = station.health_seconds if station.health_seconds > HEALTH_SECONDS else LIVE_SECONDS
            self._due[key] = min(self._due.get(key, math.inf), self._last.get(key, _Sent()).sent_at + pause)

    def take_due(self, now: float) -> list[tuple[str, bytes]]:
        """Topics and payloads to publish now."""
        return [self._take(key, now) for key in [key for key, due in self._due.items() if due <= now]]

    def _take(self, key: Key, now: float) -> tuple[str, bytes]:
        receipt, last = (
            self._ingestor.journals[key].receipt(self._ingestor.stations[key[0]].clashes),
            self._last.get(key, _Sent()),
        )
        payload = receipt.encode()
        patience = min(2 * last.patience, LAST_REPEAT_SECONDS) if payload == last.payload else FIRST_REPEAT_SECONDS
        self._last[key] = _Sent(now, payload, patience)
        if receipt.missing:
            self._due[key] = now + patience
        else:
            del self._due[key]
        return topics.topic(key[0], "stored"), payload
