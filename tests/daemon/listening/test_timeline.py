import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.audio.inputs.ring import Block
from station.daemon.listening.timeline import Timeline

RATE = 1000
BOOTED = 5000.0


def follow(seconds, block_s=0.01, drift=0.0, lost=(), flagged=True, delay=lambda end: 0.0):
    """Simulate a card, and return the timeline, each block's error of time, and the true times of the cuts.

    Each block holds the true time of its start. `lost` is a list of (from, to) in seconds.
    """
    timeline, errors, cuts = Timeline(), [], []
    size, position, overrun, arrived = round(block_s * RATE), 0, False, 0.0
    for number in range(round(seconds / block_s)):
        start, end = number * block_s * (1 + drift), (number + 1) * block_s * (1 + drift)
        if any(begin <= start + 1e-9 < finish for begin, finish in lost):
            overrun = flagged
            continue
        arrived = max(arrived, BOOTED + end + delay(end))
        for block in timeline.add(Block(np.full(size, start), RATE, arrived, first=not number, overrun=overrun)):
            if block is None:
                position = 0
                continue
            if errors and not position:
                cuts.append(block.samples[0])
            errors.append(timeline.origin + position / RATE - BOOTED - block.samples[0])
            position += size
        overrun = False
    return timeline, np.abs(errors), cuts


@given(st.floats(-0.002, 0.002), st.sampled_from([0.01, 0.1, 0.5]), st.integers(0, 99))
def test_times_follow_a_drifting_card_through_jitter(drift, block_s, seed):
    random = np.random.default_rng(seed)
    timeline, errors, cuts = follow(3000 * block_s, block_s, drift, delay=lambda _: random.exponential(0.003))
    assert errors.max() < 0.02
    assert not cuts and not timeline.lost_seconds


@pytest.mark.parametrize("flagged", [True, False])
@pytest.mark.parametrize("block_s", [0.01, 0.5])
def test_a_gap_is_cut_where_it_happened_and_leaves_later_times_right(flagged, block_s):
    timeline, errors, cuts = follow(30, block_s, lost=[(5, 6.5), (15, 22)], flagged=flagged)
    assert cuts == pytest.approx([6.5, 22])
    assert errors.max() < 0.001
    assert (timeline.overruns, timeline.lost_seconds) == (2, pytest.approx(8.5))


def test_overruns_in_quick_succession_are_each_measured():
    timeline, errors, cuts = follow(10, lost=[(5, 5.02), (5.3, 5.33), (5.4, 5.41)])
    assert cuts == pytest.approx([5.02, 5.33, 5.41])
    assert errors.max() < 0.001
    assert timeline.lost_seconds == pytest.approx(0.06)


def test_blocks_that_were_only_delayed_are_no_gap():
    timeline, errors, cuts = follow(20, delay=lambda end: 8 - end if 5 < end < 8 else 0)
    assert len(errors) == 2000 and errors.max() < 0.005
    assert not cuts and not timeline.lost_seconds


def test_a_backlog_that_follows_an_overrun_is_not_counted_as_lost():
    timeline, errors, _ = follow(20, lost=[(5, 6)], delay=lambda end: 6.5 - end if 6 < end < 6.5 else 0)
    assert timeline.lost_seconds == pytest.approx(1)
    assert errors.max() < 0.001


def test_a_sound_servers_backlog_keeps_its_place_before_the_gap():
    timeline, errors, cuts = follow(
        30, lost=[(15, 20)], flagged=False, delay=lambda end: 20 - end if 5 < end < 20 else 0
    )
    assert cuts == pytest.approx([15], abs=0.11) and timeline.lost_seconds == pytest.approx(5, abs=0.01)
    assert np.count_nonzero(errors > 0.01) <= 11
