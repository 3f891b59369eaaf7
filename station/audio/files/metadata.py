"""What a recorder says of a recording: in GUANO, AudioMoth's comment, a broadcast WAV header or the file's name."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from station.errors import StationError

OFFSET = r"(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?"
STAMP = re.compile(
    r"(?<!\d)(?P<year>19\d\d|20\d\d)[-_.:/ ]?(?P<month>\d\d)[-_.:/ ]?(?P<day>\d\d)(?:[-_T$ ]|-birdnet-)?"
    r"(?P<hour>\d\d)[-_.: ]?(?P<minute>\d\d)[-_.: ]?(?P<second>\d\d(?:\.\d+)?)(?!\d)"
)
ZONE = re.compile(rf"\s*(?:Z|(?:UTC|GMT)?{OFFSET}|UTC|GMT)", re.IGNORECASE)
# After a name's time, -01 or -0100 may as well count the files, so only the ISO form with a T takes a minus.
ZONE_IN_NAME = re.compile(r"(Z|[-_ ]?UTC(?:[+-]\d\d?(?:\d\d)?)?|\+\d{4}|(?<=T\d{6})-\d\d(?:00|30))(?![A-Za-z\d])")
AUDIOMOTH_TIME = re.compile(r"Recorded at (\d\d:\d\d:\d\d(?:\.\d+)?) (\d\d)/(\d\d)/(\d{4})(?: \((UTC[^)]*)\))?")
AUDIOMOTH_SERIAL = re.compile(r"AudioMoth ([0-9A-F]{16})")
AUDIOMOTH_TEMPERATURE = re.compile(r"temperature was (-?\d+(?:\.\d+)?)C")
BEXT_DATE_AND_TIME = slice(320, 338)
OPENSOUNDSCAPE = "opso_metadata"
ZONE_STEP_SECONDS = 900


@dataclass(frozen=True)
class Metadata:
    """`start` is as the recorder wrote it: naive if it gave no zone. `named_start` is the time in the file's name."""

    start: datetime | None = None
    named_start: datetime | None = None
    position: tuple[float, float] | None = None
    serial: str | None = None
    air_temperature_c: float | None = None
    inside_temperature_c: float | None = None
    time_expanded: bool = False


def read_metadata(name: str, comment: str, chunks: Mapping[bytes, bytes]) -> Metadata:
    guano = _guano(chunks.get(b"guan", b""))
    bext = chunks.get(b"bext", b"")[BEXT_DATE_AND_TIME].decode(errors="replace")
    named_start = _time_in_name(name)
    starts = [_time(guano.get("Timestamp", "")), _time_in_comment(comment), _time(bext), named_start]
    serial, inside = AUDIOMOTH_SERIAL.search(comment), AUDIOMOTH_TEMPERATURE.search(comment)
    return Metadata(
        start=min(filter(None, starts), key=lambda start: (start.year <= 1970, start.tzinfo is None), default=None),
        named_start=named_start,
        position=_position(guano.get("Loc Position", "")),
        serial=guano.get("Serial") or (serial[1] if serial else None),
        air_temperature_c=_number(guano.get("Temperature Ext", "")),
        inside_temperature_c=_number(guano.get("Temperature Int") or (inside[1] if inside else "")),
        time_expanded=(_number(guano.get("TE", "")) or 1) > 1,
    )


def start_time(metadata: Metadata, zone: tzinfo | None) -> tuple[datetime | None, str | None]:
    """When the recording began, in UTC, and a note for the user if that is unknown or in doubt.

    `zone` is that of a clock that gave none.
    """
    start = metadata.start
    if start is None:
        return None, None
    if start.year <= 1970:
        return None, "it is dated 1970, so the recorder's clock was not set; its records have no time."
    note = None
    if named := metadata.named_start:
        apart = (named.replace(tzinfo=None) - start.replace(tzinfo=None)).total_seconds()
        if abs(apart) > 24 * 3600 or abs(math.remainder(apart, ZONE_STEP_SECONDS)) > 5:
            note = "the times in its name and its header differ; the one with a zone is used, or else the header's."
    if start.tzinfo is None:
        if zone is None:
            return None, "its start time has no zone, so its records have no time. Give the recorder's --timezone."
        start = start.replace(tzinfo=zone)
        if start.utcoffset() != start.replace(fold=1).utcoffset():
            return None, (
                f"its start time comes twice or never in {zone}, as the clocks change; its records have no time. "
                "Give the recorder's offset, as in --timezone +02:00."
            )
    return start.astimezone(UTC), note


def parse_zone(text: str) -> tzinfo:
    """A zone's name, or an offset such as +02:00 or UTC-3."""
    with suppress(ValueError, OSError, ZoneInfoNotFoundError):
        return _offset(text) or ZoneInfo(text.strip())
    raise StationError(f'--timezone "{text}" is neither a zone, such as Europe/Madrid, nor an offset, such as +02:00.')


def _offset(text: str) -> tzinfo | None:
    if not (match := ZONE.fullmatch(text)):
        return None
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    return timezone(-offset if match["sign"] == "-" else offset)


def _from_stamp(stamp: re.Match[str], zone: str) -> datetime | None:
    with suppress(ValueError):
        year, month, day, hour, minute = map(int, stamp.groups()[:5])
        if float(stamp["second"]) < 61:
            return datetime(year, month, day, hour, minute, tzinfo=_offset(zone)) + timedelta(0, float(stamp["second"]))
    return None


def _time(text: str) -> datetime | None:
    """Year first, as in ISO 8601, but with the separators and one-digit offsets that recorders also write."""
    stamp = STAMP.match(text)
    return _from_stamp(stamp, text[stamp.end() :]) if stamp else None


def _time_in_name(name: str) -> datetime | None:
    offset = 0
    while stamp := STAMP.search(name, offset):
        zone = ZONE_IN_NAME.match(name, stamp.end())
        if time := _from_stamp(stamp, re.sub(r"^[-_ ]UTC", "UTC", zone[1]) if zone else ""):
            return time
        offset = stamp.start() + 1
    return None


def _time_in_comment(comment: str) -> datetime | None:
    if comment.startswith(OPENSOUNDSCAPE):
        # It moves this time when it trims a recording, and keeps the recorder's comment as it was.
        with suppress(ValueError, LookupError, TypeError):
            return _time(json.loads(comment.removeprefix(OPENSOUNDSCAPE).rstrip("\0"))["recording_start_time"])
    if not (match := AUDIOMOTH_TIME.search(comment)):
        return None
    clock, day, month, year, zone = match.groups("")
    return _time(f"{year}-{month}-{day}T{clock}{zone}")


def _guano(chunk: bytes) -> dict[str, str]:
    lines = chunk.decode(errors="replace").replace("\0", "").splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return None


def _position(text: str) -> tuple[float, float] | None:
    """None also for 0 0, which a recorder writes when it has no fix."""
    match [_number(part) for part in text.split()]:
        case [float(latitude), float(longitude)] if abs(latitude) <= 90 and abs(longitude) <= 180:
            return (latitude, longitude) if latitude or longitude else None
    return None
