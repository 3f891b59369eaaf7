"""Luque et al. 2018: which way of using time best names the species of a recording."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from station.errors import StationError
from station.features.columns import FeatureSettings
from station.studies.temporal.report import Findings, describe
from station.studies.temporal.rounds import ALL_FEATURES, FULL, QUICK, Effort, Round
from station.studies.temporal.trials import Trial
from station.training.data.clips import comparable_labels
from station.training.data.dataset import Recording
from station.training.data.sources import load_sources
from station.training.data.splits import group_folds, take_turns
from station.training.progress import progress
from station.training.recipes.framewise.classifiers import CLASSIFIERS
from station.training.recipes.framewise.sounds import NOISE, Classes, Sound, cleanest, sounds_of
from station.training.report import Report, Row

log = logging.getLogger(__name__)

MOST_CLIPS_OF_A_LABEL, MOST_QUICK_CLIPS_OF_A_LABEL = 400, 12


def study_sounds(
    recordings: Sequence[Recording], marked: Sequence[Recording] = (), most: int = MOST_CLIPS_OF_A_LABEL, seed: int = 0
) -> tuple[list[Sound], list[Sound], list[str]]:
    """The clips to be named, those of the marked patterns, and the labels. No pattern's group is among the first."""
    groups = {recording.path.resolve(): recording.group for recording in recordings}
    marked = [replace(pattern, group=groups.get(pattern.path.resolve(), pattern.group)) for pattern in marked]
    spent = {pattern.group for pattern in marked}
    free = [r for r in recordings if r.group not in spent and (r.spans or len(r.labels) == 1)]
    labels = comparable_labels(free, groups=2 if marked else 3)
    patterns = list(read_sounds(marked, labels))
    if marked and (lacking := sorted(set(labels) - {labels[sound.kind - 1] for sound in patterns if sound.kind})):
        raise StationError(f"The patterns hold no clip of {', '.join(lacking)} alone. Add one for each label.")
    rng, chosen = np.random.default_rng(seed), set()
    for label in labels:
        chosen.update(take_turns([r for r in free if label in r.labels], lambda r: r.group, most, rng))
    busiest: dict[tuple[Recording, int], Sound] = {}
    for sound in read_sounds([recording for recording in free if recording in chosen], labels):
        if sound.kind != NOISE:
            key = sound.recording, sound.kind
            busiest[key] = max(busiest.get(key, sound), sound, key=lambda sound: np.count_nonzero(sound.classes))
    return list(busiest.values()), patterns, labels


def read_sounds(recordings: Sequence[Recording], labels: Sequence[str]) -> Iterator[Sound]:
    settings = FeatureSettings()
    for recording in progress(recordings, "Features", "files"):
        try:
            # One at a time, so that no test recording has a say in where a pattern's calls are found.
            sources = load_sources([recording], settings, seed=0)
        except StationError as error:
            log.warning("Left out %s: %s", recording.path, error)
            continue
        for source in sources.calls + sources.backgrounds:
            yield from sounds_of(source, labels, settings)


def deal(sounds: Sequence[Sound], count: int, seed: int) -> NDArray[np.intp]:
    kinds = np.array([sound.kind for sound in sounds])
    return group_folds([sound.recording.group for sound in sounds], kinds[:, None] == np.unique(kinds), count, seed)


def part(sounds: Sequence[Sound], chosen: NDArray[np.bool_]) -> list[Sound]:
    return [sound for sound, keep in zip(sounds, chosen, strict=True) if keep]


def make_rounds(sounds: list[Sound], patterns: list[Sound], effort: Effort, seed: int, bar: tqdm) -> list[Round]:
    """Folds take turns as test, validation and source of patterns, so that every clip is tested once."""
    count = 2 if patterns else 3
    folds = deal(sounds, count, seed)
    parts = [part(sounds, folds == fold) for fold in range(count)]
    if any(len({sound.kind for sound in fold}) < 2 for fold in parts):
        raise StationError(f"The groups cannot be split into {count} parts of two labels each. Add other groups.")
    return [
        Round(patterns or cleanest(parts[turn - 2]), parts[turn - 1], parts[turn], effort, seed, bar)
        for turn in range(count)
    ]


def compare_selection(
    sounds: list[Sound], patterns: list[Sound], effort: Effort, seed: int, bar: tqdm
) -> dict[tuple[str, str], Classes]:
    """Every clip's vote under NTA with 18 features, trained on patterns or on all of the other three folds."""
    folds = deal(sounds, min(4, len({sound.recording.group for sound in sounds})), seed)
    trials = [Trial("NTA", ALL_FEATURES, 1, name) for name in CLASSIFIERS]
    votes: dict[tuple[str, str], Classes] = {}
    for fold in np.unique(folds):
        others, test = part(sounds, folds != fold), part(sounds, folds == fold)
        for way, training in (("Instance selection", patterns or cleanest(others)), ("Cross-validation", others)):
            for trial, found in Round(training, [], test, effort, seed, bar).answers(trials, test).items():
                votes.setdefault((way, trial.classifier), np.zeros(len(sounds), np.intp))[folds == fold] = found.votes
    return votes


def run(
    recordings: Sequence[Recording], output: Path, marked: Sequence[Recording] = (), quick: bool = False, seed: int = 0
) -> list[Row]:
    """Write the report, and return its summary."""
    report = Report(output, "Temporal study (Luque et al. 2018)", digits=2)
    if quick:
        report.warning("A quick run: few clips and small grids. Leave out --quick for figures to quote.")
    effort, most = (QUICK, MOST_QUICK_CLIPS_OF_A_LABEL) if quick else (FULL, MOST_CLIPS_OF_A_LABEL)
    sounds, patterns, labels = study_sounds(recordings, marked, most, seed)
    with progress(None, "Round 1", "trials") as bar:
        rounds, choices, answers = make_rounds(sounds, patterns, effort, seed, bar), [], []
        for number, turn in enumerate(rounds, 1):
            bar.set_description(f"Round {number} of {len(rounds)}", refresh=False)
            choices.append(turn.choose())
            answers.append(turn.answers((t for choice in choices[-1].values() for t in choice.rivals), turn.test))
        bar.set_description("Instance selection", refresh=False)
        tested = [sound for turn in rounds for sound in turn.test]
        selection = compare_selection(tested, patterns, effort, seed, bar)
    summary = describe(report, Findings(labels, tested, rounds, choices, answers, selection, seed))
    report.write()
    return summary
