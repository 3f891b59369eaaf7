"""The real installer, unit and station on a virtual Pi: python -m benchmarks.virtual_pi DATA WORK [CUTS].

Run it as root, on x86-64 Debian with qemu-system-x86, mmdebstrap, dosfstools, mtools, iproute2 and mosquitto. WORK
takes 5 GB, and keeps the system for the next run. Once the card is built, everything runs in a network namespace that
has only loopback, so the guest reaches the broker and the time server and nothing else.
"""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.virtual_pi import image
from benchmarks.virtual_pi.trial import Trial


def main(data: str, work: str, cuts: str = "20") -> None:
    folder = Path(work).resolve()
    if os.environ.get("VIRTUAL_PI_ISOLATED"):
        Trial(Path(data), folder).run(int(cuts))
        return
    folder.mkdir(parents=True, exist_ok=True)
    image.build_system(folder / "root")
    image.install_station(folder / "root")
    again = ["unshare", "--net", sys.executable, "-m", "benchmarks.virtual_pi", data, work, cuts]
    sys.exit(subprocess.run(again, env=os.environ | {"VIRTUAL_PI_ISOLATED": "1"}, check=False).returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
