"""The audio that a training draws on, in memory at the model's rate, with the calls in it marked."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from station.audio.files.reader import AudioFile
from station.audio.resample import Resampler
from station.detect.offset import OffsetRemover
from station.errors import StationError
from station.features.columns import BANDS, ENVELOPE, FRAMES_PER_SECOND, FeatureSettings
from station.features.extractor import extract
from station.training.data.dataset import Recording, Span
from station.training.data.weak_labels import Picks, band_level, calling_band, pick_calls

Floats = NDArray[np.float32]

PIECE_SECONDS = 180
MOST_SECONDS_A_LABEL = 3600
MOST_CALL_SECONDS = 3 * 3600  # Shared between the labels.
MOST_BACKGROUND_SECONDS = 6 * 3600
_POINT_SECONDS = 0.15  # What a point label is taken to cover on either side.
_SHORTEST_PAUSE_FRAMES = 200


@dataclass
class Source:
    """Up to PIECE_SECONDS of a recording. Without picks it is background."""

    recording: Recording
    samples: Floats
    loud: float  # The level of its loud frames over all bands, in dB.
    picks: dict[str, Picks] = field(default_factory=dict)
    stranger: bool = False  # A background that holds a species without a label.
    number: int = 0  # Given by the scene generator.


@dataclass
class Sources:
    features: FeatureSettings
    labels: list[str]
    bands: dict[str, slice]
    calls: list[Source]
    backgrounds: list[Source]


class _Piece(NamedTuple):
    recording: Recording
    spans: list[Span]  # In seconds from the piece's start.
    labels: list[str]
    samples: Floats
    envelope: Floats
    start: float = 0  # Within the recording, in seconds.


def load_sources(recordings: Sequence[Recording], features: FeatureSettings, seed: int) -> Sources:
    """Read the recordings and mark their calls. Memory is bounded: of a larger set, a sample of all groups is read."""
    chosen = _choose_pieces(recordings, np.random.default_rng(seed))
    pieces = [
        piece
        for recording, indices in tqdm(chosen.items(), "reading", unit=" files", disable=None, leave=False)
        for piece in _read_pieces(recording, indices, features)
    ]
    labels = sorted({label for recording in recordings for label in recording.labels})
    bands = {label: _band(label, pieces, features) for label in labels}
    sources = Sources(features, labels, bands, [], [])
    for piece in pieces:
        source = Source(piece.recording, piece.samples, _loud(piece.envelope))
        picks = {label: _picks(label, piece, bands[label]) for label in piece.labels}
        source.picks = {label: found for label, found in picks.items() if found.calling.any()}
        if source.picks:
            sources.calls.append(source)
        if not piece.labels and not piece.recording.unchecked:
            sources.backgrounds.append(source)
        elif len(piece.labels) == len({span.label for span in piece.spans}):
            sources.backgrounds += _pauses(piece, features.hop)
    if unheard := [label for label in labels if not any(label in source.picks for source in sources.calls)]:
        raise StationError(f"No call could be found for {', '.join(unheard)}: the audio is silent or too short.")
    return sources


def _piece_count(recording: Recording) -> int:
    return max(math.ceil(recording.seconds / PIECE_SECONDS), 1)


def _piece_labels(recording: Recording, index: int) -> tuple[list[Span], list[str]]:
    length = recording.seconds / _piece_count(recording)
    start = index * length
    spans = [
        Span(span.label, span.start - start, span.end - start, span.low_hz, span.high_hz)
        for span in recording.spans or ()
        if span.end >= start and span.start <= start + length
    ]
    untimed = set(recording.labels) - {span.label for span in recording.spans or ()}
    return spans, sorted(untimed | {span.label for span in spans})


def _choose_pieces(recordings: Sequence[Recording], rng: np.random.Generator) -> dict[Recording, set[int]]:
    """Pieces by recording. Groups take turns, until each label and the background have their share of time."""
    everything = [(recording, index) for recording in recordings for index in range(_piece_count(recording))]
    turns: Counter[str] = Counter()
    queue = []
    for position in rng.permutation(len(everything)):
        group = everything[position][0].group
        turns[group] += 1
        queue.append((turns[group], position))
    seconds: dict[str, float] = defaultdict(float)
    share = min(
        MOST_SECONDS_A_LABEL, MOST_CALL_SECONDS / len({label for r in recordings for label in r.labels} or [""])
    )
    chosen: dict[Recording, set[int]] = defaultdict(set)
    for _, position in sorted(queue):
        recording, index = everything[position]
        labels = _piece_labels(recording, index)[1] or [""]
        if any(seconds[label] < (share if label else MOST_BACKGROUND_SECONDS) for label in labels):
            chosen[recording].add(index)
            for label in labels:
                seconds[label] += recording.seconds / _piece_count(recording)
    return chosen


def _read_pieces(recording: Recording, indices: set[int], features: FeatureSettings) -> Iterator[_Piece]:
    length = max(math.ceil(recording.seconds * features.rate / _piece_count(recording)), 1)
    parts: dict[int, list[Floats]] = defaultdict(list)
    position = 0
    with AudioFile(recording.path, recording.channel) as audio:
        resampler, offset = Resampler(audio.rate, features.rate), OffsetRemover(features.rate)
        for block in audio.blocks():
            samples = np.nan_to_num(offset.feed(resampler.feed(block)), posinf=0, neginf=0)
            for index in indices & set(range(position // length, (position + len(samples)) // length + 1)):
                parts[index].append(samples[max(index * length - position, 0) : (index + 1) * length - position])
            position += len(samples)
            if position >= (max(indices) + 1) * length:
                break
    for index, blocks in sorted(parts.items()):
        samples = np.concatenate(blocks)
        samples = samples[: len(samples) // features.hop * features.hop]
        if len(samples):
            envelope = extract(samples, features)[:, ENVELOPE : ENVELOPE + BANDS].copy()
            yield _Piece(recording, *_piece_labels(recording, index), samples, envelope, index * length / features.rate)


def _loud(envelope: Floats) -> float:
    return float(np.percentile(band_level(envelope, slice(3, None)), 98))


def _marked(piece: _Piece, label: str | None = None) -> NDArray[np.bool_]:
    """The frames under a label's timed spans, or under any."""
    marked = np.zeros(len(piece.envelope), bool)
    for span in piece.spans:
        if label in (None, span.label):
            margin = _POINT_SECONDS if span.start == span.end else 0
            first = max(int((span.start - margin) * FRAMES_PER_SECOND), 0)
            marked[first : math.ceil((span.end + margin) * FRAMES_PER_SECOND)] = True
    return marked


def _band(label: str, pieces: Sequence[_Piece], features: FeatureSettings) -> slice:
    """From the frequencies that a user drew, where there are any; else from the sound."""
    pieces = [piece for piece in pieces if label in piece.labels]
    drawn = [
        (span.low_hz or 0, span.high_hz)
        for piece in pieces
        for span in piece.spans
        if span.label == label and span.high_hz
    ]
    if drawn:
        low, high = np.median(drawn, axis=0)
        if low >= features.envelope_high:
            raise StationError(
                f"{label} calls from {low:.0f} Hz up, and the model hears to {features.envelope_high:.0f} Hz. "
                "The most that a model hears is 15000 Hz, with --rate 32000."
            )
        first, last = np.searchsorted(features.band_edges[1:-1], [low, high])
        return slice(max(int(first) - 1, 0), int(last) + 1)
    envelopes = []
    for piece in pieces:
        marked = _marked(piece, label)
        # Outside the spans stands calm, so that other loud sounds there have no say.
        calm = np.percentile(piece.envelope, 20, axis=0, keepdims=True).repeat(marked.sum(), axis=0)
        envelopes.append(np.concatenate((piece.envelope[marked], calm)) if marked.any() else piece.envelope)
    return calling_band(envelopes) if envelopes else slice(0, BANDS)


def _picks(label: str, piece: _Piece, band: slice) -> Picks:
    marked = _marked(piece, label)
    return pick_calls(piece.envelope, band, marked if marked.any() else None)


def _pauses(piece: _Piece, hop: int) -> Iterator[Source]:
    """The longer stretches between timed labels that someone has checked, as background."""
    unchecked = [Span("", start - piece.start, end - piece.start) for start, end in piece.recording.unchecked]
    marked = _marked(piece._replace(spans=[*piece.spans, *(span for span in unchecked if span.end > 0)]))
    edges = np.flatnonzero(np.diff(marked, prepend=True, append=True)).reshape(-1, 2)
    for start, end in edges + np.array([20, -20]):
        if end - start >= _SHORTEST_PAUSE_FRAMES:
            yield Source(piece.recording, piece.samples[start * hop : end * hop], _loud(piece.envelope[start:end]))
