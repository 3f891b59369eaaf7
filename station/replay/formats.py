"""Replayed records as text: for the screen, JSON Lines, CSV, Raven and Audacity."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from station.protocol.records import CallRecord, ClipRecord, Detected, as_fields, columns, columns_by_label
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
RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Begin Path", "File Offset (s)", "Annotation", "Score", "Chorus"),
)

Document = tuple[str, Callable[[Sequence[Detected]], str]]
"""A header, and a function that turns the document's records, batch by batch, into text."""


class Layout(NamedTuple):
    """What a format needs besides the records: each label's band, in the model's order, and the channel heard."""

    bands_hz: Mapping[str, tuple[float, float]]
    channel: int | None = None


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
        else:
            kind = "clip"
            heard = ", ".join(f"{label} {record.scores[label]:.2f}" for label in record.labels) or "nothing"
        return f"{title}{record.start:9.2f} {record.end:9.2f}  {record.time or '-':24}  {kind:6}  {_one_line(heard)}\n"

    return f"{'start':>9} {'end':>9}  {'time':24}  {'type':6}  heard\n", lambda records: "".join(map(line, records))


def _jsonl(layout: Layout) -> Document:
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
    return "", lambda records: "".join([encode(as_fields(record)) + "\n" for record in records])


def _csv(layout: Layout) -> Document:
    by_label = [(field, label) for field in columns_by_label(ClipRecord) for label in layout.bands_hz]

    def cells(record: Detected, fields: Sequence[str]) -> Iterable[Any]:
        for field in fields:
            value = getattr(record, field, None)
            value = ";".join(value) if isinstance(value, tuple) else value
            yield as_text(value) if isinstance(value, str) else value

    def row(record: Detected) -> list[Any]:
        is_clip = isinstance(record, ClipRecord)
        tallies = [getattr(record, field).get(label, 0) if is_clip else None for field, label in by_label]
        return [*cells(record, CSV_FIRST), *tallies, *cells(record, CSV_LAST)]

    header = [*CSV_FIRST, *(f"{field} {label}" for field, label in by_label), *CSV_LAST]
    return _delimited([header], ","), lambda records: _delimited(map(row, records), ",")


def _raven(layout: Layout) -> Document:
    """Over several files, Raven counts Begin Time through them all, as if they were joined."""
    selection, current, before, reached = 0, None, 0.0, 0.0
    file_cells: tuple[str, ...] = ()

    def rows(records: Sequence[Detected]) -> Iterable[Sequence[Any]]:
        nonlocal selection, current, before, reached, file_cells
        for record in records:
            if record.file != current:
                current, before, reached = record.file, before + reached, 0.0
                path = Path(_one_line(current)).absolute()
                file_cells = as_text(path.name), str(path)
            reached = max(reached, record.end)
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

    return _delimited([RAVEN_COLUMNS], "\t"), lambda records: _delimited(rows(records), "\t")


def _audacity(layout: Layout) -> Document:
    def line(call: CallRecord) -> str:
        return f"{call.start:.6f}\t{call.end:.6f}\t{_one_line(call.label)}\n"

    return "", lambda records: "".join(line(record) for record in records if isinstance(record, CallRecord))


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
