from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.detect.calls import CallFinder
from station.detect.model import Model
from station.features.columns import COLUMNS


@pytest.fixture(scope="module")
def model():
    model = Model.load()
    return replace(model, thresholds=dict.fromkeys(model.labels, 0.8))


def calls(model, *stretches):
    """The calls in scores that are given as (frames, score)."""
    scores = np.concatenate([np.full((frames, len(model.labels)), score, np.float32) for frames, score in stretches])
    found = CallFinder(model, [0], 0).feed(np.zeros((len(scores), COLUMNS), np.float32), scores, last=True)
    return [(call.start, call.end, call.chorus) for call in found]


def test_a_gap_under_150_ms_is_closed_and_a_longer_one_is_not(model):
    assert calls(model, (10, 1), (14, 0), (10, 1)) == [(0, 0.34, False)]
    assert calls(model, (10, 1), (15, 0), (10, 1)) == [(0, 0.1, False), (0.25, 0.35, False)]


def test_a_call_needs_five_good_frames_and_takes_its_edges_from_weaker_ones(model):
    assert calls(model, (50, 0.7)) == calls(model, (3, 1)) == []
    assert calls(model, (5, 0.4), (5, 0.6), (5, 0.9), (5, 0.6), (5, 0.4)) == [(0.05, 0.2, False)]


def test_every_piece_of_a_chorus_is_marked_and_the_next_call_is_not(model):
    assert calls(model, (700, 1), (100, 0), (300, 1)) == [(0, 3, True), (3, 6, True), (6, 7, True), (8, 11, False)]


@given(st.lists(st.tuples(st.integers(1, 400), st.sampled_from([0, 0.6, 1])), min_size=1, max_size=30))
def test_calls_are_bounded_and_never_overlap(model, stretches):
    found = calls(model, *stretches)
    edges = [edge for start, end, _ in found for edge in (start, end)]
    assert edges == sorted(edges)
    assert all(0 < end - start <= 3.001 for start, end, _ in found)
    assert found or not any(frames >= 10 and score == 1 for frames, score in stretches)
