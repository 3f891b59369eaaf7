from pathlib import Path

from station.audio.resample import resample
from station.detect.model import Model
from station.training.data.dataset import Recording
from station.training.data.sources import Source
from station.training.thresholds import HIGHEST, LOWEST, calibrate, held_out_groups
from tests.support.sounds import recording


def test_only_groups_without_calls_are_held_out():
    recordings = [Recording(Path(), group=str(group)) for group in range(40)]
    recordings += [Recording(Path(), ("Bufo bufo",), group=str(group)) for group in range(20)]
    held_out = held_out_groups(recordings, 0)
    assert len(held_out) == 3
    assert all(int(group) >= 20 for group in held_out)


def test_a_background_that_sounds_like_a_species_raises_its_threshold_alone(data):
    mimic = Source(Recording(Path()), resample(*recording(data, "Epidalea calamita"), 16_000), 0)
    thresholds, false_rates, false_clip_rate = calibrate(Model.load(), [mimic] * 30, 0).values()
    assert thresholds["Epidalea calamita"] == HIGHEST
    assert thresholds["Alytes obstetricans"] == LOWEST
    assert false_clip_rate == false_rates["Epidalea calamita"] > 0.95 > 0.05 > false_rates["Alytes obstetricans"]
