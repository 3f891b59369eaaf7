import ctypes
import time
from types import SimpleNamespace

import pytest

from station.daemon import clock
from station.daemon.clock import Clock, clock_setter, kernel_is_synchronised

NTPSEC_STARTING = [(16 + 500 * seconds, False) for seconds in (0, 1, 30_000)]


@pytest.fixture
def unsynchronised(monkeypatch, tmp_path):
    monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: False)
    monkeypatch.setattr(clock, "CLOCK_CHIPS", tmp_path)


def test_a_plausible_date_alone_is_not_a_set_clock(unsynchronised, tmp_path):
    assert not Clock(tmp_path / "mark").is_set
    assert Clock(tmp_path / "mark", trusted=True).is_set


@pytest.mark.parametrize(
    ("most_error_us", "expected"), [(16_000_000, False), (50_000, True), (0, True), *NTPSEC_STARTING]
)
def test_chrony_ntpd_and_gps_count_through_the_kernels_error_bound(monkeypatch, most_error_us, expected):
    def adjtimex(timex):
        assert not any(timex), "this would set the clock"
        timex[3] = most_error_us
        return 0

    monkeypatch.setattr(ctypes, "CDLL", lambda _: SimpleNamespace(adjtimex=adjtimex))
    assert kernel_is_synchronised() is expected


@pytest.mark.parametrize(("behind", "counts"), [(0, True), (3600, False), (time.time() - 60, False)], ids=[0, 1, 2])
def test_a_clock_chip_counts_only_if_the_system_agrees_with_it(unsynchronised, tmp_path, behind, counts):
    (tmp_path / "rtc0").mkdir()
    (tmp_path / "rtc0" / "since_epoch").write_text(f"{time.time() - behind:.0f}\n")
    assert bool(clock_setter(tmp_path / "mark")) is counts


def test_a_clock_stays_set_for_the_boot_but_not_for_the_next(unsynchronised, tmp_path, monkeypatch):
    mark, memory = tmp_path / "mark", tmp_path / "state" / "clock-set"
    mark.touch()
    assert Clock(mark, memory=memory).is_set
    mark.unlink()
    assert Clock(mark, memory=memory).is_set
    monkeypatch.setattr(clock, "boot_id", lambda: "0badb007")
    assert not Clock(mark, memory=memory).is_set
