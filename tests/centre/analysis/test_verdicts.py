from datetime import UTC, date, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.centre.analysis.evidence import Detections, Effort, Site, SiteEvidence
from station.centre.analysis.seasons import judge_site
from station.centre.ingest.deployment import Deployment
from station.protocol.bands import band_of, count_bands
from station.protocol.fields import format_time
from station.protocol.records import SummaryRecord
from tests.support.findings import CLEAR, FAINT, MIDWIFE, NATTERJACK, Pond, april

SPAIN = Site(1, "pond", "pond", 37.0, -6.4, None)
LIVE, CARD, HALF_HOUR, ONE_FILE = (10, 3600), (8, 144), (1, 180), (1, 3)


def judged(nights, schedule=CARD, site=SPAIN, rate=0.004):
    """`nights` gives each night's positive clips' scores."""
    deployment, (hours, clips) = Deployment("m", (MIDWIFE,), (rate,), (0.7,)), schedule
    efforts = [Effort(deployment, night, hours, clips, 10.0 * clips) for night in nights]
    found = [Detections(MIDWIFE, night, band_of(score), 1, 1, score) for night in nights for score in nights[night]]
    return judge_site(SiteEvidence(site, efforts, found, [], [], [], [])).species[MIDWIFE]


def verdict(scores, schedule, **options):
    return judged({april(1): scores}, schedule, **options).nights[0].verdict


@pytest.mark.parametrize(
    ("scores", "schedule", "expected"),
    [
        ((), LIVE, "quiet"),
        (FAINT, LIVE, "possible"),
        (FAINT * 40, LIVE, "possible"),
        ((0.99,) * 80 + FAINT * 15, LIVE, "calling"),  # A lone male's quarter of an hour.
        (CLEAR, LIVE, "possible"),
        (CLEAR, CARD, "calling"),
        (FAINT * 6, CARD, "possible"),
        (FAINT * 60, CARD, "calling"),
        (CLEAR * 5, HALF_HOUR, "calling"),
        ((0.999,), ONE_FILE, "possible"),
        ((0.999,) * 3, ONE_FILE, "calling"),
    ],
)
def test_a_verdict_weighs_scores_against_the_time_listened(scores, schedule, expected):
    assert verdict(scores, schedule) == expected


def test_a_species_that_is_often_false_needs_more_evidence():
    assert [verdict((0.96,) * 8, CARD, rate=rate) for rate in (0, 0.2)] == ["calling", "possible"]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    st.lists(st.floats(0.5, 1), min_size=1, max_size=30), st.floats(0.5, 1), st.sampled_from([LIVE, CARD, HALF_HOUR])
)
def test_a_detection_is_never_quiet_and_one_more_never_weakens_a_night(scores, more, schedule):
    assert (verdict(scores, schedule), verdict([*scores, more], schedule)) in {
        ("possible", "possible"),
        ("possible", "calling"),
        ("calling", "calling"),
    }


def test_a_night_says_why_it_has_its_verdict():
    nights = judged({april(1): (), april(2): FAINT, april(3): FAINT * 4, april(4): (1.0,) * 6}).nights
    assert [night.reason for night in nights] == [
        "Nothing was detected in 24 minutes of listening.",
        "1 of 144 clips was positive, scoring 0.75, which is too little to be sure without a listen.",
        "4 of 144 clips were positive, scoring up to 0.75, which false alarms could explain.",
        "6 of 144 clips were positive, scoring up to 0.99, which is more than false alarms explain.",
    ]


def test_a_season_has_its_dates_as_calling_and_at_the_earliest_possible():
    every = FAINT, (), CLEAR, CLEAR * 5, CLEAR
    (season,) = judged({april(day): scores for day, scores in enumerate(every, 1)}).seasons
    assert (season.earliest_possible, season.first, season.peak, season.last) == tuple(map(april, (1, 3, 4, 5)))
    assert (season.first_confirmed, season.may_be_earlier, season.may_be_later) == (None, False, True)


def spell(first, last):
    return {first + timedelta(day): CLEAR for day in range(0, (last - first).days + 1, 2)}


SUMMER, SPRING = spell(date(2025, 10, 15), date(2026, 2, 10)), spell(date(2026, 4, 1), date(2026, 8, 1))


@pytest.mark.parametrize(
    ("latitude", "timezone", "nights", "expected"),
    [
        (-34, None, SUMMER, ["2025/26"]),
        (37, None, SUMMER, ["2025/26"]),  # Natterjacks in the south of Spain.
        (
            37,
            None,
            spell(date(2025, 11, 1), date(2025, 11, 20)) | spell(date(2026, 2, 1), date(2026, 4, 1)),
            ["2025/26"],
        ),
        (37, None, SPRING | spell(date(2027, 4, 1), date(2027, 8, 1)), ["2026", "2027"]),
        (37, None, SPRING | spell(date(2026, 10, 1), date(2026, 10, 9)), ["2026"]),
        (-34, None, SPRING, ["2026"]),  # A winter breeder in the Cape.
        (37, None, SUMMER | spell(date(2026, 2, 12), date(2026, 7, 20)), ["2025/26"]),
        (None, "Africa/Johannesburg", spell(date(2025, 10, 1), date(2025, 10, 9)), ["2025/26"]),
        (None, "Australia/Queensland", spell(date(2025, 10, 1), date(2025, 10, 9)), ["2025/26"]),
        (None, "Africa/Cairo", spell(date(2025, 10, 1), date(2025, 10, 9)), ["2025"]),
    ],
)
def test_the_turn_of_the_year_cuts_no_season(latitude, timezone, nights, expected):
    seasons = judged(nights, site=Site(1, "pond", "pond", latitude, None, timezone)).seasons
    assert [season.name for season in seasons] == expected
    assert (seasons[0].first, seasons[-1].last) == (min(nights), max(nights))


def test_a_metered_station_gets_the_verdicts_of_its_clips(opened):
    Pond(opened, "whole").nights(CLEAR, FAINT * 6, ())
    metered = Pond(opened, "metered")
    for day, scores in enumerate([CLEAR, FAINT * 6, ()], 1):
        for hour in range(3):
            heard = scores if hour == 0 else ()
            summary = SummaryRecord(
                time=format_time(datetime(2026, 4, day, 19 + hour, tzinfo=UTC)),
                **{"model": "m", "seconds": 3600, "listened": 180, "clips": 18, "calls": {MIDWIFE: len(heard)}},
                positive={MIDWIFE: len(heard), NATTERJACK: 0},
                best={MIDWIFE: max(heard, default=0)},
                bands={MIDWIFE: count_bands(heard)},
            )
            opened[0].add_records("metered", [summary])
    assert metered.verdicts() == ["calling", "possible", "quiet"]
    assert [night.reason for night in metered.found().nights] == [
        night.reason for night in Pond(opened, "whole").found().nights
    ]
