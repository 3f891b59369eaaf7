"""Training on synthetic callers, whose calls stand at known times."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import soundfile
import torch
from click.testing import CliRunner

from station.cli import main
from station.detect.model import Model
from station.detect.scorer import Scorer
from station.detect.verifier import SleepingNetwork
from station.errors import StationError
from station.features.extractor import FeatureSettings, extract
from station.training.data.dataset import Recording, Span, load_dataset
from station.training.data.sources import MOST_CALL_SECONDS, PIECE_SECONDS, _choose_pieces, load_sources
from station.training.recipes import mlp
from station.training.recipes.export import sklearn_frame_model
from station.training.recipes.framewise.methods import construct
from station.training.recipes.job import Job
from station.training.recipes.networks import recipe as fit
from station.training.recipes.networks.layers import Networks
from station.training.recipes.networks.weights import as_bundle
from station.training.synthesis.scenes import SceneGenerator
from station.training.train import Options, _start, train
from tests.support import station
from tests.support.sounds import NUISANCES, detect, nuisance

RATE = 16_000
SETTINGS = FeatureSettings()
PEEP, TRILL = "Rana ficta: peep", "Rana ficta: trill"
ONSETS = [0.5, 2.0, 3.5, 5.0]


def calling(label, seed):
    rng, time = np.random.default_rng(seed), np.arange(RATE // 4) / RATE
    call = np.sin(2 * np.pi * rng.uniform(0.95, 1.05) * (3000 if label == PEEP else 900) * time)
    call *= np.minimum(np.hanning(len(time)) * 30, 1) * (1 if label == PEEP else np.sin(2 * np.pi * 20 * time) ** 2)
    samples = rng.normal(0, 0.002, 6 * RATE)
    for onset in ONSETS:
        samples[int(onset * RATE) :][: len(call)] += 0.2 * call
    return samples.astype(np.float32)


@pytest.fixture(scope="module", autouse=True)
def one_thread():
    torch.set_num_threads(1)


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    folder, lines = tmp_path_factory.mktemp("callers"), ["file,labels,group,credit"]
    for seed, label in enumerate([PEEP, TRILL] * 2):
        soundfile.write(folder / f"{seed}.wav", calling(label, seed), RATE)
        lines.append(f"{seed}.wav,{label},pond {seed},=Ana")
    (folder / "recordings.csv").write_text("\n".join(lines))
    return folder / "recordings.csv"


@pytest.fixture(scope="module")
def sources(table):
    return load_sources(load_dataset(table), SETTINGS, 0)


def test_calls_are_picked_from_files_labelled_as_a_whole(sources):
    for source in sources.calls:
        (picks,) = source.picks.values()
        edges = np.flatnonzero(np.diff(picks.calling)).reshape(-1, 2) / 100
        np.testing.assert_allclose(edges, [(onset, onset + 0.25) for onset in ONSETS], atol=0.04)


def test_timed_labels_keep_other_sounds_out_and_give_background(tmp_path):
    soundfile.write(tmp_path / "a.wav", calling(PEEP, 0) + 3 * np.roll(calling(TRILL, 1), RATE // 2), RATE)
    recording = Recording(tmp_path / "a.wav", (PEEP,), spans=(Span(PEEP, 0.4, 0.9), Span(PEEP, 2.1, 2.1)), seconds=6)
    found = load_sources([recording], SETTINGS, 0)
    edges = np.flatnonzero(np.diff(found.calls[0].picks[PEEP].calling)) / 100
    np.testing.assert_allclose(edges, [0.5, 0.75, 2, 2.25], atol=0.03)
    assert [round(len(source.samples) / RATE) for source in found.backgrounds] == [3]


def test_stretches_that_nobody_checked_are_no_background(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.tile(calling(PEEP, 0), 40), RATE)
    found = load_sources([Recording(tmp_path / "a.wav", seconds=240, unchecked=((10, 200),))], SETTINGS, 0)
    assert [round(len(source.samples) / RATE) for source in found.backgrounds] == [10, 40]


def test_a_silent_label_is_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros(RATE), RATE)
    with pytest.raises(StationError, match="No call could be found for Rana"):
        load_sources([Recording(tmp_path / "a.wav", (PEEP,), seconds=1)], SETTINGS, 0)


def test_scenes_are_finite_and_repeat_with_their_seed(sources):
    first, again, other = SceneGenerator(sources, 1), SceneGenerator(sources, 1), SceneGenerator(sources, 2)
    for number in range(30):
        assert all(np.isfinite(part).all() for part in first.scene(number))
    np.testing.assert_array_equal(first.scene(7).rows, again.scene(7).rows)
    assert not np.array_equal(first.scene(7).rows, other.scene(7).rows)


def test_onnx_scores_match_scikit_learn(sources, tmp_path):
    classifier = mlp.fit_classifier(Job(sources, 0, 1, None, tmp_path / "unused"))
    rows = extract(calling(PEEP, 9), SETTINGS)
    session = onnxruntime.InferenceSession(sklearn_frame_model(classifier, mlp.INPUTS, 3, [0, 1]))
    expected = classifier.predict_proba(construct("SW", rows[:, mlp.INPUTS], 3))[1:-1, :2]
    assert np.ptp(expected[:, 0]) > 0.5
    np.testing.assert_allclose(session.run(["scores"], {"frames": rows})[0], expected, atol=1e-5)


def test_streamed_onnx_scores_match_pytorch():
    torch.manual_seed(0)
    networks, rows = Networks(2).eval(), extract(calling(TRILL, 9), SETTINGS)[:393]
    networks.load_state_dict({name: value.half() for name, value in networks.state_dict().items()})
    hidden, model = networks(torch.from_numpy(rows)[None]), Model.from_parts(*as_bundle(networks, "ab", SETTINGS))
    scorer, verifier = Scorer(model), SleepingNetwork(model.verifier, 2)
    streamed = [scorer.feed(part)[1] for part in np.array_split(rows, 71)] + [scorer.feed(rows[:0], last=True)[1]]
    expected = networks.context.head(hidden.context)[0, : len(rows)].sigmoid()
    np.testing.assert_allclose(np.concatenate(streamed), expected.detach(), atol=1e-5)
    verifier.keep(rows)
    streamed = [verifier.logits(start, end) for start, end in [(0, 80), (80, 88), (88, len(rows))]]
    np.testing.assert_allclose(np.concatenate(streamed), networks.verifier.head(hidden.verifier)[0].detach(), atol=1e-5)


def test_a_user_with_four_files_and_no_background_gets_a_model_that_keeps_quiet(table, tmp_path, caplog):
    arguments = ["train", str(table), "--output", str(tmp_path / "model"), "--steps", "45", "--batch", "8"]
    with caplog.at_level("INFO", "station"):
        assert CliRunner().invoke(main, arguments).exit_code == 0
    assert "will not know Alytes obstetricans" in caplog.text
    assert "starts from the default model" in caplog.text
    assert "record 20 minutes" in caplog.text
    assert "'=Ana" in (tmp_path / "model/credits.csv").read_text()
    model = Model.load(tmp_path / "model")
    for label in (PEEP, TRILL):
        calls, (clip,) = detect(model, calling(label, 99), species=["Rana ficta"])
        assert clip.labels == (label,)
        assert [call.start for call in calls] == pytest.approx(ONSETS, abs=0.05)
    for name in list(NUISANCES)[:4]:
        assert detect(model, nuisance(name, 0, 10))[1][0].labels == ()
    with pytest.raises(StationError, match="already holds a model"):
        train(load_dataset(table), tmp_path / "model", Options())


def test_the_mlp_recipe_needs_no_pytorch(table, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert "[train]" in station("train", table, "--output", tmp_path / "model", check=False).stderr
    station("train", table, "--output", tmp_path / "model", "--recipe", "mlp", "--steps", 1)
    assert detect(Model.load(tmp_path / "model"), calling(TRILL, 99))[1][0].labels == (TRILL,)


def test_a_training_that_is_interrupted_in_each_stage_resumes_to_the_same_model(table, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(fit, "_STEPS_TO_A_FINISHING_STEP", 1)
    recordings, options = load_dataset(table), Options(steps=3, batch=4, start="none")
    unbroken = train(recordings, tmp_path / "unbroken", options)

    def save_and_stop(path, step, *rest, save=fit._save):
        save(path, step, *rest)
        if step == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(fit, "_CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(fit, "_save", save_and_stop)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            train(recordings, tmp_path / "broken", options)
    with caplog.at_level("INFO", "station"):
        assert train(recordings, tmp_path / "broken", options).id == unbroken.id
    assert "Resuming at step 2" in caplog.text
    assert not list((tmp_path / "broken").glob("checkpoint*"))


def test_weights_from_another_rate_are_never_started_from(table):
    recordings = load_dataset(table)
    assert _start(recordings, Options())
    assert _start(recordings, Options(rate=32_000)) is None
    with pytest.raises(StationError, match="other frequencies"):
        _start(recordings, Options(rate=32_000, start="default"))


def test_64_labels_share_the_sound_that_is_held_in_memory():
    recordings = [Recording(Path(f"{n}.wav"), (f"frog {n % 64}",), group=str(n), seconds=3600) for n in range(128)]
    chosen = _choose_pieces(recordings, np.random.default_rng(0))
    assert len({recording.labels for recording in chosen}) == 64
    assert sum(map(len, chosen.values())) * PIECE_SECONDS < 1.1 * MOST_CALL_SECONDS


def test_background_alone_points_to_extend(tmp_path):
    with pytest.raises(StationError, match="--extend default"):
        train([Recording(tmp_path / "a.wav")], tmp_path, Options())
