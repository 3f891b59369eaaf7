from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from station.audio.resample import resample
from station.detect.model import Model
from station.training.data.dataset import Recording
from station.training.data.sources import Source
from station.training.thresholds import _TAIL_SHARE, FALSE_RATE, _tails, calibrate, held_out_groups
from tests.support.sounds import nuisance, recording


def test_only_groups_without_calls_are_held_out():
    recordings = [Recording(Path(), group=str(group)) for group in range(40)]
    recordings += [Recording(Path(), ("Bufo bufo",), group=str(group)) for group in range(20)]
    held_out = held_out_groups(recordings, 0)
    assert len(held_out) == 3
    assert all(int(group) >= 20 for group in held_out)


def test_a_background_that_sounds_like_a_species_makes_its_label_stricter(data):
    model = Model.load()
    raw = replace(model, verifier=replace(model.verifier, slope=1, offsets=dict.fromkeys(model.labels, 0)))
    mimic = Source(Recording(Path()), resample(*recording(data, "Epidalea calamita", 3), 16_000), 0)
    hiss = Source(Recording(Path()), nuisance("pink noise", 0, 1), 0)
    plain, fooled = calibrate(raw, [hiss] * 30), calibrate(raw, [hiss] * 28 + [mimic] * 2)
    before, after = plain["verifier"]["offsets"], fooled["verifier"]["offsets"]
    assert after["Epidalea calamita"] < before["Epidalea calamita"] - 0.5
    assert plain["false_rates"] == dict.fromkeys(model.labels, pytest.approx(FALSE_RATE, rel=0.01))
    assert fooled["false_rates"]["Epidalea calamita"] == pytest.approx(2 / 30, abs=1e-5)
    assert calibrate(raw, [hiss] * 5)["false_rates"] is None


def test_a_threshold_gives_about_its_false_rate_on_other_clips_from_the_same_tail():
    seen, unseen = np.split(np.random.default_rng(0).exponential(1.1, (402_000, 6)) - 5.5, [2000])
    starts, spread = _tails(seen)
    reached = unseen >= starts + spread * np.log(_TAIL_SHARE / FALSE_RATE)
    assert FALSE_RATE / 2 < reached.mean() < 2 * FALSE_RATE


def test_a_quiet_sample_of_background_does_not_lower_the_thresholds():
    usual, quiet = _tails(np.empty((0, 6))), _tails(np.random.default_rng(0).normal(-6, 0.3, (2000, 6)))
    assert (quiet[0].tolist(), quiet[1]) == (usual[0].tolist(), usual[1])
