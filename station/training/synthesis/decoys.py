"""Synthetic sounds that are no frogs. They keep a model quiet even where a user has recorded no background."""

from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft, signal

Samples = NDArray[np.floating]


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def decoy(rng: Generator, length: int, rate: int) -> NDArray[np.float32]:
    """One of the sounds below, with a mean square near 1 where it is loud."""
    return normalised(_DECOYS[rng.integers(len(_DECOYS))](rng, np.arange(length) / rate, rate))


def normalised(sound: Samples) -> NDArray[np.float32]:
    power = np.square(sound[: len(sound) // 160 * 160]).reshape(-1, 160).mean(axis=1)
    return (sound / np.sqrt(max(np.percentile(power, 98), power.max() / 10) + 1e-12)).astype(np.float32)


def voiced(rng: Generator, hertz: Samples, rate: int) -> Samples:
    """A tone that follows the given frequencies, in half of the cases with overtones."""
    phase = (2 * np.pi * (np.cumsum(hertz / rate) % 1)).astype(np.float32)
    decay = rng.uniform(0.3, 2.5)
    overtones = range(1, 2 if rng.random() < 0.5 else rng.integers(3, 10))
    return np.sum(
        [np.sin(k * phase) * (k * hertz < rate / 2) * rng.uniform(0.3, 1) / k**decay for k in overtones], axis=0
    )


def _switched(rng: Generator, time: Samples) -> Samples:
    """On throughout, or on and off for longer than the whistle of any frog."""
    if rng.random() < 0.5:
        return np.ones(len(time))
    on, off = rng.uniform(0.6, 4), rng.uniform(0.1, 3)
    moment = (time + rng.uniform(0, on)) % (on + off)
    return np.clip(np.minimum(moment, on - moment) / log_uniform(rng, 0.001, 0.1), 0, 1)


def _tone(rng: Generator, time: Samples, rate: int) -> Samples:
    hertz = log_uniform(rng, 100, rate / 2) if rng.random() < 0.5 else rng.uniform(600, 3000)
    return voiced(rng, np.full(len(time), hertz), rate) * _switched(rng, time)


def _sweep(rng: Generator, time: Samples, rate: int) -> Samples:
    low, high = log_uniform(rng, 20, 900), log_uniform(rng, 2500, rate / 2)
    ramp = (
        signal.sawtooth(2 * np.pi * (time / log_uniform(rng, 0.3, 30) + rng.random()), rng.choice([0, 0.5, 1])) + 1
    ) / 2
    return voiced(rng, low * (high / low) ** ramp if rng.random() < 0.5 else low + (high - low) * ramp, rate)


def _siren(rng: Generator, time: Samples, rate: int) -> Samples:
    swing = np.sin(2 * np.pi * (time * log_uniform(rng, 0.1, 5) + rng.random()))
    swing = np.sign(swing) if rng.random() < 0.3 else swing
    return voiced(rng, log_uniform(rng, 400, 3000) * (1 + rng.uniform(0.03, 0.45) * swing), rate)


def _hum(rng: Generator, time: Samples, rate: int) -> Samples:
    """Mains or an engine: one period, repeated."""
    period = round(rate / rng.choice([50, 60, 100, 120, rng.uniform(20, 250)]))
    order = np.arange(period // 2 + 1)
    amplitudes = rng.uniform(rng.choice([0.2, 1]), 1, len(order)) * (order + 1.0) ** -rng.uniform(0, 2)
    amplitudes *= (order > 0) & (order < log_uniform(rng, 4, len(order)))
    phases = np.exp(2j * np.pi * rng.random(rng.choice([1, len(order)])))
    return np.resize(fft.irfft(amplitudes * phases, period), len(time))


def _noise(rng: Generator, time: Samples, rate: int) -> Samples:
    """White to brown; steady, or in gusts."""
    spectrum = fft.rfft(rng.standard_normal(len(time), np.float32))
    noise = fft.irfft(spectrum * (fft.rfftfreq(len(time), 1 / rate) + 20) ** -rng.uniform(0, 1), len(time))
    knots = int(log_uniform(rng, 3, 40))
    gusts = rng.normal(0, rng.choice([0, 0.3, 1]), knots)
    return noise * np.exp(np.interp(time, np.linspace(0, time[-1], knots), gusts))


def _drips(rng: Generator, time: Samples, rate: int) -> Samples:
    """Rain on the box, knocks and clicks: short rings at random times."""
    sound = np.zeros(len(time))
    for start in rng.integers(len(time), size=int(log_uniform(rng, 1, 150))):
        ring = time[: min(rate // 20, len(time) - start)]
        shape = np.sin(2 * np.pi * log_uniform(rng, 200, rate / 2) * ring) * np.exp(
            -ring / log_uniform(rng, 3e-4, 8e-3)
        )
        sound[start : start + len(ring)] += rng.lognormal() * shape
    return sound


def _rattle(rng: Generator, time: Samples, rate: int) -> Samples:
    """A motor or a pump: noise in an unbroken train of pulses."""
    beat = np.cos(np.pi * log_uniform(rng, 8, 150) * time).astype(np.float32) ** 2
    return _noise(rng, time, rate) * (beat ** log_uniform(rng, 1, 20) + rng.uniform(0, 0.3))


_DECOYS: list[Callable[[Generator, Samples, int], Samples]] = [
    _tone,
    _sweep,
    _siren,
    _hum,
    _hum,
    _noise,
    _noise,
    _drips,
    _rattle,
]
