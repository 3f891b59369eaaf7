import numpy as np
import pytest
from scipy import signal

from station.features import spectrograms
from station.features.spectrograms import RATE, SPECTROGRAMS

CENTRES = {"FFT": spectrograms.FFT_HZ, "CQT": spectrograms.CQT_HZ, "Gammatone": spectrograms.GAMMATONE_HZ}
TIME = np.arange(10 * RATE) / RATE


def tone(hz):
    return (0.5 * np.sin(2 * np.pi * hz * TIME)).astype(np.float32)


def test_ten_seconds_have_the_papers_shapes():
    shapes = {name: spectrogram(np.zeros(10 * RATE, np.float32)).shape for name, spectrogram in SPECTROGRAMS.items()}
    assert shapes == {"FFT": (256, 625), "CQT": (352, 625), "Gammatone": (64, 1000)}
    assert spectrograms.CQT_HZ[[0, 48, 96]] == pytest.approx([50, 100, 200])
    assert spectrograms.GAMMATONE_HZ[[0, -1]] == pytest.approx([50, 8000])


@pytest.mark.parametrize("name", SPECTROGRAMS)
def test_a_burst_shows_at_its_time_and_frequency(name):
    band = np.searchsorted(CENTRES[name], 1300)
    levels = SPECTROGRAMS[name](tone(CENTRES[name][band]) * np.exp(-(((TIME - 4) / 0.2) ** 2), dtype=np.float32))
    row, column = np.unravel_index(levels.argmax(), levels.shape)
    assert row == band
    assert (column + 0.5) * 10 / levels.shape[1] == pytest.approx(4, abs=0.02)


@pytest.mark.parametrize("name", ["FFT", "CQT"])
def test_a_sine_reads_its_amplitude(name):
    assert SPECTROGRAMS[name](tone(CENTRES[name][200]))[200, 300] == pytest.approx(20 * np.log10(0.5), abs=0.05)


def test_gammatone_bands_fall_off_as_scipys_filters_do():
    centre = spectrograms.GAMMATONE_HZ[45]
    probes = centre * np.array([1, 0.9, 1.1, 1.2])
    _, response = signal.freqz(*signal.gammatone(centre, "fir", numtaps=800, fs=RATE), worN=probes, fs=RATE)
    levels = np.array([spectrograms.gammatone_spectrogram(tone(hz))[45, 500] for hz in probes])
    assert levels - levels[0] == pytest.approx(20 * np.log10(np.abs(response / response[0])), abs=0.5)
