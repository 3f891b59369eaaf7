"""What an export needs, whether from the centre's database or a station's journal."""

from collections.abc import Callable, Iterator, Mapping
from datetime import date
from typing import NamedTuple

from station.centre.analysis.season import Hour, Review
from station.centre.ingest.context import RecordContext
from station.protocol.fields import Fields


class Entry(NamedTuple):
    """A record with its time corrected. It is not `counted` if another replay of its recording stands in its place."""

    record: Fields
    context: RecordContext
    counted: bool


class Source(NamedTuple):
    """`reviews` go by station and label. `hours` gives each station and label with its hours."""

    labels: list[str]
    reviews: Mapping[tuple[str, str], Mapping[date, Review]]
    entries: Callable[[], Iterator[Entry]]
    hours: Callable[[], Iterator[tuple[str, str, list[Hour]]]]
