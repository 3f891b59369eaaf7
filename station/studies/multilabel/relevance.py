"""Binary relevance: a grid-searched classifier for each label, under cross-validation by group."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, PredefinedSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

# For each classifier: the estimator, its grid, and its grid under --quick.
CLASSIFIERS: dict[str, tuple[Any, dict[str, list], dict[str, list]]] = {
    "DecTr": (DecisionTreeClassifier(random_state=0), {"max_depth": [1, 3, 8]}, {"max_depth": [2, 8]}),
    "kNN": (KNeighborsClassifier(), {"n_neighbors": [1, 3, 5, 9, 15]}, {"n_neighbors": [1, 5]}),
    "RF": (
        RandomForestClassifier(100, class_weight="balanced", random_state=0),
        {"min_samples_leaf": [1, 5]},
        {"min_samples_leaf": [1, 5], "n_estimators": [20]},
    ),
    "LogReg": (LogisticRegression(C=0.01, class_weight="balanced", max_iter=500), {}, {}),
}
IN_THE_PAPER = ("DecTr", "kNN", "RF")


class Outcome(NamedTuple):
    """The decisions [clips, labels] on one fold, and the Hamming loss that the search found on the other folds."""

    said: NDArray[np.bool_]
    search_loss: float


def predict_fold(
    classifier: str,
    features: NDArray[np.float32],
    truth: NDArray[np.bool_],
    unsure: NDArray[np.bool_],
    folds: NDArray[np.intp],
    fold: int,
    quick: bool = False,
) -> Outcome:
    """Train on the other folds. The search sets two halves of those folds against each other."""
    estimator, full_grid, quick_grid = CLASSIFIERS[classifier]
    training = folds != fold
    features = StandardScaler().fit(features[training]).transform(features)
    halves = np.searchsorted(np.unique(folds[training]), folds) % 2
    said, losses = [], []
    for wanted, doubted in zip(truth.T, unsure.T, strict=True):
        rows = training & ~doubted
        smallest = np.bincount(halves[rows], minlength=2).min()
        if not smallest:  # With all its sure clips in one half, a label has nothing to be searched on.
            said.append(np.zeros((~training).sum(), bool))
            continue
        if classifier == "LogReg":  # It has nothing to search, and cannot learn from one class alone.
            mixed = 0 < wanted[rows].mean() < 1
            learner = clone(estimator) if mixed else DummyClassifier()
            said.append(learner.fit(features[rows], wanted[rows]).predict(features[~training]))
            continue
        grid = dict(quick_grid if quick else full_grid)
        if "n_neighbors" in grid:
            grid["n_neighbors"] = [count for count in grid["n_neighbors"] if count <= smallest]
        search = GridSearchCV(estimator, grid, cv=PredefinedSplit(halves[rows]), error_score="raise")
        said.append(search.fit(features[rows], wanted[rows]).predict(features[~training]))
        losses.append(1 - search.best_score_)
    return Outcome(np.transpose(said), float(np.mean(losses or [1])))
