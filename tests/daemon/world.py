"""A scripted microphone on a simulated clock, for running the whole station in the test's process."""

import json
import threading
from datetime import datetime
from types import SimpleNamespace

import numpy as np

from station.audio.inputs.ring import AudioInput, Ring
from station.daemon import clock, service
from station.daemon.config import load_config
from station.daemon.health import monitor
from station.daemon.service import Station

RATE = 16000
MIDWIFE = "Alytes obstetricans"
BOOTED = datetime.fromisoformat("2027-04-02T21:00:00Z").timestamp()


class World(AudioInput):
    """Follows a script of samples to deliver, seconds to lose, and functions to call. It began 1000 s after boot."""

    def __init__(self, monkeypatch, capfd):
        super().__init__()
        self.now, self.clock_error = 1000.0, 0.0
        self._capfd = capfd
        for module in (clock, service, monitor):
            monkeypatch.setattr(module, "monotonic", lambda: self.now)
        monkeypatch.setattr(clock, "time", SimpleNamespace(time=lambda: BOOTED + self.now + self.clock_error))
        monkeypatch.setattr(service, "time", SimpleNamespace(monotonic=lambda: self.now))
        monkeypatch.setattr(service, "CLOCK_SECONDS", 0.005)
        monkeypatch.setattr(clock, "kernel_is_synchronised", lambda: False)
        monkeypatch.setattr(clock, "CLOCK_CHIPS", SimpleNamespace(glob=lambda _: []))

    def run(self, *script, block_ms=500, **tables):
        """The records that the station prints. Its last health is left in `health`."""
        self._steps, self._ended = self._follow(script, block_ms), False
        self.config = load_config(None, {"clock": {"trusted": True}} | tables)
        self.station = Station(self.config, self)
        self.health = self.station.run()
        return [json.loads(line) for line in self._capfd.readouterr().out.splitlines()]

    def _follow(self, script, block_ms):
        self.ring = Ring(self, RATE, 1, block_ms)
        for step in script:
            if callable(step):
                step()
            elif np.isscalar(step):
                self.now += step
            else:
                for block in step.astype(np.float32).reshape(-1, self.ring.block_samples):
                    self.now += block_ms / 1000
                    if self.wanted:
                        self.ring.put(block.tobytes(), self.now)
                    yield
                    # A simulated minute passes in milliseconds, and health's thread must see each.
                    self._let_health_catch_up()
        self._ended = True

    def _let_health_catch_up(self):
        done = threading.Event()
        self.station._reporter._worker.submit(done.set)
        done.wait(5)

    def read(self, timeout):
        if self.arrivals.empty():
            next(self._steps, None)
        return super().read(0)

    def start(self):
        pass

    def close(self):
        self._steps.close()

    @property
    def ended(self):
        return self._ended


def of(kind, records):
    return [record for record in records if record["type"] == kind]


def elapsed(record):
    """Seconds from the start of the world to the record's time."""
    return round(datetime.fromisoformat(record["time"]).timestamp() - BOOTED - 1000, 2)


def listened(records):
    return [(elapsed(clip), round(clip["end"] - clip["start"], 1)) for clip in of("clip", records)]
