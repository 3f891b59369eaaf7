"""From each frame's scores to calls with a start and an end."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from station.detect.model import Model
from station.features.columns import BANDS, CONTRAST, ENVELOPE, FRAMES_PER_SECOND
from station.kernels import helper, kernel
from station.protocol.records import Call, call_id

Floats = NDArray[np.float32]

CALLING_SCORE = 0.5
"""A frame is part of a call from this score up."""
LONGEST_GAP = 15
"""Frames of calm that a call can hold without becoming two."""
LONGEST_CALL = 3 * FRAMES_PER_SECOND
"""Longer calling is given out in pieces, marked as chorus."""
CANDIDATE_SCORE = 0.3
"""With a verifier, a run of frames from this score up is put to it."""
_BEST = 5  # A call's score is the mean of this many of its best frames.
_POSSIBLE_SCORE = 0.08  # A frame under this score is no part of a call, however loud.
_HISTORY = 512  # Frames whose levels are kept: more than a call and the gap after it.
_STANDS_OUT_DB = 10  # A louder band is taken for the peak only while it also rises this far over its background.
_SHARED_DB = 12  # What may be another caller's sound must be this much louder to be taken for the peak.

_RUN = np.dtype(
    [
        ("label", np.int64),
        ("threshold", np.float64),
        ("depth_db", np.float64),
        ("first_band", np.int64),
        ("end_band", np.int64),
        ("free_from", np.int64),
        ("open", np.bool_),
        ("chorus", np.bool_),
        ("start", np.int64),
        ("end", np.int64),
        ("score", np.float64),
        ("salience", np.float64),
        ("peak_band", np.float64),
        ("snr_db", np.float64),
    ],
    align=True,
)


class Candidate(NamedTuple):
    """A run of high scores, in frames. `label` indexes the model's, and `score` is the mean of its best frames."""

    label: int
    chorus: bool
    start: int
    end: int
    score: float
    peak_band: float
    snr_db: float


_CANDIDATE_FIELDS = list(Candidate._fields)


class CallFinder:
    """Follows a run of high scores for each of the given labels, which are indices into the model's."""

    def __init__(self, model: Model, labels: Sequence[int], start: float, stream: str = "") -> None:
        self._names = model.labels
        self._start, self._stream = start, stream
        self._centres = model.features.band_edges[1:-1]
        self._frame = 0
        bands = np.minimum(self._centres.searchsorted([model.bands_hz[name] for name in model.labels]), BANDS - 1)
        self._bands = bands = bands + np.array([0, 1])
        self._runs = runs = np.zeros(len(labels), _RUN)
        runs["label"], runs["depth_db"] = labels, model.call_depth_db
        runs["threshold"] = CANDIDATE_SCORE if model.verifier else [model.thresholds[model.labels[i]] for i in labels]
        runs["first_band"], runs["end_band"] = bands[list(labels)].T
        self._best = np.zeros((len(labels), _BEST), np.float32)
        self._backgrounds = np.zeros((len(labels), BANDS), np.float32)
        self._levels = np.zeros((len(labels), _HISTORY), np.float32)
        self._found = np.zeros(0, _RUN)

    def feed(self, rows: Floats, scores: Floats, last: bool = False) -> list[Candidate]:
        """The runs that these frames close; with `last`, also those still open."""
        most = len(self._runs) * (len(rows) // LONGEST_GAP + 4 + len(rows) // LONGEST_CALL)
        if len(self._found) < most:
            self._found = np.zeros(most, _RUN)
        memory = self._runs, self._best, self._backgrounds, self._levels
        count = _follow(rows, scores, self._bands, self._frame, last, *memory, self._found)
        self._frame += len(rows)
        return list(map(Candidate._make, self._found[_CANDIDATE_FIELDS][:count].tolist())) if count else []

    def unfinished(self) -> list[Candidate]:
        """The runs that are still open, and already good enough to be given out when they close."""
        runs = self._runs.copy()
        runs["score"] = self._best.sum(axis=1, dtype=np.float64) / _BEST
        chosen = runs["open"] & (runs["score"] > runs["threshold"] + 1e-6)
        return list(map(Candidate._make, runs[_CANDIDATE_FIELDS][chosen].tolist()))

    def as_call(self, candidate: Candidate) -> Call:
        label, chorus, start, end, score, peak_band, snr_db = candidate
        band = min(int(peak_band), BANDS - 2)
        low, high = self._centres[band : band + 2].tolist()
        name, began = self._names[label], round(self._start + start / FRAMES_PER_SECOND, 3)
        return Call(
            label=name,
            start=began,
            end=round(self._start + end / FRAMES_PER_SECOND, 3),
            score=round(score, 3),
            peak_hz=round(low + (high - low) * (peak_band - band)),
            snr_db=round(snr_db, 1),
            chorus=chorus,
            id=call_id(self._stream, name, began),
        )


@helper
def _loudest(run: Any, envelope: Floats) -> float:
    level = -np.inf
    for band in range(run.first_band, run.end_band):
        level = max(level, envelope[band])
    return level


@helper
def _sharpen(run: Any, levels: Floats, background: Floats) -> None:
    """Move a call's edges to where its sound begins and ends, if it stands out. Scores rise and fall more slowly."""
    peak = -np.inf
    for frame in range(run.start, run.end):
        peak = max(peak, levels[frame % _HISTORY])
    edge = max(peak - run.depth_db, _loudest(run, background) + _STANDS_OUT_DB)
    if run.chorus or not peak > edge + 3:
        return
    # Cutting off more than a gap would drop a fainter call, and make the record come late for its end.
    for _ in range(LONGEST_GAP):
        run.start += levels[run.start % _HISTORY] < edge
        run.end -= levels[(run.end - 1) % _HISTORY] < edge
    for frame in range(run.start - 1, max(run.free_from, run.end - LONGEST_CALL) - 1, -1):
        if run.start - frame > LONGEST_GAP:
            break
        if levels[frame % _HISTORY] >= edge:
            run.start = frame


@helper
def _close(run: Any, best: Floats, levels: Floats, background: Floats, found: NDArray[Any], count: int) -> int:
    run.open = False
    run.score = 0
    for score in best:
        run.score += score / _BEST
    if run.score < run.threshold:
        return count
    _sharpen(run, levels, background)
    run.free_from = run.end
    found[count] = run
    return count + 1


@helper
def _is_shared(run: Any, band: int, scores: Floats, bands: NDArray[np.intp]) -> bool:
    """Whether another label, which may sound in this band, is calling too."""
    shared = False
    for label in range(len(scores)):
        shared |= label != run.label and scores[label] >= CALLING_SCORE and bands[label, 0] <= band < bands[label, 1]
    return shared


@helper
def _note_peak(run: Any, row: Floats, background: Floats, scores: Floats, bands: NDArray[np.intp]) -> None:
    envelope = row[ENVELOPE : ENVELOPE + BANDS]
    for band in range(run.first_band, run.end_band):
        rise = envelope[band] - background[band]
        salience = envelope[band] + min(rise, _STANDS_OUT_DB)
        if salience > run.salience and _is_shared(run, band, scores, bands):
            salience -= _SHARED_DB
        if salience > run.salience:
            below, above = envelope[max(band - 1, 0)], envelope[min(band + 1, BANDS - 1)]
            shift = (above - below) / max(4 * envelope[band] - 2 * (below + above), 1e-3)
            run.salience, run.snr_db = salience, rise
            run.peak_band = band + min(max(shift, -0.5), 0.5) * (0 < band < BANDS - 1)


@kernel
def _follow(
    rows: Floats,
    scores: Floats,
    bands: NDArray[np.intp],
    first_frame: int,
    last: bool,
    runs: NDArray[Any],
    best: Floats,
    backgrounds: Floats,
    levels: Floats,
    found: NDArray[Any],
) -> int:
    count: Any = np.intp(0)  # With a literal 0, Numba would compile `_close` twice.
    for n in range(len(rows)):
        frame = first_frame + n
        for i in range(len(runs)):
            run = runs[i]
            score = scores[n, run.label]
            possible = score >= _POSSIBLE_SCORE
            levels[i, frame % _HISTORY] = _loudest(run, rows[n, ENVELOPE:]) if possible else -np.inf
            if not score >= min(CALLING_SCORE, run.threshold):
                if run.open and frame - run.end >= LONGEST_GAP - 1:
                    count = _close(run, best[i], levels[i], backgrounds[i], found, count)
                    run.chorus = False
                continue
            if run.open and frame - run.start >= LONGEST_CALL:
                run.chorus = True
                count = _close(run, best[i], levels[i], backgrounds[i], found, count)
            if not run.open:
                run.open, run.start, run.salience = True, frame, -np.inf
                for k in range(_BEST):
                    best[i, k] = 0
                for band in range(BANDS):
                    backgrounds[i, band] = rows[n, ENVELOPE + band] - rows[n, CONTRAST + band]
            run.end = frame + 1
            for k in range(_BEST):
                best[i, k], score = max(best[i, k], score), min(best[i, k], score)
            _note_peak(run, rows[n], backgrounds[i], scores[n], bands)
    for i in range(len(runs)):
        if last and runs[i].open:
            count = _close(runs[i], best[i], levels[i], backgrounds[i], found, count)
    return count
