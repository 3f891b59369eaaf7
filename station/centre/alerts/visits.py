"""Alerts on stations that need a visit, and on a centre that cannot hear them."""

from typing import Any

from station.centre.alerts.outbox import Alert
from station.centre.database.queries import Station
from station.centre.ingest.stations import OUT_OF_TOUCH_SECONDS

# A station that has just booted has no clock yet, and a broker that restarts is soon back.
SETTLE_SECONDS = 120
WELL_SECONDS = 600
# How long after an outage stations get to come back, and how often the centre notes that it is hearing.
RETURN_SECONDS = 900
# A metered station is heard once an hour, so stations that lost their broker together fell silent within that.
TOGETHER_SECONDS = 3900

OUT_OF_TOUCH = "out of touch"
_OUTAGE = "outage"

Told = dict[str, Any]
"""What has been said, by subject. Whatever changes it also returns the alerts that say so."""


class VisitWatcher:
    def __init__(self, pages_url: str) -> None:
        self._url = pages_url
        self._differs_since: dict[tuple[str, str], float] = {}

    def check(self, stations: list[Station], trouble: str | None, told: Told, now: float) -> list[Alert]:
        before = told.get("needs", {})
        needs = {(station, need) for station, theirs in before.items() for need in theirs}
        known = needs | ({("", _OUTAGE)} if told.get(_OUTAGE) else set())
        # While the centre is deaf, what it holds of the stations is stale.
        present = needs | {("", _OUTAGE)} if trouble else self._needs(stations, needs, told, now)
        self._differs_since = {key: self._differs_since.get(key, now) for key in present ^ known}
        # When one change is due, the others of its kind go with it, so that a common cause is one alert.
        new = self._due(present - known, SETTLE_SECONDS, now)
        gone = self._due(known - present, WELL_SECONDS, now)
        after = (known | new) - gone
        told[_OUTAGE] = ("", _OUTAGE) in after
        told["needs"] = {}
        for station, need in sorted(after - {("", _OUTAGE)}):
            told["needs"].setdefault(station, []).append(need)

        alerts = []
        if ("", _OUTAGE) in new:
            lines = [str(trouble), "Stations keep their records meanwhile."]
            alerts.append(Alert.of("The centre cannot hear its stations", lines, self._url))
        if ("", _OUTAGE) in gone:
            alerts.append(Alert.of("The centre hears its stations again", [], self._url))
        names = {station for station, _ in new}
        if ill := [station for station in stations if station.station in names]:
            alerts.append(self._need_visits(ill, told["needs"], _all_fell_silent(stations, now)))
        if well := sorted(before.keys() - told["needs"].keys()):
            title = f"{well[0]} is well again" if len(well) == 1 else f"{len(well)} stations are well again"
            lines = [f"{name}: no longer {', '.join(before[name])}." for name in well]
            alerts.append(Alert.of(title, lines, self._link(well)))
        return alerts

    def _needs(self, stations: list[Station], told_of: set[tuple[str, str]], told: Told, now: float) -> set:
        needs = {(station.station, need) for station in stations for need in station.needs}
        needs |= {(station.station, OUT_OF_TOUCH) for station in _all_fell_silent(stations, now)}
        # Time in which the centre was deaf or stopped does not count against a station.
        hearing = told.setdefault("hearing", {"last": now, "excused_until": now + RETURN_SECONDS})
        if (gap := now - hearing["last"]) > 2 * RETURN_SECONDS:
            hearing["excused_until"] = now + min(gap, OUT_OF_TOUCH_SECONDS)
        if gap > RETURN_SECONDS:
            hearing["last"] = now
        if now < hearing["excused_until"]:
            return {(name, need) for name, need in needs if need != OUT_OF_TOUCH or (name, need) in told_of}
        return needs

    def _due(self, changes: set[tuple[str, str]], seconds: float, now: float) -> set[tuple[str, str]]:
        due = {key for key in changes if now - self._differs_since[key] >= seconds}
        kinds = {need for _, need in due}
        return {key for key in changes if key[1] in kinds}

    def _need_visits(self, ill: list[Station], needs: dict[str, list[str]], silent: list[Station]) -> Alert:
        lines = [describe_needs(station, needs[station.station]) for station in ill]
        title = f"{ill[0].station} needs a visit" if len(ill) == 1 else f"{len(ill)} stations need a visit"
        if silent and len(ill) > 1:
            title = "No station has been heard for a day"
            lines.insert(0, "They fell silent together, so check first that the broker can be reached from outside.")
        return Alert.of(title, lines, self._link([station.station for station in ill]))

    def _link(self, names: list[str]) -> str:
        return f"{self._url}stations/{names[0]}" if len(names) == 1 else f"{self._url}stations"


def describe_needs(station: Station, needs: list[str]) -> str:
    is_away = OUT_OF_TOUCH in needs and station.last_heard
    heard = [f"Last heard {station.last_heard:%Y-%m-%d %H:%M} UTC."] if is_away else []
    return " ".join([f"{station.station}: {', '.join(needs)}.", *heard, *station.problems])


def _all_fell_silent(stations: list[Station], now: float) -> list[Station]:
    """The last stations to be heard, if there are several and the first of them is out of touch."""
    heard = [(one.last_heard.timestamp(), one) for one in stations if one.last_heard and one.health]
    last = max((when for when, _ in heard), default=now)
    together = [station for when, station in heard if last - when < TOGETHER_SECONDS]
    return together if len(together) > 1 and any(OUT_OF_TOUCH in station.needs for station in together) else []
