"""The time, position and serial number in a recording's name."""

# ruff: noqa: DTZ001, DTZ007 (these times are local, and get their zone later)

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta, timezone
from typing import NamedTuple

from station.errors import StationError

# A date has the same separator twice or none, as has a time: Marsh2020_02_20200301 starts with no date.
DATE = r"(?P<year>(?:19|20|21)\d\d)(?P<dash>[-_.:/ ]?)(?P<month>\d\d)(?P=dash)(?P<day>\d\d)"
DAY_OR_MONTH_FIRST = r"(?P<month>\d\d?)(?P<dash>[-_. ])(?P<day>\d\d?)(?P=dash)(?P<year>(?:19|20)\d\d)"
BETWEEN = r"(?P<between>-birdnet-|[ _]at[ _]|,? - |, |__|[-_T$ .]|)"
HOUR_AND_MINUTE = r"(?P<hour>\d\d|(?<!\d)\d(?=\D))(?P<colon>[-_.: h]?)(?P<minute>\d\d)"
SECOND = r"(?:(?P=colon)|(?<=h\d\d)m|(?<=[-_.:]\d\d)[-_.:])(?P<second>\d\d)(?P<fraction>\.\d+)?"
HALF_OF_DAY = r"(?!\d)(?:[\s_]?(?P<half>[AaPp])[Mm](?![A-Za-z\d]))?"
WITH_SECONDS, WITHOUT_SECONDS, YEAR_LAST = (
    re.compile(rf"(?<!\d){date}{BETWEEN}{HOUR_AND_MINUTE}{second}{HALF_OF_DAY}")
    for date, second in [(DATE, SECOND), (DATE, r"(?!(?P=colon)\d\d(?!\d))"), (DAY_OR_MONTH_FIRST, f"(?:{SECOND})?")]
)
ZONE = re.compile(
    r"(?:Z|[-_ ]?\(?(?:UTC|GMT)(?![+-]\d)|(?:[-_ ]?\(?(?P<utc>UTC|GMT)|[_ ](?=\+))?"
    r"(?P<sign>[+-])(?P<hours>\d\d|(?<=[CT].)\d)(?::?(?P<minutes>00|30|45))?)(?![A-Za-z\d]|\.\d+\D*[+-]\d)"
)
SOUNDTRAP = re.compile(r"(?<![\d.])(?P<serial>\d{3,10})\.(?P<time>\d{12})(?!\d)")
HEXADECIMAL = re.compile(r"(?:^|_)([0-9A-F]{8})(?=\.\w+$)")
FIRST_AUDIOMOTH, LAST_HEXADECIMAL = 1_480_000_000, 1_900_000_000  # 2016 and 2030
POSITIONS = (
    re.compile(r"[\[_]([+-]?\d\d?\.\d+)[ _]([+-]?\d{1,3}\.\d+)[\]_]"),
    re.compile(r"([+-]\d\d\.\d+)([+-]\d{3}\.\d+)"),  # ISO 6709
)
LONGEST_RECORDING = timedelta(days=2)

DIRECTIVES = {"Y": r"\d{4}", "y": r"\d\d", "j": r"\d{3}", "f": r"\d{1,6}", "b": "[a-z]{3}", "p": "[ap]m"}
DIRECTIVES |= dict.fromkeys("mdHIMS", r"\d\d?") | {"z": r"Z|[+-]\d\d:?\d\d"}
EXAMPLE = '--name-pattern "%d.%m.%Y %H.%M.%S"'


class NamedTime(NamedTuple):
    """`doubt` says what a user should know, with or without a `time`."""

    time: datetime | None = None
    doubt: str | None = None


def time_in_name(name: str) -> NamedTime:
    if soundtrap := SOUNDTRAP.search(name):
        with suppress(ValueError):
            return NamedTime(datetime.strptime(soundtrap["time"], "%y%m%d%H%M%S"))
    for pattern in WITH_SECONDS, WITHOUT_SECONDS:
        if stamps := list(_stamps(pattern, name)):
            return _chosen(stamps)
    if stamp := YEAR_LAST.search(name):
        readings = {_time(stamp, *stamp.group(*order)) for order in [("month", "day"), ("day", "month")]} - {None}
        if len(readings) > 1:
            return NamedTime(None, f"its name does not show which is the day and which the month. Give, say, {EXAMPLE}")
        if time := next(iter(readings), None):
            return _with_zone(time, stamp)
    # A name of eight digits is an AudioMoth's only if it has that recorder's capital .WAV.
    if (match := HEXADECIMAL.search(name)) and (not match[1].isdigit() or name == f"{match[1]}.WAV"):
        seconds = int(match[1], 16)
        if FIRST_AUDIOMOTH < seconds < LAST_HEXADECIMAL:
            return NamedTime(datetime.fromtimestamp(seconds, UTC))
    return NamedTime()


def _stamps(pattern: re.Pattern[str], name: str) -> Iterator[tuple[datetime, re.Match[str]]]:
    offset = 0
    while stamp := pattern.search(name, offset):
        time = _time(stamp, stamp["month"], stamp["day"]) if stamp["between"] or not stamp["dash"] else None
        if time:
            yield time, stamp
        offset = stamp.end() if time else stamp.start() + 1


def _time(stamp: re.Match[str], month: str, day: str) -> datetime | None:
    parts = stamp.groupdict()
    hour, second = int(parts["hour"]), float((parts.get("second") or "0") + (parts.get("fraction") or ""))
    if parts["half"] and hour <= 12:
        hour = hour % 12 + 12 * (parts["half"] in "Pp")
    with suppress(ValueError):
        if second < 61:
            return datetime(int(parts["year"]), int(month), int(day), hour, int(parts["minute"])) + timedelta(0, second)
    return None


def _chosen(stamps: list[tuple[datetime, re.Match[str]]]) -> NamedTime:
    """Of a start and an end, the start."""
    time, stamp = stamps[0]
    if any(not timedelta(0) <= other - time <= LONGEST_RECORDING for other, _ in stamps):
        return NamedTime(
            None, 'its name holds several times. Show which is meant, as in --name-pattern "_%Y%m%d_%H%M%S."'
        )
    if (
        stamp.re is WITHOUT_SECONDS
        and not stamp["colon"]
        and time.hour == 0
        and time.minute
        and stamp["between"] != "T"
    ):
        doubt = (
            'the four digits after its date may count the files. If they are a time, give --name-pattern "%Y%m%d_%H%M"'
        )
        return NamedTime(None, doubt) if time.minute % 5 else NamedTime(time, doubt)
    return _with_zone(time, stamp)


def _with_zone(time: datetime, stamp: re.Match[str]) -> NamedTime:
    if not (zone := ZONE.match(stamp.string, stamp.end())):
        return NamedTime(time)
    offset = timedelta(hours=int(zone["hours"] or 0), minutes=int(zone["minutes"] or 0))
    if offset > timedelta(hours=12 if zone["sign"] == "-" else 14):
        return NamedTime(time)
    is_plain = zone["utc"] or stamp["between"] == "T" or stamp.groupdict().get("fraction")
    if zone["sign"] == "-" and not is_plain and (not zone["minutes"] or zone["hours"] == "00"):
        return NamedTime(
            time, "the number after the time in its name is taken to count the files, not as a UTC offset."
        )
    return NamedTime(time.replace(tzinfo=timezone(-offset if zone["sign"] == "-" else offset)))


def position_in_name(name: str) -> tuple[str, ...]:
    """Latitude and longitude as written, in any of Frontier Labs' forms."""
    return next((match.groups() for pattern in POSITIONS if (match := pattern.search(name))), ())


def serial_in_name(name: str) -> str | None:
    return match["serial"] if (match := SOUNDTRAP.search(name)) else None


class NamePattern:
    """A user's description of the time in names, with strptime's codes. It may lie anywhere in the name or path."""

    def __init__(self, text: str) -> None:
        self._text = text
        parts = re.split(r"(%.?|\*+)", text.replace("\\", "/"))
        self._codes = codes = [part[1:] for part in parts[1::2] if part[0] == "%"]
        if unknown := [code for code in codes if code not in DIRECTIVES or codes.count(code) > 1]:
            known = " ".join(f"%{code}" for code in DIRECTIVES)
            raise StationError(f'--name-pattern "{text}": %{unknown[0]} is unknown or comes twice. Use {known}.')
        has = set(codes).intersection
        if not (has("Yy") and (has("j") or (has("mb") and has("d"))) and (has("H") or len(has("Ip")) == 2)):
            raise StationError(f'--name-pattern "{text}" needs a year, month, day and hour, as in {EXAMPLE}')
        if text.count("*") > 3:
            raise StationError(f'--name-pattern "{text}" has more than three asterisks.')
        pieces = []
        for index, part in enumerate(parts):
            if index % 2 == 0 or part[0] == "*":
                pieces.append("[^/]*?" if index % 2 else re.escape(part))
            else:  # Numbers that touch must have their leading zeros.
                touches = (index > 1 and not parts[index - 1]) or (index < len(parts) - 2 and not parts[index + 1])
                pieces.append(f"({DIRECTIVES[part[1:]].rstrip('?' * touches)})")
        edges = r"(?<!\d)" * text.startswith("%"), r"(?!\d)" * (not parts[-1])
        self._regex = re.compile("".join([edges[0], *pieces, edges[1]]), re.IGNORECASE)
        self._depth = text.replace("\\", "/").count("/") + 1

    def __str__(self) -> str:
        return self._text

    def time(self, parts: tuple[str, ...]) -> datetime | None:
        """`parts` are those of the recording's path."""
        path, offset = "/".join(parts[-self._depth :]), 0
        while match := self._regex.search(path, offset):
            with suppress(ValueError):
                return datetime.strptime(" ".join(match.groups()), " ".join(f"%{code}" for code in self._codes))
            offset = match.start() + 1
        return None
