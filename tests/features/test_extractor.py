from pathlib import Path

import librosa
import numpy as np
import parselmouth
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import signal

from station.audio.files.reader import read_audio
from station.audio.resample import resample
from station.features import columns
from station.features.extractor import COLUMN_NAMES, Extractor, FeatureSettings, _extract, extract
from tests.features import reference
from tests.support import station

RATE = 16_000
SETTINGS = FeatureSettings()


def tone(hertz, amplitude=0.5, rate=RATE):
    return amplitude * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def noise(seconds=1, deviation=0.1):
    return np.random.default_rng(0).normal(0, deviation, seconds * RATE)


def medians(samples, settings=SETTINGS):
    return dict(zip(COLUMN_NAMES, np.median(extract(samples, settings)[3:-3], axis=0), strict=True))


def resonant():
    samples = noise(5, 0.01)
    for hertz, width in [(1000, 80), (2200, 120), (3500, 160)]:
        pole = np.exp((-np.pi * width + 2j * np.pi * hertz) / RATE)
        samples = signal.lfilter([1], np.poly([pole, pole.conjugate()]).real, samples)
    return samples


@pytest.fixture(scope="module")
def toads(data):
    samples, rate = read_audio(data / "europe/Epidalea calamita/XC951694.mp3")
    return resample(samples, rate, RATE)[RATE : 4 * RATE]


def windows(samples):
    return np.lib.stride_tricks.sliding_window_view(np.pad(samples.astype(float), 160), 480)[::160]


def periodograms(samples):
    hertz, density = signal.periodogram(windows(samples), RATE, np.hamming(480), 512, detrend=False)
    return hertz, density * RATE / 512


@pytest.mark.parametrize("rate", [16_000, 32_000])
def test_a_tone_gives_its_known_answers(rate):
    found = medians(tone(1300, rate=rate), FeatureSettings.for_rate(rate))
    assert found["total_power"] == pytest.approx(-9.03, abs=0.01)
    assert found["relevant_power"] == pytest.approx(-9.03, abs=0.01)
    assert found["power_centroid"] == pytest.approx(0.3785, abs=0.001)
    for name in ("formant_1", "pitch", "harmonic_centroid"):
        assert found[name] == pytest.approx(1300, abs=5)
    for name in ("formant_2", "harmonic_deviation", "harmonic_spread", "harmonic_variation"):
        assert found[name] == pytest.approx(0, abs=0.001)
    assert found["harmonicity_ratio"] == pytest.approx(1, abs=0.005)


@pytest.mark.parametrize("ratio", [1, 3, 10])
def test_harmonicity_is_the_share_of_a_tone_in_noise(ratio):
    found = medians(tone(1300) + noise(deviation=np.sqrt(0.125 / ratio)))
    assert found["harmonicity_ratio"] == pytest.approx(ratio / (1 + ratio), abs=0.06)


def test_the_harmonicity_limit_follows_the_highest_overtone():
    for overtones in (2, 4, 6):
        samples = sum(tone(800 * k, 0.1) for k in range(1, overtones + 1)) + noise(deviation=0.003)
        assert 1000 * 2 ** medians(samples)["harmonicity_limit"] == pytest.approx(800 * overtones, abs=80)


def test_white_noise_gives_its_known_answers():
    found = medians(noise(10))
    assert found["total_power"] == pytest.approx(-20, abs=0.1)
    assert found["relevant_power"] == pytest.approx(-20 + 10 * np.log10(0.5625), abs=0.15)
    assert found["power_centroid"] == pytest.approx(1.56, abs=0.02)
    assert found["spectrum_flatness"] == pytest.approx(0.56, abs=0.02)


def test_three_harmonics_give_their_known_answers():
    found = medians(tone(1000, 0.4) + tone(2000, 0.2) + tone(3000, 0.1))
    expected = {
        "power_centroid": 0.2660,
        "spectral_dispersion": 0.4893,
        "pitch": 1000,
        "harmonic_centroid": 1571.4,
        "harmonic_deviation": 0.2824,
        "harmonic_spread": 0.3928,
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, rel=0.004)


def test_harmonic_variation_marks_a_change_of_timbre():
    samples = np.concatenate([tone(1000, 0.4) + tone(2000, 0.04), tone(1000, 0.04) + tone(2000, 0.4)])
    variation = extract(samples, SETTINGS)[:, columns.HARMONIC_VARIATION]
    assert variation[99:102].max() > 0.1
    assert variation[5:95].max() < 0.001


def test_resonators_are_found_as_formants_as_praat_finds_them():
    samples = resonant()
    found = medians(samples)
    praat = parselmouth.Sound(samples, RATE).to_formant_burg(0.01, 3, 8000, 0.015, pre_emphasis_from=1e5)
    for n, (hertz, width) in enumerate([(1000, 80), (2200, 120), (3500, 160)], 1):
        assert found[f"formant_{n}"] == pytest.approx(hertz, rel=0.01)
        assert found[f"bandwidth_{n}"] == pytest.approx(width, rel=0.25)
        times = praat.ts()
        assert found[f"formant_{n}"] == pytest.approx(
            np.nanmedian([praat.get_value_at_time(n, t) for t in times]), rel=0.01
        )
        theirs = np.nanmedian([praat.get_bandwidth_at_time(n, t) for t in times])
        assert found[f"bandwidth_{n}"] == pytest.approx(theirs, rel=0.25)


def test_pitch_and_harmonicity_agree_with_praat():
    samples = tone(900, 0.4) + tone(1800, 0.2) + noise(deviation=0.08)
    pitch = parselmouth.Sound(samples, RATE).to_pitch_ac(pitch_floor=400, pitch_ceiling=3000).selected_array
    found = medians(samples)
    assert found["pitch"] == pytest.approx(np.median(pitch["frequency"]), rel=0.02)
    assert found["harmonicity_ratio"] == pytest.approx(np.median(pitch["strength"]), abs=0.03)


def test_powers_and_envelope_match_scipy_on_real_toads(toads):
    rows, (hertz, power) = extract(toads, SETTINGS), periodograms(toads)
    relevant = power[:, (hertz >= 500) & (hertz <= 5000)]
    np.testing.assert_allclose(rows[:, :2].T, 10 * np.log10([power.sum(1), relevant.sum(1)]), atol=0.001)
    mel = librosa.filters.mel(sr=RATE, n_fft=512, n_mels=56, fmin=200, fmax=7500, htk=True, norm=None)
    np.testing.assert_allclose(rows[:, columns.ENVELOPE : columns.QUARTER], 10 * np.log10(power @ mel.T), atol=0.05)


def test_spectral_shape_matches_librosa_on_real_toads(toads):
    rows, (hertz, power) = extract(toads, SETTINGS), periodograms(toads)
    octaves = np.log2(np.where(hertz < 62.5, 31.25, hertz) / 1000)
    relevant = power[:, (hertz >= 500) & (hertz <= 5000)]
    expected = [
        librosa.feature.spectral_centroid(S=power.T, freq=octaves),
        librosa.feature.spectral_bandwidth(S=power.T, freq=octaves),
        librosa.feature.spectral_flatness(S=relevant.T, power=1, amin=1e-30),
    ]
    np.testing.assert_allclose(rows[:, 2:5].T, np.concatenate(expected), atol=2e-4)


def test_the_kernel_agrees_with_the_plain_reference_on_real_toads(toads):
    rows = extract(toads[:RATE], SETTINGS)
    np.testing.assert_allclose(rows, reference.extract(toads[:RATE], SETTINGS), rtol=1e-3, atol=0.02)


@pytest.mark.parametrize("rate", [16_000, 32_000])
@pytest.mark.parametrize("extractor", [extract, reference.extract], ids=["kernel", "reference"])
def test_all_columns_keep_the_values_that_released_models_were_trained_on(extractor, rate):
    golden = np.load(Path(__file__).parents[1] / f"fixtures/release_0_1/features/{rate}.npz")
    assert tuple(golden["columns"]) == COLUMN_NAMES
    rows = extractor(golden["signal"], FeatureSettings.for_rate(rate))
    # Each column is held to a thousandth of its own range, which leaves room for another processor's rounding.
    assert (np.abs(rows - golden["rows"]) <= 1e-3 * np.ptp(golden["rows"], axis=0)).all()


def test_quarters_show_where_in_the_frame_a_click_falls():
    for quarter in range(4):
        samples = noise(deviation=1e-4)
        samples[1600 + 40 * quarter + 20] = 1
        row = extract(samples, SETTINGS)[10]
        assert row[columns.QUARTER : columns.RELATIVE_POWER].argmax() == quarter
        assert (row[columns.PULSE :].reshape(-1, 4).argmax(axis=1) == quarter).all()


def test_only_the_absolute_powers_change_with_gain(toads):
    loud, quiet = extract(toads, SETTINGS), extract(toads / 16, SETTINGS)
    absolute = np.isin(np.arange(columns.COLUMNS), [0, 1, *range(columns.ENVELOPE, columns.RELATIVE_POWER)])
    np.testing.assert_allclose(loud[:, absolute] - quiet[:, absolute], 24.08, atol=0.01)
    np.testing.assert_allclose(loud[:, ~absolute], quiet[:, ~absolute], atol=0.3)


@pytest.mark.parametrize(
    "samples",
    [np.zeros(800), np.ones(800), np.sign(tone(700)), np.full(800, np.nan), np.full(800, np.inf), tone(8000) + 1e-20],
    ids=["silence", "dc", "clipping", "nan", "infinity", "almost nothing"],
)
def test_broken_input_gives_finite_features(samples):
    assert np.isfinite(extract(samples, SETTINGS)).all()


@given(arrays(np.float32, st.integers(0, 2000), elements=st.floats(width=32)))
def test_any_samples_give_a_finite_row_for_each_frame_begun(samples):
    rows = extract(samples, SETTINGS)
    assert len(rows) == -(-len(samples) // 160)
    assert np.isfinite(rows).all()


@given(st.lists(st.integers(0, RATE), max_size=20))
def test_rows_are_the_same_to_the_bit_however_the_samples_are_cut(cuts):
    samples, extractor = resonant()[: RATE - 7], Extractor(SETTINGS)
    rows = [extractor.feed(block) for block in np.split(samples, sorted(cuts))]
    np.testing.assert_array_equal(np.concatenate([*rows, extractor.flush()]), extract(samples, SETTINGS))


def test_the_kernel_releases_the_gil_and_has_no_allocator():
    assert _extract.targetoptions["nogil"]
    assert _extract.targetoptions["_nrt"] is False


def test_the_command_writes_the_same_table_as_csv_and_npy(tmp_path):
    soundfile.write(tmp_path / "tone.wav", tone(1300, rate=44_100), 44_100)
    for name in ("a.csv", "a.npy"):
        station("features", tmp_path / "tone.wav", "--output", tmp_path / name)
    table = np.genfromtxt(tmp_path / "a.csv", delimiter=",", names=True)
    assert table.dtype.names[:19] == ("time", *COLUMN_NAMES[:18])
    assert table["time"][-1] == 0.99
    assert table["pitch"][50] == pytest.approx(1300, abs=2)
    np.testing.assert_allclose(np.load(tmp_path / "a.npy"), table.tolist(), rtol=1e-5)
    assert (
        ".csv or .npy" in station("features", tmp_path / "tone.wav", "--output", tmp_path / "a.x", check=False).stderr
    )
