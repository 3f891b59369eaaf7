"""The centre's alerts: look now and then, and commit each alert together with the note that it has been made."""

import datetime
import json
import logging
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from sqlalchemy import Engine, select
from sqlalchemy.exc import SQLAlchemyError

from station.centre.alerts import nights
from station.centre.alerts.outbox import Alert, Service, enqueue
from station.centre.alerts.visits import SETTLE_SECONDS, VisitWatcher
from station.centre.analysis.findings import read_findings
from station.centre.database.connection import cause_of
from station.centre.database.queries import list_stations
from station.centre.database.tables import alert_states

log = logging.getLogger(__name__)

CHECK_SECONDS = 20
NIGHTS_SECONDS = 300  # Judging every site's nights is the costly part.


class AlertSettings(NamedTuple):
    """`digest` is by this machine's clock, and `pages_url` is where readers of an alert find the pages."""

    urls: tuple[str, ...]
    digest: datetime.time | None
    pages_url: str


class Alerts:
    def __init__(self, engine: Engine, settings: AlertSettings, trouble: Callable[[], str | None]) -> None:
        """`trouble` says why records are not being stored, if they are not. Raises StationError for a bad URL."""
        self._engine, self._digest, self._trouble = engine, settings.digest, trouble
        self._url = f"{settings.pages_url.rstrip('/')}/"
        self._services = [Service(engine, url, number) for number, url in enumerate(dict.fromkeys(settings.urls), 1)]
        self._visits, self._nights_checked = VisitWatcher(self._url), 0.0

    def run(self, stop: threading.Event) -> None:
        threads = [threading.Thread(target=one.run, args=[stop], name="alerts", daemon=True) for one in self._services]
        for thread in threads:
            thread.start()
        failures = 0
        while not stop.is_set():
            try:
                self.check(time.time())
                failures = 0
            except SQLAlchemyError as error:
                failures += 1
                if failures == SETTLE_SECONDS // CHECK_SECONDS:
                    for service in self._services:
                        service.unstored.append(Alert.of("The centre cannot use its database", [cause_of(error)], ""))
                        service.wake.set()
            except Exception:  # Storing records matters more than any alert.
                log.exception("Alerts could not be checked.")
            stop.wait(CHECK_SECONDS)
        # An alert that is just going out should be recorded, but a service that hangs is not waited for.
        deadline = time.monotonic() + 2
        for service, thread in zip(self._services, threads, strict=True):
            service.wake.set()
            thread.join(deadline - time.monotonic())

    def check(self, now: float) -> None:
        local = datetime.datetime.fromtimestamp(now).astimezone()
        with self._engine.connect() as connection:
            stored = {row.subject: row.state for row in connection.execute(select(alert_states))}
            told = {subject: json.loads(state) for subject, state in stored.items()}
            is_morning = self._digest is not None and local.time() >= self._digest
            digest_is_due = is_morning and told.get("digest") != str(local.date())
            stations, sites = list_stations(connection), []
            if digest_is_due or abs(now - self._nights_checked) >= NIGHTS_SECONDS:
                sites, self._nights_checked = read_findings(connection, exact=True), now
        new = self._visits.check(stations, self._trouble(), told, now)
        new += nights.first_nights(sites, told, local.date(), self._url)
        if digest_is_due:
            told["digest"] = str(local.date())
            new.append(nights.digest(sites, stations, local.date() - datetime.timedelta(1), self._url))
        states = {subject: json.dumps(state) for subject, state in told.items()}
        if changed := dict(states.items() - stored.items()):
            with self._engine.begin() as connection:
                connection.execute(alert_states.delete().where(alert_states.c.subject.in_(changed)))
                connection.execute(alert_states.insert(), [{"subject": s, "state": changed[s]} for s in changed])
                enqueue(connection, self._services, new, now)
            for service in self._services:
                service.wake.set()
