"""Made-up records with the fields and sizes of real ones."""

from datetime import UTC, datetime, timedelta

from station.protocol.fields import format_time
from station.protocol.records import Call, Clip, as_fields, as_record

LABELS = (
    "Alytes obstetricans",
    "Bufo bufo",
    "Epidalea calamita",
    "Hyla arborea",
    "Pelophylax perezi",
    "Rana temporaria",
)
DUSK = datetime(2027, 4, 2, 19, tzinfo=UTC)
MODEL = "3fa85f6457b1"
BOOT = "0b00710d"


def _live(start):
    return {"model": MODEL, "boot": BOOT, "mono": round(100.0 + start, 3), "clock_set": True}


def _record(found):
    return as_fields(as_record(found, time=format_time(DUSK + timedelta(seconds=found.start)), **_live(found.start)))


def call(start, **fields):
    found = Call(LABELS[0], float(start), round(start + 0.13, 3), 0.97, 1310, 18.5)
    return _record(found) | fields


def clip(start, calls=5, **fields):
    heard = LABELS[:1] if calls else ()
    scores = dict.fromkeys(LABELS, 0.01) | dict.fromkeys(heard, 0.98)
    votes, counts = dict.fromkeys(heard, 13 * calls), dict.fromkeys(heard, calls)
    found = Clip(float(start), start + 10.0, heard, scores, votes, counts, -61.0)
    return _record(found) | {"temperature_c": 11.5} | fields


def deployment():
    place = {"latitude": 37.0, "longitude": -6.4, "timezone": "Europe/Madrid"}
    return {"type": "deployment", "time": call(0)["time"], **_live(0), **place, "labels": list(LABELS)}
