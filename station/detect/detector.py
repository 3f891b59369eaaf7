"""Samples in, calls and clip votes out. It knows no clock, thread, file or socket."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from station.audio.channels import Mixer
from station.audio.resample import Resampler
from station.detect.calls import CallFinder
from station.detect.model import Model, choose_labels
from station.detect.offset import OffsetRemover
from station.detect.scorer import Scorer
from station.detect.verifier import CallVerifier
from station.detect.votes import ClipVoter
from station.errors import StationError
from station.features.extractor import Extractor
from station.protocol.records import Detection

_BATCH_SECONDS = 4  # Longer batches fall out of the processor's cache; shorter ones spend their time in Python.


class Detector:
    """Follows one unbroken stream of mono samples. Its records do not depend on how that is cut into blocks.

    `rate` is that of the samples, by default the model's. `start` is added to all times, in seconds.
    `species` limits the records to those labels; a species without a call type stands for all of its call types.
    `stream` names the sound: calls' ids follow from it, so that they differ from those of any other.
    `thresholds` replaces the model's, by species or label.
    """

    def __init__(
        self,
        model: Model,
        rate: int | None = None,
        start: float = 0.0,
        species: Collection[str] | None = None,
        stream: str = "",
        thresholds: Mapping[str, float] | None = None,
    ) -> None:
        model = model.with_thresholds(thresholds) if thresholds else model
        labels = choose_labels(model, species)
        self._batch = _BATCH_SECONDS * (rate or model.rate)
        self._resampler = Resampler(rate or model.rate, model.rate)
        self._offset = OffsetRemover(model.rate)
        self._extractor = Extractor(model.features)
        self._scorer = Scorer(model)
        self._calls = CallFinder(model, labels, start, stream)
        self._verifier = CallVerifier(model) if model.verifier else None
        self._voter = ClipVoter(model, labels, start)

    @property
    def frames(self) -> int:
        """How many frames the frame model has labelled."""
        return self._scorer.frames

    def feed(self, samples: ArrayLike) -> list[Detection]:
        """The records that these samples complete. Each comes within a second of its end.

        Floats reach from -1 to 1. Integers fill their type's range, as int16 does from -32768 to 32767.
        """
        found, samples = [], _mono(samples)
        for first in range(0, len(samples), self._batch):
            self.label(samples[first : first + self._batch])
            found += self.settle()
        return found

    def label(self, samples: ArrayLike) -> NDArray[np.float32]:
        """The first half of `feed`: the frame model's scores, of shape (frames, all of the model's labels)."""
        samples = _mono(samples)
        if samples.dtype.kind in "iu":
            half = 2.0 ** (8 * samples.itemsize - 1)
            samples = samples / half - (samples.dtype.kind == "u")
        rows = self._extractor.feed(self._offset.feed(self._resampler.feed(samples)))
        if self._verifier:
            self._verifier.keep(rows)
        return self._scorer.label(rows)

    def settle(self) -> list[Detection]:
        """The second half of `feed`: the records that all frames labelled so far complete."""
        return self._decide(*self._scorer.settle(), last=False)

    def flush(self) -> list[Detection]:
        """End the stream: close the open calls and the last clip, however short."""
        rest = self._offset.feed(self._resampler.flush())
        rows = np.concatenate((self._extractor.feed(rest), self._extractor.flush()))
        if self._verifier:
            self._verifier.keep(rows)
        return self._decide(*self._scorer.feed(rows, last=True), last=True)

    def _decide(self, rows: NDArray[np.float32], scores: NDArray[np.float32], last: bool) -> list[Detection]:
        found: list[Detection] = []
        while len(rows):
            count = min(len(rows), self._voter.room)
            ending = last and count == len(rows)
            runs = self._calls.feed(rows[:count], scores[:count], ending)
            calls = list(map(self._calls.as_call, self._verifier.confirm(runs, count) if self._verifier else runs))
            self._voter.add(rows[:count], scores[:count], calls)
            found += calls
            if ending or not self._voter.room:
                tally = self._verifier.close_clip(self._calls.unfinished()) if self._verifier else None
                found.append(self._voter.close(tally))
            rows, scores = rows[count:], scores[count:]
        return found


def _mono(samples: ArrayLike) -> NDArray[Any]:
    if (samples := np.asarray(samples)).ndim != 1 or samples.dtype.kind not in "fiu":
        raise StationError(
            f"The detector takes one channel, as a flat array of numbers, and was given {samples.dtype} of shape "
            f"{samples.shape}. Pick a channel, as in samples[:, 0]."
        )
    return samples


def warm_up(model: Model) -> None:
    """Load or compile every kernel, so that the first real block does not wait."""
    detector = Detector(model, 3 * model.rate)
    detector.feed(Mixer(2, model.rate).mix(np.zeros((model.rate, 2), np.float32)))
    detector.flush()
