"""A synthetic pond at night: midwife toads, then natterjacks, then both, over wind and hiss."""

import numpy as np
from numpy.typing import NDArray

RATE = 48_000
SECONDS = 40
MIDWIFE = "Alytes obstetricans"
NATTERJACK = "Epidalea calamita"
# When each species calls, in seconds. The first clip has only the background.
CALLING = {MIDWIFE: [(10.4, 19.6), (30.3, 39.6)], NATTERJACK: [(20.6, 29.0), (31.5, 33.8), (35.6, 38.0)]}

Sound = NDArray[np.float64]


def midwife_note(pitch_hz: float, rng: np.random.Generator) -> Sound:
    """A whistle of about 0.12 s, struck like a small bell: it swells in 10 ms, sags in pitch and fades."""
    seconds = rng.uniform(0.105, 0.135)
    t = np.arange(int(seconds * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(pitch_hz * (1 + 0.035 * np.exp(-t / 0.025))) / RATE
    envelope = (1 - np.exp(-((t / 0.006) ** 2))) * np.exp(-t / 0.085) * np.minimum(1, (seconds - t) / 0.018)
    return envelope * (np.sin(phase) + 0.025 * envelope * np.sin(2 * phase) + 0.008 * envelope * np.sin(3 * phase))


def natterjack_trill(pitch_hz: float, rng: np.random.Generator) -> Sound:
    """A rattle of about 0.65 s: some 40 pulses a second, each the vocal sac ringing for a few milliseconds."""
    seconds = rng.uniform(0.55, 0.75)
    t = np.arange(int(0.02 * RATE)) / RATE
    envelope = (1 - np.exp(-((t / 0.0016) ** 2))) * np.exp(-t / 0.0032)
    trill = np.zeros(int(seconds * RATE) + len(t))
    onset = 0.0
    while onset < seconds:
        swell = min(1, 0.25 + 3 * onset / seconds)
        phase = 2 * np.pi * np.cumsum(pitch_hz * (0.9 + 0.1 * swell) * (1.05 - 14 * t) * rng.normal(1, 0.008)) / RATE
        pulse = envelope * (np.sin(phase) + envelope * (0.07 * np.sin(2 * phase) + 0.02 * np.sin(3 * phase)))
        _add(trill, onset, pulse * swell * rng.uniform(0.85, 1))
        onset += (0.034 - 0.01 * swell) * rng.normal(1, 0.03)
    return trill / np.abs(trill).max()


def bird_whistle(pitch_hz: float, rng: np.random.Generator) -> Sound:
    """No toad: a warbled whistle of about 0.4 s that glides up through a toad's pitch."""
    t = np.arange(int(rng.uniform(0.35, 0.45) * RATE)) / RATE
    phase = 2 * np.pi * np.cumsum(pitch_hz * (0.85 + 1.2 * t + 0.05 * np.sin(2 * np.pi * 14 * t))) / RATE
    return np.hanning(len(t)) * (np.sin(phase) + 0.1 * np.sin(2 * phase))


# Each male: his species, call, pitch in Hz, loudness, and pause between calls in seconds.
MALES = [
    (MIDWIFE, midwife_note, 1310, 0.20, 1.7),
    (MIDWIFE, midwife_note, 1190, 0.09, 2.3),
    (NATTERJACK, natterjack_trill, 1580, 0.28, 0.45),
]


def pond(seed: int = 0) -> NDArray[np.float32]:
    """`SECONDS` of mono sound at `RATE`."""
    rng = np.random.default_rng(seed)
    scene = _background(rng)
    for species, make_call, pitch_hz, loudness, pause in MALES:
        for start, end in CALLING[species]:
            onset = start + rng.uniform(0, pause / 2)
            while onset < end:
                call = make_call(pitch_hz, rng)
                _add(scene, onset, _with_echoes(call, rng) * loudness * rng.uniform(0.8, 1))
                onset += len(call) / RATE + pause * rng.uniform(0.8, 1.2)
    return scene.astype(np.float32)


def solo(call: Sound, onset: float, rng: np.random.Generator) -> NDArray[np.float32]:
    """Five seconds in which one animal repeats its call, from `onset` on."""
    scene = _background(rng, 5)
    while onset < 4.5:
        _add(scene, onset, 0.05 * _with_echoes(call, rng))
        onset += len(call) / RATE + rng.uniform(0.7, 1.3)
    return scene.astype(np.float32)


def _background(rng: np.random.Generator, seconds: int = SECONDS) -> Sound:
    hz = np.fft.rfftfreq(seconds * RATE, 1 / RATE)
    noise = np.fft.irfft(np.fft.rfft(rng.normal(size=seconds * RATE)) * (0.05 + hz / (60 + hz) / (1 + hz / 200)))
    gusts = np.interp(np.linspace(0, 15, len(noise)), np.arange(16), rng.uniform(0.7, 1.2, 16))
    return 0.004 * gusts * noise / noise.std()


def _with_echoes(call: Sound, rng: np.random.Generator) -> Sound:
    """The call as heard across water, with faint reflections from the banks."""
    heard = np.concatenate([call, np.zeros(RATE // 5)])
    for delay in rng.uniform(0.008, 0.2, 24):
        _add(heard, delay, call * rng.normal(0, 0.05) * np.exp(-delay / 0.06))
    return heard


def _add(track: Sound, onset: float, sound: Sound) -> None:
    part = track[int(onset * RATE) :][: len(sound)]
    part += sound[: len(part)]
