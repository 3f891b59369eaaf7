"""Records as JSON Lines or CSV, with their site and night, and following the reviews."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from datetime import date
from itertools import chain, islice
from typing import Any

from pydantic_core import to_json

from station.centre.analysis.evidence import Review
from station.centre.export.delimited import CHUNK_ROWS, delimited
from station.centre.export.source import Source
from station.centre.ingest.deployment import Deployment, local_time
from station.centre.ingest.passes import HEARD
from station.protocol.fields import Fields
from station.protocol.nights import night_of
from station.protocol.records import CallRecord, ClipRecord, SummaryRecord, columns, columns_by_label

log = logging.getLogger(__name__)

_HEARD = CallRecord, ClipRecord, SummaryRecord
# These keep their places, and whatever else the records hold follows them.
_LEADING = (
    *("station", "type", "time", "night", "label", "score", "peak_hz", "snr_db", "chorus", "labels"),
    *("confirmed", "rejected", "noise_db", "temperature_c", "inside_temperature_c", "clips", "start", "end", "file"),
    *("latitude", "longitude", "model", "clock_set", "recorded_time", "journal", "seq"),
    *("site", "night_confirmed", "heard", "reviewer"),
)
CSV_FIELDS = tuple(dict.fromkeys(_LEADING + columns(*_HEARD)))
_BY_LABEL = columns_by_label(*_HEARD)
_IN_CSV = tuple(field for field in _BY_LABEL if field != "bands")


def jsonl(source: Source, every_replay: bool = False) -> Iterator[bytes]:
    lines = (to_json(record) + b"\n" for record, _ in _reviewed(source, every_replay))
    while chunk := b"".join(islice(lines, CHUNK_ROWS)):
        yield chunk


def csv_table(source: Source, every_replay: bool = False) -> Iterator[bytes]:
    """A row for each call, clip and summary."""
    fields = [*CSV_FIELDS, "superseded"] if every_replay else CSV_FIELDS
    blanks = [None] * len(source.labels)

    def row(record: Fields, deployment: Deployment) -> list[Any]:
        record = {"latitude": deployment.latitude, "longitude": deployment.longitude} | record
        cells = list(map(record.get, fields))
        for field in _IN_CSV:
            values = record.get(field)
            if isinstance(values, dict):
                # A label that was not listened for is blank; one that was, and was not heard, is 0.
                cells += [values.get(label, 0 if label in deployment.labels else None) for label in source.labels]
            else:
                cells += blanks
        return cells

    header = [*fields, *(f"{field} {label}" for field in _IN_CSV for label in source.labels)]
    heard = (
        row(record, deployment) for record, deployment in _reviewed(source, every_replay) if record["type"] in HEARD
    )
    return delimited(chain([header], heard))


def _reviewed(source: Source, every_replay: bool) -> Iterator[tuple[Fields, Deployment]]:
    calls = source.call_reviews()
    nights: dict[tuple[str | None, date], dict[str, bool]] = defaultdict(dict)
    for site in source.findings() if source.has_reviews else ():
        for found in site.species.values():
            for night in found.nights:
                if night.review:
                    nights[site.site.name, night.night] |= dict.fromkeys(night.labels, night.calling)
    left_out = 0
    for record, (time, deployment), site_name, counted in source.entries():
        if not counted and not every_replay:
            left_out += 1
            continue
        if not counted:
            record["superseded"] = True
        if record["type"] in HEARD:
            if counted and record["type"] == "clip" and len(record["scores"]) > len(deployment.labels):
                _drop_replaced(record, deployment.labels)
            record["site"], verdicts = site_name, {}
            if time is not None:
                evening = night_of(local_time(time, deployment))
                record["night"], verdicts = evening.isoformat(), nights.get((site_name, evening), {})
            if record["type"] == "call":
                _follow_on_call(record, calls.get((record["station"], record["id"])), verdicts.get(record["label"]))
            else:
                for label, confirmed in verdicts.items():
                    _follow_on_clips(record, label, confirmed)
        yield record, deployment
    if left_out:
        log.info("Left out %d records of recordings that were replayed again. --every-replay keeps them.", left_out)


def _drop_replaced(clip: Fields, labels: tuple[str, ...]) -> None:
    """A later replay for some species has its own clip for them."""
    clip["labels"] = [label for label in clip["labels"] if label in labels]
    for field in filter(clip.get, _BY_LABEL):
        clip[field] = {label: value for label, value in clip[field].items() if label in labels}


def _follow_on_call(call: Fields, review: Review | None, night_confirmed: bool | None) -> None:
    """A call is confirmed only by someone who heard it, and is rejected with its night."""
    label = call["label"]
    if review and review.verdict != "unsure":
        call |= {review.verdict: [label], "reviewer": review.reviewer} | (
            {"heard": review.heard} if review.heard else {}
        )
    if night_confirmed:
        call["night_confirmed"] = [label]
    elif night_confirmed is False:
        call["rejected"] = [label]
        call.pop("confirmed", None)
    if call.get("rejected") == [label]:
        call["label"] = None


def _follow_on_clips(record: Fields, label: str, night_confirmed: bool) -> None:
    """Name the label under `night_confirmed` or `rejected`, and take a rejected one out of the counts."""
    won = label in record["labels"] if record["type"] == "clip" else record["positive"].get(label)
    if not won and label not in record.get("calls", ()):
        return
    if not night_confirmed:
        for field in "calls", "bands":
            (record.get(field) or {}).pop(label, None)
        if record["type"] == "clip":
            record["labels"] = [other for other in record["labels"] if other != label]
        else:
            record["positive"][label] = 0
    field = "night_confirmed" if night_confirmed else "rejected"
    record[field] = [*record[field], label] if isinstance(record.get(field), list) else [label]
