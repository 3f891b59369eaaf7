import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from station.audio.resample import Resampler, resample

RATES = [8000, 11_025, 16_000, 22_050, 32_000, 44_100, 48_000, 96_000, 250_000, 384_000]


def tone(hertz, rate):
    return np.sin(2 * np.pi * hertz * np.arange(rate // 5) / rate)


@pytest.mark.parametrize("rate", RATES)
def test_a_tone_keeps_its_level_and_its_time(rate):
    hertz = 0.43 * min(rate, 16_000)
    out = resample(tone(hertz, rate), rate, 16_000)
    np.testing.assert_allclose(out[100:-100], tone(hertz, 16_000)[100:-100], atol=0.003)


@pytest.mark.parametrize("rate", RATES[4:])
def test_a_bush_cricket_does_not_fold_down_into_the_band(rate):
    for hertz in (9200, 14_700):
        assert np.abs(resample(tone(hertz, rate), rate, 16_000)[100:-100]).max() < 1e-3


def test_ten_milliseconds_in_give_ten_milliseconds_out():
    resampler = Resampler(44_100, 16_000)
    resampler.feed(np.zeros(441))
    assert {len(resampler.feed(np.zeros(441))) for _ in range(50)} == {160}


@given(st.sampled_from(RATES), st.lists(st.integers(0, 5000), max_size=12))
def test_the_output_does_not_depend_on_the_cuts(rate, cuts):
    samples, resampler = np.random.default_rng(0).normal(size=5000), Resampler(rate, 16_000)
    out = np.concatenate([*map(resampler.feed, np.split(samples, sorted(cuts))), resampler.flush()])
    np.testing.assert_array_equal(out, resample(samples, rate, 16_000))
    assert len(out) == np.ceil(5000 * 16_000 / rate)
