"""Runs a model's networks over a stream of feature rows."""

import numpy as np
from numpy.typing import NDArray

from station.detect.model import Context, Model
from station.features.columns import COLUMNS

Floats = NDArray[np.float32]


class Scorer:
    """Gives each frame a score for every label: the context model's where there is one, else the frame model's."""

    def __init__(self, model: Model) -> None:
        self.frames = 0
        """How many frames the frame model has labelled. Final scores come later by the context model's delay."""
        self._model = model
        self._reach = model.window // 2
        self._window = np.empty((0, COLUMNS), np.float32)
        self._unscored = [self._window]
        self._nothing = np.empty((0, len(model.labels)), np.float32)
        self._context = _ContextStream(model.context, self._nothing) if model.context else None
        self._outputs = [name for name in ("scores", "embedding") if name in model.frame_outputs]
        self._labelled: list[Floats] = []

    def feed(self, rows: Floats, last: bool = False) -> tuple[Floats, Floats]:
        """`label`, then `settle`. `last` ends the stream."""
        self.label(rows, last)
        return self.settle(last)

    def label(self, rows: Floats, last: bool = False) -> Floats:
        """Run the frame model, and return its scores for the frames whose windows are now whole.

        A frame model that only prepares a context model's input gives no columns.
        """
        # The first and the last frame stand in for the neighbours that they lack.
        before = self._window if len(self._window) or self.frames else rows[:1].repeat(self._reach, axis=0)
        window = np.concatenate((before, rows))
        if last:
            window = np.concatenate((window, window[-1:].repeat(self._reach, axis=0)))
        ready = max(len(window) - 2 * self._reach, 0)
        self._window = window[ready:]
        if not ready:
            return self._nothing
        outputs = self._model.frame.run(self._outputs, {"frames": window})
        self.frames += ready
        self._labelled.append(outputs[-1])
        self._unscored.append(window[self._reach : self._reach + ready])
        return outputs[0] if "scores" in self._outputs else outputs[0][:, :0]

    def settle(self, last: bool = False) -> tuple[Floats, Floats]:
        """The rows of the labelled frames that now have their final scores, and those scores."""
        labelled, self._labelled = self._labelled, []
        scores = self._context.feed(labelled, last) if self._context else np.concatenate((self._nothing, *labelled))
        if not len(scores):
            return self._window[:0], scores
        rows = np.concatenate(self._unscored)
        self._unscored = [rows[len(scores) :]]
        return rows[: len(scores)], scores[: len(rows)]


class _ContextStream:
    def __init__(self, context: Context, nothing: Floats) -> None:
        shapes = {tensor.name: tensor.shape for tensor in context.session.get_inputs()}
        self._context = context
        self._nothing = nothing
        self._waiting = np.empty((0, shapes["embedding"][1]), np.float32)
        self._state = np.zeros(shapes["state"], np.float32)
        self._early = context.delay  # Answers about the time before the stream began.

    def feed(self, embeddings: list[Floats], last: bool) -> Floats:
        step = self._context.step
        waiting = np.concatenate((self._waiting, *embeddings))
        if last:
            padding = np.zeros((self._context.delay + -len(waiting) % step, waiting.shape[1]), np.float32)
            waiting = np.concatenate((waiting, padding))
        ready = len(waiting) // step * step
        self._waiting = waiting[ready:]
        if not ready:
            return self._nothing
        inputs = {"embedding": waiting[:ready], "state": self._state}
        scores, self._state = self._context.session.run(["scores", "next_state"], inputs)
        early, self._early = self._early, max(self._early - ready, 0)
        return scores[early:]
