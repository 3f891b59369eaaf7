import shutil
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from station.daemon.config import Saved
from station.daemon.excerpts.saved import SavedAudio, folder_name
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.records import CallRecord

EVENING = datetime(2027, 4, 2, 21, 30, tzinfo=UTC)
SEASON = [(0, 0.9), (1, 0.8), (2, 0.7), (24, 0.7), (25, 0.6)]
MB = 10**6


def save(folder, offers, **settings):
    """Save 1 MB for each of (hours after EVENING, score)."""
    audio = SavedAudio(folder / "audio", Saved(**settings))
    for hours, score in offers:
        time = format_time(EVENING + timedelta(hours=hours))
        call = CallRecord("Bufo bufo", 0, 1, score, snr_db=12, id="0" * 16, time=time, clock_set=True)
        audio.add(date(2027, 4, 2 + hours // 24), Excerpt(call, 2, 6, bytes(MB)))
    return audio


def kept(folder):
    return sorted((path.parts[-3][-2:], float(path.name.split("_")[1])) for path in folder.glob("audio/*/*/2*"))


@pytest.fixture
def disk(tmp_path, monkeypatch):
    """Has `free` MB when no excerpt is on it."""
    disk = SimpleNamespace(free=10_000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=MB * (disk.free - len(kept(tmp_path)))))
    return disk


def test_under_the_quota_second_bests_go_before_any_nights_best(tmp_path):
    save(tmp_path, [*SEASON, (48, 0.5)], quota_mb=3.5)
    assert kept(tmp_path) == [("02", 0.9), ("03", 0.7), ("04", 0.5)]


def test_nothing_is_deleted_when_that_would_not_free_enough(tmp_path, disk):
    audio = save(tmp_path, SEASON)
    disk.free = 400
    audio.free_space()
    save(tmp_path, [(48, 1.0)])
    assert len(kept(tmp_path)) == len(SEASON)


def test_a_disk_that_fills_slowly_keeps_each_nights_best_and_a_users_files(tmp_path, disk):
    audio = save(tmp_path, SEASON)
    (mine := tmp_path / "audio/2027-04-02/Bufo bufo/checked.wav").touch()
    for disk.free in range(506, 490, -1):
        audio.free_space()
    assert kept(tmp_path) == [("02", 0.9), ("03", 0.7)] and mine.exists()
    disk.free = 600
    save(tmp_path, [(48, 1.0)])
    assert ("04", 1.0) in kept(tmp_path)


def test_a_disk_that_cannot_be_written_is_a_problem(tmp_path):
    (tmp_path / "audio").touch()
    assert "Audio cannot be saved" in save(tmp_path, SEASON).problem


@given(*[st.text("a_/:. é", min_size=1, max_size=4)] * 2)
@example("a/b", "a_b")
@example("a: b", "a_ b")
@example("..", "蛙" * 200)
@example("x" * 199 + "a", "x" * 199 + "b")
def test_each_label_has_a_folder_of_its_own_that_a_file_system_can_hold(one, other):
    assert (folder_name(one) == folder_name(other)) == (one == other)
    assert all(len(name.encode()) < 255 and not set(name) & set("/.\\\0") for name in map(folder_name, (one, other)))


def test_usual_labels_keep_the_folders_of_release_0_1():
    assert list(map(folder_name, ["Bufo bufo", "Bufo bufo: release"])) == ["Bufo bufo", "Bufo bufo_ release"]
