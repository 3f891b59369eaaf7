"""A live clip or summary as bit fields: six labels fit in the 51 bytes of the slowest LoRaWAN frame.

Names are not sent. A checksum stands for the model and its labels, which a `deployment` record gives.
"""

import zlib
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from station.protocol.bands import BAND_FLOORS
from station.protocol.fields import Fields, format_time, timestamp


class Layout(NamedTuple):
    model: str
    labels: tuple[str, ...]


class UnknownLayout(Exception):
    """The deployment record that names this message's labels has not arrived."""


class _Field(NamedTuple):
    """Holds round((value - least) * scale). All ones means that there is no value."""

    width: int
    scale: int = 1
    least: int = 0


_KINDS = ("clip", "summary")
_IDENTITY = {"journal": _Field(32), "seq": _Field(32), "boot": _Field(32)}
_CONDITIONS = {"noise_db": _Field(11, 10, -200), "temperature_c": _Field(11, 10, -100), "layout": _Field(32)}
_HEAD = {
    "clip": {"time": _Field(42, 1000), "mono": _Field(37, 1000), "seconds": _Field(10, 100)},
    "summary": {
        "time": _Field(32),
        "mono": _Field(27),
        "seconds": _Field(15),
        "listened": _Field(15),
        "clips": _Field(12),
    },
}
_EACH_LABEL = {
    "clip": {"labels": _Field(2), "scores": _Field(7, 100), "votes": _Field(10), "calls": _Field(8)},
    "summary": {"positive": _Field(12), "calls": _Field(13)},
}
_HAS_EVERY_LABEL = {"clip": "scores", "summary": "positive"}
_STRONGEST = (0, 1, 3, 7, 15, 31, 63, 4095)  # Of how many of a label's clips a summary can tell the bands.
_SMALLEST_FRAME_BITS = 51 * 8


class _Writer:
    def __init__(self) -> None:
        self.number = self.length = 0

    def put(self, code: int, width: int) -> None:
        if not 0 <= code < 2**width:
            raise ValueError(f"{code} does not fit in {width} bits")
        self.number, self.length = self.number << width | code, self.length + width

    def put_fields(self, fields: Mapping[str, _Field], values: Fields) -> None:
        for name, (width, scale, least) in fields.items():
            absent = 2**width - 1
            code = absent if values.get(name) is None else round((values[name] - least) * scale)
            self.put(-1 if code == absent and values.get(name) is not None else code, width)

    def put_small(self, count: int) -> None:
        """Elias's gamma code of count + 1: 0 takes one bit, 1 and 2 take three, and so on."""
        self.put(count + 1, 2 * (count + 1).bit_length() - 1)


class _Reader:
    def __init__(self, payload: bytes) -> None:
        self._payload, self._at, self.left = payload, 0, 8 * len(payload)

    def take(self, width: int) -> int:
        if width > self.left:
            raise ValueError("the packed record is cut short")
        first, self._at, self.left = self._at // 8, self._at + width, self.left - width
        return int.from_bytes(self._payload[first : (self._at + 7) // 8]) >> -self._at % 8 & 2**width - 1

    def take_fields(self, fields: Mapping[str, _Field]) -> Fields:
        values: Fields = {}
        for name, (width, scale, least) in fields.items():
            if (code := self.take(width)) != 2**width - 1:
                values[name] = (code + least * scale) / scale if scale > 1 else code + least
        return values

    def take_small(self) -> int:
        for width in range(13):
            if self.take(1):
                return (1 << width | self.take(width)) - 1
        raise ValueError("a count in the packed record is too large")


def make_layout(model: str, labels: Iterable[str]) -> tuple[int, Layout]:
    layout = Layout(model, tuple(sorted(labels)))
    return zlib.crc32("\n".join([model, *layout.labels]).encode()) % (2**32 - 1), layout


def pack(record: Fields) -> bytes:
    """Raises ValueError, KeyError or TypeError for a record that the fields cannot hold."""
    kind = record["type"]
    key, layout = make_layout(record["model"], record[_HAS_EVERY_LABEL[kind]])
    values: Fields = record | {name: _from_hex(record[name]) for name in ("journal", "boot")}
    values |= {"time": timestamp(record["time"]), "layout": key}
    if kind == "clip":
        values |= {"seconds": record["end"] - record["start"], "labels": dict.fromkeys(record["labels"], 1)}

    def head(with_bands: bool) -> _Writer:
        bits = _Writer()
        bits.put(_KINDS.index(kind), 2)  # So the first bit is 0, where that of a CBOR map is 1.
        bits.put(with_bands, 1)
        bits.put(bool(record.get("clock_set")), 1)
        bits.put_fields(_IDENTITY | _CONDITIONS | _HEAD[kind], values)
        return bits

    bits = head(with_bands=False)
    for label in layout.labels:
        bits.put_fields(_EACH_LABEL[kind], {name: values[name].get(label, 0) for name in _EACH_LABEL[kind]})
    if kind == "summary" and "bands" in record:
        # The bands take the room that quiet labels leave, and never make the message longer than it may be.
        forms = (_put_bands(head(with_bands=True), record, layout, strongest) for strongest in reversed(_STRONGEST))
        bits = next((form for form in forms if form.length <= max(bits.length, _SMALLEST_FRAME_BITS)), bits)
    return (bits.number << -bits.length % 8).to_bytes((bits.length + 7) // 8)


def unpack(payload: bytes, layouts: Mapping[int, Layout]) -> Fields:
    """Raises ValueError or KeyError for bytes that `pack` did not make."""
    bits = _Reader(payload)
    kind, with_bands, clock_set = _KINDS[bits.take(2)], bits.take(1), bool(bits.take(1))
    head = bits.take_fields(_IDENTITY | _CONDITIONS | _HEAD[kind])
    if (layout := layouts.get(head.pop("layout"))) is None:
        raise UnknownLayout
    record: Fields = {"type": kind, "model": layout.model, "clock_set": clock_set} | head
    record |= {name: f"{head[name]:08x}" for name in ("journal", "boot")}
    record["time"] = format_time(datetime.fromtimestamp(head["time"], UTC))
    if with_bands:
        record |= _take_bands(bits, layout, head["clips"])
    else:
        rows = {label: bits.take_fields(_EACH_LABEL[kind]) for label in layout.labels}
        for name in _EACH_LABEL[kind]:
            record[name] = {
                label: row[name] for label, row in rows.items() if row[name] or name == _HAS_EVERY_LABEL[kind]
            }
    if bits.left >= 8:
        raise ValueError("the packed record is longer than its labels need")
    if kind == "clip":
        record |= {"start": 0.0, "end": record.pop("seconds"), "labels": list(record["labels"])}
    return record


def _put_bands(bits: _Writer, summary: Fields, layout: Layout, strongest: int) -> _Writer:
    bits.put(_STRONGEST.index(strongest), 3)
    for label in layout.labels:
        positive, calls = summary["positive"][label], summary["calls"].get(label, 0)
        bits.put(bool(positive or calls), 1)
        if positive or calls:
            bits.put(positive, summary["clips"].bit_length())
            bits.put(calls.bit_length(), 4)
            bits.put(calls, calls.bit_length())
        if positive:
            bits.put(round(100 * summary["best"][label]), 7)
            if sum(summary["bands"][label]) != positive:
                raise ValueError("the bands do not add up")
            left = min(positive, strongest)
            for count in summary["bands"][label]:
                if left > 0:
                    bits.put_small(min(count, left))
                left -= count
    return bits


def _take_bands(bits: _Reader, layout: Layout, clips: int) -> Fields:
    """Clips whose band is not told count in the lowest, so that the evidence is never overstated."""
    strongest = _STRONGEST[bits.take(3)]
    found: Fields = {"positive": dict.fromkeys(layout.labels, 0), "calls": {}, "best": {}, "bands": {}}
    for label in layout.labels:
        if not bits.take(1):
            continue
        positive = found["positive"][label] = bits.take(clips.bit_length())
        if calls := bits.take(bits.take(4)):
            found["calls"][label] = calls
        if positive:
            found["best"][label] = bits.take(7) / 100
            bands: list[int] = []
            while sum(bands) < min(positive, strongest) and len(bands) < len(BAND_FLOORS):
                bands.append(bits.take_small())
            if bands and (untold := positive - sum(bands)):
                bands += [0] * (len(BAND_FLOORS) - len(bands))
                bands[-1] += untold
            found["bands"] |= {label: bands} if bands else {}
    return found


def _from_hex(text: str) -> int:
    number = int(text, 16)
    if f"{number:08x}" != text:
        raise ValueError(f"{text} is not eight hexadecimal digits")
    return number
