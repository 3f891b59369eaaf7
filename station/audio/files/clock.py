"""When a recording began, from what its recorder wrote and what the user knows of the recorder's clock."""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta, tzinfo
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from station.audio.files.metadata import Metadata, best_start, parse_offset, was_never_set
from station.audio.files.names import EXAMPLE, NamedTime, NamePattern
from station.errors import StationError

ZONE_STEP_SECONDS = 900
FIRST_LIKELY_YEAR = 2005
# Up to a year ahead, it may be this computer's clock that is wrong.
AHEAD, FAR_AHEAD = timedelta(days=1), timedelta(days=366)
UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
MAX_SHIFT = timedelta(days=200 * 366)
NO_TIME = "so its records have no time."


class Clock(NamedTuple):
    """`zone` is that of times that give none. `shift` is added to the recorder's time, and `start` replaces it."""

    zone: tzinfo | None = None
    pattern: NamePattern | None = None
    shift: timedelta | None = None
    start: datetime | None = None


class Start(NamedTuple):
    """`time` has the recorder's zone. Without a time, there is always a note that says why."""

    time: datetime | None
    note: str | None = None


def start_time(path: Path, metadata: Metadata, clock: Clock) -> Start:
    start, note = Start(clock.start) if clock.start else _as_written(path, metadata, clock.pattern)
    if start is None:
        return Start(None, note)
    if not 1900 < start.year < 2200:
        return Start(None, f"it is dated {start.year}, {NO_TIME}")
    start += clock.shift or timedelta(0)
    ahead = start.replace(tzinfo=start.tzinfo or UTC) - datetime.now(UTC)
    if start.year < 1900 or (not clock.start and (was_never_set(start) or ahead > FAR_AHEAD)):
        return Start(None, f"it is dated {start.year}: the clock was not set, {NO_TIME} --clock-shift corrects that.")
    if not clock.start and (start.year < FIRST_LIKELY_YEAR or ahead > AHEAD):
        when = "in the future" if ahead > AHEAD else start.year
        note = f"it is dated {when}. If the recorder's clock was wrong, give --clock-shift."
    if start.tzinfo is None:
        if clock.zone is None:
            return Start(None, f"its start has no zone, {NO_TIME} Give the recorder's --timezone.")
        start = start.replace(tzinfo=clock.zone)
        if start.utcoffset() != start.replace(fold=1).utcoffset():
            advice = "Give the recorder's offset, as in --timezone +02:00."
            return Start(
                None, f"its start comes twice or never in {clock.zone} as the clocks change, {NO_TIME} {advice}"
            )
    return Start(start, note)


def _as_written(path: Path, metadata: Metadata, pattern: NamePattern | None) -> Start:
    named = metadata.named
    starts = [*metadata.header_starts, named.time]
    if pattern and (time := pattern.time(path.absolute().parts)):
        named, starts = NamedTime(time), [time, *metadata.header_starts]
    elif pattern:
        named = named._replace(doubt="its name does not fit --name-pattern.")
    if not (start := best_start(starts)):
        if metadata.created:
            return Start(
                metadata.created, "its time is when the file was made. Some phones write the end, not the start."
            )
        doubt = named.doubt or f"neither its name nor its header gives a start. Give --start or, say, {EXAMPLE}"
        return Start(None, f"its records have no time, as {doubt}")
    header = best_start(metadata.header_starts)
    if named.time and header and not was_never_set(header):
        apart = (named.time.replace(tzinfo=None) - header.replace(tzinfo=None)).total_seconds()
        slack = 5 if named.time.second else 59  # A name may leave out the seconds.
        if abs(apart) > 24 * 3600 or abs(math.remainder(apart, ZONE_STEP_SECONDS)) > slack:
            used = "name" if start is named.time else "header"
            return Start(start, f"the times in its name and its header differ. The {used}'s is used.")
    return Start(start, named.doubt if start is named.time else None)


def parse_zone(text: str, name: str = "--timezone") -> tzinfo:
    """A zone's name in any case, or an offset such as +02:00 or UTC-3."""
    key = text.strip().replace("\N{MINUS SIGN}", "-")
    with suppress(ValueError, OSError, ZoneInfoNotFoundError):
        return parse_offset(key) or ZoneInfo(key)
    if found := [zone for zone in available_timezones() if zone.lower() == key.lower().replace(" ", "_")]:
        return ZoneInfo(found[0])
    raise StationError(f'{name} "{text}" is neither a zone, such as Europe/Madrid, nor an offset, such as +02:00.')


def parse_start(text: str, name: str = "--start") -> datetime:
    with suppress(ValueError):
        if re.search(r"\d[T ]\d", text):
            return datetime.fromisoformat(text.strip())
    raise StationError(
        f'{name} "{text}" is no date and time. Write it as 2027-04-02T21:30 or "2027-04-02 21:30:05+02:00".'
    )


def parse_shift(text: str, name: str = "--clock-shift") -> timedelta:
    """From +1h30m, -01:30:00, or what the clock showed and what it should have: 2000-01-01T00:05=2027-04-02T21:30."""
    shown, equals, right = text.partition("=")
    plain = text.replace(" ", "").replace("\N{MINUS SIGN}", "-").lower().replace("min", "m")
    plain = re.sub(r"(\d+):(\d\d)(?::(\d\d))?$", lambda clock: "{}h{}m{}s".format(*clock.groups("0")), plain[:100])
    with suppress(TypeError, OverflowError):
        if equals:
            shift = parse_start(right, name) - parse_start(shown, name)
        elif re.fullmatch(r"[+-]?(0|(\d+(\.\d+)?[dhms])+)", plain):
            seconds = sum(float(number) * UNITS[unit] for number, unit in re.findall(r"([\d.]+)([dhms])", plain))
            shift = timedelta(seconds=-seconds if plain[0] == "-" else seconds)
        else:
            shift = MAX_SHIFT
        if abs(shift) < MAX_SHIFT:
            return shift
    raise StationError(f'{name} "{text}" is no shift. Write +1h30m, -12h, +3d or 2000-01-01T00:05=2027-04-02T21:30.')
