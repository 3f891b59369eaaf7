"""The frame-based methods of Luque et al. 2018 as recipes of `station train`, such as sw-mindis-r11-w3."""

import logging
import re
from collections.abc import Sequence
from functools import partial

from station.detect.bundle import CONTEXT_FILE
from station.errors import StationError
from station.features.columns import FEATURE_NAMES, FeatureSettings
from station.training.recipes.export import describe
from station.training.recipes.framewise.classifiers import CLASSIFIERS
from station.training.recipes.framewise.graphs import bundle_files, bundle_window
from station.training.recipes.framewise.methods import FRAME_METHODS, FrameClassifier
from station.training.recipes.framewise.sounds import Selection, Sound, separabilities, sounds_of
from station.training.recipes.job import Job, Recipe, Trained

log = logging.getLogger(__name__)

WIDEST_WINDOW = 31
_FRAMES_A_CLASS = 4000
_NEIGHBOURS_A_CLASS = 400  # kNN measures every frame that the station hears against all that it learnt from.
_BEST_FRAMES = 100


def paper_recipe(name: str) -> Recipe:
    """From METHOD-CLASSIFIER[-rFEATURES][-wWINDOW]. The defaults are the paper's best: 11 features and 3 frames."""
    spellings = {known.lower(): known for known in (*FRAME_METHODS, *CLASSIFIERS)}
    methods, classifiers = ("|".join(names).lower() for names in (FRAME_METHODS, CLASSIFIERS))
    match = re.fullmatch(rf"({methods})-({classifiers})(?:-r(\d{{1,3}}))?(?:-w(\d{{1,3}}))?", name.lower())
    if not match:
        raise StationError(
            f'There is no recipe "{name}". Recipes: networks, mlp, and METHOD-CLASSIFIER[-rFEATURES][-wWINDOW] as in '
            f"sw-mindis-r11-w3, where METHOD is {methods} and CLASSIFIER is {classifiers}."
        )
    method, classifier, features = spellings[match[1]], spellings[match[2]], int(match[3] or 11)
    windowed = method in ("SW", "RSW")
    window = int(match[4] or (3 if windowed else 1))
    if not 1 <= features <= len(FEATURE_NAMES):
        raise StationError(f'Recipe "{name}": the number of features is from 1 to {len(FEATURE_NAMES)}.')
    if match[4] and not windowed:
        raise StationError(f'Recipe "{name}": only sw and rsw take a window.')
    if window % 2 == 0 or window > WIDEST_WINDOW:
        raise StationError(f'Recipe "{name}": the window is an odd number of frames, up to {WIDEST_WINDOW}.')
    return partial(_train, method, classifier, features, window)


def fit_frames(
    method: str, classifier: str, features: int, window: int, sounds: Sequence[Sound], seed: int = 0
) -> tuple[FrameClassifier, Selection]:
    select = Selection.fit(sounds, separabilities(sounds, seed), features)
    most = _NEIGHBOURS_A_CLASS if classifier == "kNN" else _FRAMES_A_CLASS
    sequences, classes = [select(sound.frames) for sound in sounds], [sound.classes for sound in sounds]
    return FrameClassifier.fit(method, window, classifier, sequences, classes, most, seed), select


def as_bundle(fitted: FrameClassifier, select: Selection, labels: Sequence[str], settings: FeatureSettings) -> Trained:
    files = bundle_files(fitted, select)
    context = {"step": 1, "delay": 0} if CONTEXT_FILE in files else None
    return Trained(describe(labels, settings, bundle_window(fitted), _BEST_FRAMES, context), files)


def _train(method: str, classifier: str, features: int, window: int, job: Job) -> Trained:
    labels, settings = job.sources.labels, job.sources.features
    sources = job.sources.calls + job.sources.backgrounds
    sounds = [sound for source in sources for sound in sounds_of(source, labels, settings)]
    if lacking := [label for kind, label in enumerate(labels, 1) if not any(sound.kind == kind for sound in sounds)]:
        raise StationError(
            f"This recipe learns from clips in which one label calls alone, and there is none of {', '.join(lacking)}. "
            "Add such recordings, or use the recipe networks."
        )
    log.warning("The paper's methods raise many false alarms. Measure them with `station evaluate` before a season.")
    return as_bundle(*fit_frames(method, classifier, features, window, sounds, job.seed), labels, settings)
