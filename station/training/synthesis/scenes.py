"""Synthetic scenes to train on: real calls, changed as ponds and recorders change them, over real backgrounds."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import fft

from station.features.columns import BANDS, ENVELOPE, FRAMES_PER_SECOND
from station.features.extractor import extract
from station.protocol.labels import species_of
from station.training.data.sources import Source, Sources
from station.training.data.weak_labels import band_level, runs
from station.training.synthesis.callers import KINDS, made_up_caller
from station.training.synthesis.decoys import decoy, log_uniform
from station.training.synthesis.mixes import USUAL, Mix

Floats = NDArray[np.float32]
Spectrum = NDArray[np.complex64]

SCENE_FRAMES = 5 * FRAMES_PER_SECOND
_MALE_COUNTS = [0.8, 0.1, 0.06, 0.04]  # How often a species is one recording, or two to four at once.
_FAR_SHARE = 0.45  # Of the scenes with calls, those in which they barely stand out of the background.
_LONGEST_LONE_CALL = 150
_FAINT_WEIGHT, _PAUSE_WEIGHT = 0.05, 0.5
_CLIPPED_SHARE = 0.08
_CURVE_STEPS = 200
_ECHOES = 48


class Scene(NamedTuple):
    """Arrays over frames. A weight of 0 says that nobody knows whether the label is heard in that frame.

    `leader` numbers the recording, or the made-up caller, that is in the foreground.
    """

    rows: Floats
    targets: Floats
    weights: Floats
    leader: int


class _Voice(NamedTuple):
    """One label's frames in a sound that is being placed."""

    level: Floats
    calling: NDArray[np.bool_]
    weights: Floats


class SceneGenerator:
    """Makes scene number n the same on every run with the same seed. The mixing is done on spectra.

    Without `invent`, backgrounds stay much as they were recorded, and no made-up sound is added.
    """

    def __init__(self, sources: Sources, seed: int, invent: bool = True, mix: Mix = USUAL) -> None:
        self.seed, self._invent, self._mix = seed, invent, mix
        numbered = [replace(source, number=number) for number, source in enumerate(sources.calls + sources.backgrounds)]
        count = len(sources.calls)
        self.sources = sources = replace(sources, calls=numbered[:count], backgrounds=numbered[count:])
        self.leaders = len(numbered) + 2 * count + KINDS + 1
        """Each source; each source of calls at half and at double speed; each made-up caller; and any decoy."""
        self._strangers = [source for source in sources.backgrounds if source.stranger]
        self._rate, self._hop = sources.features.rate, sources.features.hop
        self._length = SCENE_FRAMES * self._hop
        self._hertz = (np.arange(_CURVE_STEPS) + 0.5) * self._rate / 2 / _CURVE_STEPS
        self._callers = {label: [s for s in sources.calls if label in s.picks] for label in sources.labels}
        self._called = [label for label, callers in self._callers.items() if callers]
        self._chances = {label: _chances(callers) for label, callers in self._callers.items()}
        self._background_chances = _chances(sources.backgrounds)
        rng = np.random.default_rng(seed)
        self._echoes = [self._echo(rng) for _ in range(_ECHOES)]
        self._hiss = fft.rfft(rng.standard_normal(2 * self._length, np.float32)) / np.float32(np.sqrt(2))

    def scene(self, number: int) -> Scene:
        rng = np.random.default_rng([self.seed, number])
        labels, mix = self.sources.labels, self._mix
        count = min(rng.choice(len(mix.species_counts), p=mix.species_counts), len(self._called))
        lone = count == 1 and rng.random() < mix.lone_share
        gain = rng.uniform(-50, -15)
        targets = np.zeros((SCENE_FRAMES, len(labels)), np.float32)
        weights = np.ones_like(targets)
        levels = np.full_like(targets, -200)
        unsure: set[str] = set()

        stranger = self._invent and rng.random() < mix.stranger_shares[count > 0]
        far = (count > 0 or stranger) and rng.random() < (mix.lone_far_share if lone else _FAR_SHARE)
        spectrum = np.zeros(self._length // 2 + 1, np.complex64)
        leaders = []
        for rank, name in enumerate(self._called[index] for index in rng.permutation(len(self._called))[:count]):
            for male in range(1 if lone else 1 + rng.choice(len(_MALE_COUNTS), p=_MALE_COUNTS)):
                source = _draw(rng, self._callers[name], self._chances[name])
                level = gain - (rng.uniform(0, 14) if rank or male else 0)
                sound, voices = self._calls(rng, source, name, level, lone, far)
                spectrum += sound
                leaders.append(source.number)
                unsure.update(source.recording.unsure)
                for label, voice in voices.items():
                    column = labels.index(label)
                    targets[voice.calling, column] = 1
                    weights[:, column] = np.minimum(weights[:, column], voice.weights)
                    levels[:, column] = np.maximum(levels[:, column], voice.level)

        if stranger:
            sound, leader = self._stranger(rng, gain - rng.uniform(-5, 15) * (count > 0), far, unsure)
            spectrum += sound
            leaders.append(leader)
        level = gain - (rng.uniform(-3, 30) if leaders else 0)
        background, leader = self._background(rng, level, bool(leaders), unsure)
        if far:
            background *= _amplitude(min(_prominence(spectrum, background) - rng.uniform(0, 20), gain + 30 - level))
        elif leaders and rng.random() < 0.15:
            background *= _amplitude(-40)
        spectrum += background

        rows = extract(self._recorded(rng, spectrum, gain), self.sources.features)
        for column, label in enumerate(labels):
            if label in unsure or species_of(label) in unsure:
                weights[:, column] = 0
            if (calling := targets[:, column] > 0).any():
                # A call that the rest of the scene drowns is not asked for.
                mixed = band_level(rows[calling, ENVELOPE : ENVELOPE + BANDS], self.sources.bands[label])
                audible = np.clip((levels[calling, column] - mixed + 16) / 8, 0, 1)
                weights[calling, column] = audible * (mix.lone_weight if lone else 1)
        return Scene(rows, targets, weights, [*leaders, leader][0])

    def _calls(
        self, rng: Generator, source: Source, label: str, level: float, lone: bool, far: bool, faster: float = 1
    ) -> tuple[Spectrum, dict[str, _Voice]]:
        """An excerpt of a source, with its loud calls at the given level."""
        mix = self._mix
        pitch = np.exp(mix.pitch_spread * np.clip(rng.normal(), -2.5, 2.5)) * faster
        # Warmth quickens a call much more than it raises it, so speed varies further and the pitch is shifted back.
        speed = pitch * np.exp(rng.normal(0, mix.speed_spread)) if rng.random() < 0.5 else pitch
        length = fft.next_fast_len(int(self._length * speed), real=True)
        speed = length / self._length
        picks = source.picks[label]
        frames, gate = (
            self._lone_frames(rng, picks.calling, length) if lone else self._excerpt(rng, picks.calling, length)
        )
        samples = source.samples.reshape(-1, self._hop)[frames].ravel()
        if not gate.all():
            fade = np.interp(np.arange(len(samples)) / self._hop, np.arange(len(gate)) + 0.5, gate)
            samples *= fade.astype(np.float32)

        band = self.sources.features.band_edges[1:-1][self.sources.bands[label]]
        centre = np.sqrt(band[0] * band[-1])
        spectrum = self._stretched(samples[:length], (pitch - speed) * centre)
        curve = self._random_curve(rng, mix.colour_db)
        curve -= far * rng.uniform(0, 4) * self._hertz / 1000  # Air dulls a far call.
        if len(source.picks) == 1 and rng.random() < 0.35:
            # What else was at the recordist's pond must not become a sign of the species.
            outside = np.maximum(np.log2(band[0] * pitch / self._hertz), np.log2(self._hertz / (band[-1] * pitch)))
            curve -= rng.uniform(10, 50) * np.maximum(outside - 0.15, 0)
        shift = level - picks.loud
        self._colour(spectrum, curve - np.interp(centre * faster, self._hertz, curve) + shift)
        if rng.random() < (0.7 if far else 0.15 if lone else 0.3):
            spectrum *= self._echoes[rng.integers(_ECHOES)]

        placed = ((np.arange(SCENE_FRAMES) + 0.5) * speed).astype(int)
        frames, heard = frames[placed], gate[placed] > 0
        voices = {}
        for name, found in source.picks.items():
            weights = np.where(found.faint[frames] & (not lone), _FAINT_WEIGHT, _PAUSE_WEIGHT)
            voices[name] = _Voice(
                found.level[frames] + shift, found.calling[frames] & heard, np.where(heard, weights, 1)
            )
        return spectrum, voices

    def _stranger(self, rng: Generator, level: float, far: bool, unsure: set[str]) -> tuple[Spectrum, int]:
        """A caller without a label, and its number: a known one far too slow or fast, another species, or made up."""
        choice, known = rng.random(), len(self.sources.calls) + len(self.sources.backgrounds)
        if choice < 0.25 and self._called:
            label = self._called[rng.integers(len(self._called))]
            source, fast = _draw(rng, self._callers[label], self._chances[label]), int(rng.integers(2))
            sound, _ = self._calls(rng, source, label, level, rng.random() < 0.25, far, 2.1 if fast else 1 / 2.1)
            return sound, known + 2 * source.number + fast
        if choice < 0.6 and self._strangers:
            source = self._strangers[rng.integers(len(self._strangers))]
            unsure.update(source.recording.unsure)
            sound, loud, leader = self._ambience(rng, source), source.loud, source.number
        else:
            kind = int(rng.integers(KINDS))
            sound, loud = fft.rfft(made_up_caller(kind, rng, self._length, self._rate)), 0.0
            leader = known + 2 * len(self.sources.calls) + kind
        self._colour(sound, self._random_curve(rng, 4) + level - loud)
        if rng.random() < (0.7 if far else 0.3):
            sound *= self._echoes[rng.integers(_ECHOES)]
        return sound, leader

    def _excerpt(self, rng: Generator, wanted: NDArray[np.bool_], length: int) -> tuple[NDArray[np.intp], Floats]:
        """Indices of the source's frames around a wanted one, and how far each is let through."""
        count = length // self._hop + 1
        first = rng.choice(np.flatnonzero(wanted)) - rng.integers(count)
        frames = np.arange(count) + (np.clip(first, 0, len(wanted) - count) if len(wanted) > count else first)
        gate = np.ones(count, np.float32)
        if rng.random() < 0.15:
            # A chorus starts or stops.
            turn = rng.choice([-1, 1]) * (np.arange(count) - rng.integers(count // 4, 3 * count // 4))
            gate = np.clip(turn / 3, 0, 1).astype(np.float32)
        return frames % len(wanted), gate

    def _lone_frames(self, rng: Generator, wanted: NDArray[np.bool_], length: int) -> tuple[NDArray[np.intp], Floats]:
        """As `_excerpt`, for a few single calls with nothing between them."""
        calls = [(start, end) for start, end in runs(wanted) if end - start <= _LONGEST_LONE_CALL]
        if not calls:
            return self._excerpt(rng, wanted, length)
        count = length // self._hop + 1
        frames, gate = np.zeros(count, np.intp), np.zeros(count, np.float32)
        position = rng.integers(count // 2)
        while position < count:
            start, end = calls[rng.integers(len(calls))]
            before, after = (1, 1) if rng.random() < 0.5 else rng.integers(1, 14, 2)
            taken = np.arange(max(start - before, 0), min(end + after, len(wanted)))[: count - position]
            frames[position : position + len(taken)] = taken
            gate[position + 1 : position + len(taken) - 1] = 1
            position += len(taken) + rng.integers(30, 300)
        return frames, gate

    def _background(self, rng: Generator, level: float, under_calls: bool, unsure: set[str]) -> tuple[Spectrum, int]:
        spectrum, leader = np.zeros(self._length // 2 + 1, np.complex64), self.leaders - 1
        for layer in range(1 + (rng.random() < 0.4)):
            if not self.sources.backgrounds or rng.random() < (0.12 if under_calls else 0.2) * self._invent:
                sound, loud = fft.rfft(decoy(rng, self._length, self._rate)), 0.0
            else:
                source = _draw(rng, self.sources.backgrounds, self._background_chances)
                unsure.update(source.recording.unsure)
                sound, loud = self._ambience(rng, source), source.loud
                leader = leader if layer else source.number
            curve = self._random_curve(rng, rng.choice([1, 6])) + level - loud - layer * rng.uniform(0, 20)
            if rng.random() < 0.25 * self._invent:
                curve += self._lure(rng)
            self._colour(sound, curve)
            if rng.random() < 0.2:
                sound *= self._echoes[rng.integers(_ECHOES)]
            spectrum += sound
        return spectrum, leader

    def _ambience(self, rng: Generator, source: Source) -> Spectrum:
        # Slowed down, birds and insects fall into the frogs' band, and make the hardest negatives.
        speed = log_uniform(rng, 0.35, 1.6) if rng.random() < 0.55 * self._invent else log_uniform(rng, 0.9, 1.1)
        length = fft.next_fast_len(int(self._length * speed), real=True)
        frames = source.samples.reshape(-1, self._hop)
        samples = frames[(rng.integers(len(frames)) + np.arange(length // self._hop + 1)) % len(frames)]
        if rng.random() < 0.15:
            # Lone calls are cut out of their recordings, so other loud sounds must be too, or the cut is the cue.
            power = np.square(samples).sum(axis=1)
            gate = np.full(len(power), _amplitude(rng.uniform(-40, -15)))
            for peak in rng.choice(np.argsort(power)[-len(power) // 10 :], 3):
                gate[max(peak - rng.integers(1, 25), 0) : peak + rng.integers(3, 40)] = 1
            samples *= gate[:, None]
        spectrum = self._stretched(samples.ravel()[:length], 0)
        if rng.random() < 0.12 * self._invent:
            # Its strongest sound moves into a label's band, and keeps its own rhythm.
            power = np.square(np.abs(spectrum[:-1])).reshape(_CURVE_STEPS, -1).sum(axis=1) * self._hertz**2
            shift = round((self._label_hertz(rng) - self._hertz[power.argmax()]) * self._length / self._rate)
            spectrum = np.pad(spectrum[-shift:], (0, -shift)) if shift < 0 else spectrum
        return spectrum

    def _label_hertz(self, rng: Generator) -> float:
        band = list(self.sources.bands.values())[rng.integers(len(self.sources.bands))]
        return rng.choice(self.sources.features.band_edges[1:-1][band])

    def _stretched(self, samples: Floats, shift_hz: float) -> Spectrum:
        """The spectrum of the samples when played in the time of one scene, and then moved up by `shift_hz`."""
        given = fft.rfft(samples)
        spectrum = np.zeros(self._length // 2 + 1, np.complex64)
        shift = round(shift_hz * self._length / self._rate)
        kept = given[max(-shift, 0) :][: max(len(spectrum) - max(shift, 0), 0)]
        spectrum[max(shift, 0) :][: len(kept)] = kept * np.float32(self._length / len(samples))
        return spectrum

    def _recorded(self, rng: Generator, spectrum: Spectrum, gain: float) -> Floats:
        """The samples that a recorder with its own hiss, bandwidth and faults would give."""
        if rng.random() < 0.9:
            start = rng.integers(len(self._hiss) - len(spectrum))
            spectrum += self._hiss[start : start + len(spectrum)] * _amplitude(gain - rng.uniform(15, 70))
        curve = np.zeros(_CURVE_STEPS)
        if rng.random() < 0.12:
            top = max(self.sources.features.band_edges[1:-1][band][-1] for band in self.sources.bands.values())
            curve -= np.clip(
                (self._hertz - rng.uniform(min(max(top, 3600), self._rate / 2), self._rate / 2)) / 8, 0, 70
            )
        if rng.random() < 0.2:
            curve -= np.maximum(np.log2(rng.uniform(80, 400) / self._hertz), 0) * rng.uniform(6, 30)
        self._colour(spectrum, curve)
        if rng.random() > _CLIPPED_SHARE:
            return fft.irfft(spectrum)
        # Recorders clip at their own rate, which is often higher than the model's, so fewer overtones fold back.
        samples = fft.irfft(spectrum, self._length * rng.choice([1, 3]))
        ceiling = np.abs(samples).max() * log_uniform(rng, 0.01, 0.7)
        return fft.irfft(fft.rfft(samples.clip(-ceiling, ceiling))[: len(spectrum)])

    def _random_curve(self, rng: Generator, spread_db: float) -> NDArray[np.float64]:
        octaves = np.log2(np.maximum(self._hertz, 100) / 1000)
        knots = np.linspace(octaves[0], octaves[-1], 9)
        return np.interp(octaves, knots, rng.normal(0, spread_db, len(knots))) + rng.normal(0, spread_db / 2) * octaves

    def _lure(self, rng: Generator) -> NDArray[np.float64]:
        """A filter that leaves little but one label's band, so that the band alone is no sign of the label."""
        octaves = np.log2(self._hertz / self._label_hertz(rng))
        return 6 - np.minimum(12 * (octaves / rng.uniform(0.3, 1.2)) ** 2, rng.uniform(15, 40))

    def _colour(self, spectrum: Spectrum, decibels: NDArray[np.float64]) -> None:
        spectrum[:-1] *= (10 ** (decibels / 20)).astype(np.float32).repeat(len(spectrum) // _CURVE_STEPS)
        spectrum[-1] = 0

    def _echo(self, rng: Generator) -> Spectrum:
        """The response of banks and reeds at some distance, with a gain of 1."""
        time = np.arange(self._rate) / self._rate
        tail = rng.standard_normal(len(time)) * 10 ** (-3 * time / log_uniform(rng, 0.05, 0.7))
        tail *= _amplitude(rng.uniform(-15, 6)) / np.linalg.norm(tail)
        tail[0] = 1
        return fft.rfft((tail / np.linalg.norm(tail)).astype(np.float32), self._length)


def _amplitude(decibels: float) -> np.float32:
    return np.float32(10 ** (decibels / 20))


def _prominence(calls: Spectrum, background: Spectrum) -> float:
    """How far the loud calls stand over the background's median, in dB, in the octave where they are strongest."""
    steps = np.square(np.abs(calls[:-1])).reshape(_CURVE_STEPS, -1).sum(axis=1)
    centre = (steps[_CURVE_STEPS // 25 :].argmax() + _CURVE_STEPS // 25) * len(calls) / _CURVE_STEPS
    octave = slice(int(centre / 2**0.5), int(centre * 2**0.5))
    size = fft.next_fast_len(-(-len(calls[octave]) // SCENE_FRAMES)) * SCENE_FRAMES
    loud, usual = (
        np.percentile(np.square(np.abs(fft.ifft(sound[octave], size))).reshape(SCENE_FRAMES, -1).mean(axis=1), share)
        for sound, share in ((calls, 98), (background, 50))
    )
    return float(10 * np.log10((loud + 1e-20) / (usual + 1e-20)))


def _chances(sources: Sequence[Source]) -> NDArray[np.float64]:
    """Neither a prolific recordist nor a long file crowds out the rest."""
    sizes = Counter(source.recording.group for source in sources)
    weights = np.array([len(source.samples) ** 0.3 / sizes[source.recording.group] ** 0.4 for source in sources])
    return weights / weights.sum()


def _draw(rng: Generator, sources: Sequence[Source], chances: NDArray[np.float64]) -> Source:
    return sources[rng.choice(len(sources), p=chances)]
