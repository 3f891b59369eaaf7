from datetime import UTC, datetime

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
