"""What a recorder says of a recording: in its header's chunks and tags, or in the file's name."""

import json
import math
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone, tzinfo

from station.audio.files.names import NamedTime, position_in_name, serial_in_name, time_in_name

STAMP = re.compile(
    r"\s*(\d{4})[-_.:/ ]?(\d\d)[-_.:/ ]?(\d\d)[-_T$ ]?(\d\d)[-_.: ]?(\d\d)[-_.: ]?(\d\d(?:\.\d+)?)(?!\d)"
)
OFFSET = re.compile(
    r"\s*(?:Z|(?:UTC|GMT)? ?(?P<sign>[+-]) ?(?P<hours>\d\d?)(?::?(?P<minutes>[0-5]\d))?|UTC|GMT)\s*", re.IGNORECASE
)
AUDIOMOTH_TIME = re.compile(r"Recorded at (\d\d:\d\d:\d\d(?:\.\d+)?) (\d\d)/(\d\d)/(\d{4})(?: \((UTC[^)]{0,9})\))?")
AUDIOMOTH_SERIAL = re.compile(r"AudioMoth ([0-9A-F]{16})")
AUDIOMOTH_TEMPERATURE = re.compile(r"temperature was (-?\d+(?:\.\d+)?)C")
BEXT_DATE_AND_TIME = slice(320, 338)
OPENSOUNDSCAPE = "opso_metadata"
ISO_6709 = re.compile(r"\W*?([+-]\d\d?\.\d+)[ ,]*([+-]\d{1,3}\.\d+)")
# The entries of Wildlife Acoustics' wamd chunk that are read.
WAMD_SERIAL, WAMD_START, WAMD_GPS, WAMD_EXPANSION, WAMD_POSITION, WAMD_INSIDE, WAMD_AIR = 2, 5, 6, 15, 20, 21, 22
MAX_TEXT = 10_000


@dataclass(frozen=True)
class Metadata:
    """Times are as the recorder wrote them: naive if it gave no zone.

    `header_starts` are in order of trust. `created` is when a phone or camera made the file, at the start or the end.
    """

    header_starts: tuple[datetime, ...] = ()
    named: NamedTime = NamedTime()  # noqa: RUF009 (immutable)
    created: datetime | None = None
    position: tuple[float, float] | None = None
    serial: str | None = None
    air_temperature_c: float | None = None
    inside_temperature_c: float | None = None
    time_expanded: bool = False

    @property
    def start(self) -> datetime | None:
        return best_start([*self.header_starts, self.named.time])


def best_start(starts: Sequence[datetime | None]) -> datetime | None:
    """The first with a zone, or else the first. One from a clock that was set goes before both."""
    return min(filter(None, starts), key=lambda start: (was_never_set(start), start.tzinfo is None), default=None)


def was_never_set(time: datetime) -> bool:
    """Clocks start in 1970, 1980, 2000 or 2001."""
    return time.year <= 1970 or time.year in (1980, 2000, 2001)


def read_metadata(name: str, chunks: Mapping[bytes, bytes], tags: Mapping[str, str]) -> Metadata:
    """`chunks` are a WAV file's, and `tags` another format's, with names in lower case."""
    guano, wamd = _guano(chunks.get(b"guan", b"")), _wamd(chunks.get(b"wamd", b""))
    comment = _text(chunks.get(b"ICMT", b"")) or (tags.get("comment") or tags.get("description", ""))[:MAX_TEXT]
    artist = _text(chunks.get(b"IART", b"")) or tags.get("artist", "")
    starts = [
        parse_time(guano.get("Timestamp", "")),
        parse_time(_text(wamd.get(WAMD_START, b""))),
        _time_in_comment(comment),
        parse_time(tags.get("recordingstart") or tags.get("com.apple.quicktime.creationdate", "")),
        parse_time(_text(chunks.get(b"bext", b"")[BEXT_DATE_AND_TIME])),
    ]
    tagged = tags.get("sensorlocation") or tags.get("com.apple.quicktime.location.iso6709") or tags.get("location", "")
    positions = [
        guano.get("Loc Position", "").split(),
        *(_wamd_position(_text(wamd.get(entry, b""))) for entry in (WAMD_GPS, WAMD_POSITION)),
        match.groups() if (match := ISO_6709.match(tagged[:100])) else (),
        position_in_name(name),
    ]
    moth, inside = AUDIOMOTH_SERIAL.search(f"{comment} {artist}"), AUDIOMOTH_TEMPERATURE.search(comment)
    serial = guano.get("Serial") or _text(wamd.get(WAMD_SERIAL, b"")) or (moth and moth[1]) or tags.get("sensoruid")
    created = parse_time(tags.get("creation_time", ""))
    return Metadata(
        header_starts=tuple(filter(None, starts)),
        named=time_in_name(name),
        created=created if created and not was_never_set(created) else None,
        position=next(filter(None, map(_position, positions)), None),
        serial=(serial or serial_in_name(name) or "").strip()[:100] or None,
        air_temperature_c=_celsius(guano.get("Temperature Ext") or _text(wamd.get(WAMD_AIR, b""))),
        inside_temperature_c=_celsius(
            guano.get("Temperature Int") or _text(wamd.get(WAMD_INSIDE, b"")) or (inside[1] if inside else "")
        ),
        time_expanded=max(
            _number(guano.get("TE", "")) or 1, int.from_bytes(wamd.get(WAMD_EXPANSION, b"")[:2], "little")
        )
        > 1,
    )


def parse_offset(text: str) -> tzinfo | None:
    """From Z, UTC, +02:00 or UTC-3. Raises ValueError for an offset of a day or more."""
    if not (match := OFFSET.fullmatch(text[:100])):
        return None
    offset = timedelta(hours=int(match["hours"] or 0), minutes=int(match["minutes"] or 0))
    return timezone(-offset if match["sign"] == "-" else offset)


def parse_time(text: str) -> datetime | None:
    """Year first, as in ISO 8601, but with the separators and one-digit offsets that recorders also write."""
    if (stamp := STAMP.match(text)) and float(stamp[6]) < 61:
        with suppress(ValueError, OverflowError):
            year, month, day, hour, minute = map(int, stamp.groups()[:5])
            zone = parse_offset(text[stamp.end() :])
            return datetime(year, month, day, hour, minute, tzinfo=zone) + timedelta(seconds=float(stamp[6]))
    return None


def _time_in_comment(comment: str) -> datetime | None:
    if comment.startswith(OPENSOUNDSCAPE):
        # It moves this time when it trims a recording, and keeps the recorder's comment as it was.
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            return parse_time(json.loads(comment.removeprefix(OPENSOUNDSCAPE))["recording_start_time"])
    if not (match := AUDIOMOTH_TIME.search(comment)):
        return None
    clock, day, month, year, zone = match.groups("UTC")  # Firmware 1.0 knew no other zone, and so named none.
    return parse_time(f"{year}-{month}-{day}T{clock}{zone}")


def _text(body: bytes) -> str:
    return body[:MAX_TEXT].partition(b"\0")[0].decode(errors="replace").strip()


def _guano(chunk: bytes) -> dict[str, str]:
    lines = chunk.decode(errors="replace").replace("\0", "").splitlines()
    return {key.strip(): value.strip() for key, _, value in (line.partition(":") for line in lines)}


def _wamd(chunk: bytes) -> dict[int, bytes]:
    """Each entry is a 16-bit number, a 32-bit length and that many bytes."""
    entries, offset = {}, 0
    while offset + 6 <= len(chunk):
        number, length = struct.unpack_from("<HI", chunk, offset)
        entries[number] = chunk[offset + 6 : offset + 6 + length]
        offset += 6 + length
    return entries


def _wamd_position(text: str) -> list[str]:
    """WGS84,40.1,N,75.2,W or, from an Echo Meter, WGS84,40.1,-75.2. An altitude may follow either."""
    match [part.strip() for part in text.split(",")[1:]]:
        case [latitude, "N" | "S" as north, longitude, "E" | "W" as east, *_]:
            return ["-" * (north == "S") + latitude.lstrip("-"), "-" * (east == "W") + longitude.lstrip("-")]
        case parts:
            return parts[:2]


def _number(text: str) -> float | None:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return number
    return None


def _celsius(text: str) -> float | None:
    degrees = _number(text.rstrip("CF°"))
    return round((degrees - 32) / 1.8, 2) if degrees is not None and text.endswith("F") else degrees


def _position(parts: Sequence[str]) -> tuple[float, float] | None:
    """None also for 0 0, which a recorder writes when it has no fix."""
    match [_number(part) for part in parts]:
        case [float(latitude), float(longitude)] if abs(latitude) <= 90 and abs(longitude) <= 180:
            return (latitude, longitude) if latitude or longitude else None
    return None
