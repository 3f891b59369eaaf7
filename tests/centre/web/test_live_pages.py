import csv
import signal
import threading
from contextlib import contextmanager

import httpx
import numpy as np

from station.audio.inputs.playback import Playback
from station.centre.service import WebSettings, running_centre
from station.daemon.config import load_config
from station.daemon.service import Station
from station.demo import pond
from station.link.settings import BrokerSettings
from tests.support.browser import PHONE
from tests.support.centre import MIDWIFE, CentreProcess, messages
from tests.support.mosquitto import Mosquitto, until
from tests.support.records import call, deployment


@contextmanager
def playing_to_a_station(broker, folder, samples, speed):
    settings = {
        "link": {"broker": broker.url, "station_id": "pond", "state_dir": folder, "send_audio": True},
        "site": {"latitude": 37.0, "longitude": -6.4, "timezone": "Europe/Madrid"},
        "clock": {"trusted": True},
    }
    source = Playback(samples, pond.RATE, speed, block_ms=100, repeat=True)
    station, stop = Station(load_config(None, settings, environment=False), source), threading.Event()
    thread = threading.Thread(target=station.run, args=[stop])
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def history(address):
    table = httpx.get(f"{address}api/export", params={"format": "history", "confirmed_only": True})
    return {row[1]: row[2:] for row in csv.reader(table.text.splitlines())}


def test_a_call_played_to_a_station_is_heard_confirmed_and_in_the_history(browser, sqlite, tmp_path):
    # One note in ten seconds is too little to count without a listen.
    scene = pond.pond()[: 10 * pond.RATE]
    note = 0.2 * pond.midwife_note(1310, np.random.default_rng(0))
    scene[3 * pond.RATE :][: len(note)] += note
    with (
        Mosquitto(tmp_path) as broker,
        running_centre(sqlite, BrokerSettings(broker=broker.url), WebSettings()) as centre,
    ):
        assert centre.subscribed.wait(30)
        browser.open(centre.address + "calls")
        assert not browser.texts("select")
        with playing_to_a_station(broker, tmp_path / "station", scene, speed=4):
            until(lambda: browser.texts("#feed .button") and browser.texts("[name=station] option")[1:] == ["pond"], 90)
            browser.resize(*PHONE)
            browser.open(centre.address + "stations/pond")
            until(lambda: browser.texts("#state .online") and browser.texts("#heard"))
            browser.find("#sound-check button").click()
            until(
                lambda: any(MIDWIFE in row and float(row.split()[-1]) > 0.5 for row in browser.texts(".meters label"))
            )
            assert browser.texts(".meters label")[0].startswith("Level-") and browser.serious_barriers() == []
            browser.find("#sound-check button").click()
            until(lambda: browser.text("#sound-check [role=status]") == "The sound check is over.")
        until(lambda: browser.texts("#state .offline"))
        assert browser.each(":focus", "e.textContent") == ["Start a sound check"]

        assert set(history(centre.address)[MIDWIFE]) == {"NA"}
        browser.find("[href='/review']").click()
        until(lambda: browser.script("return document.querySelector('audio')?.currentTime > 2.2"))
        assert "Is the boxed call a Midwife toad?" in browser.text("#stage h2")
        browser.press("y")
        until(lambda: "to confirmed" in browser.text("#log"))
        assert "1" in history(centre.address)[MIDWIFE]
        assert browser.errors() == []
        browser.open("about:blank")


def test_an_open_page_warns_while_the_broker_is_away_or_the_centre_hangs(browser, sqlite, tmp_path):
    def publish(first, *records):
        for message in messages([record | {"time": "2026-04-02T21:00:00.000Z"} for record in records], first=first):
            broker.publish(message.topic, message.payload)

    with Mosquitto(tmp_path) as broker, CentreProcess(sqlite, "--broker", broker.url) as centre:
        browser.open(centre.address + "calls")
        until(lambda: publish(1, deployment(), call(0)) or browser.texts("#feed tbody tr"))
        browser.script("document.querySelector('#feed a').focus()")
        focused = browser.each(":focus", "e.closest('tr').id")
        broker.kill()
        until(lambda: "No records are being stored" in browser.text("#warning"))
        broker.start()
        until(lambda: browser.text("#warning") == "")
        publish(3, call(9))
        until(lambda: len(browser.texts("#feed tbody tr")) == 2)
        assert browser.each(":focus", "e.closest('tr').id") == focused

        centre.process.send_signal(signal.SIGSTOP)
        until(lambda: "may be out of date" in browser.text("#warning"))
        centre.process.send_signal(signal.SIGCONT)
        until(lambda: browser.text("#warning") == "")
