import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import program

ROOT = Path(__file__).parents[2]
UNIT = ROOT / "systemd" / "anuran-station.service"


def analyze(*arguments):
    return subprocess.run([program("systemd-analyze"), *arguments], capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", ["station", "card", "centre"])
def test_systemd_finds_no_fault_in_the_unit(tmp_path, name):
    # It insists that the program exists.
    installed = tmp_path / f"anuran-{name}.service"
    installed.write_text(re.sub(r"/opt/\S+/bin/station", sys.executable, UNIT.with_name(installed.name).read_text()))
    done = analyze("verify", "--man=no", "--recursive-errors=no", installed)
    assert (done.returncode, done.stderr) == (0, "")


def test_systemd_rates_the_units_exposure_at_three_or_less():
    report = analyze("security", "--offline=true", UNIT).stdout
    assert float(re.search(r"Overall exposure level for \S+ ([\d.]+)", report)[1]) <= 3.0


def test_the_hardening_leaves_the_compiler_the_microphone_and_endless_restarts():
    settings = set(UNIT.read_text().splitlines())
    assert {"Type=notify", "DevicePolicy=closed", "DeviceAllow=char-alsa rw", "StartLimitIntervalSec=0"} <= settings
    breaking = ("MemoryDenyWriteExecute", "PrivateDevices", "ProtectClock", "ProcSubset")
    assert [line for line in settings if line.startswith(breaking)] == []


def test_the_installer_refuses_a_32_bit_system_before_it_changes_anything(tmp_path):
    for name, answer in {"id": 0, "getconf": 32, "dirname": ROOT / "deploy"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho '{answer}'\n")
        (tmp_path / name).chmod(0o755)
    # With no other program on the path, it could change nothing even if the check failed.
    environment = os.environ | {"PATH": str(tmp_path)}
    done = subprocess.run(
        [ROOT / "deploy" / "install.sh"], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 1 and "64-bit Raspberry Pi OS" in done.stderr
