"""Which pass over a recording counts, when it has been replayed more than once."""

from dataclasses import dataclass

from station.centre.ingest.context import Received
from station.protocol.records import Record, ReplayRecord

HEARD = frozenset({"call", "clip", "summary"})


@dataclass
class Pass:
    """`held` calls and clips have come. The closing record gives the number of `records` and when it `finished`."""

    held: int = 0
    records: int | None = None
    finished: str | None = None

    def learn(self, record: Record) -> None:
        if isinstance(record, ReplayRecord):
            self.records, self.finished = record.records, record.finished
        elif record.type in HEARD:
            self.held += 1


def counted_pass(passes: dict[str, Pass]) -> str:
    """The newest that is complete; until there is one, the one that got furthest."""

    def rank(replay: str) -> tuple[str, int, str]:
        one = passes[replay]
        complete = one.records is not None and one.held >= one.records
        return (one.finished or "") if complete else "", one.held, replay

    return max(passes, key=rank)


def counts(received: Received, counted: dict[tuple[str, str], str]) -> bool:
    """Whether a record counts, given the counted pass by station and source."""
    record = received.record
    if record.type not in HEARD or not (record.source and record.replay):
        return True
    return counted.get((received.station, record.source), record.replay) == record.replay
