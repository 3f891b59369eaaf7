"""A station process, a relay, a Mosquitto without persistence and the real centre's ingest, under seeded faults.

Run as a module, this is the station: it makes a record every 10 ms, and prints the time of each.
"""

import itertools
import logging
import random
import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from station.link import identity
from station.link.journal.reader import read_journal
from station.link.sender import Link
from station.link.settings import LinkSettings
from tests.link.centre import Centre
from tests.link.records import call
from tests.support.mosquitto import Mosquitto, until
from tests.support.relay import Relay

RECORDS_A_SECOND = 100
ANY_TIME = (
    "kill -9",
    "power cut",
    "broker restart",
    "broker restart and kill -9",
    "cut link",
    "stalled link",
    "copied card",
)
# A record must outlast the loss of either place that holds it. None can outlast both, so the centre's come first.
AT_THE_CENTRE = ("lost database", "restored database")
ON_THE_CARD = ("restored card", "full disk")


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
    owed: int = 0  # Records that were seen in a journal.
    lost: int = 0
    doubled: int = 0
    changed: int = 0
    holes: int = 0  # Made and never journalled, other than just before a kill or a power cut.
    journal_ids: int = 0
    failed_commits: int = 0
    worst_kill_records: int = 0
    worst_kill_seconds: float = 0.0


class _Station:
    def __init__(self, url, state_dir, run, boot):
        self.made, self.errors, self.killed, self.lost_power = [], [], None, False
        command = [sys.executable, "-m", __name__, url, state_dir, str(run), boot]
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


class _Run:
    def __init__(self, folder, seed, stack):
        self.outcome, self.chance, self.folder = Outcome(), random.Random(seed), folder
        self.cards, self.stations, self.owed = [folder / "state"], [], {}
        self.mounted = stack.enter_context(small_disk(self.cards[0], 100))
        self.outcome.disk = "a full file system" if self.mounted else "a file size limit"
        self.broker = stack.enter_context(Mosquitto(folder))
        self.relay = stack.enter_context(Relay(self.broker.port))
        self.centre = stack.enter_context(Centre(folder / "centre.sqlite", self.broker.url))
        stack.callback(lambda: [station.end(signal.SIGKILL) for station in self.stations])
        self.reboot()
        self.station = self.start(self.cards[0])

    def reboot(self):
        (self.folder / "boot").write_text(f"{self.chance.getrandbits(32):08x}")

    def start(self, card):
        self.stations.append(_Station(self.relay.url, card, len(self.stations), self.folder / "boot"))
        return self.stations[-1]

    def pause(self):
        time.sleep(self.chance.uniform(0.05, 0.6))

    def note(self, card):
        """What a journal holds, the centre must get. Returns that."""
        held = {_content(record): record for record in read_journal(card) if record["type"] == "call"}
        self.owed.update(held)
        return held.keys()

    def image(self, name):
        self.station.process.send_signal(signal.SIGSTOP)
        shutil.copytree(self.cards[0], self.folder / name, ignore=shutil.ignore_patterns("reserve"))
        self.station.process.send_signal(signal.SIGCONT)
        return self.folder / name

    def deliver(self, card):
        held = self.note(card)
        with Link(_settings(self.relay.url, card)) as link, suppress(AssertionError):
            until(
                lambda: (
                    link.publish_health({})
                    or time.sleep(0.2)
                    or held <= set(map(_content, self.centre.records("call")))
                ),
                120,
            )

    def deal(self, fault):
        card = self.cards[0]
        if "broker" in fault:
            self.broker.kill()
            self.pause()
            self.broker.start()
        if "link" in fault:
            self.relay.stall()
            self.pause()
            if fault == "cut link":
                self.relay.cut()
                self.pause()
            self.relay.mend()
        if "database" in fault:
            self.centre.lose_database(self.pause if fault == "restored database" else None)
        if fault == "full disk":
            self.note(card)  # Short of room, the journal drops delivered records.
            _full_disk(self.station, card, self.mounted, self.chance.uniform(0.6, 1))
        if fault == "copied card":
            # Both run at once under one station id, with the centre away.
            with self.centre.away():
                self.cards.append(self.image(f"copy-{len(self.stations)}"))
                twin = self.start(self.cards[-1])
                self.pause()
                twin.end(signal.SIGTERM)
        if fault == "restored card":
            # The backup holds unconfirmed records, and the restored card runs before it can hear the centre.
            with self.centre.away():
                self.pause()
                backup = self.image(f"backup-{len(self.stations)}")
            self.pause()
            self.station.end(signal.SIGTERM)
            self.deliver(card)
            for path in card.iterdir():
                path.unlink()
            shutil.copytree(backup, card, dirs_exist_ok=True)
            with self.centre.away():
                self.station = self.start(card)
                self.pause()
        if "kill" in fault or fault == "power cut":
            self.station.end(signal.SIGKILL)
            if fault == "power cut":
                self.station.lost_power = True
                tail = card / "journal-pond.sqlite-tail"
                tail.write_bytes(tail.read_bytes()[: -self.chance.randint(1, 50_000)])
                self.reboot()
            self.note(card)
            self.station = self.start(card)

    def judge(self):
        outcome, arrived = self.outcome, self.centre.records("call")
        stored = {_content(record): record for record in arrived}
        outcome.owed, outcome.lost = len(self.owed), len(self.owed.keys() - stored.keys())
        outcome.doubled = len(arrived) - len(stored)
        outcome.changed = sum(stored.get(key, record) != record for key, record in self.owed.items())
        outcome.journal_ids = len({record["journal"] for record in arrived})
        for run, station in enumerate(self.stations):
            numbers = sorted(number for its_run, number in self.owed if its_run == str(run))
            tail = station.made[len(numbers) :]
            outcome.holes += sum(number != index for index, number in enumerate(numbers))
            outcome.failed_commits += sum("Cannot write" in line for line in station.errors)
            if station.killed is None:
                outcome.holes += len(tail)
            elif tail and not station.lost_power:
                outcome.worst_kill_records = max(outcome.worst_kill_records, len(tail))
                outcome.worst_kill_seconds = max(outcome.worst_kill_seconds, station.killed - tail[0])
        return outcome


def fault_run(folder, rounds, seed):
    """Each kind of fault comes `rounds` times, in a shuffled order, at a random moment and for a random time."""
    with ExitStack() as stack:
        run = _Run(folder, seed, stack)
        others = run.chance.sample(ANY_TIME * rounds, len(ANY_TIME) * rounds)
        for half in ([*AT_THE_CENTRE * rounds, *others[::2]], [*ON_THE_CARD * rounds, *others[1::2]]):
            for fault in run.chance.sample(half, len(half)):
                run.outcome.faults[fault] += 1
                run.pause()
                run.deal(fault)
            run.station.end(signal.SIGTERM)
            while run.cards[1:]:
                run.deliver(run.cards.pop())
            run.deliver(run.cards[0])
            if ON_THE_CARD[0] not in half:
                run.station = run.start(run.cards[0])
        return run.judge()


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


def _content(record):
    """Which run made it, and as which of its records."""
    return record["serial"], record["start"]


def _settings(url, state_dir):
    return LinkSettings(broker=url, station_id="pond", state_dir=state_dir)


def _be_the_station(url, state_dir, run, boot):
    identity.BOOT_ID = Path(boot)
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
