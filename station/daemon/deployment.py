"""Settings together with their model, tried out and ready to listen."""

import time
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from station.daemon.config import Config
from station.detect.detector import Detector, choose_labels, warm_up
from station.detect.model import Model
from station.errors import StationError
from station.protocol.records import Clip, DeploymentRecord, check_labels

REHEARSAL_SECONDS = 2
MAX_LOAD = 0.5  # of a core
MAX_SLOWDOWN = 1.5


@dataclass(frozen=True)
class Deployment:
    config: Config
    model: Model
    labels: tuple[str, ...]

    @classmethod
    def load(cls, config: Config) -> Self:
        """Slow, and on the first start very slow. Raises StationError unless the model works with these settings."""
        model = Model.load(config.detect.model_dir).with_thresholds(config.detect.thresholds)
        deployment = cls(config, model, tuple(model.labels[i] for i in choose_labels(model, config.site.species)))
        try:
            check_labels(deployment.labels)
        except ValueError as error:
            raise StationError(f"A centre would refuse this model's records: {error}.") from None
        try:
            warm_up(model)
            deployment._rehearse()
        except Exception as error:  # onnxruntime's errors have no common base of their own.
            raise StationError(f"The model {model.id} does not run: {' '.join(str(error).split())}") from error
        return deployment

    def check_speed(self, running: Self) -> None:
        """Refuse a model that is heavy for this machine and clearly heavier than the one that runs on it now."""
        if self.model.id == running.model.id:
            return
        for _ in range(3):  # One try can be slow by chance.
            if (load := self._rehearse()) <= MAX_LOAD or load <= MAX_SLOWDOWN * running._rehearse():
                return
        raise StationError(f"The model {self.model.id} is too slow for this machine: it takes {load:.0%} of a core.")

    def detector(self, rate: int, start: float = 0.0, stream: str = "") -> Detector:
        return Detector(self.model, rate=rate, start=start, species=self.config.site.species, stream=stream)

    def record(self, **stamp: Any) -> DeploymentRecord:
        site, model = self.config.site, self.model
        return DeploymentRecord(
            site=site.name,
            latitude=site.latitude,
            longitude=site.longitude,
            timezone=site.timezone,
            labels=self.labels,
            false_clip_rate=model.false_clip_rate,
            false_rates={label: rate for label, rate in (model.false_rates or {}).items() if label in self.labels}
            or None,
            thresholds={label: model.thresholds[label] for label in self.labels},
            model=model.id,
            **stamp,
        )

    def _rehearse(self) -> float:
        """The share of a core that it took."""
        began, detector = time.thread_time(), self.detector(self.model.rate)
        noise = 0.01 * np.sin(
            np.arange(REHEARSAL_SECONDS * self.model.rate) ** 2.0
        )  # Importing numpy.random would cost 3 MB.
        for found in detector.feed(noise.astype(np.float32)) + detector.flush():
            if isinstance(found, Clip) and not all(0 <= score <= 1 for score in found.scores.values()):
                raise ValueError("its scores are not between 0 and 1")
        return (time.thread_time() - began) / REHEARSAL_SECONDS
