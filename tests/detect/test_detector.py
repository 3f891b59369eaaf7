import numpy as np
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from station.audio.resample import resample
from station.detect.detector import Detector
from station.detect.model import Model
from station.errors import StationError
from tests.support.sounds import NUISANCES, RECORDINGS, detect, nuisance, recording

RATE = 16_000
MIDWIFE, NATTERJACK, TREE_FROG = "Alytes obstetricans", "Epidalea calamita", "Hyla meridionalis"


@pytest.fixture(scope="module")
def model():
    return Model.load()


@pytest.fixture(scope="module")
def sounds(data):
    sounds = {species: resample(*recording(data, species), RATE) for species in RECORDINGS}
    return {species: 0.3 * samples / np.abs(samples).max() for species, samples in sounds.items()}


@pytest.fixture(scope="module")
def pond(sounds):
    """Twelve seconds at 44.1 kHz, with two species in the first clip."""
    return resample(np.resize(sounds[MIDWIFE] + sounds[TREE_FROG], 12 * RATE + 77), RATE, 44_100)


@pytest.mark.parametrize("species", RECORDINGS)
def test_a_species_is_found_at_any_gain_and_sample_rate(model, sounds, species):
    for decibels, rate in [(0, RATE), (-30, RATE), (10, RATE), (0, 8000), (0, 22_050), (-10, 48_000), (0, 192_000)]:
        samples = np.round(soxr.resample(sounds[species], RATE, rate) * 10 ** (decibels / 20) * 32768) / 32768
        calls, clips = detect(model, samples, rate)
        assert clips[0].labels == (species,), (decibels, rate)
        assert species in {call.label for call in calls}


def test_two_species_at_once_are_both_reported(model, pond):
    calls, clips = detect(model, pond, 44_100)
    assert clips[0].labels == (MIDWIFE, TREE_FROG)
    assert {call.label for call in calls} == {MIDWIFE, TREE_FROG}
    assert sum(sum(clip.calls.values()) for clip in clips) == len(calls)


@given(st.lists(st.integers(0, 12 * 44_100), max_size=40), st.integers(1, 3000))
def test_records_are_the_same_however_the_samples_are_cut(model, pond, cuts, block):
    cuts = sorted([*cuts, *range(430_000, 430_000 + 20 * block, block)])
    whole, pieces = Detector(model, 44_100), Detector(model, 44_100)
    found = [record for part in np.split(pond, cuts) for record in pieces.feed(part)]
    assert found + pieces.flush() == whole.feed(pond) + whole.flush()


def test_every_record_comes_within_a_second_of_its_end(model, pond):
    detector, delays = Detector(model, 44_100), []
    for block, samples in enumerate(np.split(pond, range(441, len(pond), 441)), 1):
        delays += [block / 100 - record.end for record in detector.feed(samples)]
        assert detector.frames >= block - 3
    assert len(delays) > 5
    assert 0 < min(delays) <= max(delays) < 1


def test_a_lone_call_has_its_time_pitch_and_loudness(model, sounds):
    peak = np.abs(sounds[MIDWIFE]).argmax()
    call = sounds[MIDWIFE][peak - RATE // 10 : peak + RATE // 4]
    onset = np.flatnonzero(np.abs(call) > 0.05)[0] / RATE
    samples = np.random.default_rng(0).normal(0, 0.003, 10 * RATE)
    samples[4 * RATE : 4 * RATE + len(call)] += call
    (found,), (clip,) = detect(model, samples, start=100)
    assert found.start == pytest.approx(104 + onset, abs=0.03)
    assert 0.05 < found.end - found.start < 0.3
    assert found.peak_hz == pytest.approx(np.abs(np.fft.rfft(call, RATE)).argmax(), abs=40)
    assert 35 < found.snr_db < 60
    assert not found.chorus
    assert clip.noise_db == pytest.approx(20 * np.log10(0.003 * 0.75), abs=1)


def test_an_unbroken_chorus_is_reported_while_it_lasts(model, sounds):
    chorus = sum(np.roll(np.tile(sounds[NATTERJACK], 2), shift) for shift in (0, 4321, 25_000, 39_000))
    calls = [call for call in Detector(model).feed(chorus) if getattr(call, "label", None) == NATTERJACK]
    assert len(calls) >= 6
    assert all(call.chorus and call.end - call.start <= 3.001 for call in calls)


@pytest.mark.parametrize("name", NUISANCES)
def test_noise_hum_and_tones_get_no_label(model, name):
    for seed in range(6):
        calls, clips = detect(model, nuisance(name, seed, 10))
        assert (calls, clips[0].labels) == ([], ())


@pytest.mark.parametrize(("samples", "ends"), [(0, []), (1, [0.01]), (160_000, [10]), (400_001, [10, 20, 25.01])])
def test_every_clip_gets_a_vote_on_every_label(model, samples, ends):
    _, clips = detect(model, np.zeros(samples, np.float32))
    assert [clip.end for clip in clips] == ends
    assert all(tuple(clip.scores) == model.labels for clip in clips)


def test_broken_samples_do_not_spoil_what_follows(model, sounds):
    broken = np.resize(np.array([np.nan, np.inf, -np.inf, 1e30], np.float32), 10 * 48_000)
    _, clips = detect(model, np.concatenate([broken, resample(sounds[MIDWIFE], RATE, 48_000)]), 48_000)
    assert [clip.labels for clip in clips] == [(), (MIDWIFE,)]


def test_a_detector_can_be_limited_to_the_species_of_its_site(model, pond):
    calls, clips = detect(model, pond, 44_100, species=["hyla  Meridionalis"])
    assert {call.label for call in calls} == set(clips[0].scores) == {TREE_FROG}
    with pytest.raises(StationError, match=r"Rana.*It knows: Alytes"):
        Detector(model, species=["Rana"])


@pytest.mark.parametrize(("kind", "zero", "full"), [(np.int16, 0, 2**15), (np.int32, 0, 2**31), (np.uint8, 128, 2**7)])
def test_integer_samples_give_the_records_of_the_same_sound_as_floats(model, sounds, kind, zero, full):
    whole = np.round(sounds[MIDWIFE].astype(float) * full)
    assert detect(model, (whole + zero).astype(kind)) == detect(model, whole / full)


@pytest.mark.parametrize("shape", [(RATE, 2), (2, RATE), (0, 2), ()])
def test_anything_but_one_channel_is_refused_in_plain_words(model, shape):
    with pytest.raises(StationError, match="takes one channel"):
        Detector(model).feed(np.zeros(shape))


@pytest.mark.parametrize("offset", [0.02, -0.3])
def test_a_microphones_offset_changes_neither_the_calls_nor_the_noise(model, sounds, offset):
    quiet = sounds[MIDWIFE] / 300
    (calls, (clip, *_)), (expected, (plain, *_)) = detect(model, quiet + offset), detect(model, quiet)
    assert [call.start for call in calls] == [call.start for call in expected] != []
    assert clip.noise_db == pytest.approx(plain.noise_db, abs=0.2)


@pytest.mark.parametrize("species", RECORDINGS)
def test_heavy_clipping_gives_no_other_species(model, sounds, species):
    calls, clips = detect(model, np.clip(100 * resample(sounds[species], RATE, 48_000), -1, 1), 48_000)
    assert {call.label for call in calls} == set(clips[0].labels) == {species}
