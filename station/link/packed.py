"""A live clip or summary as bit fields: six labels fit in the 51 bytes of the slowest LoRaWAN frame.

Names are not sent. A checksum stands for the model and its labels, which a `deployment` record gives.
"""

import zlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from station.protocol.fields import Fields, format_time


class Layout(NamedTuple):
    model: str
    labels: tuple[str, ...]


class UnknownLayout(Exception):
    """The deployment record that names this message's labels has not arrived."""


class _Bits(NamedTuple):
    """Holds round((value - least) * scale). All ones means that there is no value."""

    width: int
    scale: int = 1
    least: int = 0


# The first bit of a packed message is 0, and that of a CBOR map is 1.
_KINDS = ("clip", "summary")
_IDENTITY = {"kind": _Bits(2), "clock_set": _Bits(2), "journal": _Bits(32), "seq": _Bits(32), "boot": _Bits(32)}
_CONDITIONS = {"noise_db": _Bits(11, 10, -200), "temperature_c": _Bits(11, 10, -100), "layout": _Bits(32)}
_HEAD = {
    "clip": {"time": _Bits(42, 1000), "mono": _Bits(37, 1000), "seconds": _Bits(10, 100)},
    "summary": {"time": _Bits(32), "mono": _Bits(27), "seconds": _Bits(15), "listened": _Bits(15), "clips": _Bits(12)},
}
_EACH_LABEL = {
    "clip": {"labels": _Bits(2), "scores": _Bits(7, 100), "votes": _Bits(10), "calls": _Bits(8)},
    "summary": {"positive": _Bits(12), "calls": _Bits(13)},
}
_HAS_EVERY_LABEL = {"clip": "scores", "summary": "positive"}


def make_layout(model: str, labels: Iterable[str]) -> tuple[int, Layout]:
    layout = Layout(model, tuple(sorted(labels)))
    return zlib.crc32("\n".join([model, *layout.labels]).encode()) % (2**32 - 1), layout


def pack(record: Fields) -> bytes:
    """Raises ValueError, KeyError or TypeError for a record that the fields cannot hold."""
    kind = record["type"]
    key, layout = make_layout(record["model"], record[_HAS_EVERY_LABEL[kind]])
    values: Fields = record | {
        "kind": _KINDS.index(kind),
        "journal": _from_hex(record["journal"]),
        "boot": _from_hex(record["boot"]),
        "time": datetime.fromisoformat(record["time"]).timestamp(),
        "layout": key,
    }
    if kind == "clip":
        values |= {"seconds": record["end"] - record["start"], "labels": dict.fromkeys(record["labels"], 1)}
    fields = [(values.get(name), bits) for name, bits in (_IDENTITY | _CONDITIONS | _HEAD[kind]).items()]
    fields += [
        (values[name].get(label, 0), bits) for label in layout.labels for name, bits in _EACH_LABEL[kind].items()
    ]
    number = length = 0
    for value, (width, scale, least) in fields:
        code = absent = 2**width - 1
        if value is not None and not 0 <= (code := round((value - least) * scale)) < absent:
            raise ValueError(f"{value} does not fit in {width} bits")
        number, length = number << width | code, length + width
    return (number << -length % 8).to_bytes((length + 7) // 8)


def unpack(payload: bytes, layouts: Mapping[int, Layout]) -> Fields:
    """Raises ValueError or KeyError for bytes that `pack` did not make."""
    number, left = int.from_bytes(payload), 8 * len(payload)

    def take(fields: Mapping[str, _Bits]) -> Fields:
        nonlocal left
        values: Fields = {}
        for name, (width, scale, least) in fields.items():
            left -= width
            if left < 0:
                raise ValueError("the packed record is cut short")
            absent = 2**width - 1
            if (code := number >> left & absent) != absent:
                values[name] = (code + least * scale) / scale if scale > 1 else code + least
        return values

    head = take(_IDENTITY | _CONDITIONS)
    kind = _KINDS[head.pop("kind")]
    head |= take(_HEAD[kind])
    if (layout := layouts.get(head.pop("layout"))) is None:
        raise UnknownLayout
    rows = {label: take(_EACH_LABEL[kind]) for label in layout.labels}
    if left >= 8:
        raise ValueError("the packed record is longer than its labels need")
    record = {"type": kind, "model": layout.model} | head
    record |= {
        "journal": f"{head['journal']:08x}",
        "boot": f"{head['boot']:08x}",
        "clock_set": bool(head.get("clock_set")),
        "time": format_time(datetime.fromtimestamp(head["time"], UTC)),
    }
    for name in _EACH_LABEL[kind]:
        record[name] = {label: row[name] for label, row in rows.items() if row[name] or name == _HAS_EVERY_LABEL[kind]}
    if kind == "clip":
        record |= {"start": 0.0, "end": record.pop("seconds"), "labels": list(record["labels"])}
    return record


def _from_hex(text: str) -> int:
    number = int(text, 16)
    if f"{number:08x}" != text:
        raise ValueError(f"{text} is not eight hexadecimal digits")
    return number
