"""A station process, a relay, a Mosquitto without persistence and a centre, under seeded faults.

Run as a module, this is the station: it makes a record every 10 ms, and prints the time of each.
"""

import itertools
import logging
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from tests.link.records import call
from tests.support.ledger import Ledger
from tests.support.mosquitto import Mosquitto, until
from tests.support.relay import Relay

RECORDS_A_SECOND = 100
FAULTS = ("kill -9", "broker restart", "cut link", "stalled link", "full disk", "broker restart and kill -9")


@contextmanager
def small_disk(folder, megabytes):
    """Mount a file system of its own on the folder if this user may, and say whether that worked."""
    folder.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    mounted = subprocess.run(mount, capture_output=True, check=False).returncode == 0
    try:
        yield mounted
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    with suppress(OSError), (folder / "filler").open("ab", buffering=0) as filler:
        while True:
            filler.write(bytes(1 << 20))


@dataclass
class Outcome:
    faults: Counter = field(default_factory=Counter)
    disk: str = ""
    committed: int = 0
    undelivered: int = 0
    unjournalled: int = 0  # At the centre and not in the journal.
    compared: int = 0  # Read from the journal before it needed their room.
    disagreeing: int = 0
    holes: int = 0  # Records made, then doubled or lost, other than in the tail before a kill.
    repeats: int = 0
    failed_commits: int = 0
    worst_kill_records: int = 0
    worst_kill_seconds: float = 0.0


class _Station:
    def __init__(self, url, state_dir, run):
        self.made, self.errors, self.killed = [], [], None
        command = [sys.executable, "-m", __name__, url, state_dir, str(run)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.process = subprocess.Popen(command, cwd=Path(__file__).parents[2], text=True, **pipes)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        until(lambda: self.made or self.process.poll() is not None, 60)
        assert self.made, self.errors

    def _read(self):
        with self.process.stdout as lines:
            for line in lines:
                if line[0].isdigit():
                    self.made.append(float(line))
                else:
                    self.errors.append(line)

    def end(self, how):
        if self.process.poll() is None:
            self.process.send_signal(how)
            self.killed = time.monotonic() if how == signal.SIGKILL else None
        self.process.wait(120)
        self._reader.join()


def fault_run(folder, count, seed):
    """Each kind of fault comes equally often, in a shuffled order, at a random moment and for a random time."""
    chance, outcome, state_dir = random.Random(seed), Outcome(), folder / "state"
    plan = list(itertools.islice(itertools.cycle(FAULTS), count))
    chance.shuffle(plan)
    committed = {}
    with ExitStack() as stack:
        mounted = stack.enter_context(small_disk(state_dir, 100))
        outcome.disk = "a full file system" if mounted else "a file size limit"
        broker = stack.enter_context(Mosquitto(folder))
        relay = stack.enter_context(Relay(broker.port))
        centre = stack.enter_context(Ledger(broker.port))
        runs = [_Station(relay.url, state_dir, 0)]
        stack.callback(lambda: runs[-1].end(signal.SIGKILL))

        for fault in plan:
            outcome.faults[fault] += 1
            time.sleep(chance.uniform(0.05, 0.6))
            length = chance.uniform(0.05, 0.4)
            if "broker" in fault:
                broker.kill()
                time.sleep(length)
                broker.start()
            if "link" in fault:
                relay.stall()
                time.sleep(length)
                if fault == "cut link":
                    relay.cut()
                    time.sleep(length / 2)
                relay.mend()
            if fault == "full disk":
                # Short of room, the journal drops delivered records. They are still to be compared.
                committed.update(_by_identity(read_journal(state_dir)))
                _full_disk(runs[-1], state_dir, mounted, 0.55 + length)
            if "kill" in fault:
                runs[-1].end(signal.SIGKILL)
                runs.append(_Station(relay.url, state_dir, len(runs)))

        runs[-1].end(signal.SIGTERM)
        committed.update(_by_identity(read_journal(state_dir)))
        with Link(_settings(relay.url, state_dir)) as link, suppress(AssertionError):
            outcome.committed = link.figures()["last_seq"]
            until(lambda: link.publish_health({}) or link.figures()["confirmed"] == outcome.committed, 60)
        _judge(outcome, committed, centre, runs)
    return outcome


def _full_disk(station, state_dir, mounted, seconds):
    """Another program takes all the room, and takes the journal's reserve too as soon as that is freed."""
    seen, unlimited = len(station.errors), resource.RLIM_INFINITY
    deadline = time.monotonic() + seconds
    if not mounted:
        resource.prlimit(station.process.pid, resource.RLIMIT_FSIZE, (0, unlimited))
    while time.monotonic() < deadline:
        if mounted:
            fill(state_dir)
        time.sleep(0.02)
    (state_dir / "filler").unlink(missing_ok=True)
    resource.prlimit(station.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    # What could not be written is in memory only. The promise about kill -9 is for a disk that works.
    made = len(station.made)
    until(lambda: len(station.made) > made + 5)
    if any("Cannot write" in line for line in station.errors[seen:]):
        until(lambda: any("written again" in line for line in station.errors[seen:]))


def _by_identity(records):
    return {(record["journal"], record["seq"]): record for record in records}


def _judge(outcome, committed, centre, runs):
    arrived = centre.records()
    stored = _by_identity(arrived)
    journal = arrived[0]["journal"]
    expected = {(journal, seq) for seq in range(1, outcome.committed + 1)}
    outcome.undelivered = len(expected - stored.keys())
    outcome.unjournalled = len(stored.keys() - expected)
    outcome.disagreeing = len(centre.conflicts) + sum(stored.get(key) != record for key, record in committed.items())
    outcome.compared, outcome.repeats = len(committed), centre.repeats
    for run, station in enumerate(runs):
        numbers = [record["start"] for record in arrived if record.get("serial") == str(run)]
        tail = station.made[len(numbers) :]
        outcome.holes += sum(number != index for index, number in enumerate(numbers))
        outcome.failed_commits += sum("Cannot write" in line for line in station.errors)
        if station.killed is None:
            outcome.holes += len(tail)
        elif tail:
            outcome.worst_kill_records = max(outcome.worst_kill_records, len(tail))
            outcome.worst_kill_seconds = max(outcome.worst_kill_seconds, station.killed - tail[0])


def _settings(url, state_dir):
    return LinkSettings(broker=url, station_id="pond", state_dir=state_dir)


def _be_the_station(url, state_dir, run):
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(message)s")
    stopping = []
    signal.signal(signal.SIGTERM, lambda *_: stopping.append(True))
    with Link(_settings(url, state_dir)) as link:
        for number in itertools.takewhile(lambda _: not stopping, itertools.count()):
            link.send(call(number, serial=run))
            sys.stdout.write(f"{time.monotonic()}\n")
            sys.stdout.flush()
            if number % RECORDS_A_SECOND == 0:
                link.publish_health({})
            time.sleep(1 / RECORDS_A_SECOND)


if __name__ == "__main__":
    _be_the_station(*sys.argv[1:])
