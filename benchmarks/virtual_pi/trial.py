"""What the virtual Pi is put through. Any promise that it breaks ends the run, with the guest's log."""

import json
import random
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import soxr

from benchmarks.virtual_pi import image
from benchmarks.virtual_pi.machine import Machine
from station.audio.files.reader import read_audio
from station.fleet.folder import Fleet
from station.fleet.server import centre_options
from station.link.journal.reader import read_journal
from station.protocol.fields import timestamp
from tests.support import STATION, station
from tests.support.fleet import FleetBroker, another_model

HOST, PORT = "10.0.2.2", 8883  # Where qemu shows the host's loopback to its guest.
TOAD, RECORDING = "Alytes obstetricans", "europe/Alytes obstetricans/XC891961.mp3"
SYNC_SECONDS = 5  # A record is committed once the station has had this long to sync it.
STATE = "/var/lib/anuran-station"


class Trial:
    def __init__(self, data: Path, work: Path) -> None:
        self._data, self._root, self._folder = data, work / "root", work / "run"
        self._fleet = self._folder / "fleet"
        self._broker = FleetBroker(self._fleet, PORT)
        self._started = time.monotonic()

    def run(self, cuts: int) -> None:
        self._prepare()
        with ExitStack() as stack:
            self._serve(stack)
            self._use_the_card_before_it_is_imaged()
            image.run("mcopy", "-s", "-i", self._folder / "boot.img", self._fleet / "cards/pond/anuran", "::")
            with self._boot() as pi:
                self._take_in_the_folder(pi)
                self._hear_a_toad(pi)
                model = self._take_a_model()
                self._hang(pi)
            self._cut_the_power(cuts, model)
            self._turn_read_only()
        self._say("All held.")

    def _prepare(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)
        self._folder.mkdir()
        station("fleet", "init", self._fleet, "--broker", f"{HOST}:{PORT}")
        station("fleet", "add", self._fleet, "pond", "--latitude=36.99", "--longitude=-6.44", "--device=Loopback")
        samples, rate = read_audio(self._data / RECORDING)
        sound = np.clip(soxr.resample(samples, rate, 48_000), -1, 1)
        (self._folder / "toad.raw").write_bytes((sound * 32767).astype("<i2").tobytes())
        image.write_boot_partition(self._folder / "toad.raw", self._folder / "boot.img")
        image.write_image(self._root, self._folder / "card.img")

    def _serve(self, stack: ExitStack) -> None:
        image.run("ip", "link", "set", "lo", "up")
        image.run("ip", "address", "add", f"{HOST}/32", "dev", "lo")
        stack.enter_context(self._broker)
        log = stack.enter_context((self._folder / "host.log").open("w"))
        # -x leaves the host's clock alone.
        server = ["local stratum 1", "allow", "bindaddress 127.0.0.1", "cmdport 0", "bindcmdaddress /", "pidfile /"]
        # The guest has no way to this address of the pages.
        centre = ["centre", "--db", self._folder / "centre.db", "--host", "127.0.0.2"]
        for command in (
            ["chroot", self._root, "chronyd", "-x", "-d", "-u", "root", *server],
            [*STATION, *centre, *centre_options(Fleet(self._fleet), self._fleet / "server")],
        ):
            process = stack.enter_context(subprocess.Popen(command, stdout=log, stderr=log))
            stack.callback(process.terminate)

    def _use_the_card_before_it_is_imaged(self) -> None:
        with self._boot() as pi:
            self._wait("a journal under the default id", lambda: pi.sh(f"ls {STATE} | grep raspberrypi"))
            pi.sh("systemctl stop anuran-station; sync")
        self._say("The installed card starts with no folder, and has a journal of its own when it is imaged.")

    def _take_in_the_folder(self, pi: Machine) -> None:
        self._wait("the station to be online", lambda: self._health().get("microphone") == "listening")
        assert pi.sh("ls /boot/firmware/anuran") == "outcome.txt"
        password = Fleet(self._fleet).register.stations["pond"].password
        assert password.encode() not in (self._folder / "boot.img").read_bytes(), "the password can be undeleted"
        status = pi.sh("cat /proc/$(systemctl show -P MainPID anuran-station)/status").split()
        assert status[status.index("Seccomp:") + 1] == "2" and status[status.index("Uid:") + 1] != "0"
        self._say(f"It took in its folder, and listens to {self._health()['device']!r} in the unit's sandbox.")

    def _hear_a_toad(self, pi: Machine) -> None:
        calls = "select body from records where type = 'call' and label like ? and body ->> 'clock_set'"
        found = self._wait("a toad, on a clock that chrony has set", lambda: self._ask(calls, f"{TOAD}%"))
        error = timestamp(json.loads(found[-1][0])["time"]) - time.time()
        assert abs(error) < 120, f"the call's time is {error:.0f} s out"
        self._wait("an excerpt", lambda: self._ask("select 1 from excerpts where label like ?", f"{TOAD}%"))
        peak = pi.sh("grep VmHWM /proc/$(systemctl show -P MainPID anuran-station)/status").split()[1]
        self._say(f"The centre has calls and an excerpt of {TOAD}. The station's peak memory is {int(peak) >> 10} MB.")

    def _take_a_model(self) -> str:
        model = another_model(self._folder / "model", "pushed")
        answer = station("fleet", "push", self._fleet, "--model", self._folder / "model", "--wait", 600).stdout
        assert answer == "pond: Runs update 1.\n", answer
        self._wait("a clip of the new model", lambda: self._clips(model))
        self._wait("its health", lambda: self._health().get("model") == model)
        self._say(f"It runs the pushed model. Frames dropped since it started: {self._health()['dropped_frames']}.")
        return model

    def _hang(self, pi: Machine) -> None:
        pi.sh("systemctl kill --signal STOP anuran-station")
        self._wait("the watchdog", lambda: "Watchdog timeout" in pi.sh("journalctl -b -u anuran-station"))
        self._wait("a restart", lambda: pi.sh("systemctl show -P NRestarts anuran-station") == "1")
        self._wait("it to be ready", lambda: pi.sh("systemctl is-active anuran-station") == "active")
        clips = self._clips()
        self._wait("more clips", lambda: self._clips() > clips)
        self._say("Frozen, it was restarted by its watchdog, and hears again.")

    def _cut_the_power(self, cuts: int, model: str) -> None:
        """With the broker away for three cuts in four, so that the card alone must keep the records."""
        chance, committed, only_on_card = random.Random(0), set(), set()
        for cut in range(1, cuts + 1):
            self._broker.kill()
            if cut % 4 == 0:
                self._broker.start()
            with self._boot() as pi:
                before = self._on_card(pi)
                assert committed <= before, f"lost from the card: {sorted(committed - before)}"
                self._wait("new records", lambda before=before: len(self._on_card(pi) - before) >= 3)
                committed |= self._on_card(pi)
                time.sleep(SYNC_SECONDS + 1 + chance.uniform(0, 4))
            only_on_card |= committed - self._at_centre().keys()
            self._say(f"Power cut {cut}: {len(committed)} records committed so far.")
        self._broker.restart()
        with self._boot() as pi:
            self._wait("every committed record", lambda: committed <= self._at_centre().keys())
            clips = self._clips(model)
            self._wait("clips of the pushed model", lambda: self._clips(model) > clips)
            assert max(self._at_centre().values()) == 1, "a record is stored twice"
            assert not pi.sh(f"ls {STATE} | grep damaged")
            pi.sh("systemctl stop anuran-station; sync; echo u > /proc/sysrq-trigger; sleep 3")
        self._say(
            f"After {cuts} cuts the centre has all {len(committed)} committed records, once each; "
            f"{len(only_on_card)} were on the card alone at a cut. It still runs the pushed model."
        )

    def _turn_read_only(self) -> None:
        with self._boot(read_only=True):
            self._wait("health that names the card's fault", lambda: self._health().get("journal_error"))
        self._say(f"On a read-only card it starts, and tells the centre: {self._health()['journal_error']}")

    @contextmanager
    def _boot(self, read_only: bool = False) -> Iterator[Machine]:
        with Machine(self._folder, self._root, read_only) as pi:
            try:
                self._wait("the station to start", lambda: self._is_ready(pi))
                yield pi
            except AssertionError:
                print(pi.sh("journalctl -b -o short-monotonic | tail -n 80"))
                raise

    @staticmethod
    def _is_ready(pi: Machine) -> bool:
        """Blocks in the guest, where asking again and again would slow the start."""
        return pi.sh("systemctl start anuran-station && echo ready") == "ready"

    def _on_card(self, pi: Machine) -> set[tuple[str, int]]:
        with tempfile.TemporaryDirectory() as copy:
            pi.fetch(STATE, "journal-pond.*", Path(copy))
            return {(record["journal"], record["seq"]) for record in read_journal(Path(copy), correct=False)}

    def _at_centre(self) -> Counter:
        return Counter(self._ask("select journal, seq from records where station = 'pond'"))

    def _clips(self, model: str = "%") -> int:
        return len(self._ask("select 1 from records where type = 'clip' and body ->> 'model' like ?", model))

    def _health(self) -> dict[str, Any]:
        rows = self._ask("select health from stations where station = 'pond'")
        return json.loads(rows[0][0]) if rows else {}

    def _ask(self, query: str, *values: object) -> list[Any]:
        with closing(sqlite3.connect(self._folder / "centre.db", timeout=60)) as database:
            return database.execute(query, values).fetchall()

    @staticmethod
    def _wait(what: str, condition: Callable[[], Any]) -> Any:
        deadline = time.monotonic() + 300
        while not (result := condition()):
            assert time.monotonic() < deadline, f"waited in vain for {what}"
            time.sleep(2)
        return result

    def _say(self, text: str) -> None:
        print(f"{time.monotonic() - self._started:5.0f} s  {text}", flush=True)
