"""Runs the Detector over labelled recordings, and sets what it said beside what they hold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import NDArray

from station.audio.files.reader import AudioFile
from station.detect.detector import Detector, warm_up
from station.detect.model import Model
from station.errors import StationError
from station.protocol.labels import Label, species_of
from station.protocol.records import CLIP_SECONDS, Call, Clip, Detection
from station.training.data.clips import Excerpt, as_decisions, at_level, band_power, excerpt, read
from station.training.data.dataset import Recording
from station.training.data.splits import take_turns
from station.training.evaluation.metrics import Bootstrap, Decisions
from station.training.progress import progress

SNRS_DB = (-20, -15, -10, -5, 0, 5, 10, 20)
_CLIPS_A_LABEL = 12
_CALL_LEVEL_DB = -35


@dataclass(frozen=True)
class ClipResults:
    """A row for each clip, and a column for each of the model's labels."""

    labels: tuple[str, ...]
    excerpts: list[Excerpt]
    truth: Decisions
    unsure: Decisions
    said: Decisions
    scores: NDArray[np.float64]
    calls: dict[Recording, list[Call]]
    bootstrap: Bootstrap


@dataclass(frozen=True)
class NoiseTrial:
    """Whether each clip's label was still found [clips, SNRS_DB]."""

    labels: list[str]
    groups: list[str]
    found: Decisions
    real_background: bool


def in_model_terms(recording: Recording, labels: Sequence[str]) -> Recording:
    """A call type counts as its species where the model knows only that; a bare species leaves its call types open."""

    def known(label: str) -> str:
        species = species_of(label)
        return species if label not in labels and species in labels else label

    named = {*recording.labels, *recording.unsure}
    open_types = [label for label in labels if Label.parse(label).call_type and species_of(label) in named]
    return replace(
        recording,
        labels=tuple(dict.fromkeys(map(known, recording.labels))),
        unsure=(*map(known, recording.unsure), *open_types),
        spans=recording.spans and tuple(replace(span, label=known(span.label)) for span in recording.spans),
    )


def score_recordings(recordings: Sequence[Recording], folder: Path | None) -> ClipResults:
    labels = _model(folder).labels
    recordings = [in_model_terms(recording, labels) for recording in recordings]
    found_by_job = Parallel(n_jobs=-1, return_as="generator")(delayed(_listen)(r, folder) for r in recordings)
    excerpts, clips, calls = [], [], {}
    for found, recording in zip(progress(found_by_job, "Listening", "files", len(recordings)), recordings, strict=True):
        calls[recording] = [call for call in found if isinstance(call, Call)]
        for clip in found:
            # A sliver at the end of a file would pass for a clip that was correctly left without a label.
            if isinstance(clip, Clip) and (clip.start == 0 or clip.end - clip.start >= 1):
                clips.append(clip)
                excerpts.append(excerpt(recording, clip.start, clip.end))
    if not clips:
        raise StationError("The recordings hold no sound to evaluate on.")
    return ClipResults(
        labels,
        excerpts,
        as_decisions((item.labels for item in excerpts), labels),
        as_decisions((item.unsure for item in excerpts), labels),
        as_decisions((clip.labels for clip in clips), labels),
        np.array([[clip.scores[label] for label in labels] for clip in clips]),
        calls,
        Bootstrap([item.recording.group for item in excerpts]),
    )


def try_in_noise(results: ClipResults, folder: Path | None) -> NoiseTrial:
    """Mix clips of one label with the data's own background, or with pink noise where there is none.

    The ratio sets the clip's loud frames (98th percentile) against the background's mean, both from 400 to 5000 Hz.
    """
    rate, rng = _model(folder).rate, np.random.default_rng(0)
    chosen = [
        (label, item)
        for label in results.labels
        for item in _spread((item for item in results.excerpts if item.labels == {label}), _CLIPS_A_LABEL, rng)
    ]
    quiet = (i for i, said in zip(results.excerpts, results.said, strict=True) if i.is_background and not said.any())
    backgrounds = _spread(quiet, len(chosen), rng)
    sound = dict(read([*(item for _, item in chosen), *backgrounds], rate))
    beds = [sound[item] for item in backgrounds if band_power(sound[item], rate).mean() > 1e-10]
    noises = beds or [_pink_noise(CLIP_SECONDS * rate, rng)]
    found_by_job = Parallel(n_jobs=-1, return_as="generator")(
        delayed(_found_in_noise)(label, sound[item], noises[index % len(noises)], folder)
        for index, (label, item) in enumerate(chosen)
    )
    found = np.array(list(progress(found_by_job, "Adding noise", "clips", len(chosen))), bool).reshape(-1, len(SNRS_DB))
    return NoiseTrial([label for label, _ in chosen], [item.recording.group for _, item in chosen], found, bool(beds))


@cache
def _model(folder: Path | None) -> Model:
    model = Model.load(folder)
    warm_up(model)
    return model


def _listen(recording: Recording, folder: Path | None) -> list[Detection]:
    with AudioFile(recording.path, recording.channel) as audio:
        detector = Detector(_model(folder), audio.rate)
        return [found for block in audio.blocks() for found in detector.feed(block)] + detector.flush()


def _found_in_noise(
    label: str, call: NDArray[np.float32], noise: NDArray[np.float32], folder: Path | None
) -> list[bool]:
    model = _model(folder)
    call, noise = at_level(call, model.rate, _CALL_LEVEL_DB), np.resize(noise, CLIP_SECONDS * model.rate)
    noise = noise / np.sqrt(band_power(noise, model.rate).mean())
    mixes = (call + noise * 10 ** ((_CALL_LEVEL_DB - snr) / 20) for snr in SNRS_DB)
    return [label in vote_on(model, mix).labels for mix in mixes]


def vote_on(model: Model, samples: NDArray[np.float32]) -> Clip:
    """The vote on one clip, at the model's rate."""
    detector = Detector(model)
    return next(found for found in detector.feed(samples) + detector.flush() if isinstance(found, Clip))


def _spread(excerpts: Iterable[Excerpt], count: int, rng: np.random.Generator) -> list[Excerpt]:
    return take_turns(
        [item for item in excerpts if item.end - item.start >= 1], lambda i: i.recording.group, count, rng
    )


def _pink_noise(length: int, rng: np.random.Generator) -> NDArray[np.float32]:
    spectrum = np.fft.rfft(rng.normal(size=length))
    return np.fft.irfft(spectrum / np.sqrt(np.maximum(np.arange(len(spectrum)), 20 * CLIP_SECONDS))).astype(np.float32)
