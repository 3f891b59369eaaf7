"""Exports from a station's state folder, by the same rules as at the centre."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from station.centre.analysis.season import Hour
from station.centre.export.source import Entry, Source
from station.centre.ingest.context import History
from station.centre.ingest.passes import Pass, counted_pass, counts, in_a_pass
from station.centre.ingest.tally import Tally
from station.errors import StationError
from station.link.journal.reader import read_journal
from station.protocol.fields import Fields


def journal_source(state_dir: Path, station: str | None = None) -> Source:
    """Reads the journal twice: first for what later records say of earlier ones."""
    histories: dict[str, History] = defaultdict(History)
    passes: dict[tuple[str, str], dict[str, Pass]] = defaultdict(dict)
    labels: set[str] = set()
    for _, record in _with_identity(read_journal(state_dir, correct=False)):
        history = histories[record["station"]]
        if station not in (None, record["station"]):
            continue
        if record["type"] == "deployment":
            history.learn(record)
        labels.update(record.get("scores", ()), record.get("positive", ()))
        if in_a_pass(record):
            passes[record["station"], record["source"]].setdefault(record["replay"], Pass()).learn(record)
    if station and station not in histories:
        raise StationError(f"{state_dir} has no station {station!r}. It has: {', '.join(histories) or 'none'}.")
    counted = {key: counted_pass(every) for key, every in passes.items()}

    def entries() -> Iterator[Entry]:
        for record, identified in _with_identity(read_journal(state_dir)):
            if station in (None, record["station"]):
                yield Entry(record, histories[record["station"]].place(identified), counts(record, counted))

    def hours() -> Iterator[tuple[str, str, list[Hour]]]:
        tally = Tally()
        for entry in entries():
            # A clip that was kept back is in a summary too.
            if entry.counted and "seq" in entry.record:
                tally.add(entry.record, entry.place)
        for (name, label), found in sorted(tally.hours().items()):
            yield name, label, found

    return Source(sorted(labels), {}, entries, hours)


def _with_identity(records: Iterator[Fields]) -> Iterator[tuple[Fields, Fields]]:
    """Each record, and the same with a journal and a seq: one that was kept back borrows those of the one before."""
    identity: Fields = {"station": "", "journal": "", "seq": 0}
    for record in records:
        if "seq" in record:
            identity = {name: record[name] for name in identity}
            yield record, record
        else:
            yield record, identity | record
