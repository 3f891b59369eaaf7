"""One recording through the detector. This is the part of a replay that any process or machine can do."""

import functools
import hashlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta, tzinfo
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from station.audio.files.metadata import start_time
from station.audio.files.reader import AudioFile
from station.detect.detector import Detector, warm_up
from station.detect.model import Model
from station.errors import StationError
from station.protocol.fields import Fields, format_time
from station.protocol.records import Call, Detection, as_fields, as_record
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
    batches: Iterable[list[Fields]] = ()
    deployment: Fields | None = None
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


def _batches(result: Result, model: Model, settings: Settings) -> Iterator[list[Fields]]:
    path = settings.working_folder / result.input.path
    calls: list[Call] = []
    try:
        with AudioFile(path, settings.channel) as audio:
            result.notes = audio.notes
            start, doubt = start_time(audio.metadata, settings.zone)
            result.notes += [doubt] if doubt else []
            name = os.fsencode(result.input.path).decode(errors="backslashreplace")
            site = _site(audio, settings)
            call_fields = _known(**site, file=name)
            clip_fields = call_fields | _known(
                temperature_c=audio.metadata.air_temperature_c, inside_temperature_c=audio.metadata.inside_temperature_c
            )
            if settings.identify:
                result.deployment = {
                    "type": "deployment",
                    "time": format_time(start) if start else None,
                    **site,
                    "timezone": _zone_name(settings.zone or getattr(audio.metadata.start, "tzinfo", None)),
                    "labels": list(settings.labels),
                    "false_clip_rate": model.false_clip_rate,
                    "source": source_id(path, settings.channel),
                    "file": name,
                }
            for found in _detect(audio, model, settings):
                if settings.plot:
                    calls += [item for item in found if isinstance(item, Call)]
                result.progress = min(found[-1].end * audio.rate / audio.length, 1) if audio.length else 0
                yield [
                    as_fields(
                        as_record(
                            item,
                            time=format_time(start + timedelta(seconds=item.start)) if start else None,
                            **(call_fields if isinstance(item, Call) else clip_fields),
                        )
                    )
                    for item in found
                ]
        if settings.plot:
            _plot(path, result.input.place, calls, settings.plot, settings.channel)
    except StationError as error:
        result.fault = str(error)


def _detect(audio: AudioFile, model: Model, settings: Settings) -> Iterator[list[Detection]]:
    detector = Detector(model, audio.rate, species=settings.labels)
    damage = None
    try:
        for block in _paced(audio) if settings.realtime else audio.blocks():
            if found := detector.feed(block):
                yield found
    except StationError as error:
        damage = error  # What came before it is still heard to its end.
    if found := detector.flush():
        yield found
    if damage:
        raise damage


def _paced(audio: AudioFile) -> Iterator[NDArray[np.float32]]:
    """Each block when a microphone would have delivered it."""
    due = time.monotonic()
    for second in audio.blocks(seconds=1):
        for block in np.array_split(second, REALTIME_STEPS):
            due += len(block) / audio.rate
            time.sleep(max(due - time.monotonic(), 0))
            yield block


def source_id(path: Path, channel: int | None) -> str:
    """A hash of the samples, and the channel. It outlasts renaming, new tags and lossless compression."""
    with AudioFile(path) as audio:
        digest = hashlib.sha256(f"{audio.rate} {audio.channels} ".encode())
        flat = True
        for frames in audio.frames():
            digest.update(frames.data)
            flat = flat and bool((frames == frames[0]).all())
        if flat:
            # A dead microphone's files are all alike, and each is still a time that was listened to.
            digest.update(f"{audio.metadata.start} {audio.metadata.serial}".encode())
        return f"{digest.hexdigest()[:24]}:{1 if audio.channels == 1 else channel or 'mix'}"


def _site(audio: AudioFile, settings: Settings) -> dict[str, Any]:
    latitude, longitude = settings.position or audio.metadata.position or (None, None)
    return {"latitude": latitude, "longitude": longitude, "serial": settings.serial or audio.metadata.serial}


def _known(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _zone_name(zone: tzinfo | None) -> str | None:
    """Europe/Madrid or +02:00. None for UTC, to which recorders are set wherever they stand."""
    return str(zone).removeprefix("UTC") or None if zone else None


def _plot(path: Path, place: str, calls: list[Call], target: Path, channel: int | None) -> None:
    from station.plot import plot_calls

    picture = target if target.suffix.lower() == ".png" else target / f"{place}.station.png"
    picture.parent.mkdir(parents=True, exist_ok=True)
    plot_calls(path, calls, picture, channel)
