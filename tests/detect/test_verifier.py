"""The second opinion: what it may decide, and how seldom it runs."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from station.audio.resample import resample
from station.detect.calls import Candidate
from station.detect.model import Model
from station.detect.verifier import CallVerifier
from station.errors import StationError
from station.features.columns import COLUMNS
from tests.support.sounds import detect, nuisance, recording

RATE = 16_000
MIDWIFE, NATTERJACK = "Alytes obstetricans", "Epidalea calamita"


class Watched:
    """The verifier's session, with a count of the frames that it reads and something added to its logits."""

    def __init__(self, session, bias):
        self.get_inputs, self._run, self._bias, self.frames = session.get_inputs, session.run, bias, 0

    def run(self, outputs, inputs):
        self.frames += len(inputs["frames"])
        logits, *states = self._run(outputs, inputs)
        return [logits + self._bias, *states]


def watched(model, bias=0):
    return replace(model, verifier=replace(model.verifier, session=Watched(model.verifier.session, bias)))


@pytest.fixture(scope="module")
def model():
    return Model.load()


@pytest.fixture(scope="module")
def sounds(data):
    sounds = {species: resample(*recording(data, species), RATE) for species in (MIDWIFE, NATTERJACK)}
    return {species: 0.3 * samples / np.abs(samples).max() for species, samples in sounds.items()}


def test_the_verifier_sleeps_through_a_quiet_night(model):
    model = watched(model)
    detect(model, nuisance("pink noise", 0, 60))
    assert model.verifier.session.frames == 0


def test_the_verifier_hears_little_of_a_settled_chorus(model, sounds):
    model = watched(model)
    _, clips = detect(model, np.resize(sounds[NATTERJACK], 120 * RATE))
    assert all(clip.labels == (NATTERJACK,) for clip in clips)
    assert 0 < model.verifier.session.frames < 0.25 * 12_000


def test_what_the_verifier_rejects_gives_neither_a_call_nor_a_label(model, sounds):
    calls, clips = detect(watched(model, -30), sounds[NATTERJACK])
    assert (calls, clips[0].labels) == ([], ())


@settings(max_examples=12)
@given(st.integers(0, 10 * RATE), st.integers(RATE // 2, 8 * RATE), st.sampled_from([0.003, 0.05, 0.15]), st.booleans())
def test_calls_and_clips_agree_wherever_a_clip_ends(model, sounds, before, length, noise, toad):
    samples = np.random.default_rng(0).normal(0, noise, 20 * RATE)
    sound = sounds[MIDWIFE if toad else NATTERJACK][:length]
    samples[10 * RATE - before % len(sound) :][: len(sound)] += sound
    calls, clips = detect(model, samples)
    assert sum(sum(clip.calls.values()) for clip in clips) == len(calls)
    for clip in clips:
        near = {call.label for call in calls if call.start < clip.end + 0.16 and call.end > clip.start - 0.16}
        assert set(clip.calls) <= set(clip.labels) <= near
        assert set(clip.labels) == {label for label, score in clip.scores.items() if score >= model.thresholds[label]}
    for call in calls:
        assert any(clip.scores[call.label] == pytest.approx(call.score, abs=0.001) for clip in clips) or any(
            clip.scores[call.label] > call.score for clip in clips
        )


def test_a_threshold_for_one_species_chooses_among_the_same_calls(model, sounds):
    samples = sounds[MIDWIFE] + np.random.default_rng(0).normal(0, 0.05, len(sounds[MIDWIFE]))
    calls, _ = detect(model, samples, thresholds={"midwife toad": 0.3})
    middle = float(np.median([call.score for call in calls]))
    fewer, _ = detect(model, samples, thresholds={MIDWIFE: middle})
    assert 0 < len(fewer) < len(calls)
    assert set(fewer) <= set(calls)


def test_a_changed_threshold_changes_its_own_false_rate_alone(model):
    strict = model.with_thresholds({MIDWIFE: 0.995})
    assert strict.false_rates[MIDWIFE] < model.false_rates[MIDWIFE] / 2
    assert strict.false_rates[NATTERJACK] == model.false_rates[NATTERJACK]
    assert strict.false_clip_rate < model.false_clip_rate < model.with_thresholds({MIDWIFE: 0.2}).false_clip_rate


@pytest.mark.parametrize(("thresholds", "message"), [({"Rana": 0.5}, "no species"), ({MIDWIFE: 90}, "between 0 and 1")])
def test_a_wrong_threshold_is_refused(model, thresholds, message):
    with pytest.raises(StationError, match=message):
        model.with_thresholds(thresholds)


def test_a_single_note_scores_more_when_it_is_near_and_clear(model):
    def score(snr_db, frames):
        verifier = CallVerifier(model)
        verifier.keep(np.zeros((400, COLUMNS), np.float32))
        verifier.confirm([Candidate(0, False, 100, 100 + frames, 0.9, 20, snr_db)], 400)
        return verifier.close_clip([]).best[0]

    assert score(10, 20) == score(20, 20) < score(28, 20) < score(35, 20) == score(60, 20)
    assert score(10, 200) == score(60, 200)
