"""The whole centre, in this process, with real stations' links and a real broker."""

import json
import shutil
import sqlite3
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import pytest
from fastapi import FastAPI
from sqlalchemy import select

from station.centre.database import tables
from station.centre.database.connection import DatabaseRemoved, open_database
from station.centre.ingest import session
from station.centre.service import WebSettings, running_centre, serving
from station.link.check import check_broker
from station.link.sender import Link
from station.link.settings import BrokerSettings, LinkSettings
from station.protocol.excerpts import Excerpt
from station.protocol.records import from_fields
from station.protocol.sound_check import Levels, Request
from tests.centre.ingest.test_excerpts import AUDIO
from tests.link.test_security import PASSWORD, certificates, fleet  # noqa: F401
from tests.support.centre import messages
from tests.support.mosquitto import Mosquitto, Subscriber, until
from tests.support.records import call
from tests.support.tallies import bodies, rows


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as running:
        yield running


@contextmanager
def centre_on(database, broker):
    with running_centre(database, BrokerSettings(broker=broker.url), WebSettings()) as centre:
        until(centre.subscribed.is_set)
        yield centre


def starts(database):
    engine = open_database(str(database), create=False)
    found = sorted(record["start"] for record in bodies(engine) if record["type"] == "call")
    engine.dispose()
    return found


def link_of(broker, folder, **settings):
    return Link(LinkSettings(broker=broker.url, station_id="pond", state_dir=folder / "pond", **settings))


def send_and_confirm(link, numbers):
    for start in numbers:
        link.send(from_fields(call(start)))
    until(lambda: link.publish_health({}) or link.figures()["confirmed"] > max(numbers))


def test_a_centre_under_a_mistyped_name_says_so(sqlite, fleet, certificates, monkeypatch, caplog):  # noqa: F811
    monkeypatch.setattr(session, "PROBE_AGAIN_SECONDS", 0.1)
    with fleet() as broker:
        login = {"broker": broker.url, "password": PASSWORD, "ca_file": certificates / "ca.crt"}
        with running_centre(sqlite, BrokerSettings(username="marsh", **login), WebSettings()) as centre:
            until(lambda: "does not pass on the messages of the user 'marsh'" in caplog.text)
            assert not centre.subscribed.is_set()
            assert "--username" in httpx.get(centre.address, trust_env=False).text
        with running_centre(sqlite, BrokerSettings(username="centre", **login), WebSettings()) as centre:
            until(centre.subscribed.is_set)
            assert "A centre answered" in check_broker(LinkSettings(station_id="pond", **login))


def test_excerpts_are_confirmed_and_a_sound_check_passes_both_ways(sqlite, broker, tmp_path):
    engine, requests = open_database(sqlite), []
    with centre_on(sqlite, broker) as centre, link_of(broker, tmp_path, send_audio=True) as link:
        link.subscribe("anuran/v1/pond/sound-check", lambda message: requests.append(Request.decode(message.payload)))
        for start in range(3):
            assert link.send_excerpt(Excerpt(from_fields(call(start, id=f"call{start}")), 1, 4, AUDIO))
        until(lambda: len(rows(engine, select(tables.sounds))) == 3)
        assert centre.subscriber.request_sound_check("pond", 30) and until(lambda: requests) == [Request(30)]
        link.publish("anuran/v1/pond/levels", Levels(29, "listening", -50).encode())
        assert until(lambda: centre.subscriber.levels("pond")).level_db == -50
        assert bodies(engine) == []
    engine.dispose()


@pytest.mark.parametrize("replaced", [False, True])
def test_a_database_that_is_deleted_confirms_nothing_more_and_is_rescued(sqlite, blank, broker, tmp_path, replaced):
    first, second = messages([call(0), call(1)])
    with Subscriber(broker.port, "anuran/v1/pond/stored") as heard:
        with pytest.raises(DatabaseRemoved, match="rescued"), centre_on(sqlite, broker) as centre:
            broker.publish(*first[:2])
            until(lambda: heard.messages)
            Path(shutil.copy(blank, tmp_path / "backup")).replace(sqlite) if replaced else Path(sqlite).unlink()
            broker.publish(*second[:2])
            until(centre.stopped.is_set)
        assert {receipt["through"] for receipt in heard.json("stored")} == {1}
    (rescued,) = tmp_path.glob("centre-rescued-*.db")
    assert starts(rescued)[0] == 0
    assert starts(sqlite) == [] if replaced else not Path(sqlite).exists()


def test_stations_refill_a_database_that_is_restored_while_it_runs_or_is_lost(sqlite, broker, tmp_path):
    def copy(source, target):
        with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
            old.backup(new)

    with link_of(broker, tmp_path) as link:
        with centre_on(sqlite, broker):
            send_and_confirm(link, range(5))
            copy(sqlite, tmp_path / "backup")
            send_and_confirm(link, range(5, 10))
            copy(tmp_path / "backup", sqlite)
            link.send(from_fields(call(10)))
            until(lambda: starts(sqlite) == list(range(11)))
        with centre_on(str(tmp_path / "new.db"), broker):
            until(lambda: link.publish_health({}) or starts(tmp_path / "new.db") == list(range(11)))


def test_two_stations_under_one_id_are_told_so(sqlite, broker):
    with centre_on(sqlite, broker), Subscriber(broker.port, "anuran/v1/pond/stored") as heard:
        for journal in "one", "other", "one":
            broker.publish("anuran/v1/pond/status", json.dumps({"status": "online", "journal": journal}))
        until(lambda: any(receipt.get("clash") for receipt in heard.json("stored")))


def test_pages_can_be_served_with_no_broker():
    with serving(FastAPI(), WebSettings()) as address:
        assert httpx.get(address + "openapi.json", trust_env=False).status_code == 200
