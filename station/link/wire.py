"""Messages as bytes: records in JSON or the compact encoding, status and health."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from numbers import Integral
from typing import Any, Literal, NoReturn

import cbor2
from pydantic import ValidationError
from pydantic_core import from_json

from station.link import packed
from station.link.packed import Layout, UnknownLayout
from station.protocol import topics
from station.protocol.fields import Fields
from station.protocol.health import NOTICES
from station.protocol.records import MAX_LABELS, TYPES, UnknownRecord, validator

__all__ = [
    "Layout",
    "Malformed",
    "UnknownLayout",
    "decode",
    "decode_notice",
    "encode",
    "layout",
    "to_json",
]

Encoding = Literal["json", "compact"]

MAX_BYTES = 65_536


class Malformed(ValueError):
    """A message that breaks the protocol."""


def _refuse_tag(*_: object) -> NoReturn:
    raise ValueError("a record has no CBOR tags")


# Among these are references, with which a few bytes can stand for gigabytes.
_NO_TAGS = dict.fromkeys(range(300), _refuse_tag)


def _plain(number: Any) -> int | float:
    """NumPy's numbers as Python's."""
    return int(number) if isinstance(number, Integral) else float(number)


_dump = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_plain).encode


def to_json(message: Fields) -> bytes:
    """Strict JSON: NaN becomes null, and a byte of a file name that is not text becomes a question mark."""
    try:
        text = _dump(message)
    except ValueError:
        text = _dump(json.loads(json.dumps(message, default=_plain), parse_constant=lambda _: None))
    return text.encode(errors="replace")


def encode(record: Fields, encoding: Encoding = "json", pack: bool = True) -> tuple[str, bytes]:
    """The topic and payload for a record that has its `station`, `journal` and `seq`.

    Without `pack`, a compact record is always whole CBOR, which can be read without its deployment record.
    """
    if encoding == "json":
        return topics.topic(record["station"], record["type"]), to_json(record)
    topic = topics.topic(record["station"], topics.COMPACT)
    if pack and "source" not in record:
        with suppress(ValueError, KeyError, TypeError):
            return topic, packed.pack(record)
    return topic, cbor2.dumps({name: value for name, value in record.items() if name != "station"}, canonical=True)


def layout(deployment: Fields) -> tuple[int, Layout]:
    """The entry for `decode`'s `layouts` that a deployment record gives."""
    return packed.make_layout(deployment.get("model") or "", deployment["labels"])


def decode(topic: str, payload: bytes, layouts: Mapping[int, Layout] | None = None) -> Fields:
    """The checked record in a message of either encoding. Its station is the topic's, whatever the payload says."""
    with _checking(payload):
        station, kind = topics.parse(topic)
        if kind == topics.COMPACT and payload[0] & 0x80:
            # CBOR can hold much that JSON cannot, and a record holds none of it.
            payload = json.dumps(cbor2.loads(payload, semantic_decoders=_NO_TAGS)).encode()
        elif kind == topics.COMPACT:
            payload = to_json(packed.unpack(payload, layouts or {}))
        record = from_json(payload, allow_inf_nan=False)
        if not isinstance(record, dict):
            raise ValueError("a record must be an object")
        if kind == topics.COMPACT:
            kind = record["type"]
        if record["type"] != kind or kind in topics.NOT_RECORDS:
            raise ValueError("the record's type does not belong on this topic")
        if not isinstance(kind, str) or not topics.is_level(kind):
            raise ValueError("the record's type is no name")
        checked = validator(TYPES.get(kind, UnknownRecord)).validate_json(payload, strict=True)
        for name in ("journal", "seq", *checked.needs):
            if getattr(checked, name) is None:
                raise KeyError(name)
        for name, value in vars(checked).items() if len(payload) > 3 * MAX_LABELS else ():
            if isinstance(value, dict | tuple) and len(value) > MAX_LABELS:
                raise ValueError(f"{name} has more than {MAX_LABELS} labels")
        record["station"] = station
        return record


def decode_notice(topic: str, payload: bytes) -> Fields:
    """The checked object in a status or health message."""
    with _checking(payload):
        station, kind = topics.parse(topic)
        notice = from_json(payload, allow_inf_nan=False)
        validator(NOTICES[kind]).validate_json(payload, strict=True)
        return notice | {"station": station}


@contextmanager
def _checking(payload: bytes) -> Iterator[None]:
    if not 0 < len(payload) <= MAX_BYTES:
        raise Malformed(f"the message has {len(payload)} bytes, and must have 1 to {MAX_BYTES}")
    try:
        yield
    except ValidationError as error:
        fault = error.errors(include_input=False)[0]
        raise Malformed(f"{'.'.join(map(str, fault['loc']))[:80] or 'message'}: {fault['msg']}") from None
    except KeyError as error:
        raise Malformed(f"{error} is missing") from None
    except (ValueError, TypeError, RecursionError, cbor2.CBORError) as error:
        raise Malformed(str(error)[:200]) from None
