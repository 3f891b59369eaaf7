"""`station replay`"""

import gc
import math
import os
from pathlib import Path
from typing import Any

import click

from station.cli.data_options import channel_option
from station.cli.link_options import link_options

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv"}


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(readable=False, path_type=Path))
@click.option("--model", type=click.Path(path_type=Path), metavar="DIR", help="Model bundle.  [default: the station's]")
@click.option(
    "--format",
    "form",
    type=click.Choice(["table", "jsonl", "csv", "raven", "audacity"], case_sensitive=False),
    help="[default: by the output's extension; csv in a folder; else table]",
)
@click.option(
    "--output",
    metavar="PATH",
    help="A file, or a folder for one result a recording, in which a stopped replay resumes.  [default: the screen]",
)
@click.option(
    "--plot",
    is_flag=False,
    flag_value="",
    metavar="[PATH]",
    help="Draw the calls over spectrograms, in a folder or one .png.  [default: the output folder, or plots]",
)
@click.option("--species", multiple=True, metavar="NAME", help="Report only this species; may be repeated.")
@channel_option
@click.option("--timezone", metavar="ZONE", help="Of start times that give none: Europe/Madrid, +02:00 or UTC.")
@click.option("--latitude", type=click.FloatRange(-90, 90), metavar="DEGREES", help="In place of the files' own.")
@click.option("--longitude", type=click.FloatRange(-180, 180), metavar="DEGREES", help="In place of the files' own.")
@click.option("--serial", metavar="TEXT", help="The recorder's serial number, in place of the files' own.")
@click.option("--jobs", type=click.IntRange(1, 1024), default=1, metavar="N", help="Files at a time.  [default: 1]")
@click.option("--cluster", metavar="ADDRESS", help="Dask scheduler whose workers do the work: tcp://HOST:PORT.")
@click.option("--realtime", is_flag=True, help="Take as long as the sound lasts, as a live station would.")
@link_options
def command(
    paths: tuple[Path, ...],
    model: Path | None,
    form: str | None,
    output: str | None,
    plot: str | None,
    species: tuple[str, ...],
    channel: int | None,
    timezone: str | None,
    latitude: float | None,
    longitude: float | None,
    serial: str | None,
    jobs: int,
    cluster: str | None,
    realtime: bool,
    link: dict[str, Any],
) -> None:
    """Find the calls in recordings, and in folders of them at any depth.

    A file that cannot be read is named, the rest are replayed, and the exit status is 1.
    """
    position = None if latitude is None or longitude is None else (latitude, longitude)
    if (latitude, longitude) != (None, None) and (position is None or math.isnan(sum(position))):
        raise click.UsageError("--latitude and --longitude go together, in degrees.")
    if (jobs > 1) + bool(cluster) + realtime > 1:
        raise click.UsageError("Give only one of --jobs, --cluster and --realtime.")
    if link and not link.keys() & {"broker", "state_dir"}:
        raise click.UsageError(f"--{next(iter(link)).replace('_', '-')} needs --broker.")

    path = Path(output) if output and output != "-" else None
    is_folder = False
    if output and path:
        is_folder = path.is_dir() if path.exists() else output.endswith(("/", os.sep)) or not path.suffix
        form = form or ("csv" if is_folder else FORMAT_OF_SUFFIX.get(path.suffix.lower()))

    # Numba and its kernels are some 200,000 objects that live to the end, which the collector would walk in vain.
    gc.disable()
    try:
        from station.audio.files.metadata import parse_zone

        zone = parse_zone(timezone) if timezone else None
        if plot is not None:
            from station.plot import new_figure

            new_figure(1, 1)  # says at once if the extra is missing

        from station.detect.detector import choose_labels
        from station.replay.listen import Settings, ready_model
        from station.replay.run import Output, replay

        model = model and model.absolute()
        loaded = ready_model(model)
    finally:
        gc.freeze()
        gc.enable()

    labels = tuple(loaded.labels[index] for index in choose_labels(loaded, species))
    pictures = None if plot is None else Path(plot or (is_folder and path) or "plots").absolute()
    settings = Settings(model, loaded.id, labels, channel, zone, position, serial, pictures, realtime=realtime)
    if replay(paths, settings, Output(form or "table", path, is_folder), link, jobs, cluster):
        raise SystemExit(1)
