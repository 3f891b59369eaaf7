"""A labelled stretch of sound, before its label and its recording have been looked up."""

from dataclasses import dataclass

from station.errors import StationError
from station.tables import Numbers, Row


@dataclass(frozen=True)
class Mark:
    """A stretch of sound as a label file gives it. `label` is as written, and may be empty.

    `file` is the recording where the label file names one, and `end_file` the next, if the mark runs into it.
    """

    where: str
    label: str
    start: float
    end: float
    low_hz: float | None = None
    high_hz: float | None = None
    file: str = ""
    end_file: str = ""
    group: str = ""
    checked: bool = True  # False for a sound that a program found and nobody listened to.
    is_window: bool = False  # One of the even steps in which a recording was labelled. Outside them, nothing is known.
    advice: str = ""  # How to name the species, where its table has no column of labels.


def timed_mark(row: Row, numbers: Numbers, label: str) -> Mark:
    """From the cells start and end, and low and high if they are there. Audacity writes -1 for an open edge."""
    start, end = numbers.read(row, "start"), numbers.read(row, "end")
    if start < 0 or end < start:
        raise StationError(f"{row}: a label cannot run from {start:g} s to {end:g} s.")
    low, high = (numbers.read(row, edge) if row.cells.get(edge) else -1 for edge in ("low", "high"))
    return Mark(str(row), label, start, end, low if low >= 0 else None, high if high > 0 else None)
