from hypothesis import given
from hypothesis import strategies as st

from station.detect.model import Model
from station.excerpts.choice import APART_SECONDS, BEST, Choice
from station.protocol.bands import TOP_BAND
from station.protocol.records import Call


def choose(scores, seconds_apart=10):
    choice, kept, wanted = Choice(), [], 0
    for index, score in enumerate(scores):
        call = Call("Bufo bufo", index * seconds_apart, index * seconds_apart + 0.2, score)
        if choice.wants(call, call.start):
            wanted += 1
            kept.append(call)
            if dropped := choice.keep(call, call.start):
                kept.remove(dropped)
    return kept, wanted


@given(st.lists(st.integers(50, 100).map(lambda score: score / 100), min_size=1, max_size=200))
def test_the_best_calls_are_kept_whatever_their_order_and_few_besides(scores):
    kept, _ = choose(scores)
    assert sorted(call.score for call in kept)[-BEST:] == sorted(scores)[-BEST:]
    assert len(kept) <= BEST + TOP_BAND


def test_a_chorus_gives_a_call_from_each_band_of_the_scores():
    kept, wanted = choose([0.999] * 500 + [0.55, 0.65, 0.75, 0.85, 0.96] * 100)
    assert [call.score for call in kept] == [0.999, 0.999, 0.999, 0.55, 0.75, 0.85, 0.96]
    assert wanted == 7


def test_the_scores_that_the_default_model_reports_are_sampled():
    lowest = min(Model.load().thresholds.values())
    kept, _ = choose([1.0] * BEST + [lowest + (1 - lowest) * step / 100 for step in range(100)])
    assert len(kept) >= BEST + 4


def test_the_same_seconds_are_not_kept_twice():
    kept, _ = choose([0.999] * 20, seconds_apart=1)
    assert [call.start for call in kept] == [0, APART_SECONDS, 2 * APART_SECONDS]
