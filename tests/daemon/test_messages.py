"""The sound check and Home Assistant, through a real Mosquitto."""

import json

import jinja2
import numpy as np
import pytest

from station.daemon import sound_check
from station.protocol.sound_check import Levels, Request
from tests.daemon.world import MIDWIFE, RATE
from tests.support.mosquitto import Mosquitto, Subscriber, until


@pytest.fixture
def broker(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture
def link(broker, tmp_path):
    return {"broker": broker.url, "state_dir": tmp_path, "station_id": "pond.1"}


@pytest.mark.parametrize("hours", ["12:00 to 13:00", "21:00 to 22:00"])
def test_a_sound_check_shows_a_played_call_at_any_hour_and_makes_no_record(
    world, toads, broker, link, monkeypatch, hours
):
    def ask(seconds):
        def asked():
            broker.publish("anuran/v1/pond.1/sound-check", Request(seconds).encode())
            return (world.station._sound_check._until > sound_check.time.monotonic()) == bool(seconds)

        return lambda: until(asked)

    def wait():
        until(lambda: any(not levels["seconds_left"] for levels in heard.json("levels")))

    monkeypatch.setattr(sound_check, "REPORT_SECONDS", 0)
    with Subscriber(broker.port) as heard:
        clap, after = np.linspace(-1, 1, RATE // 2), toads if hours < "21" else np.zeros(2 * RATE)
        world.run(ask(120), toads, clap, ask(0), after, wait, link=link, site={"hours": hours, "timezone": "UTC"})
        until(lambda: heard.json("status")[-1]["status"] == "offline")
    levels = [Levels.decode(payload) for topic, payload in heard.messages if topic.endswith("/levels")]
    assert max(one.scores.get(MIDWIFE, 0) for one in levels) > 0.5
    assert [one.peak_db for one in levels if one.clipping] == [0]
    assert levels[0].seconds_left > 100 and levels[-1].seconds_left == 0
    assert {topic.split("/")[-1] for topic, _ in heard.messages} <= {
        *("status", "health", "clock", "deployment", "sound-check", "levels")
    }


@pytest.mark.parametrize("payload", [b"", b"[]", b'{"seconds": 1e9}', b'{"seconds": NaN}', b'{"seconds": "9"}'])
def test_a_malformed_request_is_refused(payload):
    with pytest.raises(ValueError):
        Request.decode(payload)


@pytest.mark.parametrize("send", ["all", "summaries"])
def test_home_assistant_finds_the_station_and_its_last_species_whenever_it_starts(world, toads, broker, link, send):
    retained = {}

    def start_home_assistant():
        with Subscriber(broker.port, "#") as heard:
            until(lambda: any(state["species"] for state in heard.json("state")) and heard.json("config"))
        retained.update(heard.messages)

    tables = {"link": link | {"send": send}, "home_assistant": {"discovery": True}, "site": {"name": "{{ 1 }} pond"}}
    world.run(toads, toads, toads[: 2 * RATE], start_home_assistant, **tables)

    def render(template, topic):
        return jinja2.Template(template, undefined=jinja2.StrictUndefined).render(
            value_json=json.loads(retained[topic])
        )

    discovery = json.loads(retained["homeassistant/device/anuran/pond_1/config"])
    shown = {
        entity["name"]: render(entity["value_template"], discovery["state_topic"])
        for entity in discovery["components"].values()
    }
    (availability,) = discovery["availability"]
    assert render(availability["value_template"], availability["topic"]) == "online"
    assert "expire_after" not in json.dumps(discovery)
    assert (shown["Last species"], shown["Microphone"], shown["Needs a visit"]) == (MIDWIFE, "listening", "OFF")
    assert shown["Last heard"].startswith("2027-04-02T21:16")
    assert (shown[f"{MIDWIFE} calling"], shown["Bufo bufo calling"]) == ("ON", "OFF")
