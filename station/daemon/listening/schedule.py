"""Listening hours, by the clock or by the sun."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache
from typing import NamedTuple

# "sunset to 23:00" is empty on an evening when the sun sets later. It must not run on to the next day's 23:00.
MAX_OVERTAKEN = timedelta(hours=4)
MIN_DUTY_SECONDS = 10
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

_CLOCK = re.compile(r"(\d{1,2})[:.h](\d\d)(?::00)?")
_SUN = re.compile(r"(sunset|sunrise)(?:([+-])(?:(\d{1,2}):([0-5]\d)|(?=\d)(?:(\d{1,2})h)?(?:(\d{1,3})m(?:in)?)?))?")
_LENGTH = r"(\d{1,5}(?:\.\d+)?)(?:(s)(?:ec(?:ond)?s?)?|(m)(?:in(?:ute)?s?)?|(h)(?:ours?)?)?"
_DUTY = re.compile(rf"{_LENGTH}(?:inevery|in|/|every){_LENGTH}")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600}


class DutyCycle(NamedTuple):
    listening: timedelta
    period: timedelta


class Edge(NamedTuple):
    event: str  # "sunset", "sunrise" or "midnight"
    offset: timedelta


class Hours(NamedTuple):
    start: Edge
    end: Edge


def parse_hours(text: str) -> Hours:
    """Read "21:00 to 03:00", "sunset-0:30 to sunrise+1h" and the like."""
    plain = re.sub(r"\s", "", text.lower()).replace("\N{EN DASH}", "-").replace("\N{MINUS SIGN}", "-")
    for cut in re.finditer("to" if "to" in plain else "-", plain):
        start, end = _parse_edge(plain[: cut.start()]), _parse_edge(plain[cut.end() :])
        if start and end:
            return Hours(start, end)
    raise ValueError(f'"{text}" is not like "21:00 to 03:00" or "sunset-0:30 to sunrise+1:00"')


def _parse_edge(text: str) -> Edge | None:
    if match := _CLOCK.fullmatch(text):
        offset = timedelta(hours=int(match[1]), minutes=int(match[2]))
        return Edge("midnight", offset) if int(match[2]) < 60 and offset <= timedelta(days=1) else None
    if match := _SUN.fullmatch(text):
        offset = timedelta(hours=int(match[3] or match[5] or 0), minutes=int(match[4] or match[6] or 0))
        return Edge(match[1], -offset if match[2] == "-" else offset) if offset <= timedelta(hours=12) else None
    return None


def parse_duty_cycle(text: str) -> DutyCycle:
    """Read "1 in 10", which is in minutes, "30 s in 5 min" and the like."""
    if not (match := _DUTY.fullmatch(re.sub(r"\s", "", text.lower()))):
        raise ValueError(f'"{text}" is not like "1 in 10", for one minute in ten, or "30 s in 5 min"')
    units = ["".join(match.groups("")[first : first + 3]) for first in (1, 5)]
    if any(units) and not all(units) and "".join(units) != "m":
        raise ValueError(f'"{text}" needs a unit on both numbers, as in "30 s in 5 min"')
    listening, period = (float(match[n]) * _UNIT_SECONDS[unit or "m"] for n, unit in zip((1, 5), units, strict=True))
    if not MIN_DUTY_SECONDS <= listening <= period <= 86_400:
        raise ValueError(f'"{text}" must listen for at least {MIN_DUTY_SECONDS} s, within a period of at most a day')
    return DutyCycle(timedelta(seconds=listening), timedelta(seconds=period))


def solar_zone(longitude: float) -> tzinfo:
    """Mean solar time, in which a day's sunrise and sunset fall on one date."""
    return timezone(timedelta(minutes=round(4 * longitude)))


@dataclass(frozen=True)
class Schedule:
    """Without hours, the station always listens. A duty cycle starts with each span of hours."""

    hours: tuple[Hours, ...] = ()
    latitude: float = 0.0
    longitude: float = 0.0
    zone: tzinfo = UTC
    duty_cycle: DutyCycle | None = None

    @property
    def is_unbroken(self) -> bool:
        return not self.hours and not self.duty_cycle

    def listens(self, now: datetime, clock_set: bool = True) -> bool:
        """A clock that is not set cannot tell the hours, but it can count out a duty cycle."""
        starts = [_EPOCH]
        if self.hours and clock_set:
            starts = [start for start, end in _spans(self, now.astimezone(UTC).date()) if start <= now < end]
        if starts and (duty := self.duty_cycle):
            return (now - min(starts)) % duty.period < duty.listening
        return bool(starts)

    def moment(self, edge: Edge, day: date) -> datetime | None:
        """In UTC, or None if the sun does not cross the horizon that day."""
        if edge.event == "midnight":
            return (datetime.combine(day, time(), self.zone) + edge.offset).astimezone(UTC)
        from astral import Observer, sun

        try:
            event = getattr(sun, edge.event)(Observer(self.latitude, self.longitude), day, solar_zone(self.longitude))
        except ValueError:
            return None
        return event.astimezone(UTC) + edge.offset


@lru_cache(maxsize=2)
def _spans(schedule: Schedule, today: date) -> list[tuple[datetime, datetime]]:
    """Every span of listening that can touch the UTC date `today`."""
    spans = []
    for day in (today + timedelta(days=days) for days in range(-3, 3)):
        for start_edge, end_edge in schedule.hours:
            start = schedule.moment(start_edge, day)
            ends = [schedule.moment(end_edge, day + timedelta(days=days)) for days in range(-1, 3)]
            if start is None or ends[1] is None:
                # Frogs call under the midnight sun too, so a polar day is listened to from noon to noon and beyond.
                midnight = datetime.combine(day, time(), solar_zone(schedule.longitude))
                spans.append((midnight - timedelta(hours=12), midnight + timedelta(hours=36)))
                continue
            events = {start_edge.event, end_edge.event}
            if events == {"sunset", "sunrise"}:
                overtaken = start_edge.offset - end_edge.offset
            else:
                overtaken = MAX_OVERTAKEN if len(events) == 2 else timedelta()
            if later := [end for end in ends if end and end > start - overtaken]:
                spans.append((start, later[0]))
    return spans
