"""One recording through the detector. This is the part of a replay that any process or machine can do."""

import functools
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta, tzinfo
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from station.audio.files.identity import source_id, stream_id
from station.audio.files.metadata import start_time
from station.audio.files.reader import AudioFile
from station.detect.detector import Detector, warm_up
from station.detect.model import Model
from station.errors import StationError
from station.protocol.fields import format_time
from station.protocol.records import Call, DeploymentRecord, Detected, Detection, as_record
from station.replay.inputs import Input

REALTIME_STEPS = 10  # a second


@dataclass(frozen=True)
class Settings:
    """Everything that decides a recording's records. `identify` asks for its `source`, at the cost of a second read."""

    model_folder: Path | None
    model_id: str
    labels: tuple[str, ...]
    channel: int | None = None
    zone: tzinfo | None = None
    position: tuple[float, float] | None = None
    serial: str | None = None
    plot: Path | None = None  # a folder, or the one picture
    working_folder: Path = Path()  # for workers that have another
    identify: bool = False
    realtime: bool = False


@dataclass
class Result:
    """`deployment` is set before the first batch, and `notes` and `fault` after the last.

    `progress` is the share of the file that has been heard, as far as that is known.
    """

    input: Input
    batches: Iterable[list[Detected]] = ()
    deployment: DeploymentRecord | None = None
    notes: list[str] = field(default_factory=list)
    fault: str | None = None
    progress: float = 0.0


@functools.lru_cache(maxsize=1)
def ready_model(folder: Path | None) -> Model:
    model = Model.load(folder)
    warm_up(model)
    return model


def listen(recording: Input, settings: Settings) -> Result:
    """The work is done as `batches` is read, in constant memory."""
    if ready_model(settings.model_folder).id != settings.model_id:
        ready_model.cache_clear()  # A cluster's worker outlives the models that it has loaded.
    model = ready_model(settings.model_folder)
    if model.id != settings.model_id:
        raise StationError(f"A worker has model {model.id}, not {settings.model_id}. Give every machine the same one.")
    result = Result(recording)
    result.batches = _batches(result, model, settings)
    return result


def _batches(result: Result, model: Model, settings: Settings) -> Iterator[list[Detected]]:
    path = settings.working_folder / result.input.path
    calls: list[Call] = []
    try:
        with AudioFile(path, settings.channel) as audio:
            result.notes = audio.notes
            metadata = audio.metadata
            start, doubt = start_time(metadata, settings.zone)
            result.notes += [doubt] if doubt else []
            latitude, longitude = settings.position or metadata.position or (None, None)
            name = os.fsencode(result.input.path).decode(errors="backslashreplace")
            on_calls: dict[str, Any] = {"latitude": latitude, "longitude": longitude, "model": model.id}
            on_calls |= {"serial": settings.serial or metadata.serial, "file": name}
            on_clips = on_calls | {"temperature_c": metadata.air_temperature_c}
            on_clips["inside_temperature_c"] = metadata.inside_temperature_c
            if settings.identify:
                result.deployment = DeploymentRecord(
                    time=time_at(start, 0),
                    timezone=_zone_name(settings.zone or getattr(metadata.start, "tzinfo", None)),
                    labels=settings.labels,
                    false_clip_rate=model.false_clip_rate,
                    false_rates=model.false_rates and {label: model.false_rates[label] for label in settings.labels},
                    thresholds={label: model.thresholds[label] for label in settings.labels},
                    seconds=round(audio.seconds, 3),
                    source=source_id(path, settings.channel),
                    **on_calls,
                )
            detector = Detector(model, audio.rate, species=settings.labels, stream=stream_id(audio))
            for found in detect(detector, _paced(audio) if settings.realtime else audio.blocks()):
                if settings.plot:
                    calls += [item for item in found if isinstance(item, Call)]
                result.progress = min(found[-1].end * audio.rate / audio.length, 1) if audio.length else 0
                yield [
                    as_record(item, time=time_at(start, item.start), **on_calls if isinstance(item, Call) else on_clips)
                    for item in found
                ]
        if settings.plot:
            _plot(path, result.input.relative, calls, settings.plot, settings.channel)
    except StationError as error:
        result.fault = str(error)


def detect(detector: Detector, blocks: Iterable[NDArray[np.float32]]) -> Iterator[list[Detection]]:
    """Damage to a file is raised after what came before it has been heard to its end."""
    try:
        yield from filter(None, map(detector.feed, blocks))
    except StationError:
        yield from filter(None, [detector.flush()])
        raise
    yield from filter(None, [detector.flush()])


def time_at(start: datetime | None, seconds: float) -> str | None:
    return format_time(start + timedelta(seconds=seconds)) if start else None


def _paced(audio: AudioFile) -> Iterator[NDArray[np.float32]]:
    """Each block when a microphone would have delivered it."""
    due = time.monotonic()
    for second in audio.blocks(seconds=1):
        for block in np.array_split(second, REALTIME_STEPS):
            due += len(block) / audio.rate
            time.sleep(max(due - time.monotonic(), 0))
            yield block


def _zone_name(zone: tzinfo | None) -> str | None:
    """Europe/Madrid or +02:00. None for UTC, to which recorders are set wherever they stand."""
    return str(zone).removeprefix("UTC") or None if zone else None


def _plot(path: Path, relative: str, calls: list[Call], target: Path, channel: int | None) -> None:
    from station.plot import plot_calls

    picture = target if target.suffix.lower() == ".png" else target / f"{relative}.station.png"
    picture.parent.mkdir(parents=True, exist_ok=True)
    plot_calls(path, calls, picture, channel)
