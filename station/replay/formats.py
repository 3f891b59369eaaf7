"""Replayed records as text: for the screen, JSON Lines, CSV, Raven and Audacity."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from station.protocol.fields import Fields
from station.spreadsheet import as_text

# A call's box in Raven spans its label's usual band, and at least this much to either side of its own peak.
PEAK_MARGIN_HZ = 100


class Layout(NamedTuple):
    """What a format needs besides the records: each label's band, in the model's order, and the channel heard."""

    bands_hz: Mapping[str, tuple[float, float]]
    channel: int | None = None


class Format(NamedTuple):
    """`start` gives one document's header, and a function that turns its records, batch by batch, into text."""

    suffix: str
    start: Callable[[Layout], tuple[str, Callable[[Sequence[Fields]], str]]]


def _table(layout: Layout) -> tuple[str, Callable[[Sequence[Fields]], str]]:
    width = max(map(len, layout.bands_hz))
    current = None

    def line(record: Fields) -> str:
        nonlocal current
        title = f"\n{_one_line(record['file'])}\n" if record["file"] != current else ""
        current = record["file"]
        if record["type"] == "call":
            kind = "chorus" if record["chorus"] else "call"
            heard = "{label:{width}}  {score:.2f}  {peak_hz:5} Hz  {snr_db:3.0f} dB".format(**record, width=width)
        else:
            kind = "clip"
            heard = ", ".join(f"{label} {record['scores'][label]:.2f}" for label in record["labels"]) or "nothing"
        time = record["time"] or "-"
        return f"{title}{record['start']:9.2f} {record['end']:9.2f}  {time:24}  {kind:6}  {_one_line(heard)}\n"

    header = f"{'start':>9} {'end':>9}  {'time':24}  {'type':6}  heard\n"
    return header, lambda records: "".join(map(line, records))


def _jsonl(layout: Layout) -> tuple[str, Callable[[Sequence[Fields]], str]]:
    encode = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode
    return "", lambda records: "".join([encode(record) + "\n" for record in records])


CSV_FIELDS = (
    *("type", "file", "start", "end", "time", "label", "score", "peak_hz", "snr_db", "chorus", "labels", "noise_db"),
    *("temperature_c", "inside_temperature_c", "latitude", "longitude", "serial"),
)


def _csv(layout: Layout) -> tuple[str, Callable[[Sequence[Fields]], str]]:
    by_label = [(field, label) for field in ("scores", "votes", "calls") for label in layout.bands_hz]

    def cell(value: Any) -> Any:
        if isinstance(value, list):
            value = ";".join(value)
        return as_text(value) if isinstance(value, str) else value

    def row(record: Fields) -> list[Any]:
        tallies = [record[field].get(label, 0) if field in record else None for field, label in by_label]
        return [cell(record.get(field)) for field in CSV_FIELDS] + tallies

    header = [*CSV_FIELDS, *(f"{field} {label}" for field, label in by_label)]
    return _delimited([header], ","), lambda records: _delimited(map(row, records), ",")


RAVEN_COLUMNS = (
    *("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)"),
    *("Begin File", "Begin Path", "File Offset (s)", "Annotation", "Score", "Chorus"),
)


def _raven(layout: Layout) -> tuple[str, Callable[[Sequence[Fields]], str]]:
    """Over several files, Raven counts Begin Time through them all, as if they were joined."""
    selection, current, before, reached = 0, None, 0.0, 0.0
    file_cells: tuple[str, ...] = ()

    def rows(records: Sequence[Fields]) -> Iterable[Sequence[Any]]:
        nonlocal selection, current, before, reached, file_cells
        for record in records:
            if record["file"] != current:
                current, before, reached = record["file"], before + reached, 0.0
                path = Path(_one_line(current)).absolute()
                file_cells = as_text(path.name), str(path)
            reached = max(reached, record["end"])
            if record["type"] == "call":
                selection += 1
                low, high = layout.bands_hz[record["label"]]
                yield (
                    *(selection, "Spectrogram 1", layout.channel or 1),
                    *(f"{before + record[edge]:.3f}" for edge in ("start", "end")),
                    f"{max(min(low, record['peak_hz'] - PEAK_MARGIN_HZ), 0):.1f}",
                    f"{max(high, record['peak_hz'] + PEAK_MARGIN_HZ):.1f}",
                    *file_cells,
                    f"{record['start']:.3f}",
                    *(as_text(_one_line(record["label"])), record["score"], "yes" if record["chorus"] else "no"),
                )

    return _delimited([RAVEN_COLUMNS], "\t"), lambda records: _delimited(rows(records), "\t")


def _audacity(layout: Layout) -> tuple[str, Callable[[Sequence[Fields]], str]]:
    def line(call: Fields) -> str:
        return f"{call['start']:.6f}\t{call['end']:.6f}\t{_one_line(call['label'])}\n"

    return "", lambda records: "".join(line(record) for record in records if record["type"] == "call")


def _delimited(rows: Iterable[Sequence[Any]], delimiter: str) -> str:
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, lineterminator="\r\n" if delimiter == "," else "\n").writerows(rows)
    return text.getvalue()


def _one_line(text: str) -> str:
    return text if text.isprintable() else "".join(" " if c < " " or "\x7f" <= c <= "\x9f" else c for c in text)


FORMATS = {
    "table": Format(".table", _table),
    "jsonl": Format(".jsonl", _jsonl),
    "csv": Format(".csv", _csv),
    "raven": Format(".selections.txt", _raven),
    "audacity": Format(".txt", _audacity),
}
