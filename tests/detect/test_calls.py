from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.detect.calls import CallFinder
from station.detect.model import Model
from station.features.columns import BANDS, COLUMNS, CONTRAST, ENVELOPE


@pytest.fixture(scope="module")
def model():
    model = Model.load()
    return replace(model, verifier=None, thresholds=dict.fromkeys(model.labels, 0.8))


def calls(model, *stretches):
    """The calls in scores that are given as (frames, score)."""
    scores = np.concatenate([np.full((frames, len(model.labels)), score, np.float32) for frames, score in stretches])
    found = CallFinder(model, [0], 0).feed(np.zeros((len(scores), COLUMNS), np.float32), scores, last=True)
    return [(run.start / 100, run.end / 100, run.chorus) for run in found]


def test_a_gap_under_150_ms_is_closed_and_a_longer_one_is_not(model):
    assert calls(model, (10, 1), (14, 0), (10, 1)) == [(0, 0.34, False)]
    assert calls(model, (10, 1), (15, 0), (10, 1)) == [(0, 0.1, False), (0.25, 0.35, False)]


def test_a_call_needs_five_good_frames_and_takes_its_edges_from_weaker_ones(model):
    assert calls(model, (50, 0.7)) == calls(model, (3, 1)) == []
    assert calls(model, (5, 0.4), (5, 0.6), (5, 0.9), (5, 0.6), (5, 0.4)) == [(0.05, 0.2, False)]


def test_every_piece_of_a_chorus_is_marked_and_the_next_call_is_not(model):
    assert calls(model, (700, 1), (100, 0), (300, 1)) == [(0, 3, True), (3, 6, True), (6, 7, True), (8, 11, False)]


@pytest.mark.parametrize("reported", [[2], [0, 2]])
def test_a_louder_species_that_overlaps_a_call_does_not_give_it_its_frequency(model, reported):
    midwife, natterjack = 0, 2
    centres = model.features.band_edges[1:-1]
    low, high = centres.searchsorted([1300, 1700])
    rows, scores = np.zeros((60, COLUMNS), np.float32), np.zeros((60, len(model.labels)), np.float32)
    rows[:, ENVELOPE : ENVELOPE + BANDS] = -80
    rows[:, ENVELOPE + high], scores[:, natterjack] = -30, 1
    rows[20:30, ENVELOPE + low], scores[20:30, midwife] = -22, 1
    rows[:, CONTRAST : CONTRAST + BANDS] = rows[:, ENVELOPE : ENVELOPE + BANDS] + 80
    finder = CallFinder(model, reported, 0)
    found = map(finder.as_call, finder.feed(rows, scores, last=True))
    expected = {midwife: round(centres[low]), natterjack: round(centres[high])}
    assert {call.label: call.peak_hz for call in found} == {model.labels[i]: expected[i] for i in reported}


@given(st.lists(st.tuples(st.integers(1, 400), st.sampled_from([0, 0.6, 1])), min_size=1, max_size=30))
def test_calls_are_bounded_and_never_overlap(model, stretches):
    found = calls(model, *stretches)
    edges = [edge for start, end, _ in found for edge in (start, end)]
    assert edges == sorted(edges)
    assert all(0 < end - start <= 3.001 for start, end, _ in found)
    assert found or not any(frames >= 10 and score == 1 for frames, score in stretches)
