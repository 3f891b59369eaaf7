"""Telling the centre, systemd, Home Assistant and the log how the station is doing."""

import logging
import math
from collections.abc import Callable

from station.daemon.health.monitor import HealthMonitor
from station.daemon.home_assistant import HomeAssistant
from station.daemon.notify import notify
from station.daemon.worker import Worker
from station.link.sender import Link
from station.protocol.fields import Fields
from station.protocol.health import HEALTH_SECONDS

log = logging.getLogger(__name__)

LOOK_SECONDS = 10


class Reporter:
    """Publishes health each minute, and when the microphone's state, a problem or what the station runs changes.

    `summarise` gives those fields. The figures cost more, and are gathered only to be sent.
    """

    def __init__(
        self,
        monitor: HealthMonitor,
        summarise: Callable[[], Fields],
        link: Link | None,
        home_assistant: HomeAssistant | None,
        disk: Worker | None,
    ) -> None:
        self._monitor, self._summarise, self._link = monitor, summarise, link
        self._home_assistant, self._disk = home_assistant, disk
        self._worker = Worker("health", 8)
        self._state, self._next_look = "starting", -math.inf
        self._minute_ends: float | None = None
        self._reported: Fields = {"microphone": "starting", "problems": []}
        self._kept_needs = monitor.needs.text

    def tick(self, state: str, now: float) -> None:
        """For the detector's thread, each second. It wakes this one's only when there may be something to say."""
        self._minute_ends = self._minute_ends or now + HEALTH_SECONDS
        if state != self._state or now >= min(self._next_look, self._minute_ends):
            if minute_ended := now >= self._minute_ends:
                self._minute_ends = now + HEALTH_SECONDS
            self._state, self._next_look = state, now + LOOK_SECONDS
            self._worker.submit(lambda: self._report(minute_ended))

    def close(self) -> None:
        self._worker.submit(lambda: self._report(last=True))
        self._worker.close()

    def _report(self, minute_ended: bool = False, last: bool = False) -> None:
        self._monitor.look(minute_ended)
        needs = self._monitor.needs
        if self._disk and (text := needs.text) != self._kept_needs:
            self._kept_needs = text
            self._disk.submit(lambda: needs.save(text))
        health, before = self._summarise(), self._reported
        self._reported = health
        # The first health waits until the microphone has shown its state.
        changed = health != before and (health["microphone"] != "starting" or bool(health["problems"]))
        if self._link and (minute_ended or changed or last):
            self._link.publish_health(self._monitor.fields() | health)
        if self._home_assistant:
            self._home_assistant.report(self._monitor.fields() | health)
        if changed:
            state = health["microphone"]
            notify(f"STATUS={state}. {' '.join(health['problems'])}".strip())
            if state != before["microphone"] and state in ("listening", "resting"):
                log.info(f'Listening to "{health["device"]}".' if state == "listening" else "Resting.")
        for problem in health["problems"]:
            if problem not in before["problems"]:
                log.warning("%s", problem)
