"""One recording through the detector. This is the part of a replay that any process or machine can do."""

import os
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from station.audio.files import clipping
from station.audio.files.identity import SourceHash, source_id, stream_id
from station.audio.files.reader import AudioFile, Damaged, Samples
from station.audio.files.uncompressed import Frames
from station.detect.detector import Detector
from station.detect.model import Model
from station.errors import StationError
from station.protocol.fields import format_time
from station.protocol.records import Call, DeploymentRecord, Detected, Detection, Record, ReplayRecord, as_record
from station.replay.inputs import Input, result_name
from station.replay.settings import Context, Settings, context_of

REALTIME_STEPS = 10  # a second


@dataclass
class Result:
    """`context` is set before the first batch, and the rest after the last.

    `progress` is the share of the file that has been heard, as far as that is known. A file that is `complete` was
    heard to its end, although it may have a `fault`.
    """

    input: Input
    batches: Iterable[list[Detected]] = ()
    context: Context = field(default_factory=Context)
    deployment: DeploymentRecord | None = None
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)
    fault: str | None = None
    complete: bool = False
    progress: float = 0.0


def listen(recording: Input, settings: Settings) -> Result:
    """The work is done as `batches` is read, in constant memory."""
    result = Result(recording)
    result.batches = _batches(result, settings.model(), settings)
    return result


def _batches(result: Result, model: Model, settings: Settings) -> Iterator[list[Detected]]:
    path = settings.working_folder / result.input.path
    calls: list[Call] = []
    try:
        with AudioFile(path, settings.channel) as audio:
            for records in _records(audio, result, model, settings):
                calls += [record for record in records if isinstance(record, Call)] if settings.plot else []
                yield records
        if settings.plot and not result.fault:
            _plot(path, result.input, calls, settings.plot, settings.channel)
    except StationError as error:
        result.fault = str(error)


def _records(audio: AudioFile, result: Result, model: Model, settings: Settings) -> Iterator[list[Detected]]:
    context, notes = context_of(audio.path, audio.metadata, settings)
    result.context, result.notes = context, audio.notes
    result.notes += notes
    latitude, longitude = context.position or (None, None)
    name = os.fsencode(result.input.path).decode(errors="backslashreplace")
    shared: dict[str, Any] = {"latitude": latitude, "longitude": longitude, "serial": context.serial}
    shared |= {"file": name, "model": model.id}
    on_clips = shared | {"temperature_c": audio.metadata.air_temperature_c}
    on_clips["inside_temperature_c"] = audio.metadata.inside_temperature_c

    def deployment(source: str) -> DeploymentRecord:
        return DeploymentRecord(
            time=context.time(0),
            timezone=context.zone_name,
            site=context.site,
            labels=settings.labels,
            false_clip_rate=model.false_clip_rate,
            false_rates=model.false_rates and {label: model.false_rates[label] for label in settings.labels},
            thresholds={label: model.thresholds[label] for label in settings.labels},
            seconds=round(audio.seconds, 3),
            source=source,
            **shared,
        )

    source = SourceHash(audio) if settings.identify and not settings.realtime else None
    if settings.identify and settings.realtime:  # Records leave as they are made, so the hash must come first.
        result.deployment = deployment(source_id(audio.path, settings.channel))
    species = None if settings.labels == model.labels else settings.labels
    try:
        for found in detect(audio, model, species, settings.realtime):
            result.progress = min(found[-1].end * audio.rate / audio.length, 1) if audio.length else 0
            yield [
                as_record(item, time=context.time(item.start), **shared if isinstance(item, Call) else on_clips)
                for item in found
            ]
    except Damaged as error:
        result.fault = str(error)
    result.complete, result.seconds = True, audio.seconds
    if source:
        result.deployment = deployment(source.name(damaged=bool(result.fault)))


def detect(
    audio: AudioFile, model: Model, species: Collection[str] | None, realtime: bool = False
) -> Iterator[list[Detection]]:
    """Batches of calls and clips. No clip covers a stretch that was not recorded.

    A fault is raised after all that could be read has been heard.
    """

    def note_clipping(position: int, frames: Frames) -> None:
        if clipping.NOTE not in audio.notes and clipping.is_clipped(frames, audio.channel):
            audio.notes.append(clipping.NOTE)

    audio.observers.append(note_clipping)
    stream, detector, reached, fault = stream_id(audio), None, -1, None
    try:
        for position, block in _paced(audio) if realtime else audio.recorded_blocks():
            if detector is None or position != reached:
                yield from filter(None, [detector and detector.flush()])
                detector = Detector(model, audio.rate, position / audio.rate, species, stream)
            reached = position + len(block)
            yield from filter(None, [detector.feed(block)])
    except StationError as error:
        fault = error
    yield from filter(None, [detector and detector.flush()])
    if fault:
        raise fault


def _paced(audio: AudioFile) -> Iterator[tuple[int, Samples]]:
    """Each block when a microphone would have delivered it."""
    began = time.monotonic()
    for position, second in audio.recorded_blocks(seconds=1):
        for block in np.array_split(second, REALTIME_STEPS):
            time.sleep(max(began + (position + len(block)) / audio.rate - time.monotonic(), 0))
            yield position, block
            position += len(block)


class Pass:
    """One hearing of a recording, as the centre gets it: a deployment, calls and clips, and a closing record.

    A pass that is stopped gets no closing record, so the centre goes on counting the one before.
    """

    def __init__(self, result: Result) -> None:
        self._result, self._id = result, secrets.token_hex(8)
        self._count: int | None = None

    def records(self, batch: Iterable[Detected]) -> list[Record]:
        if not (deployment := self._result.deployment):
            return []
        own: dict[str, Any] = {"replay": self._id, "source": deployment.source}
        sent: list[Record] = [replace(item, latitude=None, longitude=None, serial=None, **own) for item in batch]
        opening = [replace(deployment, replay=self._id)] if self._count is None else []
        self._count = (self._count or 0) + len(sent)
        return [*opening, *sent]

    def closing(self) -> list[Record]:
        if not (deployment := self._result.deployment) or not self._result.complete:
            return []
        shared = {name: getattr(deployment, name) for name in ("time", "file", "model", "source")}
        finished = format_time(datetime.now(UTC))
        return [*self.records([]), ReplayRecord(replay=self._id, records=self._count or 0, finished=finished, **shared)]


def _plot(path: Path, recording: Input, calls: list[Call], target: Path, channel: int | None) -> None:
    from station.plot import plot_calls

    picture = target if target.suffix.lower() == ".png" else target / result_name(recording, ".station.png")
    try:
        picture.parent.mkdir(parents=True, exist_ok=True)
        plot_calls(path, calls, picture, channel)
    except OSError as error:
        raise StationError(f"{picture}: {error.strerror}.") from error
