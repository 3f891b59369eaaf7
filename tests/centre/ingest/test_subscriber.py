import json
import shutil
import signal
import ssl
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
from sqlalchemy import func, select

from station.centre.database import tables
from station.centre.database.connection import open_database
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from station.protocol.records import from_fields
from tests.link.test_security import PASSWORD, certificates, fleet  # noqa: F401
from tests.support.centre import CentreProcess, messages
from tests.support.mosquitto import Mosquitto, Subscriber, until
from tests.support.records import call, clip, deployment
from tests.support.tallies import bodies

# The real link, with a record every 10 ms in place of a microphone.
STATION = """
import itertools, signal, sys, time
from station.link.sender import Link
from station.link.settings import LinkSettings
from station.protocol.records import from_fields
from tests.support.records import call, clip, deployment

stopping = []
signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
with Link(LinkSettings(**dict(zip(["broker", "station_id", "state_dir", "encoding"], sys.argv[1:])))) as link:
    link.send(from_fields(deployment()))
    print(flush=True)
    for number in itertools.takewhile(lambda _: not stopping, itertools.count()):
        link.send(from_fields((call, clip)[number % 2](number)))
        time.sleep(0.01)
"""
ENCODINGS = {"north": "json", "metered": "compact"}


def count(engine):
    with engine.connect() as connection:
        return connection.scalar(select(func.count()).select_from(tables.records))


def test_killing_the_broker_the_centre_and_the_stations_leaves_the_database_equal_to_the_journals(
    database, tmp_path, request
):
    def start(name):
        command = [sys.executable, "-c", STATION, broker.url, name, tmp_path / name, ENCODINGS[name]]
        process = stack.enter_context(subprocess.Popen(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE))
        stack.callback(process.kill)
        return process

    def records_flow():
        before = count(engine)
        until(lambda: count(engine) > before + 30, 60)

    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(tmp_path))
        stations = {name: start(name) for name in ENCODINGS}
        centre = stack.enter_context(CentreProcess(database, "--broker", broker.url))
        engine = open_database(database)
        stack.callback(engine.dispose)
        records_flow()
        broker.restart()
        records_flow()
        centre.kill()
        time.sleep(0.3)
        broker.restart()  # It had acknowledged what it held for the centre.
        centre.start()
        records_flow()
        for name in ENCODINGS:
            stations[name].kill()
            stations[name].wait()
            stations[name] = start(name)
            stations[name].stdout.readline()
        if database.startswith("postgresql"):
            request.getfixturevalue("postgres").crash()
            request.getfixturevalue("postgres").start()
        records_flow()
        centre.kill()
        for process in stations.values():
            process.send_signal(signal.SIGTERM)
        assert [process.wait(60) for process in stations.values()] == [0, 0]
        broker.restart()  # The tail of every journal is now in no broker, and no later record betrays it.
        journals = [record for name in ENCODINGS for record in read_journal(tmp_path / name)]
        assert count(engine) < len(journals)

        centre.start()
        for name, encoding in ENCODINGS.items():
            settings = LinkSettings(broker=broker.url, station_id=name, state_dir=tmp_path / name, encoding=encoding)
            stack.enter_context(Link(settings)).publish_health({})
        until(lambda: count(engine) >= len(journals), 90)
        with engine.connect() as connection:
            stored = [json.loads(body) for body in connection.scalars(select(tables.records.c.body))]
            tallies = tables.listening, tables.undated_listening
            tallied = sum(connection.scalar(select(func.sum(table.c.clips))) or 0 for table in tallies)
    assert sorted(map(comparable, stored)) == sorted(map(comparable, journals))
    assert tallied == sum(record["type"] == "clip" for record in journals)


def test_a_card_that_was_restored_while_the_centre_was_away_loses_and_doubles_nothing(sqlite, tmp_path):
    def run(boot, starts, done):
        with Link(LinkSettings(broker=broker.url, station_id="pond", state_dir=card)) as link:
            for start in starts:
                link.send(from_fields(call(start, boot=boot)))
            until(lambda: link.publish_health({}) or (not link.figures()["queued"] and done(link.figures())), 60)

    def confirmed(figures):
        return figures["confirmed"] == figures["last_seq"]

    card, engine = tmp_path / "card", open_database(sqlite)
    with Mosquitto(tmp_path) as broker, CentreProcess(sqlite, "--broker", broker.url) as centre:
        run("first", range(5), confirmed)
        shutil.copytree(card, tmp_path / "backup")
        run("second", range(5, 10), confirmed)
        shutil.rmtree(card)
        shutil.copytree(tmp_path / "backup", card)
        centre.kill()
        broker.restart()
        run("third", range(100, 110), lambda figures: not figures["backlog"])
        centre.start()
        run("fourth", [200], lambda _: count(engine) >= 21)
        assert sorted(record["start"] for record in bodies(engine)) == [*range(10), *range(100, 110), 200]
    engine.dispose()


def comparable(record):
    """The compact encoding sends a clip's length, not its place in the run."""
    if record["type"] == "clip" and record["station"] == "metered":
        record = record | {"start": 0.0, "end": record["end"] - record["start"]}
    return json.dumps(record, sort_keys=True)


def test_stored_waits_for_the_commit_and_is_repeated_while_there_is_a_gap(sqlite, tmp_path):
    engine, sent = open_database(sqlite), messages([deployment(), call(1), clip(0), call(12)])
    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker.port, "anuran/v1/pond/stored") as heard,
        CentreProcess(sqlite, "--broker", broker.url) as centre,
    ):
        until(lambda: broker.publish(*sent[0][:2]) or heard.messages)
        with engine.connect() as blocker:
            blocker.exec_driver_sql("BEGIN IMMEDIATE")
            broker.publish("anuran/v1/pond/call", b"x" * 1_000_000)
            for message in sent[1], sent[3]:
                broker.publish(*message[:2])
            time.sleep(1.5)
            assert {stored["last"] for stored in heard.json("stored")} == {1}
        until(lambda: [(s["through"], s["missing"]) for s in heard.json("stored")].count((2, [[3, 3]])) >= 2)
        broker.publish(*sent[2][:2])
        until(lambda: heard.json("stored")[-1]["through"] == 4)
        (pond,) = httpx.get(centre.address + "api/stations", trust_env=False).json()
        assert (pond["records"], pond["set_aside"]) == (4, 1)
    engine.dispose()


def test_a_centre_that_stalls_under_a_flood_catches_up_with_what_the_broker_dropped(sqlite, tmp_path):
    engine = open_database(sqlite)
    with Mosquitto(tmp_path) as broker, CentreProcess(sqlite, "--broker", broker.url) as centre:
        with Link(LinkSettings(broker=broker.url, station_id="pond", state_dir=tmp_path / "state")) as link:
            link.send(from_fields(deployment()))
            until(lambda: link.figures()["confirmed"], 60)
            centre.process.send_signal(signal.SIGSTOP)
            for number in range(3000):
                link.send(from_fields(call(number)))
            until(lambda: link.figures()["last_seq"] > 3000 and not link.figures()["backlog"], 60)
            centre.process.send_signal(signal.SIGCONT)
            # The broker may drop a health message too, while its queue is still full.
            until(lambda: link.publish_health({}) or link.figures()["confirmed"] == 3001, 90)
        assert "being dropped" in broker.log.read_text() and count(engine) == 3001
    engine.dispose()


def test_a_fleet_works_over_tls_with_logins_and_pages_over_https(sqlite, tmp_path, fleet, certificates):  # noqa: F811
    (password := tmp_path / "password").write_text(f"\ufeff{PASSWORD}\r\n")
    authority = certificates / "ca.crt"
    login = "--username", "centre", "--password-file", password, "--ca-file", authority
    https = "--web-cert-file", certificates / "broker.crt", "--web-key-file", certificates / "broker.key"
    with (
        fleet() as broker,
        CentreProcess(sqlite, "--broker", broker.url, *login, *https, "--web-password-file", password) as centre,
    ):
        settings = {"broker": broker.url, "password": PASSWORD, "ca_file": authority, "state_dir": tmp_path / "state"}
        with Link(LinkSettings(station_id="pond", **settings)) as link:
            for number in range(200):
                link.send(from_fields(call(number)))
            until(lambda: link.publish_health({}) or link.figures()["confirmed"] == 200, 90)
        with httpx.Client(verify=ssl.create_default_context(cafile=authority), trust_env=False) as client:
            assert client.get(centre.address + "api/stations").status_code == 401
            assert client.get(centre.address + "api/stations", auth=("", PASSWORD)).json()[0]["records"] == 200
