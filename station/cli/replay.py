"""`station replay`"""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import click

from station.cli.link_options import link_options
from station.cli.replay_options import ReplayOptions, replay_options

FORMAT_OF_SUFFIX = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".csv": "csv"}


@click.command()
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
@click.option("--calls-only", is_flag=True, help="Leave out the 10 s clips, and the columns that only they fill.")
@click.option("--min-score", type=click.FloatRange(0, 1), default=0, metavar="SCORE", help="Show nothing under this.")
@click.option(
    "--plot",
    is_flag=False,
    flag_value="",
    metavar="[PATH]",
    help="Draw the calls over spectrograms, in a folder or one .png.  [default: the output folder, or plots]",
)
@replay_options
@click.option("--realtime", is_flag=True, help="Take as long as the sound lasts, as a live station would.")
@link_options
@click.option("--resend", is_flag=True, help="With no PATH: send all that the journal holds to --broker again.")
def command(
    options: ReplayOptions,
    form: str | None,
    output: str | None,
    calls_only: bool,
    min_score: float,
    plot: str | None,
    realtime: bool,
    resend: bool,
    link: dict[str, Any],
) -> None:
    """Find the calls in recordings, and in folders of them at any depth.

    A file that cannot be read is named, the rest are replayed, and the exit status is 1.
    """
    if link and not link.keys() & {"broker", "state_dir"}:
        raise click.UsageError(f"--{next(iter(link)).replace('_', '-')} needs --broker.")
    if resend:
        if options.paths or "broker" not in link:
            raise click.UsageError("--resend needs --broker, and takes no PATH.")
        from station.replay.publish import send_again

        raise SystemExit(0 if send_again(link) else 1)
    if not min_score >= 0:
        raise click.UsageError("--min-score needs a number from 0 to 1.")
    path = Path(output) if output and output != "-" else None
    is_folder = False
    if output and path:
        is_folder = path.is_dir() if path.exists() else output.endswith(("/", os.sep)) or not path.suffix
        form = form or ("csv" if is_folder else FORMAT_OF_SUFFIX.get(path.suffix.lower()))
    pictures = None
    if plot is not None:
        from station.plot import new_figure

        new_figure(1, 1)  # says at once if the extra is missing
        pictures = Path(plot or (is_folder and path) or "plots").absolute()
    settings = replace(options.settings(), plot=pictures, realtime=realtime)

    from station.replay.run import Output, replay

    results = Output(form or "table", path, is_folder, min_score, calls_only)
    with _orderly_stop():
        if replay(options.paths, settings, results, link, options.jobs, options.cluster):
            raise SystemExit(1)


@contextmanager
def _orderly_stop() -> Iterator[None]:
    """A closed terminal or a shutdown ends a replay as Ctrl-C does, with its results and journal closed."""

    def stop(number: int, frame: object) -> NoReturn:
        raise SystemExit(128 + number)

    numbers = [getattr(signal, name) for name in ("SIGHUP", "SIGTERM") if hasattr(signal, name)]
    numbers = [number for number in numbers if signal.getsignal(number) == signal.SIG_DFL]  # nohup ignores SIGHUP.
    for number in numbers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
