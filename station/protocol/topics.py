"""Topic names: anuran/v1/STATION/KIND."""

import re

ROOT = "anuran/v1"
EVERYTHING = f"{ROOT}/+/+"
COMPACT = "c"  # One letter, since a metered link pays for the topic with every message.
EXCERPT = "excerpt"
CENTRE_PROBE = f"{ROOT}/centre-probe/stored"  # The centre may write and read it, and so proves its own path.
NOT_RECORDS = frozenset(
    {"status", "health", "stored", "check", EXCERPT, "sound-check", "levels", "state", "update", "update-report"}
)

_LEVEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def is_level(name: str) -> bool:
    return bool(_LEVEL.fullmatch(name))


def check_station_id(station: str) -> str:
    """Return the id if it is safe as one topic level and as part of a file name."""
    if not is_level(station):
        raise ValueError(
            f"{station[:80]!r} cannot be a station id. Use up to 64 of A-Z, a-z, 0-9, '_', '.' and '-', "
            "starting with a letter or digit"
        )
    return station


def topic(station: str, kind: str) -> str:
    return f"{ROOT}/{check_station_id(station)}/{kind}"


def parse(name: str) -> tuple[str, str]:
    """The station and the kind of message that a topic names."""
    levels = name.rsplit("/", 2)
    if len(levels) != 3 or levels[0] != ROOT or not is_level(levels[2]):
        raise ValueError(f"{name[:200]!r} is not of the form {ROOT}/STATION/KIND")
    return check_station_id(levels[1]), levels[2]
