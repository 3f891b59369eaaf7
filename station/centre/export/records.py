"""Records as JSON Lines or CSV, with their night and any review of it."""

import csv
import io
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import chain, islice
from typing import Any

from pydantic_core import to_json

from station.centre.analysis.season import Review
from station.centre.export.source import Source
from station.centre.ingest.context import Deployment, local_time
from station.centre.ingest.passes import HEARD
from station.protocol.fields import Fields
from station.protocol.nights import night_of
from station.protocol.records import CallRecord, ClipRecord, SummaryRecord, columns, columns_by_label
from station.spreadsheet import as_text

log = logging.getLogger(__name__)

_HEARD = CallRecord, ClipRecord, SummaryRecord
# These keep their places, and whatever else the records hold follows them.
_LEADING = (
    *("station", "type", "time", "night", "label", "score", "peak_hz", "snr_db", "chorus", "labels"),
    *("confirmed", "rejected", "noise_db", "temperature_c", "inside_temperature_c", "clips", "start", "end", "file"),
    *("latitude", "longitude", "model", "clock_set", "recorded_time", "journal", "seq"),
)
CSV_FIELDS = tuple(dict.fromkeys(_LEADING + columns(*_HEARD)))
_BY_LABEL = columns_by_label(*_HEARD)
_CHUNK = 1000


def jsonl(source: Source, every_replay: bool = False) -> Iterator[bytes]:
    lines = (to_json(record) + b"\n" for record, _ in _reviewed(source, every_replay))
    while chunk := b"".join(islice(lines, _CHUNK)):
        yield chunk


def csv_table(source: Source, every_replay: bool = False) -> Iterator[bytes]:
    """A row for each call, clip and summary."""
    fields = [*CSV_FIELDS, "superseded"] if every_replay else CSV_FIELDS
    blanks = [None] * len(source.labels)

    def row(record: Fields, deployment: Deployment) -> list[Any]:
        record = {"latitude": deployment.latitude, "longitude": deployment.longitude} | record
        cells = [record.get(field) for field in fields]
        for field in _BY_LABEL:
            values = record.get(field)
            if isinstance(values, dict):
                # A label that was not listened for is blank; one that was, and was not heard, is 0.
                cells += [values.get(label, 0 if label in deployment.labels else None) for label in source.labels]
            else:
                cells += blanks
        return cells

    header = [*fields, *(f"{field} {label}" for field in _BY_LABEL for label in source.labels)]
    heard = (
        row(record, deployment) for record, deployment in _reviewed(source, every_replay) if record["type"] in HEARD
    )
    return delimited(chain([header], heard))


def delimited(rows: Iterable[Iterable[Any]]) -> Iterator[bytes]:
    """CSV in which no text can act as a formula."""
    cells = ([_text(value) if isinstance(value, (str, list)) else value for value in row] for row in rows)
    while chunk := list(islice(cells, _CHUNK)):
        text = io.StringIO()
        csv.writer(text).writerows(chunk)
        yield text.getvalue().encode()


def _text(value: str | list) -> str:
    return as_text(value if isinstance(value, str) else ";".join(map(str, value)))


def _reviewed(source: Source, every_replay: bool) -> Iterator[tuple[Fields, Deployment]]:
    reviews: dict[tuple[str, date], dict[str, Review]] = defaultdict(dict)
    for (station, label), nights in source.reviews.items():
        for night, verdict in nights.items():
            reviews[station, night][label] = verdict
    left_out = 0
    for record, (time, deployment), counted in source.entries():
        if not counted and not every_replay:
            left_out += 1
            continue
        if not counted:
            record["superseded"] = True
        if record["type"] in HEARD and time is not None:
            night = night_of(local_time(time, deployment))
            record["night"] = night.isoformat()
            for label, verdict in reviews.get((record["station"], night), {}).items():
                _follow(record, label, verdict)
        yield record, deployment
    if left_out:
        log.info("Left out %d records of recordings that were replayed again. --every-replay keeps them.", left_out)


def _follow(record: Fields, label: str, verdict: Review) -> None:
    """Name the label under `confirmed` or `rejected`, and take a rejected one out of all that would be counted."""
    if record["type"] == "call":
        if record["label"] != label:
            return
        if verdict == "rejected":
            record["label"] = None
    else:
        won = label in record["labels"] if record["type"] == "clip" else record["positive"].get(label)
        if not won and label not in record.get("calls", ()):
            return
        if verdict == "rejected":
            record.get("calls", {}).pop(label, None)
            if record["type"] == "clip":
                record["labels"] = [other for other in record["labels"] if other != label]
            else:
                record["positive"][label] = 0
    record[verdict] = [*record[verdict], label] if isinstance(record.get(verdict), list) else [label]
