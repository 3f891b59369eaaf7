"""The three time-frequency pictures of Xie 2017, for sound at 16 kHz. Each is [bands, frames] in dB, lowest first."""

from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

RATE = 16_000
LOW_HZ, HIGH_HZ = 50, 8000
FFT_HZ = np.arange(256) * 31.25
CQT_PER_OCTAVE = 48
CQT_HZ = LOW_HZ * 2 ** np.arange(0, np.log2(HIGH_HZ / LOW_HZ), 1 / CQT_PER_OCTAVE)
# Glasberg and Moore's equivalent rectangular bandwidth is (f + ERB_CORNER_HZ) / EAR_Q.
EAR_Q, ERB_CORNER_HZ = 9.26449, 228.83
GAMMATONE_HZ = np.geomspace(LOW_HZ + ERB_CORNER_HZ, HIGH_HZ + ERB_CORNER_HZ, 64) - ERB_CORNER_HZ


def decibels(power: NDArray[np.floating]) -> NDArray[np.float32]:
    return (10 * np.log10(power + 1e-14)).astype(np.float32)


def short_time_power(samples: NDArray[np.float32], window: int, hop: int, size: int) -> NDArray[np.float32]:
    """Squared amplitude [frames, size / 2 + 1] under a Hamming window centred on each hop, at any rate.

    A sine of amplitude 1 reads 1. The last hop may be incomplete.
    """
    taper = np.hamming(window).astype(np.float32)
    padded = np.pad(samples, ((window - hop) // 2, window))
    frames = sliding_window_view(padded, window)[: len(samples) : hop]
    return np.abs(np.fft.rfft(frames * (2 * taper / taper.sum()), size)) ** 2


def fft_spectrogram(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Windows of 32 ms overlapping by half, at FFT_HZ: 256 bands by 625 frames for 10 s."""
    return decibels(short_time_power(samples, 512, 256, 512)[:, :256].T)


def cqt_spectrogram(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Constant-Q filters at CQT_HZ, their power averaged over 16 ms.

    Each filter is a Hann window on the whole signal's spectrum that reaches to its neighbours' centres.
    """
    hop, oversampling = 256, 4  # The widest filter spans 230 Hz, so its output needs 250 samples a second.
    frames = -(-len(samples) // hop)
    padded_frames = frames + 175  # The lowest filter rings for 1.4 s each way, which must not wrap around.
    size = padded_frames * hop
    spectrum = np.fft.rfft(samples, size)
    bands = np.zeros((len(CQT_HZ), padded_frames * oversampling), np.complex64)
    step = 2 ** (1 / CQT_PER_OCTAVE)
    for band, centre in zip(bands, CQT_HZ * size / RATE, strict=True):
        bins = np.arange(int(centre / step) + 1, min(int(centre * step) + 1, len(spectrum)))
        band[: len(bins)] = spectrum[bins] * np.cos(np.pi / 2 * CQT_PER_OCTAVE * np.log2(bins / centre)) ** 2
    power = np.abs(np.fft.ifft(bands) * (2 * oversampling / hop)) ** 2
    return decibels(power.reshape(len(CQT_HZ), -1, oversampling).mean(axis=2)[:, :frames])


def gammatone_spectrogram(samples: NDArray[np.float32]) -> NDArray[np.float32]:
    """Windows of 25 ms overlapping by 60%, weighted by fourth-order gammatone responses at GAMMATONE_HZ."""
    bandwidths = 1.019 * (GAMMATONE_HZ + ERB_CORNER_HZ) / EAR_Q
    detuning = (np.fft.rfftfreq(1024, 1 / RATE) - GAMMATONE_HZ[:, None]) / bandwidths[:, None]
    weights = ((1 + detuning**2) ** -4).astype(np.float32)
    return decibels(weights @ short_time_power(samples, 400, 160, 1024).T)


SPECTROGRAMS: dict[str, Callable[[NDArray[np.float32]], NDArray[np.float32]]] = {
    "FFT": fft_spectrogram,
    "CQT": cqt_spectrogram,
    "Gammatone": gammatone_spectrogram,
}
