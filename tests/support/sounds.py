"""Real recordings for tests, and synthetic sounds that are no frogs."""

import numpy as np
from scipy import signal

from station.audio.files.reader import read_audio
from station.detect.detector import Detector
from station.protocol.records import Call, Clip

RECORDINGS = {
    "Alytes obstetricans": "XC949882.mp3",
    "Bufo bufo": "XC951971.mp3",
    "Epidalea calamita": "XC894328.mp3",
    "Hyla meridionalis": "XC952251.mp3",
    "Pelodytes punctatus": "XC949835.mp3",
    "Pelophylax perezi": "XC703036.mp3",
}


def recording(data, species, seconds=10):
    samples, rate = read_audio(data / "europe" / species / RECORDINGS[species])
    return samples[: seconds * rate], rate


def detect(model, samples, rate=None, **options):
    """The calls and the clips of a whole sound."""
    detector = Detector(model, rate, **options)
    found = detector.feed(samples) + detector.flush()
    return [call for call in found if isinstance(call, Call)], [clip for clip in found if isinstance(clip, Clip)]


def _pink(rng, time):
    spectrum = np.fft.rfft(rng.normal(size=len(time)))
    pink = np.fft.irfft(spectrum / np.sqrt(np.arange(len(spectrum)) + 1))
    return pink / pink.std() / 3


def _hum(rng, time):
    mains = rng.choice([50, 60])
    return sum(np.sin(2 * np.pi * mains * k * time) / k for k in range(1, rng.integers(2, 40))) / 2


def _sweeps(rng, time):
    period, ends = rng.choice([0.5, 1, 2, 5, 10, 60]), rng.permutation([rng.uniform(50, 1000), rng.uniform(2000, 7900)])
    return signal.chirp(time % period, ends[0], period, ends[1], rng.choice(["linear", "logarithmic"]))


# Each takes a generator and the samples' times, and draws its own frequencies.
NUISANCES = {
    "silence": lambda rng, time: 0 * time,
    "white noise": lambda rng, time: rng.normal(0, 0.3, len(time)),
    "pink noise": _pink,
    "mains hum": _hum,
    "steady tones": lambda rng, time: np.sin(2 * np.pi * np.exp(rng.uniform(np.log(300), np.log(6000))) * time),
    "sweeping tones": _sweeps,
}


def nuisance(name, seed, seconds, rate=16_000):
    """As a 16-bit recorder would store it, at a random level."""
    rng = np.random.default_rng(seed)
    samples = NUISANCES[name](rng, np.arange(seconds * rate) / rate) * 10 ** rng.uniform(-2.5, -0.3)
    return (np.round(samples * 32768) / 32768).astype(np.float32)
