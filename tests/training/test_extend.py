"""Teaching the default model more, without the recordings that it was trained on."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
from click.testing import CliRunner

from station.audio.resample import resample
from station.cli import main
from station.detect.bundle import DEFAULT_FOLDER, MEMORY_FILE, NETWORK_FILES, TRAINING_FILES, read_bundle, write_bundle
from station.detect.model import Model
from station.errors import StationError
from station.features.columns import FeatureSettings
from station.training.comparison import Change, conclusion, hold_back
from station.training.data.dataset import Recording, load_dataset
from station.training.data.sources import Source, Sources
from station.training.recipes.networks.memory import Memory
from station.training.train import Options, extend
from tests.support.sounds import RECORDINGS, detect, recording

RATE = 16_000
PEEPER = "Pseudacris crucifer"


def labels_heard(model, data):
    return {species: detect(model, *recording(data, species))[1][0].labels for species in RECORDINGS}


def test_two_recordings_add_a_species_and_keep_the_six(data, tmp_path):
    peepers = [r for r in load_dataset(data / "north-america" / "recordings.csv") if r.labels == (PEEPER,)]
    *own, other = sorted(peepers, key=lambda r: r.fold)
    options = ["--species", PEEPER, "--extend", "default", "--output", str(tmp_path)]
    done = CliRunner().invoke(main, ["train", *(str(r.path) for r in own), *options])
    model = Model.load(tmp_path)
    assert labels_heard(model, data) == {species: (species,) for species in RECORDINGS}
    assert detect(model, *other.read())[1][0].labels == (PEEPER,)
    assert f"{PEEPER}: your clips found" in done.stdout
    assert (tmp_path / "credits.csv").read_text("utf-8").startswith((DEFAULT_FOLDER / "credits.csv").read_text("utf-8"))


def test_rejected_calls_silence_a_false_alarm(data, tmp_path):
    """The confuser is a natterjack played too fast, which the model takes for one."""
    samples, rate = recording(data, "Epidalea calamita", 30)
    confuser = resample(samples, round(1.3 * rate), RATE)
    rejected = []
    for number, excerpt in enumerate(np.array_split(confuser[: len(confuser) * 2 // 3], 4)):
        soundfile.write(tmp_path / f"{number}.wav", excerpt, RATE)
        rejected.append(Recording(tmp_path / f"{number}.wav", group="pond", seconds=len(excerpt) / RATE))
    model = extend(DEFAULT_FOLDER, rejected, tmp_path / "model", Options(steps=100))
    later = confuser[len(confuser) * 2 // 3 :]
    assert detect(Model.load(), later)[0]
    assert not detect(model, later)[0]
    assert labels_heard(model, data)["Hyla meridionalis"] == ("Hyla meridionalis",)
    assert Change("Your background: clips without a label", 1, 0, 1) in map(Change._make, model.training["changes"])


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ([Change("background", 10, 2, 9), Change("toad: remembered calls found", 100, 100, 97)], "worse in nothing"),
        ([Change("background", 10, 2, 9), Change("toad: remembered calls found", 100, 100, 80)], "WORSE in this: toad"),
        ([Change("background", 10, 9, 9), Change("toad: remembered calls found", 105, 100, 105)], "NOT better"),
        ([Change("toad: remembered calls found", 100, 100, 100)], "unknown whether"),
    ],
)
def test_the_conclusion_follows_the_held_back_examples(changes, words):
    assert words in conclusion(changes)


@pytest.mark.parametrize(("groups", "files", "held_seconds"), [(4, 8, [20, 20]), (1, 4, [20]), (1, 1, [5])])
def test_whole_groups_are_held_back_or_else_files_or_else_their_ends(groups, files, held_seconds):
    recordings = [Recording(Path(f"{number}.wav"), group=str(number % groups)) for number in range(files)]
    sounds = [Source(each, np.zeros(20 * RATE, np.float32), 0) for each in recordings]
    kept, held = hold_back(Sources(FeatureSettings(), [], {}, [], sounds), 0)
    assert [len(source.samples) / RATE for source in held] == held_seconds
    assert len({source.recording.group for source in held}) == 1
    assert sum(len(source.samples) for source in kept.backgrounds + held) == files * 20 * RATE


def test_a_released_bundle_cannot_be_extended_and_is_told_so(tmp_path):
    with pytest.raises(StationError, match="only a model from this release"):
        extend(Path(__file__).parents[1] / "fixtures/release_0_1/bundles/networks", [], tmp_path, Options())


class Planted:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return shutil.rmtree, (self.folder,)


def test_a_pickle_in_a_bundle_is_never_run(tmp_path):
    (tmp_path / "kept").mkdir()
    np.savez(tmp_path / "planted.npz", context=np.array([Planted(tmp_path / "kept")]))
    manifest, files = read_bundle(DEFAULT_FOLDER, NETWORK_FILES + TRAINING_FILES)
    write_bundle(tmp_path, manifest, files | {MEMORY_FILE: (tmp_path / "planted.npz").read_bytes()})
    with pytest.raises(StationError, match="plain arrays"):
        Memory.read(tmp_path)
    assert (tmp_path / "kept").exists()
