"""The protocol of the temporal study: train on patterns, choose on validation clips, and only then test."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from joblib import Parallel, delayed
from tqdm import tqdm

from station.features.columns import FEATURE_NAMES
from station.studies.temporal.trials import METHODS, WITH_CLASSIFIER, WITH_WINDOW, ReceiptScheduler, Trial, answer
from station.training.evaluation.metrics import Bootstrap, Score, single_label_scores
from station.training.recipes.framewise.classifiers import CLASSIFIERS
from station.training.recipes.framewise.sounds import Classes, Sound, separabilities

ALL_FEATURES, REDUCED_FEATURES = len(FEATURE_NAMES), 5
PAPERS_BEST = Trial("SW", 11, 3, "MinDis")


class Effort(NamedTuple):
    """The grids; how many of the best NTA classifiers search the windows; and the training frames of a class."""

    features: Sequence[int]
    joint_features: Sequence[int]
    windows: Sequence[int]
    shortlist: int
    most: int


FULL = Effort(range(1, ALL_FEATURES + 1), (2, 3, 5, 8, 11, 14, 18), (1, 3, 5, 7, 9, 11, 15), 3, 400)
QUICK = Effort((5, 11, 18), (5, 11), (1, 3, 5), 1, 100)


def scores(sounds: Sequence[Sound], votes: Classes, bootstrap: Bootstrap) -> dict[str, Score]:
    kinds = np.array([sound.kind for sound in sounds])
    classes = np.unique(kinds)
    return single_label_scores(kinds[:, None] == classes, votes[:, None] == classes, bootstrap)


@dataclass(frozen=True)
class Choice:
    """What validation chose for a row of a table, and the same with each other classifier."""

    best: Trial
    rivals: list[Trial]


class Round:
    def __init__(
        self,
        patterns: Sequence[Sound],
        validation: Sequence[Sound],
        test: Sequence[Sound],
        effort: Effort,
        seed: int,
        progress: tqdm,
    ) -> None:
        self.patterns, self.validation, self.test = patterns, validation, test
        self.effort, self._seed, self._progress = effort, seed, progress
        self.separable = separabilities(patterns, seed)
        self.validated: dict[Trial, float] = {}
        """The AUC on the validation clips of everything tried so far."""

    def answers(self, trials: Iterable[Trial], sounds: Sequence[Sound]) -> dict[Trial, ReceiptScheduler]:
        trials = list(dict.fromkeys(trials))
        results = Parallel(n_jobs=-1, return_as="generator")(
            delayed(answer)(trial, self.patterns, self.separable, sounds, self.effort.most, self._seed)
            for trial in trials
        )
        found = {}
        for result, trial in zip(results, trials, strict=True):
            found[trial] = result
            self._progress.set_postfix_str(trial.method, refresh=False)
            self._progress.update()
        return found

    def best(self, trials: Sequence[Trial]) -> Trial:
        """The first of those with the highest AUC on the validation clips."""
        plain = Bootstrap([sound.recording.group for sound in self.validation], samples=0)
        for trial, found in self.answers((t for t in trials if t not in self.validated), self.validation).items():
            self.validated[trial] = float(scores(self.validation, found.votes, plain)["AUC"][0])
        return max(trials, key=self.validated.__getitem__)

    def choose(self) -> dict[tuple[str, str], Choice]:
        """The settings for each table and row. No test clip is read."""
        optimum = self.best([Trial("NTA", r, 1, name) for r, name in product(self.effort.features, CLASSIFIERS)])
        shortlist = sorted(
            CLASSIFIERS, key=lambda name: -sum(self.validated[Trial("NTA", r, 1, name)] for r in self.effort.features)
        )[: self.effort.shortlist]
        choices = {("baseline", "NTA"): self._settle("NTA", [ALL_FEATURES], shortlist)}
        for table, features in (("reduced", REDUCED_FEATURES), ("optimum", optimum.features)):
            for method in METHODS:
                choices[table, method] = self._settle(method, [features], shortlist)
        choices["joint", "SW"] = self._settle("SW", self.effort.joint_features, shortlist)
        choices["paper", "SW"] = Choice(PAPERS_BEST, [PAPERS_BEST])
        return choices

    def _settle(self, method: str, features: Sequence[int], shortlist: Sequence[str]) -> Choice:
        """The window, with the shortlisted classifiers; then the classifier, among all nine."""
        trial = Trial(method, features[0])
        if method in WITH_WINDOW:
            names = shortlist if method in WITH_CLASSIFIER else [""]
            sweep = [Trial(method, *settings) for settings in product(features, self.effort.windows, names)]
            self.best(sweep)
            # One frame is tried for the charts, but would make a temporal method the same as NTA.
            trial = self.best([trial for trial in sweep if trial.window > 1 or method == "HMM-SW"])
        if method not in WITH_CLASSIFIER:
            return Choice(trial, [trial])
        rivals = [trial._replace(classifier=name) for name in CLASSIFIERS]
        return Choice(self.best(rivals), rivals)
