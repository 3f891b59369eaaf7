"""The station's settings: a TOML file, then ANURAN_* environment variables, then options."""

import difflib
import os
import re
import tomllib
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, tzinfo
from pathlib import Path
from typing import Annotated, Any, Self
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo, available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator

from station.audio.inputs.microphone import Microphone, stable_name
from station.audio.inputs.ring import AudioInput
from station.daemon.clock import TIMESYNCD_MARK
from station.daemon.listening.schedule import DutyCycle, Hours, Schedule, parse_duty_cycle, parse_hours
from station.errors import StationError
from station.link.settings import LinkSettings, UserPath
from station.protocol.health import MIN_FREE_MB
from station.protocol.nights import zone_of

Setting = tuple[str, str, Any, str]  # table, key, value, and where it was given


def _as_list(value: Any) -> Any:
    return [part.strip() for part in value.split(",") if part.strip()] if isinstance(value, str) else value


def _as_hours(value: Any) -> Any:
    items = _as_list(value)
    return [_as_span(item) for item in items] if isinstance(items, list) else items


def _as_span(value: Any) -> Hours:
    return value if isinstance(value, Hours) else parse_hours(str(value))


def _as_duty_cycle(value: Any) -> DutyCycle:
    return value if isinstance(value, DutyCycle) else parse_duty_cycle(str(value))


def _as_thresholds(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    pairs = [item.rpartition("=") for item in _as_list(value)]
    if not all(name for name, _, _ in pairs):
        raise ValueError('give each species its score, as in {"Bufo bufo" = 0.9}')
    return {name.strip(): score for name, _, score in pairs}


def _as_plain_text(text: str) -> str:
    """Names that look the same are the same, whichever spaces and accents an editor has put in."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _is_stream(device: str | None) -> bool:
    return "://" in (device or "")


def _check_stream(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        # With a raw / ? or # in its password, a part of that would be taken for the host, and so be logged.
        whole = "@" in parts.netloc or "@" not in url
        if parts.scheme in ("rtsp", "rtsps", "http", "https") and parts.hostname and parts.port != 0 and whole:
            return parts.scheme + url[len(parts.scheme) :]
    raise ValueError(
        "give a stream as rtsp://HOST/PATH or http://HOST/PATH, with USER:PASSWORD@ before HOST if it needs them. "
        "In a password, write %2F for /, %3F for ?, %23 for # and %40 for @"
    )


def _check_device(name: str) -> str:
    if _is_stream(name):
        return _check_stream(name)
    if name and (name.isdigit() or not stable_name(name)):
        raise ValueError("a card's number can change at any boot. Give a part of its name, from `station doctor`")
    return name


def _check_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        known = {zone.casefold(): zone for zone in available_timezones()}
        if spelled := known.get(name.casefold().replace(" ", "_")):
            return spelled
        raise ValueError(f'"{name}" is not the name of a time zone, as "Europe/Madrid" is') from None


class Table(BaseModel):
    model_config = ConfigDict(
        extra="forbid", allow_inf_nan=False, str_strip_whitespace=True, coerce_numbers_to_str=True, defer_build=True
    )


class Audio(Table):
    device: Annotated[str, AfterValidator(_check_device)] | None = Field(default=None, repr=False)
    block_ms: int = Field(default=10, ge=10, le=1000)
    rate: int | None = Field(default=None, ge=8000, le=384_000)
    channel: int | None = Field(default=None, ge=1, le=64)

    def open(self, block_ms: int | None = None) -> AudioInput:
        """The microphone or the stream, not yet started."""
        if self.device and _is_stream(self.device):
            from station.audio.inputs.stream import Stream

            return Stream(self.device, block_ms or self.block_ms, self.channel)
        return Microphone(self.device, block_ms or self.block_ms, self.rate, self.channel)


class Site(Table):
    name: Annotated[str, Field(max_length=200, pattern=r"^[^\x00]+$"), AfterValidator(_as_plain_text)] | None = None
    latitude: float | None = Field(default=None, ge=-90, le=90)
    longitude: float | None = Field(default=None, ge=-180, le=180)
    timezone: Annotated[str, AfterValidator(_check_zone)] | None = None
    species: Annotated[list[str], BeforeValidator(_as_list)] = []
    hours: Annotated[list[Hours], BeforeValidator(_as_hours)] = []
    duty_cycle: Annotated[DutyCycle, BeforeValidator(_as_duty_cycle)] | None = None

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        events = {edge.event for hours in self.hours for edge in hours}
        if (self.latitude is None) != (self.longitude is None):
            raise ValueError("give both latitude and longitude")
        if events - {"midnight"} and self.latitude is None:
            raise ValueError("hours by sunset or sunrise need latitude and longitude")
        if "midnight" in events and not self.timezone:
            raise ValueError('hours by the clock need a timezone, such as "Europe/Madrid" or "UTC"')
        return self

    @property
    def zone(self) -> tzinfo:
        return zone_of(self.timezone, self.longitude)

    @property
    def schedule(self) -> Schedule:
        return Schedule(tuple(self.hours), self.latitude or 0, self.longitude or 0, self.zone, self.duty_cycle)


class Detect(Table):
    model_dir: UserPath | None = None
    thresholds: Annotated[dict[str, Annotated[float, Field(gt=0, lt=1)]], BeforeValidator(_as_thresholds)] = {}


class Sensors(Table):
    temperature_file: UserPath | None = None
    battery_file: UserPath | None = None
    battery_low_v: float | None = Field(default=None, gt=0)


class Saved(Table):
    per_night: int = Field(default=3, ge=0, le=100)
    quota_mb: float = Field(default=1000, ge=0)
    keep_free_mb: float = Field(default=MIN_FREE_MB, ge=100)


class ClockTable(Table):
    trusted: bool = False
    mark_file: UserPath = TIMESYNCD_MARK


class Fleet(Table):
    public_key: str | None = None


class HomeAssistantTable(Table):
    discovery: bool = False
    prefix: str = Field(default="homeassistant", pattern=r"^[\w-]+(/[\w-]+)*$", max_length=100)


class Config(Table):
    audio: Audio = Field(default_factory=Audio)
    site: Site = Field(default_factory=Site)
    detect: Detect = Field(default_factory=Detect)
    sensors: Sensors = Field(default_factory=Sensors)
    saved: Saved = Field(default_factory=Saved)
    clock: ClockTable = Field(default_factory=ClockTable)
    link: LinkSettings = Field(default_factory=LinkSettings)
    fleet: Fleet = Field(default_factory=Fleet)
    home_assistant: HomeAssistantTable = Field(default_factory=HomeAssistantTable)

    def updated(self, changes: Mapping[str, Mapping[str, Any]]) -> "Config":
        """A checked copy. `changes` maps tables to keys to values, where None unsets. Raises StationError."""
        own = [(name, key, getattr(table, key)) for name, table in self for key in table.model_fields_set]
        new = [(name, key, value) for name, table in changes.items() for key, value in table.items()]
        return _checked(
            (name, key, "" if value is None else value, f"[{name}] {key}") for name, key, value in own + new
        )

    @property
    def state_dir(self) -> Path | None:
        """None for a run that only prints: it leaves nothing on disk."""
        return self.link.state_dir if self.link.broker or "state_dir" in self.link.model_fields_set else None


KEYS: dict[str, list[str]] = {
    table: list(field.annotation.model_fields) for table, field in Config.model_fields.items() if field.annotation
}


def load_config(
    path: Path | None, options: Mapping[str, Mapping[str, Any]] | None = None, environment: bool = True
) -> Config:
    """`options` maps tables to keys to values, where None means not given."""
    # systemd names the folder that it has made for the unit.
    unit_folder = environment and os.environ.get("STATE_DIRECTORY")
    given = [
        *([("link", "state_dir", unit_folder, "STATE_DIRECTORY")] if unit_folder else ()),
        *(_from_file(path) if path else ()),
        *(_from_environment() if environment else ()),
        *(
            (table, key, value, f"--{key.replace('_', '-')}")
            for table, values in (options or {}).items()
            for key, value in values.items()
            if value is not None
        ),
    ]
    return _checked(given, path)


def _checked(given: Iterable[Setting], path: Path | None = None) -> Config:
    tables: dict[str, dict[str, Any]] = {table: {} for table in KEYS}
    origins: dict[tuple[str, str], str] = {}
    for table, key, value, origin in given:
        if key not in KEYS.get(table, ()):
            raise StationError(f"{origin} is not a setting. {_suggestion(table, key)}")
        tables[table][key], origins[table, key] = value, origin
        if value == "":  # the way to unset, from the environment, what the file sets
            del tables[table][key]
    try:
        return Config.model_validate(tables)
    except ValidationError as error:
        # The value is never repeated: it may be a password.
        fault = error.errors(include_input=False)[0]
        table = str(fault["loc"][0])
        named = origins.get((table, str(fault["loc"][1]))) if len(fault["loc"]) > 1 else None
        place = named or (f"{path}: [{table}]" if path else f"[{table}]")
        raise StationError(f"{place}: {fault['msg'].removeprefix('Value error, ')}.") from None


def _from_file(path: Path) -> Iterator[Setting]:
    try:
        text = path.read_text("utf-8-sig")
        document = tomllib.loads(text, parse_float=str)
    except OSError as error:
        raise StationError(f"{path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise StationError(f"{path} is not UTF-8 text. Save it again with that encoding.") from None
    except tomllib.TOMLDecodeError as error:
        raise StationError(
            f'{path} is not TOML: {error}. Use plain spaces, "straight quotes", and numbers with a point, as in 37.5.'
        ) from None
    for table, values in document.items():
        if not isinstance(values, dict):
            yield "", table, values, f"{path}: {table}"
        elif table not in KEYS:
            raise StationError(f"{path}: [{table}] is not a table of settings. Tables: {', '.join(KEYS)}.")
        else:
            for key, value in values.items():
                if key.endswith(("_file", "_dir")) and value and isinstance(value, str) and value[0] != "~":
                    value = path.absolute().parent / value
                yield table, key, _as_typed(value, key, text), f"{path}: [{table}] {key}"


def _as_typed(value: Any, key: str, text: str) -> Any:
    """A bare value's own text, for its setting to read: as a name, 1_0 is not 10, and as a number, true is not 1."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, int):
        for typed in re.findall(rf"(?m)^[^#\n]*\b{re.escape(key)}[\"']?\s*=\s*([-+]?\d\w*)", text):
            with suppress(ValueError):
                if int(typed, 0) == value:
                    return typed
    return value


def _from_environment() -> Iterator[Setting]:
    every_key = {key for keys in KEYS.values() for key in keys}
    for name, value in os.environ.items():
        if match := re.fullmatch(r"anuran_(home_assistant|[a-z]+)_*(.*)", name.lower()):
            table, key = match.groups()
            if table in KEYS:
                yield table, key, value, name
            elif (bare := name.lower().removeprefix("anuran_")) in every_key:
                yield "", bare, value, name


def _suggestion(table: str, key: str) -> str:
    homes = {name: home for home, names in KEYS.items() for name in names}
    if close := difflib.get_close_matches(key.lower(), homes, 1):
        home, name = homes[close[0]], close[0]
        return f"Did you mean {name} under [{home}] (ANURAN_{home.upper()}_{name.upper()})?"
    return f"[{table}] has: {', '.join(KEYS[table])}." if table else f"Settings go under a table: {', '.join(KEYS)}."
