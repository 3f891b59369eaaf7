"""Stations to add, from options or from a spreadsheet."""

import difflib
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from station.errors import StationError
from station.fleet.cards import card_settings
from station.fleet.folder import USERS, Fleet, Member, Tables, new_password
from station.protocol.topics import CENTRE_PROBE, check_station_id, parse
from station.tables import Faults, Numbers, header_name, read_table

MAX_STATIONS = 10_000
TABLE_OF = {
    "name": "site",
    "latitude": "site",
    "longitude": "site",
    "timezone": "site",
    "hours": "site",
    "duty_cycle": "site",
    "species": "site",
    "device": "audio",
    "send": "link",
    "audio_mb_per_day": "link",
    "send_audio": "link",
}
_HEADERS = {
    "station": ["station id", "station", "id"],
    **{key: [key] for key in TABLE_OF},
    "name": ["site name", "site", "name"],
    "latitude": ["latitude", "lat", "decimal latitude"],
    "longitude": ["longitude", "lon", "long", "lng", "decimal longitude"],
    "timezone": ["timezone", "tz"],
    "device": ["device", "microphone"],
}
_NUMBERS = ("latitude", "longitude", "audio_mb_per_day")
_NO_LIMIT = {"hours": "always", "species": "all"}
_ANSWERS = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


class Entry(NamedTuple):
    """`values` has keys of TABLE_OF, where None unsets. `origin` begins any message about it."""

    station: str
    values: Mapping[str, Any]
    origin: str


def split_list(texts: Iterable[str]) -> list[str]:
    return [" ".join(item.split()) for text in texts for item in re.split(r"[,;\n]", text) if item.strip()]


def as_setting(key: str, text: str) -> Any:
    """What a person typed, in an option or a cell, as a station's file holds it. None unsets."""
    words = " ".join(text.split())
    if key in _NO_LIMIT and not (items := split_list([text])):
        raise StationError(f'No {key} given. For no limit, write "{_NO_LIMIT[key]}".')
    if key in _NO_LIMIT:
        return [] if words.lower() == _NO_LIMIT[key] else items
    if key in ("send", "send_audio"):
        return _ANSWERS.get(words.lower(), words.lower())
    return None if (key, words.lower()) == ("duty_cycle", "off") else words


def read_entries(path: Path) -> tuple[list[Entry], list[str]]:
    """The stations of a table, and the headers of the columns that mean nothing here."""
    faults = Faults()
    table = read_table(path, _HEADERS, ["station"], faults, others=True)
    if not table or not (table.rows or faults):
        raise StationError(f'{path} lists no stations. It needs a column headed "station", with an id in each row.')
    if len(table.rows) > MAX_STATIONS:
        raise StationError(f"{path} has more than {MAX_STATIONS:,} rows. Split it.")
    unused = list(dict.fromkeys(header for row in table.rows for header in row.others))
    for header in unused:
        absent = {header_name(key): key for key in TABLE_OF if key not in table.columns}
        if close := difflib.get_close_matches(header_name(header), absent, 1, 0.75):
            faults.append(f'{path}: the column "{header}" is not known. Head it "{absent[close[0]]}", or delete it.')
    numbers, entries = Numbers(table.rows, _NUMBERS), []
    for row in table.rows:
        with faults.caught():
            values: dict[str, Any] = {key: row.text(key) or None for key in row.cells if key != "station"}
            for key, text in values.items():
                if text:
                    values[key] = numbers.read(row, key) if key in _NUMBERS else as_setting(key, text)
            if header_name(row.text("station")) in ("total", "totals", "sum"):
                raise StationError(f"{row}: this looks like a row of totals, and not a station. Delete it.")
            entries.append(Entry(row.text("station"), values, str(row)))
    faults.raise_any(path)
    return entries, unused


def enrol(fleet: Fleet, entries: list[Entry], check: Callable[[Tables], object], renew_password: bool) -> Faults:
    """Add or change stations in the register, in memory. `check` raises StationError for a card's bad settings."""
    members, faults, seen = fleet.register.stations, Faults(), set()
    # Windows and macOS would put both cards in one folder.
    spellings = {name.lower(): name for name in members}
    for station, values, origin in entries:
        try:
            check_station_id(station)
            if station.lower() in (*USERS, parse(CENTRE_PROBE)[0]) or station.endswith("."):
                raise ValueError(f"{station} cannot be a station id. Choose another")
            if station in seen:
                raise ValueError(f"{station} is listed twice")
            if (other := spellings.setdefault(station.lower(), station)) != station:
                raise ValueError(f"{station} differs from station {other} only in capitals")
            seen.add(station)
            member = members.setdefault(station, Member())
            for key, value in values.items():
                table = member.settings.setdefault(TABLE_OF[key], {})
                table.pop(key, None)
                table |= {} if value is None else {key: value}
            if renew_password:
                member.password = new_password()
            check(card_settings(fleet, station))
        except (ValueError, StationError) as error:
            faults.append(f"{origin}{': ' * bool(origin)}{str(error).rstrip('.')}.")
    return faults
