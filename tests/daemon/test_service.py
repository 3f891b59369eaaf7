"""The whole station in this process, on a scripted microphone and a simulated clock."""

import json
import threading
import time

import numpy as np
import pytest

from station.audio.inputs.playback import Playback
from station.daemon import notify, service
from station.daemon.config import load_config
from station.daemon.service import Station
from station.link.clock import Corrections
from station.link.journal.reader import read_journal
from tests.daemon.world import MIDWIFE, RATE, elapsed, listened, of


def test_without_a_broker_records_are_printed_with_the_times_of_their_samples(world, toads):
    records = world.run(toads, toads[: 3 * RATE], site={"latitude": 37, "longitude": -6.4, "timezone": "Europe/Madrid"})
    assert [record["type"] for record in records[:2]] == ["clock", "deployment"]
    assert records[1]["latitude"] == 37 and records[1]["labels"] == list(of("clip", records)[0]["scores"])
    assert listened(records) == [(0, 10), (10, 3)]
    calls = of("call", records)
    assert len(calls) > 3 and all(elapsed(call) == pytest.approx(call["start"]) for call in calls)
    assert (world.health["frames"], world.health["dropped_frames"]) == (1300, 0)


def test_long_blocks_give_the_same_records_as_short_ones(world, toads):
    short = world.run(toads, block_ms=10)
    world.now = 1000.0
    long = world.run(toads, block_ms=500)
    assert [elapsed(record) for record in short] == [elapsed(record) for record in long]
    assert [record | {"time": None, "id": None} for record in short] == [
        record | {"time": None, "id": None} for record in long
    ]


def test_lost_sound_is_counted_and_is_in_no_clip(world, toads):
    records = world.run(toads[: 4 * RATE], 30, toads)
    assert listened(records) == [(0, 4), (34, 10)]
    assert of("clip", records)[1]["start"] == pytest.approx(34, abs=0.011)
    assert (world.health["dropped_frames"], world.health["overruns"]) == (3000, 1)


def test_a_dead_microphone_never_appears_as_a_quiet_night(world, toads):
    records = world.run(np.zeros(20 * RATE), toads[: 4 * RATE], np.zeros(40 * RATE), toads, np.zeros(5 * RATE))
    assert listened(records) == [(20, 4), (64, 10)]
    assert world.health["microphone"] == "silent" and "digital silence" in world.health["problems"][0]


def test_a_moment_of_digital_silence_does_not_cut_the_clip(world, toads):
    assert listened(world.run(toads[:RATE], np.zeros(RATE // 2), toads[: RATE // 2])) == [(0, 2)]


@pytest.mark.parametrize("error", [-3 * 86400, 3600])
def test_records_made_before_the_clock_was_set_are_flagged_and_then_corrected(world, toads, tmp_path, error):
    def synchronise():
        world.clock_error = 0
        (tmp_path / "mark").touch()
        while not (tmp_path / "state" / "clock-set").exists():
            time.sleep(0.01)

    world.clock_error = error
    tables = {"clock": {"mark_file": tmp_path / "mark"}, "link": {"state_dir": tmp_path / "state"}}
    printed = world.run(toads, toads[: 5 * RATE], synchronise, toads, **tables)
    assert [(elapsed(clip), clip["clock_set"]) for clip in of("clip", printed)] == [
        (error, False),
        (10, True),
        (20, True),
    ]
    assert listened(read_journal(tmp_path / "state")) == [(0, 10), (10, 10), (20, 5)]


@pytest.mark.parametrize("step", [-7200, 0.5])
def test_a_step_of_a_set_clock_is_recorded_and_costs_no_sound(world, toads, step):
    world.clock_error = -step
    records = world.run(toads, toads[: 5 * RATE], lambda: setattr(world, "clock_error", 0), toads[: 5 * RATE])
    assert [record["step"] for record in of("clock", records)] == [0, step]
    assert listened(map(Corrections(of("clock", records)).apply, records)) == [(0, 10), (10, 10)]
    assert world.health["dropped_frames"] == 0


def test_times_are_utc_whatever_the_systems_time_zone(world, toads, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Pacific/Auckland")
        time.tzset()
        records = world.run(toads[:RATE])
    time.tzset()
    assert of("clip", records)[0]["time"] == "2027-04-02T21:16:40.000Z"


def test_the_station_rests_outside_its_hours_unless_the_clock_is_unset(world, toads, tmp_path):
    site = {"hours": "12:00 to 21:17", "timezone": "UTC"}  # It is 21:16:40.
    assert listened(world.run(toads, toads, toads, site=site)) == [(0, 10), (10, 10)]
    assert world.health["microphone"] == "resting"
    assert listened(world.run(toads, site=site, clock={"mark_file": tmp_path / "mark"})) == [(30, 10)]
    assert "clock is not set" in world.health["problems"][0]


def test_a_site_without_the_species_does_not_report_it(world, toads):
    records = world.run(toads, site={"species": "bufo bufo"})
    assert records[1]["labels"] == list(of("clip", records)[0]["scores"]) == ["Bufo bufo"]
    assert MIDWIFE not in json.dumps(records)


def test_clips_carry_the_air_temperature_and_health_the_rest(world, toads, tmp_path):
    (tmp_path / "temperature").write_text("14250\n")
    (tmp_path / "voltage_now").write_text("11200000\n")
    files = {"temperature_file": tmp_path / "temperature", "battery_file": tmp_path / "voltage_now"}
    loud = np.clip(1000 * toads, -1, 1)
    records = world.run(
        lambda: time.sleep(0.2), loud, sensors=files | {"battery_low_v": 11.8}, link={"state_dir": tmp_path}
    )
    (clip,), health = of("clip", records), world.health
    assert clip["temperature_c"] == health["temperature_c"] == 14.2
    assert health["battery_v"] == 11.2 and "The battery is low." in health["problems"]
    assert health["noise_db"] == clip["noise_db"]
    assert health["clipped_percent"] == pytest.approx(100 * np.mean(np.abs(loud) >= 0.999), rel=0.1)
    assert min(health["cpu_percent"], health["memory_mb"], health["disk_free_mb"]) > 0


def test_a_duty_cycle_listens_for_its_share_even_on_a_clock_that_is_not_set(world, toads, tmp_path):
    site, clock = {"duty_cycle": "20 s in 50 s"}, {"mark_file": tmp_path / "mark"}
    assert listened(world.run(np.tile(toads, 10), site=site, clock=clock)) == [(0, 10), (10, 10), (50, 10), (60, 10)]


def test_the_deployment_gives_the_sites_name_and_the_thresholds_in_force(world, toads):
    records = world.run(toads, site={"name": "Laguna Dulce"}, detect={"thresholds": {MIDWIFE.lower(): 0.9999}})
    assert records[1]["site"] == "Laguna Dulce" and records[1]["thresholds"][MIDWIFE] == 0.9999
    assert set(records[1]["thresholds"]) == set(records[1]["labels"])
    assert MIDWIFE not in of("clip", records)[0]["labels"]


def test_the_watchdog_starves_when_sound_goes_unanalysed_but_not_when_there_is_none(world, toads, monkeypatch):
    fed = []
    monkeypatch.setattr(notify, "notify", lambda message: message == "WATCHDOG=1" and fed.append(world.now - 1000))
    world.run(toads, np.zeros(10 * RATE), lambda: monkeypatch.setattr(service.Listener, "hear", lambda *_: None), toads)
    assert np.diff(fed).max() <= 2 and 19 <= fed[-1] <= 21


def test_samples_can_be_played_through_the_station_faster_than_real_time(toads):
    config = load_config(None, {"clock": {"trusted": True}})
    health = Station(config, Playback(np.tile(toads, 3), RATE, float("inf"), 100), quiet=True).run(threading.Event())
    assert (health["frames"], health["dropped_frames"], health["problems"]) == (3000, 0, [])
