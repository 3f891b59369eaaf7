"""What decides a replay's records, and what it makes of one recording's time and place."""

import functools
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple

from station.audio.files.clock import Clock, start_time
from station.audio.files.metadata import Metadata
from station.detect.detector import warm_up
from station.detect.model import Model
from station.errors import StationError
from station.protocol.fields import format_time
from station.protocol.nights import zone_of
from station.replay.deployments import Deployment, choose


@dataclass(frozen=True)
class Settings:
    """`identify` asks for each recording's deployment record, which needs a hash of its sound."""

    model_folder: Path | None
    model_id: str
    labels: tuple[str, ...]
    channel: int | None = None
    clock: Clock = Clock()  # noqa: RUF009 (immutable)
    position: tuple[float, float] | None = None
    serial: str | None = None
    thresholds: Mapping[str, float] = field(default_factory=dict)
    deployments: tuple[Deployment, ...] = ()
    plot: Path | None = None  # a folder, or the one picture
    working_folder: Path = Path()  # for workers that have another
    identify: bool = False
    realtime: bool = False

    @property
    def recipe(self) -> str:
        """All that makes one replay's results differ from another's. Ledgers hold a hash of it."""
        always = self.model_id, self.labels, self.channel, self.clock.zone, self.position, self.serial, self.plot
        if_given = self.clock.pattern, self.clock.shift, self.clock.start, self.thresholds, self.deployments
        return json.dumps([*always, *(if_given if any(if_given) else ())], default=str)

    def model(self) -> Model:
        if ready_model(self.model_folder).id != self.model_id:
            ready_model.cache_clear()  # A cluster's worker outlives the models that it has loaded.
        model = ready_model(self.model_folder)
        if model.id != self.model_id:
            raise StationError(f"A worker has model {model.id}, not {self.model_id}. Give every machine the same one.")
        return model.with_thresholds(self.thresholds) if self.thresholds else model


@functools.lru_cache(maxsize=1)
def ready_model(folder: Path | None) -> Model:
    model = Model.load(folder)
    warm_up(model)
    return model


class Context(NamedTuple):
    """When and where a recording was made. `zone_name` is None for UTC, to which recorders are set anywhere."""

    start: datetime | None = None
    zone_name: str | None = None
    position: tuple[float, float] | None = None
    serial: str | None = None
    site: str | None = None

    @property
    def zone(self) -> tzinfo:
        """That in which the centre counts its nights."""
        return zone_of(self.zone_name, self.position[1] if self.position else None)

    def time(self, seconds: float) -> str | None:
        # Adding to a local time would jump where the clocks change.
        return format_time(self.start.astimezone(UTC) + timedelta(seconds=seconds)) if self.start else None

    def local(self, time: str | None) -> datetime | None:
        return datetime.fromisoformat(time).astimezone(self.zone) if time else None


def context_of(path: Path, metadata: Metadata, settings: Settings) -> tuple[Context, list[str]]:
    """With notes for the user. A row of the deployments goes before the options, and those before the file."""
    serial = settings.serial or metadata.serial

    def read(row: Deployment) -> tuple[Context, str | None]:
        clock = settings.clock._replace(zone=row.zone or settings.clock.zone, shift=row.shift or settings.clock.shift)
        start, doubt = start_time(path, metadata, clock)
        zone = clock.zone or getattr(start or metadata.start, "tzinfo", None)
        name = str(zone).removeprefix("UTC") or None if zone else None
        position = row.position or settings.position or metadata.position
        return Context(start, name, position, serial or row.serial, row.site), doubt

    def local_time(row: Deployment) -> datetime | None:
        context = read(row)[0]
        return context.start and context.start.astimezone(context.zone).replace(tzinfo=None)

    row, unplaced = (
        choose(settings.deployments, path, serial, local_time) if settings.deployments else (Deployment(), None)
    )
    context, doubt = read(row)
    notes = [note for note in (doubt, unplaced) if note]
    if context.start and not (context.zone_name or context.position or row.zone or settings.clock.zone):
        notes.append("it gives neither a local zone nor a position, so its nights are those of UTC. Give --timezone.")
    return context, notes
