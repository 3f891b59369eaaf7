import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as reference

from station.training.evaluation.metrics import (
    Bootstrap,
    count,
    interval,
    multi_label_scores,
    outperforming,
    single_label_scores,
)


def each_alone(items):
    return Bootstrap([str(index) for index in range(items)])


def values(scores):
    return {name: score[0] for name, score in scores.items()}


def test_single_label_scores_match_a_table_worked_by_hand():
    # Class 0: 3 hits, 1 miss, 1 false alarm. Class 1: 1, 1, 1. Class 2: 1, 1, 0; its miss is a clip with no answer.
    truth = np.array([0, 0, 0, 0, 1, 1, 2, 2])[:, None] == np.arange(3)
    said = np.array([0, 0, 0, 1, 1, 0, 2, -1])[:, None] == np.arange(3)
    precision, sensitivity, specificity = 75, 700 / 12, 100 * (3 / 4 + 5 / 6 + 1) / 3
    assert values(single_label_scores(truth, said, each_alone(8))) == pytest.approx(
        {
            "ACC": 100 * 19 / 24,
            "PRC": precision,
            "SNS": sensitivity,
            "SPC": specificity,
            "F1": 65.625,
            "GM": (sensitivity * specificity) ** 0.5,
            "AUC": (sensitivity + specificity) / 2,
        }
    )


def test_a_class_that_is_never_named_lowers_the_precision():
    truth, said = np.eye(2, dtype=bool), np.array([[True, False]] * 2)
    assert single_label_scores(truth, said, each_alone(2))["PRC"][0] == 25


def test_multi_label_scores_match_a_table_worked_by_hand_and_pass_over_unsure_labels():
    truth = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0], [0, 1, 0]], bool)
    said = np.array([[1, 0, 1], [1, 0, 0], [0, 0, 0], [0, 1, 1]], bool)
    unsure = np.array([[0, 0, 0], [0, 0, 0], [0, 0, 0], [0, 0, 1]], bool)
    assert values(multi_label_scores(truth, said, each_alone(4), unsure)) == pytest.approx(
        {"Hamming loss": 2 / 11, "Accuracy": (1 / 3 + 3) / 4, "Subset accuracy": 3 / 4}
    )


@given(st.integers(0, 10_000))
def test_scores_agree_with_scikit_learn(seed):
    truth, said = np.random.default_rng(seed).random((2, 30, 4)) < 0.35
    bootstrap = Bootstrap(["one"] * 30, samples=1)
    assert list(values(multi_label_scores(truth, said, bootstrap, np.zeros_like(truth))).values()) == pytest.approx(
        [
            reference.hamming_loss(truth, said),
            reference.jaccard_score(truth, said, average="samples", zero_division=1),
            reference.accuracy_score(truth, said),
        ]
    )
    counts = count(truth, said, bootstrap)
    expected = reference.precision_recall_fscore_support(truth, said, zero_division=np.nan)[:3]
    np.testing.assert_allclose([counts.precision[0], counts.recall[0], counts.f1[0]], expected)


def test_the_interval_of_a_share_is_the_binomial_one():
    assert interval(each_alone(400).mean(np.arange(400) < 200)) == pytest.approx((0.451, 0.549), abs=0.006)


def test_copies_within_a_group_do_not_narrow_the_interval():
    outcomes, groups = np.arange(10) < 5, np.array(list("abcdefghij"))
    once, copied = Bootstrap(groups).mean(outcomes), Bootstrap(groups.repeat(50)).mean(outcomes.repeat(50))
    assert interval(copied) == pytest.approx(interval(once))


def test_one_item_ahead_outperforms_whenever_that_item_is_drawn():
    bootstrap = each_alone(100)
    better, worse = bootstrap.mean(np.arange(100) < 51), bootstrap.mean(np.arange(100) < 50)
    assert outperforming(better, worse) == pytest.approx(1 - 0.99**100, abs=0.04)
    assert outperforming(worse, better) == outperforming(worse, worse) == 0
