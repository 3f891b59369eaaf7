"""Sending, to real HTTP and SMTP servers on loopback that also refuse and hang."""

import asyncio
import email
import email.policy
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from aiosmtpd.controller import Controller
from sqlalchemy import select

from station.centre.alerts import outbox, service, visits
from station.centre.alerts.service import Alerts, AlertSettings
from station.centre.database.tables import alerts
from station.errors import StationError
from tests.support.centre import notice
from tests.support.mosquitto import free_port, until


class Inbox:
    """`mood` is "accept", "refuse" or "hang"."""

    def __init__(self):
        self.mood, self.tries, self.taken = "accept", 0, []

    def offer(self, title, body):
        mood, self.tries = self.mood, self.tries + 1
        if mood == "hang":
            until(lambda: self.mood != "hang")
        if taken := mood == "accept" and "poison" not in title:
            self.taken.append((title, body))
        return taken


@contextmanager
def http_inbox():
    inbox = Inbox()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            self.send_response(200 if inbox.offer(message["title"], message["message"]) else 503)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        inbox.url = f"json://127.0.0.1:{server.server_port}/s3cret"
        try:
            yield inbox
        finally:
            server.shutdown()


@contextmanager
def smtp_inbox():
    inbox = Inbox()

    class Handler:
        async def handle_DATA(self, _server, _session, envelope):
            message = email.message_from_bytes(envelope.content, policy=email.policy.default)
            body = message.get_body()
            taken = await asyncio.to_thread(
                inbox.offer, message["Subject"], (body.get_content_type(), body.get_content())
            )
            return "250 OK" if taken else "451 Try later"

    server = Controller(Handler(), "127.0.0.1", free_port())
    server.start()
    inbox.url = f"mailto://127.0.0.1:{server.port}?from=centre@example.org&to=ana@example.org"
    try:
        yield inbox
    finally:
        server.stop()


@pytest.fixture(autouse=True)
def hurry(monkeypatch):
    monkeypatch.setattr(service, "CHECK_SECONDS", 0.05)
    monkeypatch.setattr(visits, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(outbox, "RETRY_SECONDS", (0.01, 0.05))
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)


@contextmanager
def running(engine, *inboxes):
    stop = threading.Event()
    watcher = Alerts(engine, AlertSettings(tuple(inbox.url for inbox in inboxes), None, "http://pages"), lambda: None)
    thread = threading.Thread(target=watcher.run, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def fall_ill(ingestor, name, problem="No sound."):
    ingestor.add([notice("health", name, needs=["deaf"], problems=[problem])])


def unsent(engine):
    with engine.connect() as connection:
        return connection.execute(select(alerts).filter_by(sent=None)).all()


@pytest.mark.parametrize("mood", ["refuse", "hang"])
@pytest.mark.parametrize(("failing", "working"), [(http_inbox, smtp_inbox), (smtp_inbox, http_inbox)])
def test_a_failing_service_holds_up_nothing_and_gets_each_alert_once(survey, caplog, failing, working, mood):
    ingestor, engine = survey
    with failing() as bad, working() as good, running(engine, bad, good):
        bad.mood = mood
        fall_ill(ingestor, "pond")
        until(lambda: bad.tries and good.taken)
        fall_ill(ingestor, "marsh")
        until(lambda: len(good.taken) == 2)
        assert not bad.taken and "s3cret" not in repr(unsent(engine))
        bad.mood = "accept"
        until(lambda: not unsent(engine))
    for inbox in bad, good:
        assert sorted(title for title, _ in inbox.taken) == ["marsh needs a visit", "pond needs a visit"]
    assert "s3cret" not in caplog.text


def test_an_alert_outlasts_a_restart_and_goes_only_to_the_service_that_missed_it(survey):
    ingestor, engine = survey
    with http_inbox() as bad, smtp_inbox() as good:
        bad.mood = "refuse"
        fall_ill(ingestor, "pond", "<img src=x>")
        with running(engine, bad, good):
            until(lambda: bad.tries > 1 and good.taken)
        bad.mood = "accept"
        with running(engine, bad, good):
            until(lambda: not unsent(engine))
    assert len(bad.taken) == len(good.taken) == 1
    kind, text = good.taken[0][1]
    assert ("<img src=x>" if kind == "text/plain" else "&lt;img") in text


def test_one_alert_that_a_service_never_takes_does_not_block_the_next(survey):
    ingestor, engine = survey
    with http_inbox() as inbox, running(engine, inbox):
        fall_ill(ingestor, "poison")
        until(lambda: inbox.tries)
        fall_ill(ingestor, "pond")
        assert until(lambda: inbox.taken)[0][0] == "pond needs a visit"


def test_the_centre_can_stop_while_a_service_hangs(survey):
    ingestor, engine = survey
    with http_inbox() as inbox:
        inbox.mood, inbox.url = "hang", f"{inbox.url}?rto=60"
        fall_ill(ingestor, "pond")
        with running(engine, inbox):
            until(lambda: inbox.tries)
            start = time.monotonic()
        assert time.monotonic() - start < 20 and unsent(engine)
        inbox.mood = "refuse"


def test_a_database_that_fails_is_told_of_without_it(survey, monkeypatch):
    monkeypatch.setattr(service, "SETTLE_SECONDS", 0.12)
    with survey[1].begin() as connection:
        connection.exec_driver_sql("DROP TABLE alert_states")
    with http_inbox() as inbox, running(survey[1], inbox):
        assert until(lambda: inbox.taken) == [("The centre cannot use its database", "no such table: alert_states")]


@pytest.mark.parametrize("url", ["", "pigeon://s3cret", "ana:s3cret@example.org"])
def test_a_url_that_apprise_does_not_know_is_refused_without_showing_it(survey, caplog, url):
    with pytest.raises(StationError, match="--notify number 1 is not") as error:
        Alerts(survey[1], AlertSettings((url,), None, ""), lambda: None)
    assert "s3cret" not in str(error.value) + caplog.text
