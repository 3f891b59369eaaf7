"""From `station fleet push`, through the fleet's own Mosquitto, to stations and their reports."""

import hashlib
import json
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from station.daemon import updates as updates_module
from station.daemon.updates import Updates, in_force
from station.detect.model import Model
from station.errors import StationError
from station.fleet.folder import Fleet
from station.fleet.push import Pusher
from station.link.updates.download import Download
from station.protocol.updates import MAX_MODEL_BYTES, ModelArchive, Update, sign
from tests.support.fleet import another_model, card_config, fleet_command, simulated_station
from tests.support.mosquitto import until


class Desk:
    """The technician, and stations that note what they are told to run."""

    def __init__(self, fleet, folder):
        self.fleet, self.folder, self.stack = fleet, folder, ExitStack()
        self.running, self.fault = {}, None

    def config(self, name="pond"):
        return card_config(self.fleet, name, self.folder / name)

    def start(self, name="pond"):
        def switch(config):
            if self.fault:
                raise self.fault
            self.running[name] = config

        return simulated_station(self.stack, self.config(name), switch)

    def push(self, *options, wait=30, status=0):
        return fleet_command("push", self.fleet, "--wait", wait, *options, status=status).output

    def push_model(self, note, *options, **more):
        model = another_model(self.folder / note, note)
        self.push("--model", self.folder / note, *options, **more)
        return model

    def publish(self, payload, topic="anuran/v1/pond/update"):
        with closing(Pusher(Fleet(self.fleet))) as pusher:
            pusher._publish([(topic, payload)])

    def signed(self, number, key=None, station="pond", **more):
        return sign(Update(number=number, station=station, **more), key or Fleet(self.fleet).signing_key)

    def status(self, words):
        def look():
            with closing(Pusher(Fleet(self.fleet))) as pusher:
                return (status := pusher.status("pond")) and words in status.summary and status

        return until(look)

    def model(self, name="pond"):
        return Model.load(self.running[name].detect.model_dir).id


@pytest.fixture
def desk(fleet, broker, tmp_path):
    desk = Desk(fleet, tmp_path)
    with desk.stack:
        yield desk


def test_a_station_that_was_away_gets_all_that_was_pushed_meanwhile_and_keeps_it(desk):
    desk.start()
    assert "pond: Runs update 1." in desk.push("--to", "pond", "--send", "clips")
    model = desk.push_model("new", "--hours", "sunset to sunrise", wait=0)
    said = desk.push("--to", "marsh.2", "--threshold", "natterjack=0,9", "--duty-cycle", "1 in 10", wait=0)
    assert "marsh.2: Update 3 is pending" in said
    desk.start("marsh.2")
    until(lambda: "marsh.2" in desk.running and desk.status("Runs update 2."))
    pond, marsh = desk.running["pond"], desk.running["marsh.2"]
    assert desk.model() == desk.model("marsh.2") == model and pond.site.hours == marsh.site.hours != []
    assert (pond.link.send, marsh.link.send, marsh.detect.thresholds) == ("clips", "all", {"natterjack": 0.9})
    assert in_force(desk.config("marsh.2")) == marsh

    desk.push("--reset", "all", "--to", "pond")
    assert desk.running["pond"] == desk.config().updated({})


def test_bad_updates_are_refused_with_their_reason_and_a_good_one_still_gets_through(desk):
    desk.start()
    first = desk.signed(1, settings={"link.send": "clips"})
    desk.publish(first)
    desk.status("Runs update 1.")
    running, huge = desk.running["pond"], ModelArchive(id="m", sha256="0" * 64, size=MAX_MODEL_BYTES + 1)
    forbidden = ["link.broker", "link.send_audio", "link.state_dir", "fleet.public_key", "detect.model_dir"]
    for message, reason in [
        (Update(number=2, station="pond").model_dump_json().encode(), "It is not signed"),
        (desk.signed(2, settings={"link.send": "clips"}).replace(b"clips", b"all"), "It was altered"),
        (json.dumps({"update": json.loads(desk.signed(2))["update"]}).encode(), "It is not signed"),
        (desk.signed(2, Ed25519PrivateKey.generate()), "another fleet's key"),
        (first, "It is repeated"),
        (desk.signed(2, settings={"site.species": ["x" * 20_000]}), "It is too large"),
        (desk.signed(2, model=huge), "Its model is too large"),
        (desk.signed(2, station="marsh.2"), "It is addressed to marsh.2"),
        *((desk.signed(2, settings={name: "x"}), f"No update may change {name}") for name in forbidden),
        (desk.signed(2, settings={"site.hours": ["now and then"]}), "Update 2 was refused. [site] hours"),
        (desk.signed(1), "It is repeated"),
    ]:
        desk.publish(message)
        status = desk.status(reason)
        assert (status.running, status.pending, desk.running["pond"]) == (1, None, running)
    assert "pond: Runs update 3.\n" in desk.push("--to", "pond", "--send", "summaries")


def test_a_transfer_goes_on_where_it_was_after_a_cut_link_and_a_stopped_station(desk, broker, monkeypatch):
    model = desk.push_model("new", wait=0)
    broker.process.terminate()  # So that it saves what is retained.
    broker.process.wait()
    broker.start()
    fetched, add, limit = [], Download.add, 10

    def add_some(download, message):
        if len(fetched) < limit and message.topic in download._asked:
            fetched.append(message.topic)
            add(download, message)

    monkeypatch.setattr(Download, "add", add_some)
    desk.start()
    until(lambda: len(fetched) == 10)
    limit = 25
    broker.restart()
    assert desk.status("0% of its model has arrived").pending == 1
    until(lambda: len(fetched) == 25)
    desk.stack.close()
    limit = 1000
    desk.start()
    desk.status("Runs update 1.")
    assert desk.model() == model and len(fetched) == len(set(fetched))


def test_a_model_altered_at_the_broker_is_refused_and_can_be_sent_again(desk):
    model = desk.push_model("new", "--to", "pond", wait=0)
    desk.publish(bytes(32_000), Fleet(desk.fleet).register.stations["pond"].update.model.topic(3))
    desk.start()
    desk.status("does not match the signed checksum")
    assert not desk.running
    desk.push("--again", "--to", "pond")
    assert desk.model() == model


def test_a_signed_model_that_is_no_bundle_is_refused(desk):
    desk.start()
    model = ModelArchive(id="m", sha256=hashlib.sha256(b"frog").hexdigest(), size=4)
    desk.publish(b"frog", model.topic(0))
    desk.publish(desk.signed(1, model=model))
    desk.status("not an archive")
    until(lambda: [path.name for path in (desk.folder / "pond/updates").iterdir()] == ["updates.json"])


def test_a_station_goes_back_from_an_update_that_fails_and_does_not_take_it_again(desk):
    updates = desk.start()
    good = desk.push_model("good", "--to", "pond")
    desk.fault = StationError("It is too slow.")
    assert "Runs update 1. Update 2 was refused. It is too slow." in desk.push("--to=pond", "--send=clips", status=1)
    desk.fault = None
    desk.push_model("fickle", "--to", "pond")
    assert updates.go_back("It raised.")
    desk.stack.close()
    desk.running.clear()
    assert Model.load(desk.start().current().detect.model_dir).id == good
    assert desk.status("Update 3 was undone. It raised.").running == 1 and not desk.running


def test_crashes_undo_an_update_but_power_cuts_and_restarts_do_not(desk, monkeypatch):
    desk.start()
    desk.push("--to", "pond", "--send", "clips")
    desk.stack.close()
    for _ in range(5):
        Updates(desk.config()).close()
    for boot in "abcde":
        monkeypatch.setattr(updates_module, "boot_id", lambda boot=boot: boot)
        assert Updates(desk.config()).current().link.send == "clips"
    assert [Updates(desk.config()).current().link.send for _ in range(3)] == ["clips", "clips", "all"]


def test_a_card_that_cannot_be_written_takes_the_update_once_it_can(desk, monkeypatch):
    monkeypatch.setattr(updates_module, "RETRY_SECONDS", 0.05)
    (desk.folder / "pond").mkdir()
    (obstacle := desk.folder / "pond/updates").touch()
    desk.start()
    desk.push("--to", "pond", "--send", "clips", wait=0)
    assert "until the card can be written" in until(lambda: desk.status("Update 1 is pending").refusal)
    obstacle.unlink()
    assert desk.status("Runs update 1.").refusal is None


def test_a_copied_card_does_not_run_the_updates_of_the_station_that_it_was(desk):
    desk.start()
    desk.push("--to", "pond", "--send", "clips")
    assert in_force(card_config(desk.fleet, "marsh.2", desk.folder / "pond")).link.send == "all"


def test_a_push_from_an_old_copy_of_the_folder_builds_on_the_newer_one(desk):
    old = (desk.fleet / "fleet.json").read_bytes()
    desk.push("--send", "clips", wait=0)
    (desk.fleet / "fleet.json").write_bytes(old)
    desk.push("--species", "natterjack", wait=0)
    desk.start()
    assert desk.status("Runs update 2.").settings == {"link.send": "clips", "site.species": ["natterjack"]}


def test_what_a_station_would_refuse_is_not_sent(desk):
    another_model(desk.folder / "broken", "broken", frame=b"no network")
    for options, fault in [
        (["--species", "Bufo buffo"], "Bufo buffo"),
        (["--hours", "20:00 to 23:00"], "need a timezone"),
        (["--threshold", "natterjack=9"], "thresholds"),
        (["--model", desk.folder / "broken"], "damaged"),
        (["--to", "weir", "--send", "all"], "no station weir"),
    ]:
        assert fault in desk.push(*options, status=1)
    with closing(Pusher(Fleet(desk.fleet))) as pusher:
        assert pusher.status("pond") is None


def test_the_technicians_commands_import_no_extra_and_no_sound_library(desk):
    script = "\n".join(
        [
            "import sys",
            "sys.modules.update(dict.fromkeys(['sounddevice', 'sqlalchemy', 'fastapi', 'apprise', 'torch', 'scipy']))",
            "from station.cli import main",
            "for command, *more in ['init'], ['add', 'weir'], ['push', '--send=clips', '--wait=0']:",
            "    main(['fleet', command, sys.argv[1], *more], standalone_mode=False)",
        ]
    )
    done = subprocess.run([sys.executable, "-c", script, desk.fleet], capture_output=True, text=True, check=False)
    assert done.returncode == 0 and "weir: Update 1 is pending" in done.stdout, done.stderr
