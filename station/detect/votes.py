"""From each frame's scores to a vote on every 10 s clip."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from station.detect.calls import CALLING_SCORE
from station.detect.model import Model
from station.detect.verifier import Tally
from station.features.columns import FRAMES_PER_SECOND, RELEVANT_POWER
from station.protocol.records import CLIP_SECONDS, Call, Clip

Floats = NDArray[np.float32]

CLIP_FRAMES = CLIP_SECONDS * FRAMES_PER_SECOND


class ClipVoter:
    """Gathers one clip's frames and calls at a time, for the given labels, which are indices into the model's."""

    def __init__(self, model: Model, labels: Sequence[int], start: float) -> None:
        self.room = CLIP_FRAMES
        """How many more frames the open clip takes."""
        self._model = model
        self._labels = labels
        self._start = start
        self._clips = 0
        self._scores = np.empty((CLIP_FRAMES, len(model.labels)), np.float32)
        self._levels = np.empty(CLIP_FRAMES, np.float32)
        self._calls: Counter[str] = Counter()

    def add(self, rows: Floats, scores: Floats, calls: Sequence[Call]) -> None:
        filled = CLIP_FRAMES - self.room
        self._scores[filled : filled + len(rows)] = scores
        self._levels[filled : filled + len(rows)] = rows[:, RELEVANT_POWER]
        self.room -= len(rows)
        self._calls.update(call.label for call in calls)

    def close(self, verified: Tally | None = None) -> Clip:
        """Count the open clip, which must hold a frame, and begin the next.

        With a verifier, a clip's labels and scores are those of its calls. Without, they come from its best frames.
        """
        frames = CLIP_FRAMES - self.room
        names = self._model.labels
        best = self._model.best_frames  # Frames that a short clip lacks count as zero.
        means = (np.sort(self._scores[:frames].T)[:, -best:].sum(axis=1, dtype=np.float64) / best).tolist()
        votes = np.count_nonzero(self._scores[:frames] >= CALLING_SCORE, axis=0).tolist()
        scores = {names[i]: round(verified.score(i, means[i]) if verified else means[i], 4) for i in self._labels}
        heard = verified.heard if verified else {n for n, score in scores.items() if score >= self._model.thresholds[n]}
        start = self._start + self._clips * CLIP_SECONDS
        clip = Clip(
            start=round(start, 3),
            end=round(start + frames / FRAMES_PER_SECOND, 3),
            labels=tuple(name for name in scores if name in heard),
            scores=scores,
            votes={names[label]: votes[label] for label in self._labels if votes[label]},
            calls=dict(verified.calls if verified else self._calls),
            # The level that the quietest tenth of the frames stay under.
            noise_db=round(float(np.partition(self._levels[:frames], frames // 10)[frames // 10]), 1),
        )
        self._clips += 1
        self._calls.clear()
        self.room = CLIP_FRAMES
        return clip
