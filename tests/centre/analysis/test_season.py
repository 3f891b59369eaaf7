from datetime import UTC, date, datetime, timedelta

import numpy as np
import pytest

from station.centre.analysis.activity import read_seasons
from station.centre.analysis.season import Hour, find_seasons, judge_nights, temperature_bands
from station.centre.ingest.context import Deployment, Received, RecordContext, local_time
from station.centre.ingest.tally import Tally
from station.demo import season as simulation
from station.protocol.fields import format_time
from station.protocol.nights import night_of
from tests.support.centre import MIDWIFE, messages, opened_ingestor, simulated_hours
from tests.support.records import DUSK, clip, deployment

DEPLOYMENT = Deployment("m", (MIDWIFE,), (0.02,))
START = date(2027, 2, 1)


def night(number, positive, hours=10, temperature=None, longest=360, clips=360):
    day = START + timedelta(number)
    return [
        Hour(DEPLOYMENT, 0.02, day, hour, clips, 10 * clips, positive // hours, longest, temperature, None)
        for hour in range(hours)
    ]


@pytest.mark.parametrize("rate", [0.005, 0.02, 0.05])
def test_first_and_last_nights_are_right_despite_bursts_of_false_clips(rate):
    errors = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        year, first, last = simulation.weather(rng, START, 150), rng.integers(10, 60), rng.integers(90, 140)
        fooled = simulation.false_clips(rng, 150, rate)
        assert fooled.mean() == pytest.approx(rate, rel=0.4)
        hours = simulated_hours(year, simulation.toads(rng, year, first, last, least_minutes=120) | fooled, rate)
        (season,) = find_seasons(judge_nights(hours, {}))
        errors += [abs((season.first - START).days - first), abs((season.last - START).days - last)]
    # About one end in 400 gains a false night beside it.
    assert np.count_nonzero(errors) <= 1 and max(errors) <= 2


@pytest.mark.parametrize("burst_minutes", [0, 1, 3])
def test_a_year_of_false_clips_alone_has_no_calling_night(burst_minutes):
    rng = np.random.default_rng(1)
    year = simulation.weather(rng, date(2027, 1, 1), 365)
    nights = judge_nights(simulated_hours(year, simulation.false_clips(rng, 365, 0.02, burst_minutes), 0.02), {})
    assert sum(night.positive > 0 for night in nights) > 300
    assert find_seasons(nights)[0].calling_nights == 0


def test_a_season_sent_clip_by_clip_comes_out_right(sqlite):
    rng = np.random.default_rng(2)
    year = simulation.weather(rng, DUSK.date(), 7)
    positive = simulation.toads(rng, year, 2, 4) | simulation.false_clips(rng, 7, 0.02)
    assert positive[:2].any() and positive[5:].any()
    clips = [clip(86_400 * n + 10 * i, calls=int(heard)) for (n, i), heard in np.ndenumerate(positive[:, :1200])]
    with opened_ingestor(sqlite) as (ingestor, engine), engine.connect() as connection:
        ingestor.add(messages([deployment(), *clips]))
        (season,) = read_seasons(connection, MIDWIFE, None, 1, None).stations["pond"]
    assert (season.first, season.last) == (date(2027, 4, 4), date(2027, 4, 6))
    assert [night.positive for night in season.nights] == positive[:, :1200].sum(axis=1).tolist()


def test_reviews_move_the_first_and_last_nights():
    hours = night(0, 20) + night(1, 900) + night(2, 2000) + night(3, 900) + night(4, 0)
    (season,) = find_seasons(judge_nights(hours, {START: "confirmed", START + timedelta(3): "rejected"}))
    assert [night.verdict for night in season.nights] == ["confirmed", "calling", "calling", "rejected", "quiet"]
    assert (season.first.day, season.peak.day, season.last.day) == (1, 3, 3)
    assert season.may_be_earlier and not season.may_be_later


def test_half_an_hour_of_calling_is_offered_for_a_check():
    assert judge_nights(night(0, 180 + 70), {})[0].verdict == "possible"


def test_a_thin_night_counts_only_beside_a_calling_one():
    counts = {0: 350, 5: 350, 7: 350, 8: 900, 9: 250, 10: 350}
    hours = [hour for number, positive in counts.items() for hour in night(number, positive)]
    assert [night.calling for night in judge_nights(hours, {})] == [False, True, True, True, False, True]
    assert not any(night.calling for night in judge_nights(hours, {START + timedelta(8): "rejected"}))


def test_a_night_cut_short_is_not_the_peak():
    hours = night(0, 2000) + night(1, 360, hours=1) + night(2, 1000)
    assert find_seasons(judge_nights(hours, {}))[0].peak == START


def test_a_recorder_that_listens_a_minute_in_ten_can_have_calling_nights():
    assert judge_nights(night(0, 90, clips=36, longest=6), {})[0].verdict == "calling"
    assert judge_nights(night(0, 10, clips=36, longest=6), {})[0].verdict == "quiet"


def test_a_winter_season_stays_whole_when_the_year_begins_in_july():
    nights = judge_nights(night(-60, 900) + night(10, 900), {})
    assert [season.year for season in find_seasons(nights)] == [2026, 2027]
    assert [(season.year, season.calling_nights) for season in find_seasons(nights, 7)] == [(2026, 2)]


def test_false_clips_of_quiet_nights_stay_out_of_the_temperature_chart():
    hours = night(0, 70, temperature=-0.5) + night(1, 900, temperature=13.9) + night(2, 900)
    bands = temperature_bands([(hours, judge_nights(hours, {}))], 1)
    assert [(band.from_c, band.clips, band.positive) for band in bands] == [(-2, 3600, 0), (12, 3600, 900)]


@pytest.mark.parametrize(
    ("utc", "zone", "longitude", "day", "hour"),
    [
        ("2027-04-03T09:59:59", "Europe/Madrid", None, 2, 11),
        ("2027-04-03T10:00:00", "Europe/Madrid", None, 3, 12),
        ("2027-03-28T10:00:00", "Europe/Madrid", None, 28, 12),
        ("2027-04-03T06:30:00", "Asia/Kolkata", None, 3, 12),
        ("2027-04-03T15:29:00", "-03:30", None, 2, 11),
        ("2027-04-03T02:00:00", None, 150.0, 3, 12),
        ("2027-04-03T02:00:00", "../no/such", 150.0, 3, 12),
        ("2027-04-03T02:00:00", None, None, 2, 2),
    ],
)
def test_a_night_runs_from_noon_to_noon_at_the_station(utc, zone, longitude, day, hour):
    local = local_time(datetime.fromisoformat(f"{utc}Z").timestamp(), Deployment(timezone=zone, longitude=longitude))
    assert (night_of(local).day, local.hour) == (day, hour)


def test_a_summary_is_shared_among_the_hours_that_it_spans():
    start, tally = datetime(2027, 4, 2, 20, 30, tzinfo=UTC), Tally()
    summary = {"type": "summary", "station": "pond", "time": format_time(start), "seconds": 7200, "clips": 720}
    rest = {"journal": "a", "seq": 1, "listened": 3600, "calls": {}, "positive": {MIDWIFE: 101}}
    tally.add(Received.of(summary | rest), RecordContext(start.timestamp(), DEPLOYMENT))
    hours = tally.hours()["pond", MIDWIFE]
    assert [(hour.hour, hour.clips, hour.positive) for hour in hours] == [(20, 180, 25), (21, 360, 50), (22, 180, 26)]
