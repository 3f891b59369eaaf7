"""Replayed records as text: for the screen, JSON Lines, CSV, Raven and Audacity."""

import csv
import io
import json
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from station.protocol.labels import common_name
from station.protocol.nights import night_of
from station.protocol.records import CallRecord, ClipRecord, Detected, as_fields, columns, columns_by_label
from station.replay.listen import Result
from station.spreadsheet import as_text

# A call's box in Raven spans its label's usual band, and at least this much to either side of its own peak.
PEAK_MARGIN_HZ = 100

# Scripts count on the positions of these columns and of those for each label, so any other field comes after them.
CSV_FIRST = (
    *("type", "file", "start", "end", "time", "label", "score", "peak_hz", "snr_db", "chorus", "labels", "noise_db"),
    *("temperature_c", "inside_temperature_c", "latitude", "longitude", "serial"),
)
ONLY_SENT = ("boot", "mono", "clock_set", "replay", "source", "station", "journal", "seq")
CSV_LAST = tuple(name for name in columns(CallRecord, ClipRecord) if name not in CSV_FIRST + ONLY_SENT)
CSV_DERIVED = ("local_time", "night", "site", "common_name")
RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Begin Path", "File Offset (s)", "Annotation", "Score", "Chorus"),
)

Document = tuple[str, Callable[[Result, Sequence[Detected]], str]]
"""A header, and a function that turns each recording's records, batch by batch, into text."""


class Layout(NamedTuple):
    """What a format needs besides the records: each label's band, in the model's order, and the channel heard."""

    bands_hz: Mapping[str, tuple[float, float]]
    channel: int | None = None
    calls_only: bool = False

    def shown(self, records: Sequence[Detected]) -> Sequence[Detected]:
        return [record for record in records if isinstance(record, CallRecord)] if self.calls_only else records


class Format(NamedTuple):
    suffix: str
    start: Callable[[Layout], Document]


def _table(layout: Layout) -> Document:
    width = max(map(len, layout.bands_hz))
    current = None

    def line(record: Detected) -> str:
        nonlocal current
        title = f"\n{_one_line(record.file)}\n" if record.file != current else ""
        current = record.file
        if isinstance(record, CallRecord):
            kind = "chorus" if record.chorus else "call"
            heard = f"{record.label:{width}}  {record.score:.2f}  {record.peak_hz:5} Hz  {record.snr_db:3.0f} dB"
            heard = f"{heard}  {common_name(record.label) or ''}".rstrip()
        else:
            kind = "clip"
            heard = ", ".join(f"{label} {record.scores[label]:.2f}" for label in record.labels) or "nothing"
        return f"{title}{record.start:9.2f} {record.end:9.2f}  {record.time or '-':24}  {kind:6}  {_one_line(heard)}\n"

    header = f"{'start':>9} {'end':>9}  {'time':24}  {'type':6}  heard\n"
    return header, lambda _, records: "".join(map(line, layout.shown(records)))


def _jsonl(layout: Layout) -> Document:
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode

    def lines(result: Result, records: Sequence[Detected]) -> str:
        site = {"site": result.context.site} if result.context.site else {}
        return "".join([encode(as_fields(record) | site) + "\n" for record in layout.shown(records)])

    return "", lines


def _csv(layout: Layout) -> Document:
    filled = columns(CallRecord) if layout.calls_only else columns(CallRecord, ClipRecord)
    first, last = ([name for name in names if name in ("type", *filled)] for names in (CSV_FIRST, CSV_LAST))
    by_label = [(name, label) for name in columns_by_label(ClipRecord) for label in layout.bands_hz]
    by_label = [] if layout.calls_only else by_label

    def cell(value: Any) -> Any:
        value = ";".join(value) if isinstance(value, tuple) else value
        return as_text(value) if isinstance(value, str) else value

    def row(result: Result, record: Detected) -> list[Any]:
        labels = record.labels if isinstance(record, ClipRecord) else (record.label,)
        local = result.context.local(record.time)
        return [
            *(cell(getattr(record, name, None)) for name in first),
            *(
                getattr(record, name).get(label, 0) if isinstance(record, ClipRecord) else ""
                for name, label in by_label
            ),
            *(cell(getattr(record, name, None)) for name in last),
            *((local.isoformat(timespec="milliseconds"), night_of(local)) if local else ("", "")),
            *map(cell, (result.context.site, tuple(common_name(label) or label for label in labels))),
        ]

    def rows(result: Result, records: Sequence[Detected]) -> str:
        return _delimited((row(result, record) for record in layout.shown(records)), ",")

    return _delimited([[*first, *(f"{name} {label}" for name, label in by_label), *last, *CSV_DERIVED]], ","), rows


def _raven(layout: Layout) -> Document:
    """Over several files, Raven counts Begin Time through them all, as if they were joined."""
    selection, before = 0, 0.0
    current: Result | None = None

    def rows(result: Result, records: Sequence[Detected]) -> Iterable[Sequence[Any]]:
        nonlocal selection, current, before
        if result is not current:
            current, before = result, before + (current.seconds if current else 0)
        path = Path(_one_line(records[0].file if records else "")).absolute()
        file_cells = as_text(path.name), str(path)
        for record in records:
            if isinstance(record, CallRecord):
                selection += 1
                low, high = layout.bands_hz[record.label]
                peak = record.peak_hz or low
                yield (
                    *(selection, "Spectrogram 1", layout.channel or 1),
                    *(f"{before + record.start:.3f}", f"{before + record.end:.3f}"),
                    *(f"{max(min(low, peak - PEAK_MARGIN_HZ), 0):.1f}", f"{max(high, peak + PEAK_MARGIN_HZ):.1f}"),
                    *(*file_cells, f"{record.start:.3f}"),
                    *(as_text(_one_line(record.label)), record.score, "yes" if record.chorus else "no"),
                )

    return _delimited([RAVEN_COLUMNS], "\t"), lambda result, records: _delimited(rows(result, records), "\t")


def _audacity(layout: Layout) -> Document:
    def line(call: CallRecord) -> str:
        return f"{call.start:.6f}\t{call.end:.6f}\t{_one_line(call.label)}\n"

    return "", lambda _, records: "".join(line(record) for record in records if isinstance(record, CallRecord))


def at_least(score: float) -> Callable[[list[Detected]], list[Detected]]:
    """A filter for one recording's batches. A clip keeps the labels that reach the score, and counts the calls kept."""
    calls: Counter[str] = Counter()

    def kept(records: list[Detected]) -> Iterable[Detected]:
        for record in records:
            if isinstance(record, ClipRecord):
                labels = tuple(label for label in record.labels if record.scores[label] >= score)
                yield replace(record, labels=labels, calls=dict(calls))
                calls.clear()
            elif record.score >= score:
                calls[record.label] += 1
                yield record

    return lambda records: list(kept(records)) if score else records


def _delimited(rows: Iterable[Sequence[Any]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\r\n" if delimiter == "," else "\n").writerows(rows)
    return text.getvalue()


def _one_line(text: str | None) -> str:
    text = text or ""
    return text if text.isprintable() else "".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


FORMATS = {
    "table": Format(".table", _table),
    "jsonl": Format(".jsonl", _jsonl),
    "csv": Format(".csv", _csv),
    "raven": Format(".selections.txt", _raven),
    "audacity": Format(".txt", _audacity),
}
