"""Exports from a station's state folder, by the same rules as at the centre."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from station.centre.analysis.season import Hour
from station.centre.export.source import Entry, Source
from station.centre.ingest.context import History, Received
from station.centre.ingest.tally import Tally
from station.errors import StationError
from station.link.journal.reader import read_journal
from station.protocol.fields import Fields
from station.protocol.records import from_fields


def journal_source(state_dir: Path, station: str | None = None) -> Source:
    """Reads the journal twice: first for what later records say of earlier ones."""
    histories: dict[str, History] = defaultdict(History)
    labels: set[str] = set()
    for _, received in _with_identity(read_journal(state_dir, correct=False)):
        history, record = histories[received.station], received.record
        if station not in (None, received.station):
            continue
        if record.type != "clock":
            history.learn(received)
        labels.update(history.context(received).deployment.labels)
    if station and station not in histories:
        raise StationError(f"{state_dir} has no station {station!r}. It has: {', '.join(histories) or 'none'}.")

    def entries() -> Iterator[Entry]:
        for record, received in _with_identity(read_journal(state_dir)):
            if station in (None, received.station):
                yield Entry(
                    record, histories[received.station].context(received), histories[received.station].counts(received)
                )

    def hours() -> Iterator[tuple[str, str, list[Hour]]]:
        tally = Tally()
        for entry in entries():
            # A clip that was kept back is in a summary too.
            if entry.counted and "seq" in entry.record:
                tally.add(Received.of(entry.record), entry.context)
        by_label = defaultdict(list)
        for (name, deployment, night, hour), sums in tally.listening.items():
            for label in deployment.labels if sums.clips else ():
                counts = sums.clips, sums.seconds, tally.positives[name, deployment, label, night, hour].clips, 360
                by_label[name, label].append(
                    Hour(deployment, deployment.false_rate(label), night, hour, *counts, None, None)
                )
        for (name, label), found in sorted(by_label.items()):
            yield name, label, found

    return Source(sorted(labels), {}, entries, hours)


def _with_identity(records: Iterator[Fields]) -> Iterator[tuple[Fields, Received]]:
    """Each record, and the same with a journal and a seq: one that was kept back borrows those of the one before."""
    identity = "", "", 0
    for record in records:
        if "seq" in record:
            identity = record["station"], record["journal"], record["seq"]
        yield record, Received(*identity, from_fields(record), record)
