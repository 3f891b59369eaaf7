from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner

from station.cli import main
from station.errors import StationError
from station.features.spectrograms import fft_spectrogram
from station.studies.multilabel import embeddings
from station.studies.multilabel.embeddings import Network, embed, picture
from station.studies.multilabel.relevance import CLASSIFIERS, predict_fold
from station.studies.multilabel.study import study_clips
from station.training.data.dataset import load_dataset
from tests.support import missing
from tests.support.whistles import HIGH, LOW, read_table

CLIPS = np.random.default_rng(0).normal(0, 0.1, (2, 16_000)).astype(np.float32)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """A small network with AlexNet's layer names, and its ONNX file."""
    torch.manual_seed(0)
    network = torch.nn.Sequential()
    network.add_module("conv", torch.nn.Conv2d(3, 4, (1, 32)))
    network.add_module("flat", torch.nn.Flatten())
    network.add_module("fc6", torch.nn.Linear(4 * 32, 24))
    network.add_module("relu", torch.nn.ReLU())
    network.add_module("fc7", torch.nn.Linear(24, 5))
    path = tmp_path_factory.mktemp("network") / "small.onnx"
    with pytest.warns(DeprecationWarning):
        torch.onnx.export(network, (torch.zeros(1, 3, 32, 32),), path, dynamo=False)
    return network, path


@pytest.mark.parametrize("caffe", [False, True])
def test_an_onnx_files_inner_layer_is_what_the_network_computes(exported, tmp_path, caffe):
    network, path = exported
    found = embed(Network.parse(f"{path}=/fc6/Gemm", caffe), CLIPS, tmp_path)["/fc6/Gemm", "FFT"]
    red, green, blue = np.float32(picture(fft_spectrogram(CLIPS[1])).resize((32, 32), 2)).transpose(2, 0, 1)
    planes = [(red / 255 - 0.485) / 0.229, (green / 255 - 0.456) / 0.224, (blue / 255 - 0.406) / 0.225]
    planes = [blue - 103.939, green - 116.779, red - 123.68] if caffe else planes
    assert found[1] == pytest.approx(network[:3](torch.tensor(np.stack(planes)[None]))[0].detach().numpy(), abs=1e-3)


def test_embeddings_are_reused_until_the_network_changes(exported, tmp_path, monkeypatch):
    copy = tmp_path / "copy.onnx"
    model = onnx.load(exported[1])
    onnx.save(model, copy)
    network = Network.parse(f"{copy}=/fc7/Gemm")
    first = embed(network, CLIPS, tmp_path)
    with monkeypatch.context() as patch:
        patch.delattr(embeddings.Image.Image, "resize")  # Only a run of the network needs it.
        np.testing.assert_equal(embed(network, CLIPS, tmp_path), first)
    model.graph.initializer[-1].raw_data = np.full(5, 9, np.float32).tobytes()
    onnx.save(model, copy)
    assert (embed(network, CLIPS, tmp_path)["/fc7/Gemm", "FFT"] > first["/fc7/Gemm", "FFT"] + 8).all()


def test_a_wrong_file_or_layer_is_refused_with_the_choices(exported, tmp_path):
    (tmp_path / "text.onnx").write_text("no network")
    for text, cause in [
        (f"{exported[1]}=fc9", "no layer .fc9.*/fc6/Gemm"),
        (f"{exported[1]}", "name the layers"),
        (f"{tmp_path}/none.onnx=fc6", "no such ONNX file"),
        (f"{tmp_path}/text.onnx=fc6", "not an ONNX file"),
    ]:
        with pytest.raises(StationError, match=cause):
            embed(Network.parse(text), CLIPS, tmp_path)


@pytest.mark.filterwarnings("ignore")
def test_a_timm_model_gives_its_layers_by_name_and_vgg16_the_papers(tmp_path, monkeypatch):
    try:
        import timm
    except ModuleNotFoundError:
        missing("timm is not installed")
    with torch.device("meta"):
        vgg = timm.create_model("vgg16")
    shapes = [vgg.get_submodule(embeddings.VGG_LAYERS[name]).weight.shape[:2] for name in Network.parse("vgg16").layers]
    assert shapes == [(4096, 512), (4096, 4096), (1000, 4096)]

    model = timm.create_model("test_resnet").eval()  # Untrained, so that nothing is downloaded.
    with pytest.raises(StationError, match="timm cannot load"):
        embed(Network.parse("no_such_network"), CLIPS, tmp_path)
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: model)
    found = embed(Network.parse("test_resnet=layer4,pooled,fc"), CLIPS, tmp_path)
    assert found["layer4", "CQT"] == pytest.approx(found["pooled", "CQT"], abs=1e-5)
    logits = found["pooled", "CQT"] @ model.fc.weight.detach().numpy().T + model.fc.bias.detach().numpy()
    assert found["fc", "CQT"] == pytest.approx(logits, abs=1e-5)


@pytest.mark.parametrize("classifier", CLASSIFIERS)
def test_binary_relevance_finds_planted_labels_without_seeing_the_tested_fold(classifier):
    rng = np.random.default_rng(0)
    truth, folds = rng.random((150, 2)) < 0.5, np.arange(150) % 5
    features = np.float32(truth.repeat(3, axis=1) + rng.normal(0, 0.1, (150, 6)))
    # The tested fold's labels are all wrong, and so are the many that are marked unsure.
    unsure = rng.random(truth.shape) < 0.6
    told = truth ^ (unsure | (folds == 2)[:, None])
    outcome = predict_fold(classifier, features, told, unsure, folds, 2, quick=True)
    assert (outcome.said == truth[folds == 2]).all()
    assert classifier == "LogReg" or outcome.search_loss < 0.05


def test_mixes_keep_groups_within_folds_and_hold_what_their_labels_say(whistles):
    clips, labels, synthetic = study_clips(load_dataset(whistles), 30, 0)
    assert synthetic
    assert set(clips.truth.sum(axis=1)) == {1, 2}
    places = {
        (item.recording.group, fold) for items, fold in zip(clips.sources, clips.folds, strict=True) for item in items
    }
    assert len(places) == len({group for group, _ in places}) == 5
    spectra = np.abs(np.fft.rfft(clips.samples[:, :16_000]))
    for label, hz in ((LOW, 900), (HIGH, 2600)):
        rise = spectra[:, hz - 100 : hz + 100].max(axis=1) / np.median(spectra, axis=1)
        assert ((rise > 5) == clips.truth[:, labels.index(label)]).all()


def test_data_with_several_species_a_file_is_used_as_recorded(whistles):
    recordings = [replace(r, labels=(HIGH, LOW)) if r.labels == (LOW,) else r for r in load_dataset(whistles)]
    clips, _, synthetic = study_clips(recordings, 30, 0)
    assert not synthetic
    assert np.bincount(clips.truth.sum(axis=1)).tolist() == [2, 5, 5]


def test_a_quick_study_of_an_onnx_network_beats_the_baseline_and_says_that_it_is_synthetic(
    exported, whistles, tmp_path
):
    arguments = ["study", "multilabel", whistles, "--output", tmp_path, "--quick", "--clips", 30]
    done = CliRunner().invoke(
        main, [*map(str, arguments), f"--network={exported[1]}=/fc6/Gemm"], catch_exceptions=False
    )
    assert done.exit_code == 0, done.output
    network, hand_crafted, baseline = (float(row["Hamming loss"]) for row in read_table(tmp_path / "comparison.csv"))
    assert baseline == pytest.approx(1 - 1 / 6, abs=0.001)
    assert max(network, hand_crafted) < 0.15
    assert len(read_table(tmp_path / "all_results.csv")) == (3 + 1) * 2 + 2
    controls = {(row["Features"], row["Task"]): row for row in read_table(tmp_path / "controls.csv")}
    assert len(controls) == 2 * 3
    planted = controls["MPEG-7", "Planted whistles, split by group"]
    assert float(planted["LogReg"]) < float(planted["No label"]) / 2
    page = (tmp_path / "report.html").read_text()
    assert "30 synthetic mixes" in page
    assert "<b>" not in page
