"""A loaded model: its ONNX sessions, and the settings that turn their scores into records."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from station.detect.bundle import CONTEXT_FILE, DEFAULT_FOLDER, FRAME_FILE, VERIFIER_FILE, read_bundle
from station.detect.runtime import open_session
from station.errors import StationError
from station.features.columns import COLUMNS, FeatureSettings
from station.protocol.labels import matching_labels
from station.protocol.records import check_labels


@dataclass(frozen=True)
class Context:
    """A context model. It takes `step` frames at a time, and answers `delay` frames late."""

    session: onnxruntime.InferenceSession
    step: int
    delay: int


@dataclass(frozen=True)
class Verifier:
    """A second opinion on calls. It gives a logit for each `step` frames, `delay` frames late.

    A call's score is the logistic function of `slope` times the evidence for it, plus its label's offset.
    """

    session: onnxruntime.InferenceSession
    step: int
    delay: int
    slope: float
    offsets: Mapping[str, float]


@dataclass(frozen=True)
class Model:
    """Holds no stream's state, so any number of detectors and threads can share one."""

    id: str
    labels: tuple[str, ...]
    features: FeatureSettings
    window: int
    frame: onnxruntime.InferenceSession
    context: Context | None
    verifier: Verifier | None
    thresholds: Mapping[str, float]
    bands_hz: Mapping[str, tuple[float, float]]
    best_frames: int
    call_depth_db: float
    """A call starts and ends this far under its loudest frame."""
    false_clip_rate: float | None
    """The share of background clips that get any label, or None where too few were at hand to tell."""
    false_rates: Mapping[str, float] | None
    """That share for each label."""
    training: Mapping[str, Any]

    @property
    def rate(self) -> int:
        return self.features.rate

    @cached_property
    def frame_outputs(self) -> set[str]:
        """What the detector takes from the frame model."""
        return {output.name for output in self.frame.get_outputs()} if self.context else {"scores"}

    def with_thresholds(self, thresholds: Mapping[str, float] | None) -> "Model":
        """The model with a user's thresholds, by species or label, and with the false rates to expect at them."""
        chosen = dict(self.thresholds)
        for name in sorted(
            thresholds := thresholds or {}, key=lambda name: ":" in name
        ):  # A call type's own overrules its species'.
            if not 0 < thresholds[name] < 1:
                raise StationError(f'The threshold of "{name}" must lie between 0 and 1, and is {thresholds[name]}.')
            chosen |= {self.labels[index]: thresholds[name] for index in choose_labels(self, [name])}
        if chosen == self.thresholds or self.false_rates is None or self.false_clip_rate is None:
            return replace(self, thresholds=chosen)
        rates = {}
        for label, rate in self.false_rates.items():
            # Calibration makes a false rate fall as the threshold's odds rise. Without it, only the worse is certain.
            factor = (1 / chosen[label] - 1) / (1 / self.thresholds[label] - 1)
            rates[label] = min(rate * (factor if self.verifier else max(factor, 1)), 1)
        together = min(self.false_clip_rate * sum(rates.values()) / sum(self.false_rates.values()), 1)
        return replace(self, thresholds=chosen, false_rates=rates, false_clip_rate=together)

    @classmethod
    def load(cls, folder: Path | str | None = None) -> "Model":
        """Load a bundle: by default, the one that comes with the station."""
        manifest, files = read_bundle(Path(folder or DEFAULT_FOLDER))
        try:
            return _checked(cls.from_parts(manifest, files))
        except Exception as error:  # onnxruntime's errors have no common base of their own.
            raise StationError(f"{folder or DEFAULT_FOLDER}: the bundle is damaged: {error!r}") from error

    @classmethod
    def from_parts(cls, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> "Model":
        labels, rate = tuple(manifest["labels"]), manifest["false_clip_rate"]
        verifier = manifest.get("verifier")
        return cls(
            id=manifest.get("sha256", "")[:12],
            labels=labels,
            features=FeatureSettings(**manifest["features"]),
            window=manifest["window"],
            frame=open_session(files[FRAME_FILE]),
            context=Context(open_session(files[CONTEXT_FILE]), **manifest["context"]) if manifest["context"] else None,
            verifier=Verifier(open_session(files[VERIFIER_FILE]), **verifier) if verifier else None,
            thresholds={label: manifest["thresholds"][label] for label in labels},
            bands_hz={label: tuple(manifest["bands_hz"][label]) for label in labels},
            best_frames=manifest["best_frames"],
            call_depth_db=float(manifest.get("call_depth_db", 16)),  # Format 1 does not say.
            false_clip_rate=rate,
            # Format 1 knows only the rate of all labels together, which no one label can exceed.
            false_rates=manifest.get("false_rates", None if rate is None else dict.fromkeys(labels, rate)),
            training=manifest["training"],
        )


def choose_labels(model: Model, species: Collection[str] | None) -> list[int]:
    """Indices of the labels that belong to the given species; of all, where none is given."""
    if not species:
        return list(range(len(model.labels)))
    chosen: set[int] = set()
    for name in species:
        if not (matches := matching_labels(name, model.labels)):
            raise StationError(f'The model has no species "{name}". It knows: {", ".join(model.labels)}.')
        chosen.update(map(model.labels.index, matches))
    return sorted(chosen)


def _checked(model: Model) -> Model:
    """Refuse what would make the detector's kernels, which index without checks, read outside their arrays."""
    check_labels(model.labels)
    context, verifier = model.context, model.verifier
    step, delay = (context.step, context.delay) if context else (1, 0)
    if not (0 < model.window < 100 and 0 < step <= 100 and 0 <= delay <= 100 and model.best_frames > 0):
        raise ValueError("a window, step or delay is out of range")
    if not model.labels or not all(0 < threshold < 1 for threshold in model.thresholds.values()):
        raise ValueError("it needs labels, each with a threshold between 0 and 1")
    if verifier and not (0 < verifier.step <= delay - verifier.delay and verifier.offsets.keys() >= {*model.labels}):
        raise ValueError("the verifier does not fit the context model")
    last = context.session if context else model.frame
    shapes = {
        tensor.name: [size if isinstance(size, int) else step for size in tensor.shape] for tensor in last.get_inputs()
    }
    if not context:
        shapes["frames"] = [model.window, COLUMNS]
    (scores,) = last.run(["scores"], {name: np.zeros(shape, np.float32) for name, shape in shapes.items()})
    if scores.shape != (step, len(model.labels)):
        raise ValueError(f"its scores have the shape {scores.shape}, for {len(model.labels)} labels")
    return model
