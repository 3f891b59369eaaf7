"""The recordings to hear and how to hear them: the options that `replay` and `survey` share."""

import functools
import gc
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from station.cli.data_options import channel_option

if TYPE_CHECKING:
    from station.replay.settings import Settings

MAX_SERIAL_LETTERS = 200


class ReplayOptions(NamedTuple):
    """No `jobs` means all cores."""

    paths: tuple[Path, ...]
    model: Path | None = None
    species: tuple[str, ...] = ()
    threshold: tuple[str, ...] = ()
    channel: int | None = None
    timezone: str | None = None
    name_pattern: str | None = None
    start: str | None = None
    clock_shift: str | None = None
    latitude: float | None = None
    longitude: float | None = None
    serial: str | None = None
    deployments: Path | None = None
    jobs: int | None = None
    cluster: str | None = None

    def settings(self) -> "Settings":
        """Checks the options, and loads the model."""
        # Numba and its kernels are some 200,000 objects that live to the end, which the collector would walk in vain.
        gc.disable()
        try:
            return self._settings()
        finally:
            gc.freeze()
            gc.enable()

    def _settings(self) -> "Settings":
        from station.audio.files.clock import Clock, parse_shift, parse_start, parse_zone
        from station.audio.files.names import NamePattern
        from station.detect.detector import choose_labels
        from station.replay.deployments import read_deployments
        from station.replay.settings import Settings, ready_model

        clock = Clock(
            parse_zone(self.timezone) if self.timezone else None,
            NamePattern(self.name_pattern) if self.name_pattern else None,
            parse_shift(self.clock_shift) if self.clock_shift else None,
            parse_start(self.start) if self.start else None,
        )
        if clock.start and not (clock.start.tzinfo or clock.zone or self.deployments):
            raise click.UsageError("--start needs a zone: add --timezone, or an offset as in 2027-04-02T21:30+02:00.")
        deployments = read_deployments(self.deployments) if self.deployments else ()
        folder = self.model and self.model.absolute()
        model = ready_model(folder)
        labels = tuple(model.labels[index] for index in choose_labels(model, self.species))
        thresholds: dict[str, float] = {}
        for name, score in sorted(map(_threshold, self.threshold), key=lambda pair: (bool(pair[0]), ":" in pair[0])):
            thresholds |= {model.labels[index]: score for index in choose_labels(model, [name] if name else None)}
        position = None if self.latitude is None or self.longitude is None else (self.latitude, self.longitude)
        return Settings(folder, model.id, labels, self.channel, clock, position, self.serial, thresholds, deployments)


def _threshold(text: str) -> tuple[str, float]:
    name, _, number = text.rpartition("=")
    try:
        score = float(number.replace(",", "."))
    except ValueError:
        score = math.nan
    if not 0 < score <= 1:
        raise click.UsageError(f'--threshold "{text}" needs a score above 0 and up to 1, as in "Bufo bufo=0.9".')
    return name.strip(), score


_PATH = click.Path(readable=False, path_type=Path)
_OPTIONS = [
    click.argument("paths", metavar="PATH...", nargs=-1, type=_PATH),
    click.option("--model", type=_PATH, metavar="DIR", help="Model bundle.  [default: the station's]"),
    click.option("--species", multiple=True, metavar="NAME", help="Report only this species; may be repeated."),
    click.option(
        "--threshold",
        multiple=True,
        metavar="[NAME=]SCORE",
        help="The score from which a species, or every species, is detected; may be repeated.  [default: the model's]",
    ),
    channel_option,
    click.option("--timezone", metavar="ZONE", help="Of start times that give none: Europe/Madrid, +02:00 or UTC."),
    click.option("--name-pattern", metavar="PATTERN", help='How names give the time, as in "%d.%m.%Y %H.%M.%S".'),
    click.option("--start", metavar="TIME", help="When a single recording began, as in 2027-04-02T21:30."),
    click.option("--clock-shift", metavar="SHIFT", help="Added to the times of a wrong clock: +1h30m, -12h, +3d."),
    click.option("--latitude", type=click.FloatRange(-90, 90), metavar="DEGREES", help="In place of the files' own."),
    click.option("--longitude", type=click.FloatRange(-180, 180), metavar="DEGREES", help="As --latitude."),
    click.option("--serial", metavar="TEXT", help="The recorder's serial number, in place of the files' own."),
    click.option(
        "--deployments",
        type=_PATH,
        metavar="FILE",
        help="Spreadsheet with columns folder or serial, site, latitude, longitude, timezone, first day and last day.",
    ),
    click.option("--jobs", type=click.IntRange(1, 1024), metavar="N", help="Files at a time.  [default: all cores]"),
    click.option("--cluster", metavar="ADDRESS", help="Dask scheduler whose workers do the work: tcp://HOST:PORT."),
]


def replay_options(command: Callable[..., None]) -> Callable[..., None]:
    """Hand the command its argument `options`, a `ReplayOptions`."""

    @functools.wraps(command)
    def gathered(**values: Any) -> None:
        options = ReplayOptions(*(values.pop(name) for name in ReplayOptions._fields))
        if not options.paths and not values.get("resend"):
            raise click.UsageError("Missing argument 'PATH...'.")
        position = options.latitude, options.longitude
        if position != (None, None) and any(degrees is None or math.isnan(degrees) for degrees in position):
            raise click.UsageError("--latitude and --longitude go together, in degrees.")
        if len(options.serial or "") > MAX_SERIAL_LETTERS:
            raise click.UsageError(f"--serial has more than {MAX_SERIAL_LETTERS} letters.")
        if ((options.jobs or 1) > 1) + bool(options.cluster) + bool(values.get("realtime")) > 1:
            raise click.UsageError("Give only one of --jobs, --cluster and --realtime.")
        command(options=options, **values)

    for option in reversed(_OPTIONS):
        option(gathered)
    return gathered
