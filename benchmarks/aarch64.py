"""Installs the station for 64-bit ARM, runs it under qemu-user as a Pi 4's processor, and compares its records.

    sudo .venv/bin/python -m benchmarks.aarch64 FOLDER RECORDING...

FOLDER takes an arm64 Debian 12 and is reused. It needs debootstrap and qemu-user-static. This shows that the station
works on ARM, not how fast.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[1]
CORTEX_A72 = """processor\t: {}
Features\t: fp asimd evtstrm crc32 cpuid
CPU implementer\t: 0x41
CPU architecture: 8
CPU variant\t: 0x0
CPU part\t: 0xd08
CPU revision\t: 3

"""
# The most by which a field may differ: one step of its rounding, or one frame.
TOLERANCES = {"start": 0.011, "end": 0.011, "score": 0.002, "scores": 0.002, "peak_hz": 1, "votes": 1}
TOLERANCES |= {"snr_db": 0.11, "noise_db": 0.11}


def install(folder: Path) -> list[str | Path]:
    root = folder / "root"
    if not (root / "usr/bin/python3.11").exists():
        options = ["--arch=arm64", "--variant=minbase", "--include=python3,libgomp1", "--download-only"]
        subprocess.run(
            ["debootstrap", *options, "bookworm", folder / "download"], check=True, stdout=subprocess.DEVNULL
        )
        for package in (folder / "download/var/cache/apt/archives").glob("*.deb"):
            subprocess.run(["dpkg-deb", "--extract", package, root], check=True)
    # onnxruntime crashes on the host's x86 description, which this version of qemu would pass through.
    (root / "proc").mkdir(exist_ok=True)
    (root / "proc/cpuinfo").write_text("".join(CORTEX_A72.format(core) for core in range(os.cpu_count())))
    platforms = [f"--platform=manylinux{version}_aarch64" for version in ("2014", *(f"_2_{n}" for n in range(17, 37)))]
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--upgrade", "--only-binary=:all:", *platforms]
    pins = ["--python-version=3.11", "--constraint", PROJECT / "deploy/constraints.txt"]
    subprocess.run([*pip, *pins, "--target", folder / "packages", PROJECT], check=True)
    return ["qemu-aarch64-static", "-cpu", "cortex-a72", "-L", root, root / "usr/bin/python3.11"]


def replay(python: list[str | Path], recordings: list[Path], folder: Path, **environment: str) -> list[dict]:
    command = [*python, "-m", "station", "replay", *recordings, "--format", "jsonl"]
    return list(
        map(json.loads, subprocess.check_output(command, env=os.environ | environment, cwd=folder).splitlines())
    )


def difference(here: object, there: object) -> float:
    if isinstance(here, dict):
        return max((difference(here.get(key, 0), there.get(key, 0)) for key in here | there), default=0)
    return abs(here - there) if isinstance(here, int | float) else float(here != there)


if __name__ == "__main__":
    folder, *recordings = (Path(argument).absolute() for argument in sys.argv[1:])
    folder.mkdir(parents=True, exist_ok=True)
    arm = replay(install(folder), recordings, folder, PYTHONPATH=str(folder / "packages"))
    native = replay([sys.executable], recordings, folder)
    pairs = list(zip(native, arm, strict=True))
    print(f"{len(pairs)} records, {sum(here == there for here, there in pairs)} of them identical")
    worst = {key: max(difference(a[key], b[key]) for a, b in pairs if key in a) for record in native for key in record}
    print("largest differences:", {key: round(value, 4) for key, value in worst.items() if value})
    sys.exit(not pairs or any(value > TOLERANCES.get(key, 0) for key, value in worst.items()))
