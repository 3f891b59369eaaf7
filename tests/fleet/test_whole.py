"""A whole station and a whole centre, on the broker, card and options that `station fleet` wrote."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx

from station.audio.inputs.playback import Playback
from station.daemon.service import Station
from station.fleet.folder import Fleet
from station.fleet.push import Pusher
from station.fleet.server import centre_options
from tests.support.centre import CentreProcess
from tests.support.fleet import another_model, card_config, fleet_command
from tests.support.mosquitto import until
from tests.support.recordings import tone


def test_the_centre_shows_what_is_pending_what_runs_and_what_was_refused_while_the_station_listens_on(
    fleet, broker, tmp_path
):
    model, stop = another_model(tmp_path / "model", "pushed"), threading.Event()
    station = Station(card_config(fleet, "pond", tmp_path / "state"), Playback(tone(), 16000, 10, 500, repeat=True))
    options = centre_options(Fleet(fleet), fleet / "server")
    with CentreProcess(tmp_path / "centre.db", *options) as centre, ThreadPoolExecutor() as threads:

        def shown(words):
            found = until(
                lambda: (page := httpx.get(f"{centre.address}api/stations/pond")) and words in page.text and page
            )
            return found.json()

        fleet_command("push", fleet, "--model", tmp_path / "model", "--wait", 0)
        assert shown("is pending")["update"]["pending"] == 1
        listening = threads.submit(station.run, stop)
        try:
            shown("Runs update 1.")
            shown(f'"model":"{model}"')
            with closing(Pusher(Fleet(fleet))) as pusher:
                pusher._publish([("anuran/v1/pond/update", b'{"number": 2}')])
            records = shown("An update was refused. It is not signed.")["records"]
            until(lambda: shown("Runs update 1.")["records"] > records)
        finally:
            stop.set()
        assert (listening.result()["model"], listening.result()["dropped_frames"]) == (model, 0)
