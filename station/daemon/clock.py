"""UTC from monotonic time, and whether anything vouches for it."""

import ctypes
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from station.audio.inputs.ring import monotonic
from station.protocol.fields import format_time
from station.protocol.records import ClockRecord

TIMESYNCD_MARK = Path("/run/systemd/timesync/synchronized")
CLOCK_CHIPS = Path("/sys/class/rtc")
STEP_SECONDS = 0.05
UNSYNCHRONISED_ERROR_US = 16_000_000
# A chip that has lost its battery starts again in 1970 or 2000.
EARLIEST_PLAUSIBLE = datetime(2025, 1, 1, tzinfo=UTC).timestamp()


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text()[:8]


def kernel_is_synchronised() -> bool:
    """Whether chrony, ntpd or timesyncd steers the clock, from the network or a GPS."""
    timex = (ctypes.c_long * 32)()  # struct timex: modes 0 only reads, and maxerror is the fourth long.
    if ctypes.CDLL(None).adjtimex(timex) < 0:
        return False
    # NTPsec starts by claiming an error of 16 µs, where it means 16 s, and the kernel adds 500 µs each second.
    # A true error that happens to look like that only waits for the next poll.
    return timex[3] < UNSYNCHRONISED_ERROR_US and timex[3] % 500 != 16


def clock_setter(mark: Path) -> str | None:
    """What has set the system's clock, if anything. A plausible date is no proof: a Pi resumes from its last one."""
    with suppress(OSError):
        if mark.exists():
            return str(mark)
    if kernel_is_synchronised():
        return "NTP or GPS"
    for chip in CLOCK_CHIPS.glob("rtc*"):
        with suppress(OSError, ValueError):
            seconds = int((chip / "since_epoch").read_text())
            if seconds > EARLIEST_PLAUSIBLE and abs(seconds - time.time()) < 5:
                return f"the clock chip {chip.name}"
    return None


class Clock:
    """The offset of UTC from monotonic time. NTP slews both alike, so only a step changes it.

    `look_for_setter` may touch the disk, so one thread calls it, and the thread that stamps records calls `update`.
    """

    def __init__(self, mark: Path = TIMESYNCD_MARK, trusted: bool = False, memory: Path | None = None) -> None:
        """`memory` is a file that recalls the boot in which the clock was set: the kernel forgets within hours."""
        self.boot = boot_id()
        self._mark, self._memory, self._vouched = mark, memory, trusted
        with suppress(OSError):
            self._vouched |= memory is not None and memory.read_bytes() == self.boot.encode()
        self.look_for_setter()
        self.is_set = self._vouched
        self.offset = self._measure()

    def look_for_setter(self) -> None:
        if not self._vouched and clock_setter(self._mark):
            self._vouched = True
            if self._memory:
                with suppress(OSError):
                    self._memory.parent.mkdir(0o700, parents=True, exist_ok=True)
                    self._memory.write_text(self.boot)

    def update(self) -> bool:
        """Follow the system's clock, and say whether it has been set or has stepped since the last call."""
        vouched = self._vouched  # Read first, so that the offset is never older than the word that it is right.
        offset = self._measure()
        if vouched == self.is_set and abs(offset - self.offset) < STEP_SECONDS:
            return False
        self.is_set, self.offset = vouched, offset
        return True

    def utc(self, moment: float) -> datetime:
        return datetime.fromtimestamp(moment + self.offset, UTC)

    def stamp(self, moment: float) -> dict[str, Any]:
        """The fields that date a record made at this monotonic time."""
        time = format_time(self.utc(moment))
        return {"time": time, "boot": self.boot, "mono": round(moment, 3), "clock_set": self.is_set}

    def record(self, step: float = 0.0) -> ClockRecord:
        return ClockRecord(offset=round(self.offset, 3), step=round(step, 3), **self.stamp(monotonic()))

    @staticmethod
    def _measure() -> float:
        while True:
            before, wall, after = monotonic(), time.time(), monotonic()
            # Losing the processor between the readings would look like a step.
            if after - before < 0.002:
                return wall - after
