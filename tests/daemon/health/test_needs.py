from datetime import date, timedelta

import numpy as np
import pytest
from scipy import signal

from station.audio.inputs.ring import Block
from station.daemon.health.needs import MIN_READINGS, Needs, band_levels
from tests.daemon.world import RATE

RESTING = {"hours": "12:00 to 13:00", "timezone": "UTC"}


def test_a_dead_microphone_stays_a_need_through_rest_and_restart_until_it_is_heard(world, toads, tmp_path):
    link = {"state_dir": tmp_path}
    world.run(np.zeros(40 * RATE), link=link, site={"hours": "12:00 to 21:17", "timezone": "UTC"})
    assert (world.health["microphone"], world.health["needs"]) == ("resting", ["deaf"])
    world.silent_seconds = 0
    world.run(toads, link=link, site=RESTING)
    assert world.health["needs"] == ["deaf"] and "digital silence" in world.health["problems"][0]
    world.run(np.zeros(RATE // 2), link=link)
    assert world.health["needs"] == ["deaf"]
    world.run(toads, link=link)
    assert world.health["needs"] == world.health["problems"] == []


def test_clipping_stays_a_need_through_a_rest(world, toads, tmp_path):
    link = {"state_dir": tmp_path}
    world.run(np.tile(np.clip(1000 * toads, -1, 1), 7), link=link, saved={"per_night": 0})
    world.run(*[3600, toads[: 2 * RATE]] * 12, link=link, site=RESTING)
    assert world.health["needs"] == ["clipping"] and "Lower the gain" in world.health["problems"][0]


@pytest.mark.parametrize(("clipped_minutes", "clean_hours"), [(1, 1 / 6), (60, 24)])
def test_a_knock_is_soon_forgotten_but_a_clipped_chorus_needs_a_clean_night(clipped_minutes, clean_hours):
    needs, minute = Needs(None), 0
    while minute < clipped_minutes or needs.current:
        needs.count_minute("clipping", minute < clipped_minutes, 1, 60 * minute)
        minute += 1
    assert (minute - clipped_minutes) / 60 == pytest.approx(clean_hours, rel=0.05)


def background(rng):
    return signal.lfilter([1], [1, -0.9], rng.normal(0, 10 ** rng.uniform(-3.3, -2.9), 1024))


NIGHTS = {
    "usual": background,
    "crickets": lambda rng: background(rng) + 0.1 * np.sin(np.arange(1024) * 1.8),
    "hiss": lambda rng: background(rng) + rng.normal(0, 0.05, 1024),
    "wet": lambda rng: signal.lfilter(*signal.butter(2, 1200, fs=RATE), background(rng)),
}


@pytest.mark.parametrize(
    ("nights", "expected"),
    [
        ("usual crickets crickets crickets usual usual", []),
        ("hiss usual hiss", []),
        ("hiss hiss", ["noisy"]),
        pytest.param("wet " * 20, ["dull"], id="wet for weeks"),
        ("wet wet usual", []),
    ],
)
def test_a_microphone_is_judged_against_its_own_past_nights_across_restarts(tmp_path, nights, expected):
    rng, path = np.random.default_rng(0), tmp_path / "needs.json"
    for number, kind in enumerate(["usual"] * 3 + nights.split() + [None]):
        needs = Needs(path)
        needs.follow_night(date(2027, 4, 1) + timedelta(days=number))
        for _ in range(MIN_READINGS if kind else 0):
            needs.add_background("USB", band_levels(Block(NIGHTS[kind](rng), RATE, 0)))
        needs.save(needs.text)
    assert list(needs.current) == expected
    needs.add_background("another microphone", [0, 0, 0])
    assert not needs.current


@pytest.mark.parametrize("content", [b"", b"\0" * 99, b"[]", b'{"version": 1}', b'{"version": 2}'])
def test_a_damaged_file_does_not_stop_the_station(tmp_path, content):
    (tmp_path / "needs.json").write_bytes(content)
    assert Needs(tmp_path / "needs.json").current == {}
