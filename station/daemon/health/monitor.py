"""What the station says of itself."""

import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from station.audio.inputs.ring import AudioInput, monotonic
from station.daemon.clock import Clock
from station.daemon.config import Config
from station.daemon.health.sensors import Sensor, read_temperature, read_voltage
from station.daemon.listening.listener import Listener
from station.protocol.fields import Fields, format_time
from station.protocol.health import MAX_CLIPPED_PERCENT


def memory_mb(field: str = "VmRSS") -> float:
    """This process's resident memory, or another figure of /proc/self/status."""
    (kilobytes,) = re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
    return round(int(kilobytes) * 1024 / 1e6, 1)


def free_mb(folder: Path) -> int | None:
    try:
        return shutil.disk_usage(folder).free // 10**6
    except OSError:
        return None


class _Counts(NamedTuple):
    moment: float
    cpu: float
    samples: int
    clipped: int
    dropped: int


class HealthMonitor:
    """Reads the other parts' counters, from any thread but the detector's."""

    def __init__(self, config: Config, source: AudioInput, listener: Listener, clock: Clock) -> None:
        self.temperature = Sensor(read_temperature, config.sensors.temperature_file)
        self.battery = Sensor(read_voltage, config.sensors.battery_file)
        self.noise_db: float | None = None
        self._config, self._source, self._listener, self._clock = config, source, listener, clock
        self._began = self._since = self._minute = self._counts()
        self._troubles: list[str] = []
        self._free_mb: int | None = None

    def poll(self) -> None:
        """Read the sensors and the disk, any of which can be slow."""
        self.temperature.poll()
        self.battery.poll()
        self._free_mb = free_mb(self._config.state_dir) if self._config.state_dir else None

    def problems(self) -> list[str]:
        """Sentences without changing figures, so that the list changes only when something new is wrong."""
        problems = [self._source.condition[1], self.temperature.problem, self.battery.problem, *self._troubles]
        if not self._clock.is_set:
            problems.append("The clock is not set, so times are flagged and the listening hours are ignored.")
        if self._free_mb is not None and self._free_mb < self._config.saved.keep_free_mb:
            problems.append("The disk is nearly full, so no audio is saved.")
        volts, low = self.battery.value, self._config.sensors.battery_low_v
        if volts is not None and low and volts < low:
            problems.append("The battery is low.")
        return list(filter(None, problems))

    def end_minute(self) -> None:
        """Judge the minute that has passed. Until the next one ends, shares are counted from its start."""
        now, troubles = self._counts(), []
        self._since, self._minute = self._minute, now
        if self._clipped_percent(now) > MAX_CLIPPED_PERCENT:
            troubles.append("The sound is clipping. Lower the gain in alsamixer.")
        if now.dropped > self._since.dropped:
            troubles.append("Sound is being dropped. Raise block_ms, and check the microphone's cable and power.")
        self._troubles = troubles

    def fields(self) -> Fields:
        now, state = self._counts(), self._source.condition[0]
        return {
            "time": format_time(self._clock.utc(now.moment)),
            "clock_set": self._clock.is_set,
            "uptime_s": round(now.moment - self._began.moment, 1),
            "microphone": state,
            "device": self._source.device,
            "rate": self._listener.rate or None,
            "frames": self._listener.frames,
            "dropped_frames": now.dropped,
            "overruns": self._listener.timeline.overruns,
            "latency_ms": self._listener.latencies.summary(),
            "noise_db": self.noise_db if state == "listening" else None,
            "clipped_percent": round(self._clipped_percent(now), 3),
            "cpu_percent": round(100 * (now.cpu - self._since.cpu) / max(now.moment - self._since.moment, 1), 2),
            "memory_mb": memory_mb(),
            "disk_free_mb": self._free_mb,
            "temperature_c": self.temperature.value,
            "battery_v": self.battery.value,
        }

    def _clipped_percent(self, now: _Counts) -> float:
        return 100 * (now.clipped - self._since.clipped) / max(1, now.samples - self._since.samples)

    def _counts(self) -> _Counts:
        source, dropped = self._source, self._listener.dropped_frames
        return _Counts(monotonic(), time.process_time(), source.samples, source.clipped_samples, dropped)
