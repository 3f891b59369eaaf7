"""The `station` command. Each module here defines `command`, and imports its work only when it runs."""

import errno
import importlib
import logging
import os
import sys
from typing import Any

import click

from station.errors import StationError

COMMANDS = [
    "demo",
    "run",
    "replay",
    "survey",
    "review",
    "features",
    "train",
    "evaluate",
    "study",
    "centre",
    "export",
    "fleet",
    "doctor",
    "bench",
]


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno == errno.EBADF and sys.__stdout__ is None:
        return "Standard output is closed. Send it to a file, or to /dev/null."
    return str(error)


def _refuse_repeats(command: click.Command, parent: click.Context, arguments: list[str]) -> None:
    """click would silently take the last of `--model A --model B`."""
    context = click.Context(command, parent, resilient_parsing=True)
    _, rest, given = command.make_parser(context).parse_args(list(arguments))
    for option in given:
        takes_one = isinstance(option, click.Option) and not (option.multiple or option.count or option.is_flag)
        if takes_one and given.count(option) > 1:
            raise click.UsageError(f"{max(option.opts, key=len)} is given more than once. Give it once.")
    if isinstance(command, click.Group) and rest and (inner := command.get_command(context, rest[0])):
        _refuse_repeats(inner, context, rest[1:])


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"station.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _refuse_repeats(command, ctx, rest)
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when a reader such as `head` has had enough.
        except (StationError, OSError) as error:
            raise click.ClickException(_explain(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="anuran-station")
def main() -> None:
    """Hear frogs and toads, live or in recordings, and report them over MQTT."""
    # NumPy's idle BLAS threads spin at start-up; commands that want more cores use processes.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    logging.basicConfig(format="%(message)s")
    logging.getLogger("station").setLevel(logging.INFO)


def run_command() -> None:
    """Run `main`, and see that its output has really been written."""
    status: Any = 0
    try:
        try:
            main(prog_name="station")
        except SystemExit as end:
            status = end.code
        sys.stdout.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python would try again as it exits.
        status = status or (1 if isinstance(error, BrokenPipeError) else f"Error: {_explain(error)}")
    sys.exit(status)
