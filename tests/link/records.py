"""The made-up records, typed."""

from station.protocol.records import from_fields
from tests.support import records


def call(*given, **fields):
    return from_fields(records.call(*given, **fields))


def clip(*given, **fields):
    return from_fields(records.clip(*given, **fields))


def deployment(**fields):
    return from_fields(records.deployment() | fields)
