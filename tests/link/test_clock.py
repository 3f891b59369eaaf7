from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.link import clock
from station.link.clock import Corrections
from station.protocol.fields import format_time
from station.protocol.records import as_fields

TRUE = 1_806_700_000.0
DAY = 86_400


def clock_record(*given):
    return as_fields(clock.clock_record(*given))


def stamped(mono, offset, clock_set=True, boot="b"):
    time = format_time(datetime.fromtimestamp(mono + offset, UTC))
    return {"type": "call", "time": time, "boot": boot, "mono": mono, "clock_set": clock_set}


def test_records_from_before_the_clock_was_set_get_their_true_time():
    clocks = Corrections([clock_record("b", 5, TRUE - 9 * DAY, False), clock_record("b", 600, TRUE, True)])
    early = stamped(60, TRUE - 9 * DAY, clock_set=False)
    assert clocks.apply(early) == stamped(60, TRUE) | {"recorded_time": early["time"]}
    assert clocks.apply(stamped(700, TRUE)) == stamped(700, TRUE)


def test_a_boot_whose_clock_was_never_set_stays_flagged():
    clocks = Corrections([clock_record("b", 5, TRUE - DAY, False), clock_record("later", 600, TRUE, True)])
    record = stamped(60, TRUE - DAY, clock_set=False)
    assert clocks.apply(record) is record


@given(st.lists(st.integers(-(10**7), 10**7), min_size=1, max_size=5), st.randoms())
def test_after_steps_in_either_direction_every_record_follows_the_last_reading(errors, chance):
    offsets = [TRUE + error for error in [*errors, 0]]
    clocks = [clock_record("b", 100 * index, offset, True) for index, offset in enumerate(offsets)]
    chance.shuffle(clocks)
    for index, offset in enumerate(offsets):
        mono = 100 * index + 50
        assert Corrections(clocks).apply(stamped(mono, offset))["time"] == stamped(mono, TRUE)["time"]


def test_a_season_of_daily_drift_does_not_move_the_first_night():
    clocks = Corrections([clock_record("b", day * DAY, TRUE + 2 * day, True) for day in range(100)])
    assert clocks.apply(stamped(3600, TRUE)) == stamped(3600, TRUE)


def test_drift_is_still_drift_just_after_a_restart():
    readings = [(0, TRUE), (60 * DAY, TRUE), (60 * DAY + 30, TRUE + 100)]
    clocks = Corrections([clock_record("b", mono, offset, True) for mono, offset in readings])
    assert clocks.apply(stamped(3600, TRUE)) == stamped(3600, TRUE)


def test_a_record_that_overtakes_its_clock_record_is_left_alone():
    record = stamped(700, TRUE + 3600)
    assert Corrections([clock_record("b", 5, TRUE, True)]).apply(record) is record


def arrived(mono, offset, delay=1):
    """A reading of a set clock that reached a centre, whose own clock is right, so many seconds later."""
    return clock_record("b", mono, offset, True) | {"received": TRUE + mono + delay}


@pytest.mark.parametrize("error", [-1024 * 7 * DAY, 3653 * DAY, -DAY, DAY, -3600, 3600])
@pytest.mark.parametrize("steps_back_again", [False, True])
def test_a_correct_clock_that_steps_wrong_moves_no_record_and_the_later_ones_are_mended(error, steps_back_again):
    clocks = Corrections([arrived(5, TRUE), arrived(600, TRUE + error), *[arrived(900, TRUE)] * steps_back_again])
    assert clocks.apply(stamped(60, TRUE)) == stamped(60, TRUE)
    assert clocks.apply(stamped(700, TRUE + error))["time"] == stamped(700, TRUE)["time"]


@pytest.mark.parametrize("error", [-1024 * 7 * DAY, 3653 * DAY, -DAY, DAY])
def test_a_wrong_clock_that_steps_right_moves_the_earlier_records(error):
    clocks = Corrections([arrived(5, TRUE + error), arrived(600, TRUE)])
    assert clocks.apply(stamped(60, TRUE + error))["time"] == stamped(60, TRUE)["time"]


@pytest.mark.parametrize("error", [-1024 * 7 * DAY, 3653 * DAY])
def test_an_impossible_step_is_not_believed_on_a_card_or_in_a_late_backlog_either(error):
    late = [arrived(5, TRUE, 30 * DAY), arrived(600, TRUE + error, 30 * DAY)]
    for readings in (late, [clock_record("b", 5, TRUE, True), clock_record("b", 600, TRUE + error, True)]):
        assert Corrections(readings, now=TRUE + 30 * DAY).apply(stamped(60, TRUE)) == stamped(60, TRUE)


@pytest.mark.parametrize("error", [-1024 * 7 * DAY, 3653 * DAY, 2 * DAY])
def test_a_time_that_cannot_be_right_and_cannot_be_mended_is_flagged(error):
    record = stamped(60, TRUE + error)
    for clocks in ([], [arrived(5, TRUE + error)]):
        assert Corrections(clocks).apply(record, now=TRUE + 61) == record | {"clock_set": False}
