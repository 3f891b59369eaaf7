import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.errors import StationError
from station.training.data.splits import group_folds


@settings(max_examples=10)
@given(st.integers(0, 10_000))
def test_groups_stay_whole_and_every_fold_gets_every_label(seed):
    rng = np.random.default_rng(seed)
    sizes = rng.integers(1, 30, 20)
    groups = np.arange(20).repeat(sizes)
    truth = (groups % 4)[:, None] == np.arange(3)  # Five groups for each label, and five of background.
    folds = group_folds(groups.astype(str), truth, 5, seed)
    assert all(len(set(folds[groups == group])) == 1 for group in range(20))
    assert all(truth[folds == fold].any(axis=0).all() for fold in range(5))
    assert len(set(folds[~truth.any(axis=1)])) == 5


def test_too_few_groups_are_refused():
    with pytest.raises(StationError, match=r"3 folds need 3 groups .* there are 2"):
        group_folds(["a", "b", "a"], np.ones((3, 1), bool), 3)
