"""What the centre knows of each station: whether it is there, and whether it needs a visit."""

import time
from dataclasses import dataclass, field, fields
from typing import Any, Literal, Self

from station.link.clock import is_possible
from station.protocol.fields import Fields, timestamp
from station.protocol.health import HEALTH_SECONDS, MAX_CLIPPED_PERCENT, MIN_FREE_MB

OUT_OF_TOUCH_SECONDS = 86_400
CLASH_SECONDS = 3600

_DEAF = ("absent", "stalled", "silent")
_NOT_LISTENING = ("resting", "starting")
_KEPT_JOURNALS = 20

State = Literal["online", "offline", "silent", "replay", "malformed"]


@dataclass
class StationState:
    """`needs` are the microphone's, and outlast a rest. `health_time` is when `health` came.

    `journals` has when each of the last few reported, and `clashed` is when two machines last used this id at once.
    `update_pushed` and `update_report` are the last messages on updates to and from the station, as they came.
    `untimed` records have no time, or one that cannot be right.
    """

    station: str
    status: str | None = None
    last_heard: float | None = None
    health: Fields = field(default_factory=dict)
    health_time: float | None = None
    needs: list[str] = field(default_factory=list)
    clashed: float | None = None
    journals: dict[str, float] = field(default_factory=dict)
    update_pushed: str | None = None
    update_report: str | None = None
    deployment: int | None = None
    untimed: int = 0
    set_aside: int = 0

    @classmethod
    def of(cls, row: Any) -> Self:
        return cls(**{one.name: getattr(row, one.name) for one in fields(cls)})

    def note_status(self, status: Fields, retained: bool, now: float) -> None:
        self.status = status["status"]
        if not retained and self.status == "online":
            self._heard_from(status.get("journal"), now)

    def note_health(self, health: Fields, retained: bool, now: float) -> None:
        """A retained report can be of any age."""
        if not retained:
            self.health_time = now
            self._heard_from(health.get("journal"), now)
        elif health != self.health:
            self.health_time = min(timestamp(health["time"]), now) if health.get("time") else None
            self.last_heard = max(self.last_heard or 0, self.health_time or 0) or None
        self.health = health
        if isinstance(needs := health.get("needs"), list):
            self.needs = [need for need in needs if isinstance(need, str)]
        elif health.get("microphone") in _DEAF:
            self.needs = list(dict.fromkeys([*self.needs, "deaf"]))
        elif health.get("microphone") not in _NOT_LISTENING:
            # Release 0.1 tells only of its last minute.
            clipped = health.get("clipped_percent")
            self.needs = ["clipping"] if isinstance(clipped, int | float) and clipped > MAX_CLIPPED_PERCENT else []

    def _heard_from(self, journal: str | None, now: float) -> None:
        """One machine never goes back to a journal that it has left."""
        self.last_heard = now
        if journal:
            recent = {name: heard for name, heard in self.journals.items() if now - heard < self._clash_seconds}
            if journal in list(recent)[:-1]:
                self.clashed = now
            recent.pop(journal, None)
            self.journals = dict([*recent.items(), (journal, now)][-_KEPT_JOURNALS:])

    def backlog(self, known: int) -> int:
        """Records still to come, given those `known` to the journals. An earlier boot's may not have been heard yet."""
        unsent = self.health.get("backlog", 0)
        return max(known, unsent) if unsent > self.health.get("last_seq", 0) else known

    @property
    def health_seconds(self) -> float:
        """How often the station reports: more than a minute on a metered link."""
        seconds = self.health.get("interval_s")
        return min(max(seconds, HEALTH_SECONDS), 86_400) if isinstance(seconds, int | float) else HEALTH_SECONDS

    @property
    def _clash_seconds(self) -> float:
        return max(CLASH_SECONDS, 3 * self.health_seconds)

    @property
    def clashes(self) -> bool:
        """Until the station has been heard for an hour with no sign of the other."""
        return self.clashed is not None and (self.last_heard or 0) - self.clashed < self._clash_seconds

    @property
    def state(self) -> State:
        if self.status == "offline":
            return "offline"
        if self.status is None and not self.health:
            return "replay" if self.last_heard else "malformed" if self.set_aside else "offline"
        # A broker that restarts forgets the last will of a station that died meanwhile.
        return "online" if time.time() - (self.last_heard or 0) < 3 * self.health_seconds else "silent"

    def all_needs(self) -> list[str]:
        health, unheard = self.health, time.time() - (self.last_heard or 0)
        free = health.get("disk_free_mb")
        checks = {
            "out of touch": self.state in ("offline", "silent")
            and bool(self.status or health)
            and unheard > OUT_OF_TOUCH_SECONDS,
            **dict.fromkeys(self.needs, True),
            "clash": self.clashes and self.state != "replay",
            "clock unset": health.get("clock_set") is False,
            "clock wrong": self._clock_is_wrong(),
            "disk full": isinstance(free, int | float) and free < MIN_FREE_MB,
            "journal fault": bool(health.get("journal_error")),
        }
        return [need for need, found in checks.items() if found] or (["check"] if health.get("problems") else [])

    def _clock_is_wrong(self) -> bool:
        stamp, is_set = self.health.get("time"), self.health.get("clock_set")
        return bool(stamp and is_set and self.health_time and not is_possible(timestamp(stamp), self.health_time))
