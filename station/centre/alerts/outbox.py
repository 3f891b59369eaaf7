"""Alerts on their way out. Each waits in the database, once for each service, until that service has taken it."""

import hashlib
import logging
import re
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from apprise import Apprise, AppriseAsset, NotifyFormat
from sqlalchemy import Connection, Engine, select
from sqlalchemy.exc import SQLAlchemyError

from station.centre.database.tables import alerts
from station.errors import StationError
from station.link.client import backoff

log = logging.getLogger(__name__)

KEEP_SECONDS = 7 * 86_400
MAX_LINES = 20
RETRY_SECONDS = (2.0, 240.0)
# After this many failures in a row the fault may be in the oldest alert, so the others get their turn.
FAILURES_IN_ORDER = 8


class Alert(NamedTuple):
    title: str
    body: str

    @classmethod
    def of(cls, title: str, lines: list[str], link: str) -> "Alert":
        more = [f"And {len(lines) - MAX_LINES:,} more."] * (len(lines) > MAX_LINES)
        return cls(_plain(title), "\n".join([*map(_plain, lines[:MAX_LINES]), *more, link]).strip())


def _plain(line: str) -> str:
    """Stations and users write some of these words, which must start no new line and call no chat room."""
    text = "".join(letter if letter.isprintable() else " " for letter in line[:1000])
    return re.sub(r"(@|<!|<@)(?=everyone|here|channel|all\b|&?\d+>)", r"\1 ", text)


class Service:
    """One of Apprise's URLs, served by a thread of its own so that one that hangs holds up nothing else."""

    def __init__(self, engine: Engine, url: str, number: int) -> None:
        self._engine, self._number = engine, number
        self._apprise = Apprise(asset=AppriseAsset(app_id="Anuran", app_desc="Anuran centre", async_mode=False))
        # Neither messages nor the database get the URL, which usually holds a secret.
        apprise_log = logging.getLogger("apprise")
        apprise_log.disabled = True
        self._apprise.add(url)
        apprise_log.disabled = False
        if len(self._apprise) != 1:
            raise StationError(
                f"--notify number {number} is not one URL that Apprise knows, such as ntfys://HOST/TOPIC or "
                "mailtos://USER:PASSWORD@HOST. Apprise's documentation lists them."
            )
        self.id = hashlib.sha256(url.encode()).hexdigest()[:16]
        self.wake = threading.Event()
        self.unstored: deque[Alert] = deque()
        """For an alert about the database itself."""
        self._unrecorded: set[int] = set()

    def run(self, stop: threading.Event) -> None:
        failures, delays = 0, backoff(*RETRY_SECONDS)
        while not stop.is_set():
            self.wake.clear()
            done = False
            with suppress(SQLAlchemyError):
                done = self._send_waiting(stop, in_order=failures < FAILURES_IN_ORDER)
            if done:
                failures, delays = 0, backoff(*RETRY_SECONDS)
                self.wake.wait()
            else:
                if not failures:
                    log.warning("An alert could not be sent to --notify number %d. Trying again.", self._number)
                failures += 1
                stop.wait(next(delays))

    def _send_waiting(self, stop: threading.Event, in_order: bool) -> bool:
        while self.unstored and self._send(self.unstored[0]):
            self.unstored.popleft()
        waiting = select(*alerts.c["id", "title", "body"]).filter_by(service=self.id, sent=None).order_by("id")
        with self._engine.connect() as connection:
            rows = connection.execute(waiting).all()
        done = not self.unstored
        for row in rows:
            if stop.is_set() or (in_order and not done):
                break
            if row.id in self._unrecorded or self._send(Alert(row.title, row.body)):
                self._unrecorded.add(row.id)
                with self._engine.begin() as connection:
                    connection.execute(alerts.update().filter_by(id=row.id).values(sent=time.time()))
                self._unrecorded.remove(row.id)
            else:
                done = False
        return done

    def _send(self, alert: Alert) -> bool:
        return bool(self._apprise.notify(alert.body, alert.title, body_format=NotifyFormat.TEXT))


def enqueue(connection: Connection, services: Iterable[Service], new: list[Alert], now: float) -> None:
    if rows := [{"service": service.id, "created": now, **alert._asdict()} for alert in new for service in services]:
        connection.execute(alerts.insert(), rows)
        connection.execute(alerts.delete().where(alerts.c.created < now - KEEP_SECONDS))
