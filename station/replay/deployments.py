"""The user's spreadsheet of deployments: which recorder or folder stood where, and when."""

# ruff: noqa: DTZ001, DTZ901 (these times are local, and get their zone later)

import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import date, datetime, time, timedelta, tzinfo
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from station.audio.files.clock import parse_shift, parse_zone
from station.errors import StationError
from station.protocol.nights import night_of
from station.tables import Faults, Row, fold_name, read_table

log = logging.getLogger(__name__)

COLUMNS = {
    "folder": ["folder", "directory", "path", "card", "folder name"],
    "serial": ["serial", "serial number", "serial no", "recorder", "recorder id", "device", "device id"],
    "site": ["site", "site name", "site id", "pond", "place", "location"],
    "latitude": ["latitude", "lat", "decimal latitude"],
    "longitude": ["longitude", "lon", "long", "lng", "decimal longitude"],
    "position": ["position", "coordinates"],
    "zone": ["timezone", "zone", "tz", "utc offset"],
    "first": ["first day", "first", "first night", "start", "start date", "from", "deployed", "deployment date"],
    "last": ["last day", "last", "last night", "end", "end date", "to", "until", "retrieved", "retrieval date"],
    "shift": ["clock shift", "shift"],
}
MAX_ROWS, MAX_SITE_LETTERS = 10_000, 200
MISSING = {"", "na", "n/a", "-"}
ANGLE = re.compile(
    r"(?P<sign>[-+NSEW]?) ?(?P<degrees>\d+(\.\d+)?) ?([°º] ?((?P<minutes>\d+(\.\d+)?) ?['\u2032\u2019] ?"
    r"((?P<seconds>\d+(\.\d+)?) ?(\"|''|\u2033|\u201d))?)?)? ?(?P<side>[NSEW]?)"
)
DAY = re.compile(
    r"(\d{1,4})[-/. ]+(\d\d?|[a-z]{3,9})[-/., ]+(\d{1,4})(?:[t ,]+(\d\d?:\d\d(?::\d\d)?)(?:\.0+)? ?([ap]m)?)?"
)
MONTH_FIRST = re.compile(r"^([a-z]{3,9})\.? (\d\d?)")
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")


class Deployment(NamedTuple):
    """`first` and `last` are local times. Midnight stands for a whole day."""

    folder: tuple[str, ...] = ()
    serial: str | None = None
    site: str | None = None
    position: tuple[float, float] | None = None
    zone: tzinfo | None = None
    first: datetime | None = None
    last: datetime | None = None
    shift: timedelta | None = None

    def claim(self, local: datetime) -> int:
        """0 outside its days. On the day that a recorder is moved, the morning goes to the old site."""
        first, last = self.first or datetime.min, self.last or datetime.max
        if local < first or (local > last and last.time() != time.min):
            return 0
        if (first.time() != time.min or first.date() <= night_of(local)) and local.date() <= last.date():
            return 3 if night_of(local) < last.date() else 2
        return int(night_of(local) <= last.date())  # The first morning, or the small hours of the last night.


def choose(
    deployments: Sequence[Deployment],
    path: Path,
    serial: str | None,
    local_time: Callable[[Deployment], datetime | None],
) -> tuple[Deployment, str | None]:
    """The recording's row, and a note where it has none. `local_time` gives its start by a row's zone and shift."""
    folders = tuple(map(fold_name, path.absolute().parent.parts))
    serials = _serial_key(serial or ""), _serial_key(path.name.partition("_")[0])
    fits = {}
    for row in deployments:
        named = bool(row.serial) and _serial_key(row.serial or "") in serials
        if (depth := _depth(row.folder, folders)) is not None and (
            named or (row.folder and not (row.serial and serial))
        ):
            fits[row] = named, depth
    if not fits:
        return Deployment(), "no row of --deployments has its folder or serial number."
    times = {row: local_time(row) for row in fits}
    claims = {row: row.claim(local) if local else 1 for row, local in times.items()}
    ranks = {row: (*fits[row], claim) for row, claim in claims.items() if claim}
    best = [row for row, rank in ranks.items() if rank == max(ranks.values())]
    if len({(row.site, row.position, row.zone, row.shift) for row in best}) == 1:
        return best[0], None
    clocks = {(row.zone, row.shift) for row in best or fits}
    zone, shift = clocks.pop() if len(clocks) == 1 else (None, None)
    cause = "it fits several rows of" if best else "it was made outside its recorder's days in"
    return Deployment(zone=zone, shift=shift), f"{cause} --deployments, so it is given no site."


@lru_cache(MAX_ROWS)
def _depth(wanted: tuple[str, ...], folders: tuple[str, ...]) -> tuple[int, int] | None:
    """How far down the recording's path a row's folder ends, and how much of it that folder names."""
    for end in range(len(folders), len(wanted) - 1, -1):
        if folders[end - len(wanted) : end] == wanted:
            return end * bool(wanted), len(wanted)
    return None


@lru_cache(2 * MAX_ROWS)
def _serial_key(serial: str) -> str:
    return fold_name(serial).lstrip("0") or serial  # A spreadsheet drops leading zeros.


def read_deployments(path: Path) -> tuple[Deployment, ...]:
    """One `StationError` lists every fault."""
    faults = Faults()
    tables = (read_table(path, COLUMNS, needed, faults, others=True) for needed in _required())
    if not (table := next(filter(None, tables), None)):
        raise StationError(f"{path}: it needs a header with folder or serial, and with site, latitude or timezone.")
    if not 0 < len(table.rows) <= MAX_ROWS:
        raise StationError(f"{path}: it has {len(table.rows):,} deployments, and needs 1 to {MAX_ROWS:,}.")
    day_first = _is_day_first([row.cells.get(edge, "") for row in table.rows for edge in ("first", "last")])
    deployments = []
    for row in table.rows:
        with faults.caught():
            deployments.append(_deployment(row, day_first))
    faults.raise_any(path)
    if ignored := dict.fromkeys(header for row in table.rows for header in row.others):
        log.info("%s: these columns are not used: %s.", path, ", ".join(ignored))
    return tuple(deployments)


def _required() -> list[tuple[str, str]]:
    facts = "site", "latitude", "position", "zone", "shift"
    return [(key, fact) for fact in facts for key in ("folder", "serial")]


def _deployment(row: Row, day_first: bool | None) -> Deployment:
    cells = {name: "" if (text := row.text(name)).lower() in MISSING else text for name in COLUMNS}
    folder = tuple(fold_name(part) for part in re.split(r"[\\/]+", cells["folder"]) if part.strip(". "))
    if re.match(r"[A-Za-z]:[\\/]", cells["folder"]):
        folder = folder[1:]  # A card gets another drive letter each time.
    if not folder and not cells["serial"]:
        raise StationError(f"{row}: it gives neither a folder nor a serial number.")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", cells["serial"], re.IGNORECASE):
        raise StationError(
            f'{row}: the serial "{cells["serial"]}" was rounded. Format its column as text, and retype it.'
        )
    if len(cells["site"]) > MAX_SITE_LETTERS or len(cells["serial"]) > MAX_SITE_LETTERS:
        raise StationError(f"{row}: a site's name or a serial number has at most {MAX_SITE_LETTERS} letters.")
    first, last = (_day(row, cells[edge], day_first) if cells[edge] else None for edge in ("first", "last"))
    if first and last and last.date() < first.date():
        raise StationError(f"{row}: its last day is before its first.")
    return Deployment(
        *(folder, cells["serial"] or None, " ".join(cells["site"].split()) or None, _position(row, cells)),
        *(_zone(row, cells["zone"]) if cells["zone"] else None, first, last),
        parse_shift(cells["shift"], f"{row}: the clock shift") if cells["shift"] else None,
    )


def _zone(row: Row, text: str) -> tzinfo:
    """A spreadsheet turns +2 into 2, and +02:00 into 02:00:00."""
    if re.fullmatch(r"[+-]?\d\d?([.,]\d\d?)?", text):
        hours, minutes = divmod(round(abs(float(text.replace(",", "."))) * 60), 60)
        text = f"{'-' if text[0] == '-' else '+'}{hours}:{minutes:02}"
    elif clock := re.fullmatch(r"([+-]?)(\d\d?:\d\d)(:00)?", text):
        text = (clock[1] or "+") + clock[2]
    return parse_zone(text, f"{row}: the zone")


def _position(row: Row, cells: dict[str, str]) -> tuple[float, float] | None:
    pair = [cells["latitude"], cells["longitude"]]
    if not any(pair) and (both := cells["position"]):
        ways = r"\s*[;/]\s*", r",\s+", r"(?<=[NS])\s+(?=\d)", r"\s+", ","
        pair = next((parts for way in ways if len(parts := re.split(way, both[:100])) == 2), [both, ""])
    if not any(pair):
        return None
    latitude, longitude = _degrees(pair[0], "NS", 90), _degrees(pair[1], "EW", 180)
    if latitude is None or longitude is None:
        raise StationError(f'{row}: "{pair[0]}", "{pair[1]}" is no position. Give degrees, as in 37.01 and -6.44.')
    return latitude, longitude


def _degrees(text: str, sides: str, most: int) -> float | None:
    plain = " ".join(text[:100].upper().split()).replace(",", ".").replace("\N{MINUS SIGN}", "-")
    if not (angle := ANGLE.fullmatch(plain)) or not set(angle["sign"] + angle["side"]) <= {*sides, "+", "-"}:
        return None
    size = sum(float(angle[part] or 0) / 60**index for index, part in enumerate(("degrees", "minutes", "seconds")))
    is_negative = {"-", sides[1]} & {angle["sign"], angle["side"]}
    return round(-size if is_negative else size, 7) if size <= most else None


def _parts(text: str) -> tuple[str, ...]:
    match = DAY.fullmatch(MONTH_FIRST.sub(r"\2 \1", " ".join(text[:100].lower().split())))
    return match.groups("") if match else ()


def _is_day_first(texts: Sequence[str]) -> bool | None:
    """One date such as 25/04/2027 shows how all are written. None if nothing does."""
    numbers = [parts[:2] for parts in map(_parts, texts) if parts and len(parts[0]) <= 2 and parts[1].isdigit()]
    shown = {int(one) > 12 for one, other in numbers if max(int(one), int(other)) > 12}
    return shown.pop() if len(shown) == 1 else None


def _day(row: Row, text: str, day_first: bool | None) -> datetime:
    with suppress(ValueError):
        if re.fullmatch(r"[3-6]\d{4}", text):  # a spreadsheet's count of days
            return datetime(1899, 12, 30) + timedelta(int(text))
        if re.fullmatch(r"\d{8}", text):
            return datetime.combine(date.fromisoformat(text), time.min)
        day, month, year, clock, half = _parts(text)
        if len(day) == 4:
            day, year = year, day
        elif month.isdigit() and int(day) != int(month):
            if day_first is None:
                raise StationError(f'{row}: "{text}" does not show which is the day. Write dates as 2027-04-02.')
            day, month = (day, month) if day_first else (month, day)
        hour, minute, second = map(int, f"{clock or '0:0'}:0".split(":")[:3])
        hour = hour % 12 + 12 * (half == "pm") if half else hour
        number = int(month) if month.isdigit() else MONTHS.index(month[:3]) + 1
        return datetime(int(year) + 2000 * (len(year) <= 2), number, int(day), hour, minute, second)
    raise StationError(f'{row}: "{text}" is no date. Write it as 2027-04-02.')
