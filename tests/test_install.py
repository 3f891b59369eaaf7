"""The station as a user installs it: outside the checkout, and without extras."""

import json
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.support import program

ROOT = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("user")
    venv.create(folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_plain_install_finds_the_toads(source, environment, tmp_path, data):
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        package = next(tmp_path.glob("*.whl"))
    else:
        program("git")
        package = f"git+{ROOT.as_uri()}"
    pip = [sys.executable, "-m", "pip", "--python", environment / "bin/python"]
    run(*pip, "uninstall", "--yes", "anuran-station")
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "deploy/constraints.txt", package)

    station, toads = environment / "bin/station", data / "europe/Epidalea calamita/XC894328.mp3"
    records = map(json.loads, run(station, "replay", toads, "--format", "jsonl", cwd=tmp_path).splitlines())
    assert {label for record in records for label in record.get("labels", [])} == {"Epidalea calamita"}
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        run(station, "train", toads.parent, "--output", "model", cwd=tmp_path)
    assert "from the [train] extra" in refusal.value.stderr
