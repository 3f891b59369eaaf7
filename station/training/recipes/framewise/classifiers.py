"""The nine classifiers of Luque et al. 2018, set as near to MATLAB's defaults as scikit-learn comes."""

import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis, QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from station.errors import StationError
from station.training.recipes.framewise.sounds import Classes, Frames


class _Ridged(EmpiricalCovariance):
    """Stays invertible where a feature is constant within a class, as a missing formant is."""

    def fit(self, X: Frames, y: None = None) -> "_Ridged":
        self.covariance_ = np.atleast_2d(np.cov(X.T, bias=True)) + 0.01 * np.eye(X.shape[1])
        return self


# Each takes the number of classes.
CLASSIFIERS: dict[str, Callable[[int], Any]] = {
    "MinDis": lambda _: NearestCentroid(),
    "MaxLik": lambda count: QuadraticDiscriminantAnalysis(
        solver="eigen", covariance_estimator=_Ridged(), priors=np.full(count, 1 / count)
    ),
    "DecTr": lambda _: DecisionTreeClassifier(min_samples_split=10, random_state=0),
    "kNN": lambda _: KNeighborsClassifier(1, algorithm="brute"),
    "SVM": lambda _: LinearSVC(dual=False, tol=0.01),
    "LogReg": lambda _: LogisticRegression(tol=1e-3),
    "Neur": lambda _: MLPClassifier((10,), "tanh", solver="lbfgs", max_iter=100, random_state=0),
    "Discr": lambda _: LinearDiscriminantAnalysis("lsqr", shrinkage=1e-3),
    "Bayes": lambda _: GaussianNB(var_smoothing=1e-3),
}


class Linear(NamedTuple):
    """A classifier whose answer is the class of the highest of some linear functions.

    It decides a frame in a fraction of scikit-learn's time, which RSW needs, and is plain to write as ONNX.
    """

    weights: Frames
    offsets: Frames
    classes: Classes

    def predict(self, values: Frames) -> Classes:
        return self.classes[np.argmax(values @ self.weights + self.offsets, axis=1)]


def fit_classifier(name: str, values: Frames, classes: Classes) -> Any:
    """A fitted estimator, or the Linear that decides as it does."""
    enough = np.bincount(classes)[classes] > 1  # A covariance needs two examples.
    values, classes = values[enough], classes[enough]
    count = len(np.unique(classes))
    if count < 2:
        raise StationError("The training clips hold too little of any two classes. Add recordings, or longer ones.")
    # Iteration limits are meant, and constant features are expected.
    with warnings.catch_warnings(action="ignore"):
        estimator = CLASSIFIERS[name](count).fit(values, classes)
    if name == "kNN":
        return _nearest(values, classes)
    if name == "MinDis":
        return _nearest(estimator.centroids_, estimator.classes_)
    if not hasattr(estimator, "coef_"):
        return estimator
    weights, offsets = estimator.coef_, estimator.intercept_
    if count == 2:
        weights, offsets = np.vstack([-weights, weights]), np.hstack([-offsets, offsets])
    return Linear(weights.T.astype(np.float32), offsets.astype(np.float32), estimator.classes_)


def _nearest(points: Frames, classes: Classes) -> Linear:
    """The point p nearest to x has the highest x·p - |p|²/2."""
    return Linear(points.T.astype(np.float32, "C"), -(points**2).sum(axis=1, dtype=np.float32) / 2, classes)
