"""Real parts for tests to run against."""

import os
import shutil
import subprocess
import sys

import pytest

STATION = [sys.executable, "-m", "station"]


def missing(reason):
    """Skip on a developer's machine; fail in CI."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    return shutil.which(name, path=os.environ["PATH"] + ":/usr/sbin") or missing(f"{name} is not installed")


def station(*arguments, check=True, **options):
    """Run the command as a user does."""
    done = subprocess.run([*STATION, *map(str, arguments)], capture_output=True, text=True, check=False, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stderr
    return done
