"""Records as journal rows: each gets its station, journal id and seq."""

from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from station.link import wire
from station.link.journal.storage import JournalPosition, Row
from station.link.journal.tail import Batch
from station.protocol.fields import format_time
from station.protocol.records import LossRecord, Record, as_fields

Entry = tuple[Record, bool]
"""A record, and whether it is to be sent."""


def loss_record(reason: str, records: int | None, **span: Any) -> LossRecord:
    return LossRecord(time=format_time(datetime.now(UTC)), reason=reason, records=records, **span)


def lost_range(reason: str, journal: str, first_seq: int, last_seq: int, position: JournalPosition) -> LossRecord:
    other = journal if journal != position.journal else None
    return loss_record(reason, last_seq - first_seq + 1, first_seq=first_seq, last_seq=last_seq, lost_journal=other)


def number(entries: Iterable[Entry], position: JournalPosition, station: str, **changes: Any) -> Batch:
    """The batch that follows this position. A record that cannot be sent gives way to a loss record."""
    batch = Batch(position.commit, {}, [], [])
    last, lost = position.last, position.lost
    for record, send in entries:
        identity = {"journal": position.journal, "seq": last + 1 - position.base}
        if not (body := _body(record, station, identity if send else {})):
            record, send = loss_record("invalid", 1), True
            body = _body(record, station, identity)
        if send:
            last += 1
            batch.sent.append(Row(last, record.type, body))
            if isinstance(record, LossRecord) and record.reason != "expired":
                lost += record.records or 0
        else:
            batch.kept.append((last, body))
    changes |= {"last": last, "lost": lost}
    batch.changes.update({name: value for name, value in changes.items() if value != getattr(position, name)})
    return batch


def _body(record: Record, station: str, identity: dict[str, Any]) -> bytes:
    fields, body = {**as_fields(record), "station": station, **identity}, b""
    try:
        body = to_json(fields, inf_nan_mode="null")
    except PydanticSerializationError:  # The slower way also takes NumPy's numbers, and file names that are not text.
        with suppress(TypeError, ValueError):
            body = wire.to_json(fields)
    return body if len(body) <= wire.MAX_BYTES else b""
