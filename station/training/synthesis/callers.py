"""Made-up animals. A model that has met no frogs but its own would give their names to any other."""

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from station.training.synthesis.decoys import log_uniform, normalised, voiced

KINDS = 512


def made_up_caller(kind: int, rng: Generator, length: int, rate: int) -> NDArray[np.float32]:
    """Series of notes, with a mean square near 1 where they are loud. `kind` is the species, and `rng` the animal."""
    species = np.random.default_rng([kind, 7])
    seconds = log_uniform(species, 0.02, 1) if species.random() < 0.8 else species.uniform(1, 5)
    notes = 1 if species.random() < 0.4 else int(log_uniform(species, 2, 30))
    gap, pause = log_uniform(species, 0.03, 0.6), log_uniform(species, 0.15, 3) * (seconds < 3)
    note = _note(species, rng, seconds * rng.uniform(0.85, 1.15), rate)
    sound = np.zeros(length + len(note), np.float32)
    start, count = rng.uniform(0, pause), 0
    while (first := int(start * rate)) < length:
        sound[first : first + len(note)] += note * np.float32(rng.lognormal(0, 0.2))
        count += 1
        start += len(note) / rate + (gap * rng.lognormal(0, 0.08) if count % notes else pause * rng.lognormal(0, 0.3))
    return normalised(np.roll(sound[:length], rng.integers(length)))


def _note(species: Generator, rng: Generator, seconds: float, rate: int) -> NDArray[np.float32]:
    """A whistle, a bleat or a rasp, which may glide, warble and come in pulses."""
    time = np.arange(fft.next_fast_len(int(seconds * rate), real=True)) / rate
    progress = time / time[-1]
    hertz = log_uniform(species, 350, rate * 0.33) * rng.uniform(0.93, 1.07)
    voice, pulsed = species.choice(["whistle", "bleat", "rasp"]), species.random() < 0.55
    # A short level whistle is all that some real toads say, so made-up ones glide.
    glide = (
        species.choice([-1, 1])
        * species.uniform(0.15 * (voice == "whistle" and not pulsed), 0.5)
        * species.random() ** pulsed
    )
    warble = (species.random() < 0.25) * species.uniform(0.03, 0.25) * np.sin(time * log_uniform(species, 15, 150))
    wander = np.interp(progress, np.linspace(0, 1, 12), rng.normal(0, 0.008, 12))
    contour = np.exp(glide * (progress ** log_uniform(species, 0.4, 2.5) - 0.5) + warble + wander)
    if voice == "whistle":
        sound = voiced(species, hertz * contour, rate)
    else:
        cycles = np.cumsum(log_uniform(species, 60, 700) * contour / rate)
        source = np.diff(np.floor(cycles), prepend=0) if voice == "bleat" else rng.standard_normal(len(time))
        spectrum, bins = fft.rfft(source), fft.rfftfreq(len(time), 1 / rate)
        peaks = hertz * np.cumprod([1, *species.uniform(1.4, 2.6, species.integers(3))])
        resonances = (
            species.uniform(0.2, 1) / (1 + 1j * (bins / f - 1) * log_uniform(species, 3, 25)) ** 2 for f in peaks
        )
        sound = fft.irfft(spectrum * sum(resonances), len(time))
    if pulsed:
        beats = log_uniform(species, 8, 200) * rng.uniform(0.9, 1.1) * time * (1 + species.normal(0, 0.1) * progress)
        sound = sound * np.minimum(beats % 1 * 10, 1) * np.exp(-(beats % 1) * species.uniform(1, 9))
    attack = species.uniform(0.03, 0.8) / max(seconds, 1) ** 2
    shape = np.minimum(
        progress / attack, ((1 - progress) / (1 - attack)) ** species.uniform(0.1, 1.5 / max(seconds, 1) ** 2 + 0.1)
    )
    return (sound * shape).astype(np.float32)
