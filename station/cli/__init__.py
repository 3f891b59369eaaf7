"""The `station` command. Each module here defines `command`, and imports its work only when it runs."""

import importlib
import logging
import os
from typing import Any

import click

from station.errors import StationError

COMMANDS = ["demo", "run", "replay", "features", "train", "evaluate", "study", "centre", "export", "doctor", "bench"]


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"station.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough.
        except (StationError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="anuran-station")
def main() -> None:
    """Hear frogs and toads, live or in recordings, and report them over MQTT."""
    # NumPy's idle BLAS threads spin at start-up; commands that want more cores use processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("station").setLevel(logging.INFO)
