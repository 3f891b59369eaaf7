"""What the station says of itself."""

import re
import shutil
import time
from pathlib import Path
from typing import NamedTuple

from station.audio.inputs.ring import AudioInput, monotonic
from station.daemon.clock import Clock
from station.daemon.config import Config
from station.daemon.health.needs import Needs, band_levels
from station.daemon.health.sensors import Sensor, read_temperature, read_voltage
from station.daemon.listening.listener import Listener
from station.features.columns import FRAMES_PER_SECOND
from station.protocol.fields import Fields, format_time
from station.protocol.health import MAX_CLIPPED_PERCENT
from station.protocol.nights import night_of
from station.protocol.records import Clip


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
    frames: int


class HealthMonitor:
    """Reads the other parts' counters, from any thread but the detector's."""

    def __init__(self, config: Config, source: AudioInput, listener: Listener, clock: Clock) -> None:
        self.temperature = Sensor(read_temperature, config.sensors.temperature_file)
        self.battery = Sensor(read_voltage, config.sensors.battery_file)
        self.needs = Needs(config.state_dir / "needs.json" if config.state_dir else None)
        self.excerpts_held_back = 0
        self.clip: Clip | None = None  # the latest
        self._config, self._source, self._listener, self._clock = config, source, listener, clock
        self._began = self._since = self._minute = self._counts()
        self._clip_seen: Clip | None = None
        self._free_mb: int | None = None

    def poll(self) -> None:
        """Read the sensors and the disk, any of which can be slow."""
        self.temperature.poll()
        self.battery.poll()
        self._free_mb = free_mb(self._config.state_dir) if self._config.state_dir else None

    def problems(self) -> list[str]:
        """Sentences without changing figures, so that the list changes only when something new is wrong."""
        problems = [*self._needs().values(), self.temperature.problem, self.battery.problem]
        if not self._clock.is_set:
            problems.append("The clock is not set, so times are flagged and the listening hours are ignored.")
        if self._free_mb is not None and self._free_mb < self._config.saved.keep_free_mb:
            problems.append("The disk is nearly full, so no audio is saved.")
        volts, low = self.battery.value, self._config.sensors.battery_low_v
        if volts is not None and low and volts < low:
            problems.append("The battery is low.")
        return list(filter(None, problems))

    def look(self, minute_ended: bool) -> None:
        """Bring the needs up to date. Until the next minute ends, shares are counted from this one's start."""
        needs, now, (state, fault) = self.needs, self._counts(), self._source.condition
        if fault:
            needs.deaf = fault
        elif state == "listening":
            needs.deaf = None

        utc, clip, block = self._clock.utc(now.moment), self.clip, self._listener.latest
        if self._clock.is_set:
            needs.follow_night(night_of(utc.astimezone(self._config.site.zone)))
            if clip and block and clip is not self._clip_seen and state == "listening" and not clip.labels:
                needs.add_background(self._source.device, band_levels(block))
        self._clip_seen = clip

        if minute_ended:
            self._since, self._minute = self._minute, now
            listened = (now.frames - self._since.frames) / (60 * FRAMES_PER_SECOND)
            clipping = bool(listened) and self._clipped_percent(now) > MAX_CLIPPED_PERCENT
            needs.count_minute("clipping", clipping, listened, utc.timestamp())
            needs.count_minute("dropping sound", now.dropped > self._since.dropped, listened, utc.timestamp())

    def summary(self) -> Fields:
        state, device = self._source.condition[0], self._source.device
        return {"microphone": state, "device": device, "needs": list(self._needs()), "clock_set": self._clock.is_set}

    def fields(self) -> Fields:
        now, state = self._counts(), self._source.condition[0]
        return {
            "time": format_time(self._clock.utc(now.moment)),
            "uptime_s": round(now.moment - self._began.moment, 1),
            "rate": self._listener.rate or None,
            "frames": self._listener.frames,
            "dropped_frames": now.dropped,
            "overruns": self._listener.timeline.overruns,
            "latency_ms": self._listener.latencies.summary(),
            "noise_db": self.clip.noise_db if self.clip and state == "listening" else None,
            "clipped_percent": round(self._clipped_percent(now), 3),
            "cpu_percent": round(100 * (now.cpu - self._since.cpu) / max(now.moment - self._since.moment, 1), 2),
            "memory_mb": memory_mb(),
            "disk_free_mb": self._free_mb,
            "temperature_c": self.temperature.value,
            "battery_v": self.battery.value,
            "excerpts_held_back": self.excerpts_held_back,
        }

    def _needs(self) -> dict[str, str]:
        fault = self._source.condition[1]
        return self.needs.current | ({"deaf": fault} if fault else {})

    def _clipped_percent(self, now: _Counts) -> float:
        return 100 * (now.clipped - self._since.clipped) / max(1, now.samples - self._since.samples)

    def _counts(self) -> _Counts:
        source, dropped, frames = self._source, self._listener.dropped_frames, self._listener.frames
        return _Counts(monotonic(), time.process_time(), source.samples, source.clipped_samples, dropped, frames)
