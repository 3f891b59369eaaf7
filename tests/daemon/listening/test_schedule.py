from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.daemon.config import Site
from station.daemon.listening.schedule import parse_duty_cycle, parse_hours

MADRID = {"latitude": 40.4168, "longitude": -3.7038, "timezone": "Europe/Madrid"}
TROMSO = {"latitude": 69.65, "longitude": 18.96, "timezone": "Europe/Oslo"}


def listening(hours, start, site=MADRID, days=1):
    """Whether the station listens in each minute from `start`, a UTC time."""
    schedule, first = Site(hours=hours, **site).schedule, datetime.fromisoformat(start).replace(tzinfo=UTC)
    minutes = [first + timedelta(minutes=minute) for minute in range(days * 1440)]
    return {minute: schedule.listens(minute) for minute in minutes}


def switches(*arguments, **options):
    return [
        f"{time:%H:%M}" for (_, was), (time, now) in pairwise(listening(*arguments, **options).items()) if now != was
    ]


def test_hours_by_the_clock_cross_midnight_and_follow_summer_time():
    assert switches(["22:00 to 04:00"], "2027-03-27T12:00", days=2) == ["21:00", "02:00", "20:00", "02:00"]


def test_hours_by_the_sun_start_and_end_at_its_setting_and_rising():
    # In Madrid at midsummer the sun sets at 21:49 and rises at 06:45, two hours ahead of UTC.
    start, end = switches(["sunset-0:30 to sunrise+1h"], "2027-06-21T12:00")
    assert "19:17" <= start <= "19:21" and "05:43" <= end <= "05:47"


def test_several_spans_add_up():
    assert switches("12:00 to 13:00, 20:00 to 24:00", "2027-01-10T00:00") == ["11:00", "12:00", "19:00", "23:00"]


@pytest.mark.parametrize("hours", ["sunset to 21:00", "sunset+5h to sunrise-5h"])
def test_a_span_that_the_sun_has_overtaken_is_empty_rather_than_a_day_long(hours):
    assert not any(listening([hours], "2027-06-21T12:00").values())


@pytest.mark.parametrize("day", ["2027-06-21", "2027-12-21"])
@pytest.mark.parametrize("hours", ["sunset to sunrise", "sunset to sunset+3h", "22:00 to sunrise"])
def test_the_midnight_sun_and_the_polar_night_are_listened_to(day, hours):
    assert all(listening([hours], day, TROMSO).values())


@given(st.floats(-90, 90), st.floats(-180, 180))
def test_no_night_of_the_year_is_missed_anywhere(latitude, longitude):
    schedule = Site(hours=["sunset-0:30 to sunrise+0:30"], latitude=latitude, longitude=longitude).schedule
    midnight = datetime(2027, 1, 1, tzinfo=UTC) - timedelta(hours=longitude / 15)
    assert all(schedule.listens(midnight + timedelta(days=day)) for day in range(0, 365, 13))


def test_no_night_is_missed_as_the_midnight_sun_comes_and_goes():
    schedule = Site(hours=["sunset-0:30 to sunrise+0:30"], **TROMSO).schedule
    midnight = datetime(2027, 5, 1, 22, 44, tzinfo=UTC)
    assert all(schedule.listens(midnight + timedelta(days=day)) for day in range(100))


@pytest.mark.parametrize("typed", ["Sunset - 30 min to 2:00", "sunset-30m-02:00", "sunset-00:30 \N{EN DASH} 02.00"])
def test_hours_can_be_typed_in_the_usual_ways(typed):
    assert parse_hours(typed) == parse_hours("sunset-0:30 to 02:00")


@pytest.mark.parametrize("typed", ["night", "sunset+30 to sunrise", "25:00 to 03:00", "21:00", "9pm to 3am"])
def test_unclear_hours_are_refused(typed):
    with pytest.raises(ValueError, match="is not like"):
        parse_hours(typed)


def test_a_duty_cycle_starts_with_the_hours():
    site = MADRID | {"duty_cycle": "2 in 25"}
    times = switches(["22:07 to 23:00"], "2027-01-10T00:00", site)
    assert times == [
        "21:07",
        "21:09",
        "21:32",
        "21:34",
        "21:57",
        "21:59",
    ]


@pytest.mark.parametrize("typed", ["1/10", "1 minute in 10", "60 s every 10 min", "1 Minute in every 10 minutes"])
def test_a_duty_cycle_can_be_typed_in_the_usual_ways(typed):
    assert parse_duty_cycle(typed) == (timedelta(minutes=1), timedelta(minutes=10))


@pytest.mark.parametrize("typed", ["0.1", "10%", "10 in 1", "0 in 10", "1 s in 10 s", "30 s in 60", "1 h in 6"])
def test_an_unclear_or_impossible_duty_cycle_is_refused(typed):
    with pytest.raises(ValueError, match=typed):
        parse_duty_cycle(typed)
