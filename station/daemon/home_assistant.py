"""The station as a device in Home Assistant, through MQTT discovery."""

import hashlib
import json
import math
import re
import time
from collections.abc import Iterable

from station.daemon.config import Config
from station.link.sender import Link
from station.protocol.fields import Fields
from station.protocol.labels import species_of
from station.protocol.records import ClipRecord
from station.protocol.topics import topic

CALLING_SECONDS = 60
MAX_STATE_LENGTH = 255  # Home Assistant's

_MEASUREMENT = {"platform": "sensor", "state_class": "measurement"}
_DIAGNOSTIC = {"entity_category": "diagnostic"}
# Each shows the field of the state message that has its name.
_SENSORS: dict[str, Fields] = {
    "species": {"platform": "sensor", "name": "Last species", "icon": "mdi:waveform"},
    "time": {"platform": "sensor", "name": "Last heard", "device_class": "timestamp"},
    "microphone": {"platform": "sensor", "name": "Microphone", **_DIAGNOSTIC},
    "problems": {"platform": "sensor", "name": "Problems", **_DIAGNOSTIC},
    "noise_db": {"name": "Background level", "unit_of_measurement": "dB", **_MEASUREMENT, **_DIAGNOSTIC},
    "disk_free_mb": {"name": "Free space", "device_class": "data_size", "unit_of_measurement": "MB", **_MEASUREMENT},
    "temperature_c": {"name": "Air", "device_class": "temperature", "unit_of_measurement": "°C", **_MEASUREMENT},
    "battery_v": {"name": "Battery", "device_class": "voltage", "unit_of_measurement": "V", **_MEASUREMENT},
}
_FROM_HEALTH = ("microphone", "noise_db", "disk_free_mb", "temperature_c", "battery_v")


def _key(species: str) -> str:
    """Safe in a template and an id, whatever the species is called."""
    return f"calling_{hashlib.sha256(species.encode()).hexdigest()[:8]}"


class HomeAssistant:
    """The detector's thread calls `announce` and `hear`."""

    def __init__(self, station: str, prefix: str, link: Link) -> None:
        self._station, self._link, self._metered = station, link, False
        self._discovery_topic = f"{prefix}/device/anuran/{re.sub(r'[^A-Za-z0-9_-]', '_', station)}/config"
        self._components: dict[str, Fields] = {}
        self._heard: dict[str, float] = {}
        self._last: Fields = {"species": None, "time": None}
        self._published: tuple[object, float] = None, -math.inf

    def announce(self, config: Config, labels: Iterable[str]) -> None:
        name, self._metered = config.site.name or self._station, config.link.send != "all"
        self._heard = {species: self._heard.get(species, -math.inf) for species in map(species_of, labels)}
        flags = {_key(species): {"name": f"{species} calling", "device_class": "sound"} for species in self._heard}
        flags["needs_visit"] = {"name": "Needs a visit", "device_class": "problem", **_DIAGNOSTIC}
        entities = _SENSORS | {key: {"platform": "binary_sensor", **flag} for key, flag in flags.items()}
        # A component that is given with nothing but its platform is removed.
        removed = {key: {"platform": component["platform"]} for key, component in self._components.items()}
        self._components = {
            key: entity
            | {"unique_id": f"anuran_{self._station}_{key}", "value_template": f"{{{{ value_json.{key} }}}}"}
            for key, entity in entities.items()
        }
        # Nothing expires: a metered station is quiet for an hour at a time, and its last will tells of its death.
        discovery = {
            "device": {"identifiers": [f"anuran_{self._station}"], "name": name, "model": "Frog station"},
            "origin": {"name": "anuran-station"},
            "state_topic": topic(self._station, "state"),
            "availability": [{"topic": topic(self._station, "status"), "value_template": "{{ value_json.status }}"}],
            "components": removed | self._components,
        }
        self._publish(self._discovery_topic, discovery)

    def hear(self, clip: ClipRecord) -> None:
        if clip.labels:
            self._heard = self._heard | dict.fromkeys(map(species_of, clip.labels), time.monotonic())
            best = max(clip.labels, key=clip.scores.__getitem__)
            self._last = {"species": species_of(best), "time": clip.time if clip.clock_set else None}

    def report(self, health: Fields) -> None:
        """Publish the state if a flag or a problem has changed, and otherwise as often as health."""
        if health["microphone"] == "starting" and not health["problems"]:
            return
        interval = self._link.figures()["interval_s"]
        now, hold = time.monotonic(), max(CALLING_SECONDS, interval if self._metered else 0)
        flags = {_key(species): now - heard < hold for species, heard in self._heard.items()}
        flags["needs_visit"] = bool(health["problems"])
        news = {key: "ON" if flag else "OFF" for key, flag in flags.items()}
        news["problems"] = " ".join(health["problems"])[:MAX_STATE_LENGTH] or "none"
        if not self._metered:
            news["microphone"] = health["microphone"]
        if news != self._published[0] or now - self._published[1] >= interval - 1:
            self._published = news, now
            state = news | self._last | {name: health[name] for name in _FROM_HEALTH}
            self._publish(topic(self._station, "state"), state)

    def _publish(self, name: str, message: Fields) -> None:
        self._link.publish(name, json.dumps(message, separators=(",", ":")).encode(), retain=True)
