"""A copy of the package with a small kernel in it, run in a new process each time."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import station

SOURCES = {
    "constants.py": "GAIN = 2\n",
    "scale.py": "from station import constants\nfrom station.kernels import helper\n\n"
    "@helper\ndef scale(x):\n    return x * constants.GAIN\n",
    "top.py": "from station.kernels import kernel\nfrom station.scale import (\n    scale,\n)\n\n"
    "@kernel\ndef top(x):\n    return scale(x) + 1\n",
}


@pytest.fixture
def package(tmp_path):
    folder, ours = tmp_path / "station", Path(station.__file__).parent
    shutil.copytree(ours / "kernels", folder / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ours / "atomic.py", folder)
    for name, text in (SOURCES | {"__init__.py": ""}).items():
        (folder / name).write_text(text)
    return folder


def run(package, before=""):
    """The kernel's answer for 10, and whether it came from the cache."""
    script = f"{before}\nfrom station.top import top; print(top(10), len(top.stats.cache_hits))"
    environment = os.environ | {"PYTHONPATH": "", "NUMBA_CACHE_DIR": "", "XDG_CACHE_HOME": str(package.parent / "user")}
    command = [sys.executable, "-B", "-c", script]
    answer, hits = subprocess.check_output(command, cwd=package.parent, env=environment).split()
    return int(answer), bool(int(hits))


def test_an_edit_two_imports_away_or_a_damaged_file_is_never_run_stale(package):
    assert run(package) == (21, False)
    assert run(package) == (21, True)
    before = (package / "constants.py").stat()
    (package / "constants.py").write_text("GAIN = 3\n")
    os.utime(package / "constants.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert run(package) == (31, False)
    (compiled,) = package.rglob("*.kernel")
    content = bytearray(compiled.read_bytes())
    content[len(content) // 2] ^= 1
    compiled.write_bytes(content)
    assert run(package) == (31, False)


def test_a_read_only_card_compiles_if_it_must_and_uses_a_warm_cache(package):
    # Permissions do not stop root, who runs many test machines.
    read_only = (
        "import os, sys\ndef refuse(event, arguments):\n"
        "    if event == 'os.mkdir' or event == 'open' and arguments[2] & (os.O_WRONLY | os.O_RDWR):\n"
        "        raise OSError(30, 'Read-only file system')\nsys.addaudithook(refuse)"
    )
    assert run(package, read_only) == (21, False)
    assert run(package) == (21, False)
    assert run(package, read_only) == (21, True)
