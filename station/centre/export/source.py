"""What an export needs, whether from the centre's database or a station's journal."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from station.centre.analysis.evidence import Review
from station.centre.analysis.hours import Hour
from station.centre.analysis.seasons import SiteFindings
from station.centre.ingest.context import RecordContext
from station.protocol.fields import Fields

if TYPE_CHECKING:
    from station.centre.review.calls import Call


class Entry(NamedTuple):
    """A record with its time corrected. It is not `counted` if another replay of its recording stands in its place."""

    record: Fields
    context: RecordContext
    site: str | None
    counted: bool


class Source(NamedTuple):
    """Each part is read when it is asked for. `hours` go by species, and `call_reviews` by station and call id.

    `reviewed` gives each call that has a review, with its excerpt's sound. `secret` hides names in what is published.
    """

    labels: list[str]
    entries: Callable[[], Iterator[Entry]]
    findings: Callable[[], list[SiteFindings]]
    hours: Callable[[SiteFindings], Mapping[str, list[Hour]]]
    secret: Callable[[], bytes]
    has_reviews: bool = False
    call_reviews: Callable[[], Mapping[tuple[str, str], Review]] = dict
    reviewed: Callable[[], Iterator[tuple["Call", bytes]]] = lambda: iter(())
