from datetime import date

import pytest

from station.centre.analysis.queries import NotFound
from station.centre.review.calls import read_audio, read_calls, read_excerpt_call, reference_call
from station.centre.review.queue import read_queue
from station.centre.review.reviews import review_call, review_night, undo_review
from station.centre.review.sample import read_precision, read_sample
from station.errors import StationError
from tests.support.findings import CLEAR, FAINT, MIDWIFE, NATTERJACK, Pond, april


def hear(pond, day, verdict, **options):
    """Review the night's next excerpt."""
    return pond.ask(review_call, pond.found().nights[day - 1].next_excerpt, verdict, "Ana", **options)


def queued(pond):
    return [(item.call.night.day, item.stake) for item in pond.ask(read_queue).items]


def test_the_queue_asks_first_what_would_change_the_answer_and_says_when_nothing_can(opened):
    pond = Pond(opened).nights((0.97, 0.97), CLEAR, FAINT, CLEAR, CLEAR, FAINT)
    assert queued(pond)[:2] == [(2, "new_species"), (1, "first_night")]
    assert queued(pond)[-2:] == [(3, "possible"), (4, "calling")]
    heard = []
    while not (queue := pond.ask(read_queue)).settled:
        call = queue.items[0].call
        heard.append(call.night.day)
        pond.ask(review_call, call.sound.excerpt, "rejected" if call.night.day == 6 else "confirmed", "Ana")
    assert sorted(heard) == [1, 2, 5, 6]
    assert queue.message.startswith("No excerpt that is left can change") and "1 possible night" in queue.message
    assert pond.verdicts() == ["confirmed", "confirmed", "possible", "calling", "confirmed", "rejected"]
    assert pond.ask(read_queue, skip=[queue.items[0].call.sound.excerpt]).items == queue.items[1:]


def test_the_queue_does_not_call_it_settled_in_silence_when_nights_lack_sound(survey):
    queue = Pond(survey).nights(FAINT, sound=False).ask(read_queue)
    assert not queue.items and "1 night with no excerpt to hear still could" in queue.message


def test_after_a_rejection_nights_that_sound_alike_wait_for_a_listen(opened):
    pond = Pond(opened).nights(CLEAR * 3, CLEAR * 9).night(april(3), CLEAR, peak_hz=2100)
    other = Pond(opened, "marsh").nights(CLEAR)
    outcome = hear(pond, 1, "rejected")
    assert (pond.verdicts(), other.verdicts()) == (["possible", "possible", "calling"], ["calling"])
    assert "the sound that was rejected here on the night of 1 Apr 2026" in pond.found().nights[1].reason
    assert outcome.sentences == [
        "Midwife toad: 2 nights (1 Apr 2026, 2 Apr 2026) went from calling to possible.",
        "Midwife toad: the season's first night is now 3 Apr 2026, not 1 Apr 2026.",
    ]
    undone = pond.ask(undo_review, outcome.review)
    assert [(one.night.day, one.after) for one in undone.changes] == [(1, "calling"), (2, "calling")]
    with pytest.raises(NotFound, match="undone already"):
        pond.ask(undo_review, outcome.review)


def test_without_excerpts_a_rejected_night_is_known_by_its_calls_pitch(opened):
    pond = Pond(opened).nights(CLEAR, CLEAR, sound=False).night(april(3), CLEAR, peak_hz=2100, sound=False)
    pond.ask(review_night, "pond", MIDWIFE, april(1), "rejected", "Ana")
    assert pond.verdicts() == ["rejected", "possible", "calling"]


def test_calls_that_arrive_after_a_night_was_rejected_open_it_again(opened):
    pond = Pond(opened).nights(FAINT)
    pond.ask(review_night, "pond", MIDWIFE, april(1), "rejected", "Ana")
    (night,) = pond.night(april(1), CLEAR).found().nights
    assert night.verdict == "possible" and night.next_excerpt
    assert "Ana rejected this night when it had 1 positive clip, so" in night.reason
    pond.ask(review_night, "pond", MIDWIFE, april(1), "rejected", "Ana")
    assert pond.verdicts() == ["rejected"]


def test_without_a_pitch_a_night_follows_the_nearest_that_was_heard(survey):
    pond = Pond(survey).nights(*[CLEAR] * 5, sound=False, peak_hz=None)
    pond.ask(review_night, "pond", MIDWIFE, april(1), "rejected", "Ana")
    assert pond.verdicts() == ["rejected", *["possible"] * 4]
    assert len(pond.ask(review_night, "pond", MIDWIFE, april(5), "confirmed", "Ana").changes) == 2
    assert pond.verdicts() == ["rejected", "possible", "possible", "calling", "confirmed"]


def test_a_confirmed_night_clears_the_far_stronger_nights_near_it(survey):
    pond = Pond(survey).nights(CLEAR, CLEAR * 9, (), CLEAR, CLEAR * 9, CLEAR * 9)
    pond.ask(review_night, "pond", MIDWIFE, april(1), "rejected", "Ana")
    hear(pond, 6, "confirmed")
    assert pond.verdicts() == ["rejected", "possible", "quiet", "possible", "calling", "confirmed"]


def test_a_species_found_only_amid_a_busier_one_waits_until_the_two_are_heard_together(survey):
    pond = Pond(survey).nights(CLEAR, CLEAR, CLEAR).nights(CLEAR * 3, CLEAR * 3, label=NATTERJACK)
    hear(pond, 3, "confirmed")
    assert pond.verdicts() == ["possible", "possible", "confirmed"]
    assert pond.verdicts(NATTERJACK) == ["calling", "calling", "quiet"]
    assert "only amid more calling of Natterjack toad" in pond.found().nights[0].reason
    hear(pond, 1, "confirmed")
    assert pond.verdicts() == ["confirmed", "calling", "confirmed"]


def test_a_stray_false_call_does_not_cast_doubt_on_a_chorus(survey):
    pond = Pond(survey).nights((0.995, 0.995), CLEAR * 9, CLEAR)
    hear(pond, 1, "rejected")
    assert pond.verdicts() == ["rejected", "calling", "possible"]


def test_a_strong_night_is_rejected_only_with_its_three_best_calls(survey):
    pond, verdicts = Pond(survey).nights(CLEAR), []
    for _ in range(3):
        hear(pond, 1, "rejected")
        verdicts += pond.verdicts()
    assert verdicts == ["possible", "possible", "rejected"]
    assert pond.found().nights[0].reason.startswith("Ana listened to its 3 best calls on ")


def test_a_rejected_call_hides_no_other_sound_of_its_night(survey):
    pond = Pond(survey).night(april(1), (0.9, 0.88, 0.75), peak_hz=(1700, 1690, 1300))
    hear(pond, 1, "rejected")
    assert pond.ask(read_queue).items[0].call.peak_hz == 1300
    hear(pond, 1, "rejected")
    assert pond.verdicts() == ["rejected"]
    pond.night(april(1), (0.98,), first=54)
    assert pond.verdicts() == ["possible"] and pond.ask(read_queue).items[0].call.score == 0.98


def test_a_night_whose_best_calls_have_no_sound_is_not_rejected_by_a_faint_one(survey):
    pond = Pond(survey).nights(CLEAR * 3, sound=False).night(april(1), FAINT, first=54)
    hear(pond, 1, "rejected")
    assert pond.verdicts() == ["possible"]


def test_unsure_leaves_a_night_possible_and_moves_on(survey):
    pond = Pond(survey).nights(FAINT * 2)
    assert hear(pond, 1, "unsure").changes == []
    hear(pond, 1, "rejected")
    assert pond.verdicts() == ["possible"] and not queued(pond)


@pytest.mark.parametrize(("typed", "species"), [("natterjack", NATTERJACK), ("marsh frog", "Pelophylax ridibundus")])
def test_a_call_heard_as_another_species_confirms_that_one(survey, typed, species):
    pond = Pond(survey).nights(FAINT)
    assert {one.species: one.after for one in hear(pond, 1, "rejected", heard=typed).changes} == {
        MIDWIFE: "rejected",
        species: "confirmed",
    }
    assert pond.found(species).seasons[0].first_confirmed == april(1)
    assert pond.ask(read_calls, "pond", species, april(1)).with_sound[0].review.heard == species


def test_confirming_a_night_confirms_none_of_its_calls(opened):
    pond = Pond(opened).nights(FAINT * 2)
    pond.ask(review_night, "pond", "midwife toad", april(1), "confirmed", " Ana  María ")
    (night,) = pond.found().nights
    assert (night.verdict, night.review.reviewer) == ("confirmed", "Ana María")
    assert [call.review for call in pond.ask(read_calls, "pond", MIDWIFE, april(1)).calls] == [None, None]
    assert pond.ask(reference_call, MIDWIFE) is None and pond.ask(read_precision) == []
    assert pond.ask(review_night, "pond", MIDWIFE, april(1), None, "Ana").changes[0].after == "possible"


def test_undo_brings_back_the_review_before(survey):
    pond = Pond(survey).nights(FAINT)
    excerpt = pond.found().nights[0].next_excerpt
    pond.ask(review_call, excerpt, "confirmed", "Ana")
    second = pond.ask(review_call, excerpt, "rejected", "Ben")
    assert (pond.verdicts(), pond.ask(reference_call, MIDWIFE)) == (["rejected"], None)
    pond.ask(undo_review, second.review)
    assert pond.verdicts() == ["confirmed"] and pond.ask(reference_call, MIDWIFE).review.reviewer == "Ana"


def test_an_hour_lists_its_own_calls_on_the_night_the_clocks_change(opened):
    night = date(2026, 3, 28)
    pond = Pond(opened).night(night, (0.8,) * 107 + (0.9,), clips=108)
    whole, second = (pond.ask(read_calls, "pond", MIDWIFE, night, page=page) for page in (1, 2))
    assert (whole.total, whole.pages, len(whole.calls), second.calls[-1].score) == (108, 2, 100, 0.9)
    assert (f"{whole.calls[0].time}", whole.calls[0].peak_hz) == ("2026-03-28 21:00:00+01:00", 1300)
    assert pond.ask(read_audio, whole.calls[0].sound.excerpt) == b"OggS" and whole.calls[5].sound is None
    by_hour = {hour: pond.ask(read_calls, "pond", MIDWIFE, night, hour).calls for hour in (21, 1, 2, 3)}
    assert {hour: {call.time.hour for call in calls} for hour, calls in by_hour.items()} == {
        21: {21},
        1: {1},
        2: set(),
        3: {3},
    }


def test_undated_recordings_can_be_heard_and_confirmed(survey):
    pond = Pond(survey).night(None, FAINT)
    (item,) = pond.ask(read_queue).items
    assert pond.ask(read_calls, "pond", MIDWIFE, None).calls == [item.call]
    outcome = pond.ask(review_call, item.call.sound.excerpt, "confirmed", "Ana")
    assert outcome.sentences == ["Midwife toad: the undated recordings went from possible to confirmed."]


def test_the_sample_spreads_over_the_scores_and_gives_the_precision(opened):
    pond = Pond(opened).nights(*[(0.999, 0.999, 0.999, 0.92, 0.75)] * 3)
    for _ in range(6):
        (call,) = pond.ask(read_sample, MIDWIFE, limit=1)
        pond.ask(review_call, call.sound.excerpt, "confirmed" if call.score > 0.9 else "rejected", "Ana")
    (found,) = pond.ask(read_precision)
    assert [(band.from_score, band.reviewed, band.right) for band in found.bands] == [
        (0.7, 2, 0),
        (0.9, 2, 2),
        (0.997, 2, 2),
    ]


def test_a_review_of_nothing_is_refused(survey):
    pond = Pond(survey).nights(FAINT)
    with pytest.raises(NotFound, match="did not listen"):
        pond.ask(review_night, "pond", MIDWIFE, april(2), "confirmed", "Ana")
    with pytest.raises(NotFound, match="no excerpt"):
        pond.ask(read_excerpt_call, 2**70)
    with pytest.raises(StationError, match="at most 100"):
        pond.ask(review_night, "pond", MIDWIFE, april(1), "confirmed", "A" * 101)
    assert pond.verdicts() == ["possible"]
