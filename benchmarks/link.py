"""What the link costs a live station in a chorus: CPU, wake-ups, and bytes written to the card.

    python -m benchmarks.link DATA [--seconds 600]

DATA is the folder that holds europe/. The calls and clips of a real chorus are handed to a link once a second, as a
station with blocks of 1 s does, and go through Mosquitto to a centre. Run as root, the journal lies on an ext4 image,
and what reaches that device is counted too. Bytes are scaled to a night of ten hours.
"""

import itertools
import re
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

import click

import station
from benchmarks.live import CHORUS_SECONDS, NIGHT_SECONDS, RATE, chorus
from station.link.sender import Link
from station.link.settings import LinkSettings
from station.protocol.fields import format_time
from station.protocol.records import as_record
from tests.support.centre import CentreProcess
from tests.support.mosquitto import Mosquitto, until


@contextmanager
def card(folder):
    """Gives a function for the bytes that have reached the device, which is None if this user may not mount one."""
    image = folder.with_name("card.img")
    folder.mkdir()
    make = ["mkfs.ext4", "-q", "-b", "4096", "-E", "lazy_itable_init=0,lazy_journal_init=0", image, "256M"]
    try:
        for command in (make, ["mount", "-o", "loop,noatime", image, folder]):
            subprocess.run(command, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        yield None
        return
    try:
        device = subprocess.run(["findmnt", "-no", "SOURCE", folder], check=True, capture_output=True, text=True).stdout
        yield lambda: 512 * int(Path(f"/sys/block/{Path(device.strip()).name}/stat").read_text().split()[6])
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def counters(device):
    found = {"process_bytes": int(re.search(r"^write_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[1])}
    found["device_bytes"] = device() if device else 0
    for thread in threading.enumerate():
        if thread.name in ("journal", "publisher"):
            status = Path(f"/proc/self/task/{thread.native_id}/status").read_text()
            found[f"{thread.name} sleeps"] = int(re.search(r"^voluntary_ctxt_switches:\s*(\d+)", status, re.M)[1])
            found[f"{thread.name} CPU µs"] = time.clock_gettime(time.pthread_getcpuclockid(thread.ident)) * 1e6
    return found


def play(link, detections, seconds):
    began = time.monotonic()
    for second in range(seconds):
        time.sleep(max(began + second - time.monotonic(), 0))
        stamp = {"time": format_time(datetime.now(UTC)), "mono": round(time.monotonic(), 3), "clock_set": True}
        for found in detections:
            if int(found.end - 0.001) == second % CHORUS_SECONDS:
                link.send(as_record(found, model="3fa85f6457b1", boot="0b00710d", **stamp))
        if second % 60 == 0:
            link.publish_health({})


@click.command(help=__doc__)
@click.argument("data", type=Path)
@click.option("--seconds", default=600)
def main(data, seconds):
    found = station.analyse(chorus(data), rate=RATE)
    detections = list(itertools.chain(found.calls, found.clips))
    with (
        tempfile.TemporaryDirectory() as name,
        Mosquitto(folder := Path(name)) as broker,
        CentreProcess(folder / "centre.sqlite", "--broker", broker.url),
        card(folder / "card") as device,
        Link(LinkSettings(broker=broker.url, station_id="pond", state_dir=folder / "card")) as link,
    ):
        until(lambda: link.figures()["connected"])
        (folder / "card" / "reserve").touch()  # Made once in a card's life.
        before = counters(device)
        play(link, detections, seconds)
        change = {name: value - before[name] for name, value in counters(device).items()}
        print(f"Records a second: {link.figures()['last_seq'] / seconds:.2f}")
    for name, value in change.items():
        if name.endswith("bytes"):
            print(f"{name.split('_')[0]} MB a night: {value / seconds * NIGHT_SECONDS / 1e6:.0f}")
        else:
            print(f"{name} a second: {value / seconds:.1f}")


if __name__ == "__main__":
    main()
