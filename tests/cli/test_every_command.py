"""What all commands do alike."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

from station.cli import main
from tests.support import STATION, station

SOUND = Path(__file__).parents[1] / "fixtures/release_0_1/replay/recordings/untimed.flac"


def options(command, path=()):
    for parameter in command.params:
        if isinstance(parameter, click.Option) and not (parameter.multiple or parameter.is_flag):
            yield path, parameter
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from options(command.get_command(None, name), (*path, name))


def test_no_option_that_takes_one_value_is_taken_twice():
    for path, option in options(main):
        done = CliRunner().invoke(main, [*path, *[option.opts[0], *"1" * option.nargs] * 2])
        assert done.exit_code == 2 and "is given more than once" in done.stderr, (path, option)


@pytest.mark.parametrize("module", ["click", "numpy._core.multiarray", "onnxruntime.capi._pybind_state"])
def test_ctrl_c_during_an_import_ends_without_a_traceback(module):
    script = (
        "import signal, sys\n"
        f"sys.addaudithook(lambda event, what: event == 'import' and what[0] == {module!r}"
        f" and signal.raise_signal({int(signal.SIGINT)}))\n"
        "from station.__main__ import main\nmain()"
    )
    command = [sys.executable, "-c", script, "run", "--duration", "60", "--device", "no such microphone"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.strip()) == (1, "Aborted!")


@pytest.mark.parametrize("arguments", [["--help"], ["replay", SOUND]])
def test_results_are_not_thrown_away_in_silence(arguments):
    done = station(*arguments, preexec_fn=lambda: os.close(1), check=False)
    assert done.returncode == 1 and done.stderr.splitlines()[-1].startswith("Error: Standard output is closed.")
    with Path("/dev/full").open("w") as full:
        done = subprocess.run([*STATION, *arguments], stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert done.returncode == 1 and "No space left" in done.stderr.splitlines()[-1] and "Exception" not in done.stderr


def test_a_command_that_prints_nothing_needs_no_streams(tmp_path):
    station("replay", SOUND, "--output", tmp_path / "found.csv", preexec_fn=lambda: os.closerange(0, 3))
    assert "Alytes obstetricans" in (tmp_path / "found.csv").read_text()


def test_ctrl_c_inside_a_callback_from_compiled_code_is_not_lost():
    script = (
        "import ctypes, signal, time, station.cli, station.__main__\n"
        "interrupt = ctypes.CFUNCTYPE(None)(lambda: signal.raise_signal(signal.SIGINT))\n"
        "station.cli.run_command = lambda: interrupt() or [time.sleep(0.01) for _ in range(2000)]\n"
        "station.__main__.main()"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr.strip()) == (1, "Aborted!")
