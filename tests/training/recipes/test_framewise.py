from dataclasses import replace

import numpy as np
import pytest

from station.audio.files.reader import read_audio
from station.detect.detector import Detector
from station.detect.model import Model
from station.detect.scorer import Scorer
from station.errors import StationError
from station.features.columns import FeatureSettings
from station.features.extractor import Extractor, extract
from station.protocol.records import Call, Clip
from station.training.data.dataset import load_dataset
from station.training.data.sources import load_sources
from station.training.recipes.framewise.classifiers import CLASSIFIERS
from station.training.recipes.framewise.recipe import as_bundle, fit_frames
from station.training.recipes.framewise.sounds import sounds_of
from station.training.train import find_recipe
from tests.support import station
from tests.support.whistles import write_whistles

SETTINGS = FeatureSettings()


@pytest.fixture(scope="module")
def frogs(data):
    """The labels, the clips to train on, and 3 s of each label from other recordings."""
    recordings = load_dataset(data / "europe" / "recordings.csv", "c")
    shortest = sorted((r for r in recordings if r.labels), key=lambda r: r.seconds)
    labels = ["Alytes obstetricans", "Bufo bufo", "Hyla meridionalis"]
    pairs = [[r for r in shortest if r.labels == (label,)][:2] for label in labels]
    sources, unseen = (load_sources(part, SETTINGS, 0) for part in zip(*pairs, strict=True))
    sounds = [next(sounds_of(source, labels, SETTINGS)) for source in sources.calls]
    return labels, sounds, np.concatenate([source.samples[:48_000] for source in [*unseen.calls, *sources.calls]])


@pytest.mark.parametrize("classifier", CLASSIFIERS)
@pytest.mark.parametrize(("method", "window"), [("NTA", 1), ("LIQR", 1), ("SW", 3), ("RSW", 5)])
def test_a_bundle_fed_in_uneven_blocks_gives_the_offline_classes(frogs, method, window, classifier):
    labels, sounds, samples = frogs
    if method == "RSW":
        # Taught on clean runs, a tree only repeats its last class, and would never test the state.
        rng = np.random.default_rng(0)
        sounds = [replace(s, classes=s.classes * (rng.random(len(s.classes)) < 0.5)) for s in sounds]
    fitted, select = fit_frames(method, classifier, 11, window, sounds)
    (offline,) = fitted([select(extract(samples, SETTINGS))])

    extractor, scorer = Extractor(SETTINGS), Scorer(Model.from_parts(*as_bundle(fitted, select, labels, SETTINGS)))
    cuts = np.sort([1, 160, 320, 480, *np.random.default_rng(0).integers(len(samples), size=40)])
    scores = [scorer.feed(extractor.feed(block))[1] for block in np.split(samples, cuts)]
    streamed = np.concatenate([*scores, scorer.feed(extractor.flush(), last=True)[1]])

    assert len(set(offline)) >= 3
    # The two runtimes round differently, which may tip a frame that lies on a boundary.
    assert (streamed != (offline[:, None] == [1, 2, 3])).any(axis=1).sum() <= 2


def test_the_papers_best_recipe_trains_a_model_that_finds_and_times_calls(tmp_path, tmp_path_factory):
    whistles = write_whistles(tmp_path_factory.mktemp("whistles"))
    station("train", whistles, "--recipe", "sw-mindis", "--output", tmp_path)
    model = Model.load(tmp_path)
    assert model.window == 3
    samples, rate = read_audio(whistles.with_name("0-900.wav"))
    detector = Detector(model, rate)
    found = detector.feed(np.tile(samples[: 6 * rate // 10], 16)) + detector.flush()
    assert [clip.labels for clip in found if isinstance(clip, Clip)] == [("Low whistler",)]
    starts = [call.start for call in found if isinstance(call, Call) and call.label == "Low whistler"]
    assert starts == pytest.approx(0.35 + 0.6 * np.arange(16), abs=0.03)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("hmm-mindis", "no recipe .* networks, mlp, .*nta.liqr.sw.rsw"),
        ("sw-knn-r19", "from 1 to 18"),
        ("sw-knn-w4", "odd number"),
        ("rsw-knn-w33", "up to 31"),
        ("liqr-knn-w3", "only sw and rsw"),
    ],
)
def test_a_wrong_recipe_name_is_refused_with_its_cause(name, cause):
    with pytest.raises(StationError, match=cause):
        find_recipe(name)
