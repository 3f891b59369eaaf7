"""A second opinion on each run of high scores, from a network that sleeps until there is one."""

import math
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from station.detect.calls import CANDIDATE_SCORE, LONGEST_CALL, Candidate
from station.detect.model import Model, Verifier
from station.features.columns import COLUMNS, FRAMES_PER_SECOND

Floats = NDArray[np.float32]

_WAKING_FRAMES = 4 * FRAMES_PER_SECOND  # How much of the past the network hears when it wakes.
_SURE_LOGIT = 3.0
_SETTLED_FRAMES = 120 * FRAMES_PER_SECOND  # For this long after a sure call, its label needs no second opinion,
_LONGEST_PAUSE = 5 * FRAMES_PER_SECOND  # as long as its calls keep coming.
_SUPPORT_FRAMES = 10 * FRAMES_PER_SECOND
_SUPPORT_WEIGHT, _WEAKEST_SUPPORT = 0.6, -1.0
_CLEAR_DB = 20, 35  # Between these, a short call earns from none to all of one logit.
_WIDEST_LOGIT = 9.0


def _logit(score: float) -> float:
    return max(min(math.log(max(score, 1e-9) / max(1 - score, 1e-9)), _WIDEST_LOGIT), -_WIDEST_LOGIT)


def calibrated(verifier: Verifier, label: str, evidence: float) -> float:
    """The score, from the mean of the context model's and the verifier's logits and what adds to it."""
    return 0.5 + 0.5 * math.tanh((verifier.slope * evidence + verifier.offsets[label]) / 2)


def support(earlier: float) -> float:
    """Frogs repeat themselves more than false alarms do, so the best run of the last 10 s adds to a run's evidence."""
    return _SUPPORT_WEIGHT * max(min(earlier, _SURE_LOGIT) - _WEAKEST_SUPPORT, 0)


def _clarity(run: Candidate) -> float:
    """A single note gives the networks little to go on, but they are seldom wrong about one that is near and clear."""
    least, most = _CLEAR_DB
    return min(max((run.snr_db - least) / (most - least), 0), 1) if run.end - run.start < FRAMES_PER_SECOND else 0


@dataclass
class Tally:
    """One clip's calls. A call over its edge is heard in both clips, and counted in the first that accepts it."""

    model: Model
    best: dict[int, float] = field(default_factory=dict)
    heard: set[str] = field(default_factory=set)
    calls: Counter[str] = field(default_factory=Counter)

    def score(self, label: int, best_frames: float) -> float:
        """That of the label's best run. Without one, a low score that still orders clips by their best frames."""
        assert self.model.verifier
        if label in self.best:
            return self.best[label]
        evidence = _logit(min(best_frames, CANDIDATE_SCORE)) - 1
        return calibrated(self.model.verifier, self.model.labels[label], evidence)


class CallVerifier:
    """Scores runs, and keeps those that reach their thresholds. What it does depends on frames, never on blocks."""

    def __init__(self, model: Model) -> None:
        assert model.verifier
        self._model, self._verifier = model, model.verifier
        self._network = SleepingNetwork(model.verifier, len(model.labels))
        self.keep = self._network.keep
        self._frame = self._clip_start = 0
        self._tally = Tally(model)
        self._unfinished: dict[int, Candidate] = {}  # As they were scored when the last clip closed.
        self._last_sure = [-math.inf] * len(model.labels)
        self._recent: list[deque[tuple[int, float]]] = [deque() for _ in model.labels]  # Ends and logits of runs.

    def confirm(self, runs: Sequence[Candidate], frames: int) -> list[Candidate]:
        """Those of the runs, closed by the next `frames`, that are calls, with their final scores."""
        scored = [self._count(run) for run in runs]
        self._frame += frames
        self._network.forget(self._frame - _WAKING_FRAMES - LONGEST_CALL // 2)
        return [run for run in scored if self._is_call(run)]

    def close_clip(self, unfinished: Sequence[Candidate]) -> Tally:
        self._unfinished = {run.label: self._count(run) for run in unfinished}
        tally, self._tally, self._clip_start = self._tally, Tally(self._model), self._frame
        return tally

    def _is_call(self, run: Candidate) -> bool:
        return round(run.score, 4) >= self._model.thresholds[self._model.labels[run.label]]

    def _count(self, run: Candidate) -> Candidate:
        earlier = self._unfinished.pop(run.label, None)
        if earlier and run.end <= self._clip_start:
            return run._replace(score=earlier.score)
        # What the last clip was told must stay true.
        run = run._replace(score=max(self._score(run), earlier.score if earlier else 0))
        self._tally.best[run.label] = max(run.score, self._tally.best.get(run.label, 0))
        if self._is_call(run):
            name = self._model.labels[run.label]
            self._tally.heard.add(name)
            if not (earlier and self._is_call(earlier)):
                self._tally.calls[name] += 1
        return run

    def _score(self, run: Candidate) -> float:
        label, recent, evidence = run.label, self._recent[run.label], _logit(run.score)
        while recent and recent[0][0] < run.end - _SUPPORT_FRAMES:
            recent.popleft()
        going_on = any(end > run.end - _LONGEST_PAUSE and logit >= _SURE_LOGIT for end, logit in recent)
        if not (going_on and run.end - self._last_sure[label] < _SETTLED_FRAMES):
            evidence = (evidence + float(self._network.logits(run.start, run.end)[:, label].max())) / 2
            if evidence >= _SURE_LOGIT:
                self._last_sure[label] = run.end
        evidence += _clarity(run)
        earlier = max((logit for end, logit in recent if end <= run.start), default=-math.inf)
        recent.append((run.end, evidence))
        return calibrated(self._verifier, self._model.labels[label], evidence + support(earlier))


class SleepingNetwork:
    """Runs the verifier only up to the frames that are asked about, and skips what lies long before them."""

    def __init__(self, verifier: Verifier, labels: int) -> None:
        self._verifier = verifier
        self._asleep = {
            t.name: np.zeros(t.shape, np.float32) for t in verifier.session.get_inputs() if t.name != "frames"
        }
        self._outputs = ["logits", *(f"next_{name}" for name in self._asleep)]
        self._state = self._asleep
        self._blocks: deque[Floats] = deque()
        self._first_kept = 0  # The frame with which the blocks begin.
        self._steps = 0  # How far the network has come.
        self._logits = np.zeros((0, labels), np.float32)  # Its latest answers.

    def keep(self, rows: Floats) -> None:
        if len(rows):
            self._blocks.append(rows)

    def forget(self, before: int) -> None:
        while self._first_kept + len(self._blocks[0]) <= before:
            self._first_kept += len(self._blocks.popleft())

    def logits(self, start: int, end: int) -> Floats:
        """The answers about these frames, of shape (steps, labels)."""
        step, delay = self._verifier.step, self._verifier.delay
        first, last = (start + delay) // step, (end - 1 + delay) // step + 1
        if last > self._steps:
            if (waking := last - _WAKING_FRAMES // step) > self._steps:
                self._steps, self._state, self._logits = waking, self._asleep, self._logits[:0]
            inputs = {"frames": self._rows(self._steps * step, last * step), **self._state}
            logits, *states = self._verifier.session.run(self._outputs, inputs)
            self._steps, self._state = last, dict(zip(self._asleep, states, strict=True))
            self._logits = np.concatenate((self._logits[-_WAKING_FRAMES // step :], logits))
        known = self._steps - len(self._logits)
        return self._logits[max(first - known, 0) : last - known]

    def _rows(self, start: int, end: int) -> Floats:
        """Zeros stand for what comes after the end of the stream."""
        rows, position = np.zeros((end - start, COLUMNS), np.float32), self._first_kept - start
        for block in self._blocks:
            if -len(block) < position < len(rows):
                rows[max(position, 0) : position + len(block)] = block[max(-position, 0) : len(rows) - position]
            position += len(block)
        return rows
