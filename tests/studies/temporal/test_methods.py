"""Luque et al.'s methods, on data whose answer is known."""

from pathlib import Path

import numpy as np
import pytest
from scipy.cluster.vq import vq

from station.studies.temporal import hmm, var
from station.studies.temporal.trials import Trial, fit
from station.training.data.dataset import Recording
from station.training.recipes.framewise.classifiers import CLASSIFIERS, fit_classifier
from station.training.recipes.framewise.methods import construct
from station.training.recipes.framewise.sounds import (
    NOISE,
    Selection,
    Sound,
    cleanest,
    separabilities,
    separability,
    vote,
)

PLANTED = np.array([[[0.5, 0.3], [0.0, -0.4]], [[-0.3, 0.0], [0.2, 0.3]], [[0.0, -0.3], [0.3, 0.2]]])


def autoregression(matrices, frames, rng):
    values = rng.normal(size=(frames + len(matrices), 2))
    for time in range(len(matrices), len(values)):
        values[time] += sum(matrix @ values[time - lag] for lag, matrix in enumerate(matrices, 1))
    return np.float32(values[len(matrices) :])


def calls(shape, rng):
    """Ten sounds of each of two classes: eight calls apiece, between pauses that the second feature gives away."""
    sequences, classes = [], []
    for kind in (1, 2) * 10:
        kinds = np.tile(np.r_[np.full(6, NOISE), np.full(20, kind)], 8)
        frames = np.zeros((len(kinds), 2))
        frames[kinds > 0] = np.column_stack([np.concatenate([shape(kind) for _ in range(8)]), np.full(160, 3)])
        sequences.append(np.float32(frames + rng.normal(0, 0.05, frames.shape)))
        classes.append(kinds)
    return sequences, classes


def accuracy(trial, sequences, classes):
    """The share of the held-out sounds' frames or segments, noise aside, that get the sound's class."""
    found = fit(trial, sequences[:10], classes[:10], 150)(sequences[10:])
    return np.mean([np.mean(said[said != NOISE] == k.max()) for said, k in zip(found, classes[10:], strict=True)])


@pytest.fixture(scope="module")
def ramps():
    """One class rises where the other falls, through the very same values."""
    return calls(lambda kind: np.linspace(-2, 2, 20)[:: 1 if kind == 1 else -1], np.random.default_rng(0))


def test_single_frames_cannot_tell_classes_that_differ_only_in_order(ramps):
    assert accuracy(Trial("NTA", 2, 1, "kNN"), *ramps) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    "trial",
    [Trial("SW", 2, 5, "kNN"), Trial("RSW", 2, 5, "kNN"), Trial("HMM-F", 2), Trial("RNN", 2, 3)],
    ids=lambda trial: trial.method,
)
def test_temporal_methods_tell_classes_that_differ_only_in_order(ramps, trial):
    if trial.method == "HMM-F":  # One call a sound, as a left-to-right chain cannot start again.
        ramps = [[values[6:26] for values in part] for part in ramps]
    assert accuracy(trial, *ramps) > 0.95


@pytest.mark.parametrize("trial", [Trial("HMM-ROI", 2), Trial("HMM-SW", 2, 7)], ids=lambda trial: trial.method)
def test_markov_segments_tell_classes_that_differ_only_in_order(ramps, trial):
    lone_calls = [[values[6:26] for values in part] for part in ramps]
    classify = fit(trial, *ramps, 150)
    found = classify(lone_calls[0])
    assert {len(segments) for segments in found} == {1 if trial.method == "HMM-ROI" else 14}
    assert [vote(segments) for segments in found] == [1, 2] * 10


def test_liqr_tells_a_croak_from_a_whistle_of_the_same_values():
    rng = np.random.default_rng(0)
    sounds = calls(lambda kind: np.tile([-1, 1], 10) if kind == 1 else np.full(20, rng.choice([-1, 1])), rng)
    assert accuracy(Trial("NTA", 2, 1, "DecTr"), *sounds) < 0.6
    assert accuracy(Trial("LIQR", 2, 1, "DecTr"), *sounds) > 0.9


def test_liqr_is_the_interquartile_range_of_five_frames_back_to_four_ahead():
    frames = np.random.default_rng(0).normal(size=(30, 2)).astype(np.float32)
    low, high = np.percentile(frames[7:17], [25, 75], axis=0)
    assert construct("LIQR", frames, 1)[12] == pytest.approx([*frames[12], *(high - low)], abs=1e-6)


def test_rsw_remembers_a_class_that_only_the_start_of_a_call_shows():
    sounds = calls(lambda kind: np.r_[3 if kind == 1 else -3, np.zeros(19)], np.random.default_rng(0))
    assert accuracy(Trial("SW", 2, 3, "kNN"), *sounds) < 0.65
    assert accuracy(Trial("RSW", 2, 3, "kNN"), *sounds) > 0.95


def test_var_recovers_a_planted_process_and_its_order():
    frames = autoregression(PLANTED, 4000, np.random.default_rng(0))
    assert var.fit_var(frames[None] + 5, 3)[0] == pytest.approx(PLANTED, abs=0.05)
    assert var.choose_order(np.split(frames, 10), [np.ones(400, int)] * 10) == 3


def test_var_tells_two_processes_with_the_same_distribution_of_frames():
    rng = np.random.default_rng(0)
    sequences = [autoregression([sign * 0.7 * np.eye(2)], 300, rng) for sign in (1, -1) * 10]
    classes = [np.full(300, kind) for kind in (1, 2) * 10]
    assert accuracy(Trial("NTA", 2, 1, "MaxLik"), sequences, classes) < 0.6
    assert accuracy(Trial("VAR", 2, 1, "MinDis"), sequences, classes) == 1


def test_lbg_finds_planted_clusters():
    centres = np.float32([[0, 0], [1, 1], [10, 10], [11, 11]])
    frames = centres.repeat(50, axis=0) + np.random.default_rng(0).normal(0, 0.05, (200, 2)).astype(np.float32)
    assert vq(centres, hmm.lbg_codebook(frames, 4))[1].max() < 0.03
    assert sorted(hmm.lbg_codebook(centres.repeat(5, axis=0), 256).tolist()) == centres.tolist()


def test_a_chain_runs_left_to_right_and_scores_as_hmmlearn_does():
    chain = hmm.fit_chain([np.arange(5).repeat(length) for length in (2, 3, 4, 5)], codes=6)
    assert chain.emissionprob_.argmax(axis=1).tolist() == [0, 1, 2, 3, 4]
    assert not np.tril(chain.transmat_, -1).any()
    segments = np.random.default_rng(0).integers(6, size=(4, 9))
    assert hmm.log_likelihoods(chain, segments) == pytest.approx([chain.score(codes[:, None]) for codes in segments])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", CLASSIFIERS)
@pytest.mark.parametrize("kinds", [(0, 2), (0, 1, 3)])
def test_each_classifier_separates_clusters_and_decides_as_scikit_learn_does(name, kinds):
    rng = np.random.default_rng(0)
    classes = np.repeat(kinds, 80)
    values = np.float32(np.eye(5)[classes] * 3 + rng.normal(0, 0.4, (len(classes), 5)) * [1, 1, 1, 1, 0])
    fitted = fit_classifier(name, values[::2], classes[::2])
    assert np.mean(fitted.predict(values[1::2]) == classes[1::2]) > 0.97
    probes = rng.normal(1, 1.5, (300, 5)).astype(np.float32)
    plain = CLASSIFIERS[name](len(kinds)).fit(values[::2], classes[::2])
    assert (fitted.predict(probes) == plain.predict(probes)).all()


def test_separability_matches_distances_worked_by_hand():
    classes = np.repeat([0, 1, 2], 100)
    apart, partly = np.float32(classes), np.float32(np.repeat([0, 1, 1, 2, 3, 3], 50))
    assert separability(apart, classes) == pytest.approx(1)
    assert separability(np.minimum(apart, 1), classes) == 0
    # Two classes share half of their mass, a divergence of 1/2; the third stands apart from both.
    assert separability(partly, classes) == pytest.approx(0.5 ** (1 / 6))


def test_features_are_ranked_by_separability_whatever_their_unit():
    classes = np.repeat([0, 1, 2], 300)
    frames = (np.random.default_rng(0).normal(size=(900, 3)) + np.outer(classes, [0, 3, 1])) * [1000, 0.001, 1]
    patterns = [Sound(np.float32(frames), classes, 1, 0, Recording(Path("a.wav")))]
    assert Selection.fit(patterns, separabilities(patterns), 2).columns == [1, 2]


def test_the_cleanest_recordings_of_each_class_become_patterns():
    def sound(kind, contrast, unsure=()):
        return Sound(np.zeros((1, 18)), np.array([kind]), kind, contrast, Recording(Path("a.wav"), unsure=unsure))

    sounds = [sound(1, 5), sound(2, 3), sound(1, 30), sound(1, 40, unsure=("another",)), sound(1, 20)]
    assert [(pattern.kind, pattern.contrast) for pattern in cleanest(sounds, 2)] == [(1, 30), (1, 20), (2, 3)]


def test_noise_wins_no_vote_while_any_frame_has_a_class():
    assert vote(np.array([NOISE] * 9 + [2, 1, 2])) == 2
    assert vote(np.array([NOISE] * 9)) == NOISE
