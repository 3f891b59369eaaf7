"""A loaded model: its ONNX sessions, and the settings that turn their scores into records."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import onnxruntime

from station.detect.bundle import CONTEXT_FILE, DEFAULT_FOLDER, FRAME_FILE, read_bundle
from station.errors import StationError
from station.features.columns import FeatureSettings


@dataclass(frozen=True)
class Context:
    """A context model. It takes `step` frames at a time, and answers `delay` frames late."""

    session: onnxruntime.InferenceSession
    step: int
    delay: int


@dataclass(frozen=True)
class Model:
    """Holds no stream's state, so any number of detectors and threads can share one."""

    id: str
    labels: tuple[str, ...]
    features: FeatureSettings
    window: int
    frame: onnxruntime.InferenceSession
    context: Context | None
    thresholds: Mapping[str, float]
    bands_hz: Mapping[str, tuple[float, float]]
    best_frames: int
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

    @classmethod
    def load(cls, folder: Path | str | None = None) -> "Model":
        """Load a bundle: by default, the one that comes with the station."""
        manifest, files = read_bundle(Path(folder or DEFAULT_FOLDER))
        try:
            return cls.from_parts(manifest, files)
        except Exception as error:  # onnxruntime's errors have no common base of their own.
            raise StationError(f"{folder or DEFAULT_FOLDER}: the bundle is damaged: {error!r}") from error

    @classmethod
    def from_parts(cls, manifest: Mapping[str, Any], files: Mapping[str, bytes]) -> "Model":
        labels, rate = tuple(manifest["labels"]), manifest["false_clip_rate"]
        return cls(
            id=manifest.get("sha256", "")[:12],
            labels=labels,
            features=FeatureSettings(**manifest["features"]),
            window=manifest["window"],
            frame=_session(files[FRAME_FILE]),
            context=Context(_session(files[CONTEXT_FILE]), **manifest["context"]) if manifest["context"] else None,
            thresholds={label: manifest["thresholds"][label] for label in labels},
            bands_hz={label: tuple(manifest["bands_hz"][label]) for label in labels},
            best_frames=manifest["best_frames"],
            false_clip_rate=rate,
            # Format 1 knows only the rate of all labels together, which no one label can exceed.
            false_rates=manifest.get("false_rates", None if rate is None else dict.fromkeys(labels, rate)),
            training=manifest["training"],
        )


def _session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The default is a spinning thread on every core, which drains a battery.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False  # It keeps a plan for every batch size that it has seen.
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
