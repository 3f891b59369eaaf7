from datetime import date, timedelta

import numpy as np
import pytest

from station.centre.analysis import findings
from station.centre.analysis.findings import read_activity, read_overview, read_seasons
from station.centre.analysis.precision import measure_precision, wilson
from station.centre.analysis.queries import NotFound
from tests.support.findings import CLEAR, FAINT, MIDWIFE, NATTERJACK, Pond, april


def test_the_overview_shows_all_that_was_heard_dated_or_not(opened):
    pond = Pond(opened).nights(CLEAR, FAINT, ()).night(None, CLEAR, NATTERJACK, clips=6)
    Pond(opened, "marsh").nights(FAINT)
    overview = pond.ask(read_overview)
    midwife, natterjack = overview.species[MIDWIFE], overview.species[NATTERJACK].totals
    assert (midwife.totals.calling_nights, midwife.totals.possible_nights, midwife.totals.calls) == (1, 2, 8)
    assert midwife.sites == {"calling": 1, "possible": 1}
    assert (natterjack.verdict, natterjack.calls, natterjack.calling_nights) == ("calling", 6, 0)
    assert [(one.site.name, one.nights_listened, one.listened_s) for one in overview.sites] == [
        ("marsh", 1, 540),
        ("pond", 3, 1680),
    ]


def test_new_records_change_what_was_already_shown(survey):
    pond = Pond(survey).nights(FAINT)
    assert pond.ask(read_overview).species[MIDWIFE].totals.verdict == "possible"
    pond.night(april(1), CLEAR, first=54)
    assert pond.ask(read_overview).species[MIDWIFE].totals.verdict == "calling"


def test_each_site_has_its_own_year_and_temperature_covers_every_page(survey, monkeypatch):
    monkeypatch.setattr(findings, "SITES_A_PAGE", 1)
    spain, cape = Pond(survey, "a-spain"), Pond(survey, "b-cape", latitude=-34, longitude=18.5, timezone=None)
    spain.night(april(1), CLEAR, temperature_c=13.9).night(april(2), FAINT, temperature_c=-0.5)
    cape.night(date(2025, 10, 15), CLEAR).night(date(2026, 2, 10), CLEAR, temperature_c=20.0)
    one, two = (spain.ask(read_seasons, "midwife toad", page=page) for page in (1, 2))
    assert [(season.name, season.first) for season in one.stations["a-spain"]] == [("2026", april(1))]
    assert [(season.name, season.last) for season in two.stations["b-cape"]] == [("2025/26", date(2026, 2, 10))]
    assert one.temperature == two.temperature
    assert [(band.from_c, band.clips, band.positive) for band in one.temperature] == [
        (20, 54, 6),
        (-2, 54, 0),
        (12, 54, 6),
    ]


def test_a_species_count_agrees_with_its_season_across_new_year(survey):
    pond = Pond(survey)
    for day in range(7):
        pond.night(date(2025, 12, 29) + timedelta(day), CLEAR if 2 <= day <= 4 else ())
    activity = pond.ask(read_activity, "pond")
    assert (activity.species, activity.years, len(activity.season.nights)) == (MIDWIFE, [2025], 7)
    assert (
        activity.calling_nights
        == {MIDWIFE: activity.season.calling_nights, NATTERJACK: 0}
        == {MIDWIFE: 3, NATTERJACK: 0}
    )
    assert [(cell.hour, cell.positive) for cell in activity.cells[6:9]] == [(21, 6), (22, 0), (23, 0)]
    assert pond.ask(read_activity, "pond", first_month=1).years == [2025, 2026]


def test_a_mistyped_name_is_answered_with_the_choices(survey):
    pond = Pond(survey).nights(())
    with pytest.raises(NotFound, match="There are: pond"):
        pond.ask(read_activity, "pnod")
    with pytest.raises(NotFound, match=f"'toad'. There are: {MIDWIFE}"):
        pond.ask(read_seasons, "toad")


def test_precision_finds_the_scores_at_which_a_known_curve_reaches_its_goals():
    rng, inside = np.random.default_rng(0), 0
    for _ in range(60):
        logits = rng.uniform(0, 6, 400)
        scores, right = 1 / (1 + np.exp(-logits)), rng.random(400) < 1 / (1 + np.exp(2 - 1.5 * logits))
        found = measure_precision(MIDWIFE, "m", scores.tolist(), right.tolist())
        point = found.curve[40]
        inside += point.low <= 1 / (1 + np.exp(2) * (1 / point.score - 1) ** 1.5) <= point.high
        assert [cutoff.score for cutoff in found.cutoffs] == pytest.approx([0.943, 0.964], abs=0.04)
        assert all(cutoff.score < cutoff.sure_score for cutoff in found.cutoffs)
    assert inside >= 52


def test_precision_claims_no_more_than_its_reviews_show():
    assert wilson(8, 10) == (0.49, 0.943)
    assert measure_precision(MIDWIFE, "m", [0.9] * 5, [True] * 5).cutoffs == []
    assert {one.score for one in measure_precision(MIDWIFE, "m", [0.6, 1.0] * 15, [False] * 30).cutoffs} == {None}
    at_95 = measure_precision(MIDWIFE, "m", [0.9] * 20, [True] * 20).cutoffs[1]
    assert (at_95.score, at_95.sure_score) == (0.9, None)
