"""Air temperature and battery voltage, from the kernel's sysfs files."""

import glob
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from station.audio.inputs.ring import monotonic
from station.errors import StationError

STALE_SECONDS = 300


def _number(pattern: Path) -> tuple[float, Path]:
    """The reading in the one file that matches. A pattern is allowed because hwmon and iio numbers can change."""
    paths = glob.glob(str(pattern))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    if len(paths) != 1:
        raise StationError(f"{pattern} matches {len(paths) or 'no'} files. Name one sensor's file.")
    path = Path(paths[0])
    try:
        text = path.read_text()
        if "crc=" in text and "YES" not in text:
            raise ValueError("it fails its checksum")
        return float(text.rpartition("t=")[2]), path
    except (OSError, ValueError) as error:
        raise StationError(f"{path} gives no reading ({error}). Check the sensor's wiring.") from error


def read_temperature(pattern: Path) -> float:
    """Degrees Celsius, from thousandths of a degree as 1-Wire, hwmon and iio all give them."""
    value, path = _number(pattern)
    # This also refuses 85000, which is what a DS18B20 reads when it has lost power.
    if not -60_000 <= value <= 70_000 or value != int(value):
        raise StationError(f"{path} reads {value:g}, which is no air temperature in thousandths of a degree Celsius.")
    return round(value / 1000, 1)


def read_voltage(pattern: Path) -> float:
    """Volts, from the microvolts of a power supply's `voltage_now` or the millivolts of hwmon's `in1_input`."""
    value, path = _number(pattern)
    volts = value / (1e6 if path.name.startswith("voltage_") else 1e3)
    if not 0 <= volts <= 100:
        raise StationError(f"{path} reads {value:g}, which is no battery's voltage in its unit.")
    return round(volts, 2)


@dataclass
class Sensor:
    """The latest reading. `poll` can take a second, or hang; `value` never waits."""

    read: Callable[[Path], float]
    path: Path | None
    problem: str | None = None
    _latest: tuple[float, float | None] = (-math.inf, None)

    def poll(self) -> None:
        if self.path:
            try:
                self._latest, self.problem = (monotonic(), self.read(self.path)), None
            except StationError as error:
                self.problem = str(error)

    @property
    def value(self) -> float | None:
        taken, value = self._latest
        return value if monotonic() - taken < STALE_SECONDS else None
