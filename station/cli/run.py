import gc
import math
from pathlib import Path
from typing import Any

import click

from station.cli.link_options import link_options

config_option = click.option(
    "--config", "path", type=Path, metavar="FILE", envvar="ANURAN_CONFIG", help="The station's settings, in TOML."
)
device_option = click.option("--device", metavar="NAME", help="Any part of a microphone's name, or a stream's URL.")
model_option = click.option("--model", type=Path, metavar="DIR", help="A model bundle.  [default: the station's own]")


@click.command()
@config_option
@device_option
@click.option("--block-ms", type=int, metavar="N", help="Wake every N ms; 800 saves power.  [default: 10]")
@model_option
@click.option("--duration", type=click.FloatRange(0, min_open=True), metavar="SECONDS", help="Stop after this long.")
@link_options
def command(
    path: Path | None,
    device: str | None,
    block_ms: int | None,
    model: Path | None,
    duration: float | None,
    link: dict[str, Any],
) -> None:
    """Listen to the microphone, and publish calls and clip votes.

    Without a broker, records go to standard output. Options override ANURAN_* variables, which override the file.
    """
    gc.disable()  # Importing makes no garbage worth the search.
    from station.daemon.config import load_config

    audio = {"device": device, "block_ms": block_ms}
    config = load_config(path, {"audio": audio, "detect": {"model_dir": model}, "link": link})

    from station.daemon.process import serve

    gc.freeze()
    gc.enable()
    serve(config, duration or math.inf)
