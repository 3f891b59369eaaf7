"""Another model or other settings, while the station listens."""

import dataclasses
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import station.daemon
from station.daemon.config import Config
from station.daemon.deployment import Deployment
from station.detect.model import Model
from station.errors import StationError
from tests.daemon.world import MIDWIFE, RATE, elapsed, listened, of
from tests.support.mosquitto import until

OTHER = Path(__file__).parents[1] / "fixtures/release_0_1/bundles/networks"


@pytest.fixture
def switch(world):
    """Makes a step of the world's script, which asks for a change and goes on once the station is ready for it."""
    with ThreadPoolExecutor(1) as pool:

        def step(**changes):
            def ask():
                step.outcome = pool.submit(world.station.switch, world.config.updated(changes))
                until(lambda: world.station._listener.next_deployment or step.outcome.done())

            return ask

        yield step


@pytest.mark.parametrize("block_ms", [20, 750])
def test_a_model_is_swapped_between_clips_without_dropping_a_frame(world, switch, toads, block_ms):
    sound = np.tile(toads, 3)
    change = switch(detect={"model_dir": OTHER}, site={"species": [MIDWIFE]})
    records = world.run(sound[: 3 * RATE], change, sound[3 * RATE :], block_ms=block_ms)
    old, new = Model.load().id, Model.load(OTHER).id
    assert listened(records) == [(0, 10), (10, 10), (20, 10)]
    assert [clip["model"] for clip in of("clip", records)] == [old, new, new]
    assert [(elapsed(one), one["model"]) for one in of("deployment", records)] == [(0, old), (10, new)]
    assert all(call["model"] == (old if call["start"] < 10 else new) for call in of("call", records))
    assert list(of("clip", records)[-1]["scores"]) == [MIDWIFE]
    assert (world.health["frames"], world.health["dropped_frames"], world.health["model"]) == (3000, 0, new)


def test_new_hours_wake_a_resting_station(world, switch, toads):
    site = {"hours": "12:00 to 13:00", "timezone": "UTC"}
    ((start, _),) = listened(world.run(toads, switch(site={"hours": "21:00 to 22:00"}), toads, site=site))
    assert 10 <= start <= 12


@pytest.mark.parametrize("changes", [{"site": {"species": ["Rana pipiens"]}}, {"detect": {"model_dir": "/nowhere"}}])
def test_settings_that_do_not_work_change_nothing(world, switch, toads, changes):
    records = world.run(toads, switch(**changes), toads)
    assert isinstance(switch.outcome.exception(), StationError)
    assert len(of("deployment", records)) == 1 and listened(records) == [(0, 10), (10, 10)]


@pytest.mark.parametrize(("running", "pushed", "taken"), [(0.01, 0.4, True), (0.8, 0.9, True), (0.1, 0.9, False)])
def test_only_a_model_that_is_too_heavy_and_heavier_than_before_is_refused(monkeypatch, running, pushed, taken):
    old, new = (Deployment(Config(), SimpleNamespace(id=load), ()) for load in (running, pushed))
    monkeypatch.setattr(Deployment, "_rehearse", lambda deployment: deployment.model.id)
    with nullcontext() if taken else pytest.raises(StationError, match="too slow"):
        new.check_speed(old)


def test_a_label_that_a_centre_would_refuse_stops_the_station_at_once(monkeypatch):
    model = Model.load()
    labels = ("x" * 300, *model.labels[1:])
    long = dataclasses.replace(model, labels=labels, thresholds=dict.fromkeys(labels, 0.5), false_rates=None)
    monkeypatch.setattr(Model, "load", lambda _: long)
    with pytest.raises(StationError, match="A centre would refuse this model's records: the label"):
        Deployment.load(Config())


def test_a_pushed_model_that_fails_while_listening_gives_way_to_the_one_before(world, toads, tmp_path, monkeypatch):
    reasons, gone_back = [], threading.Event()

    def updates(config):
        return SimpleNamespace(
            current=lambda: config if reasons else config.updated({"detect": {"model_dir": OTHER}}),
            go_back=lambda reason: reasons.append(reason) or gone_back.set() or True,
            start=lambda *_: None,
            fields=dict,
            close=lambda: None,
        )

    def break_model():
        world.station._deployment.model.frame.run = lambda *_: 1 / 0

    def wait():
        assert gone_back.wait(30)
        until(lambda: world.station._listener.next_deployment)

    stand_in = SimpleNamespace(Updates=updates)
    monkeypatch.setitem(sys.modules, "station.daemon.updates", stand_in)
    monkeypatch.setattr(station.daemon, "updates", stand_in, raising=False)
    script = toads, toads[: 2 * RATE], break_model, toads[: RATE // 2], wait, toads
    records = world.run(*script, link={"state_dir": tmp_path}, fleet={"public_key": "key"})
    assert "division by zero" in reasons[0]
    assert listened(records) == [(0, 10), (12.5, 10)] and world.health["dropped_frames"] == 250
    assert [clip["model"] for clip in of("clip", records)] == [Model.load(OTHER).id, Model.load().id]
