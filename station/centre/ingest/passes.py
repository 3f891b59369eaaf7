"""What counts of each pass over a recording, when it has been replayed more than once."""

import re
from dataclasses import dataclass, field
from pathlib import PureWindowsPath

from station.centre.ingest.deployment import Deployment
from station.protocol.fields import timestamp
from station.protocol.labels import species_of
from station.protocol.records import CallRecord, ClipRecord, DeploymentRecord, Record, ReplayRecord

HEARD = frozenset({"call", "clip", "summary"})
MAX_LABELS = 1000

_MIX = "mix"
_LOSSY = (".mp3", ".ogg", ".oga", ".opus")
_DATE_OR_TIME = re.compile(r"\d{6,}|\d{4}-\d\d-\d\d|\d\d[-.:_]\d\d[-.:_]\d\d")


def recording_of(record: Record) -> str | None:
    """What a replayed record's `source` has in common with those of the same file's other channels."""
    return record.source and record.source.partition(":")[0]


def channel_of(record: Record) -> str:
    return (record.source or "").partition(":")[2]


@dataclass
class Pass:
    """`held` calls and clips have come. The closing record gives the number of `records` and when it `finished`.

    `start` is None if the pass is undated. `recorder` is the same for one recorder's files, as far as can be told.
    Better passes stand in for the `replaced` species.

    A pass is not `exact` if another over the same recording can have another hash: it was over a damaged copy, or
    release 0.1 decoded its lossy file. Exact passes of the same `name` and time stand in for its `outdone` species.
    """

    replay: str
    channel: str
    deployment: Deployment = field(default_factory=Deployment)
    labels: frozenset[str] = frozenset()
    held: int = 0
    records: int | None = None
    finished: str | None = None
    start: float | None = None
    seconds: float = 0.0
    serial: str | None = None
    recorder: str = ""
    file: str = ""
    exact: bool = True
    placed: int = 0
    outdone: frozenset[str] = frozenset()
    replaced: frozenset[str] = frozenset()

    def learn(self, record: Record) -> None:
        if isinstance(record, DeploymentRecord):
            self.deployment, self.serial = Deployment.of(record), record.serial
            self.file = (record.file or "")[-500:]
            released_lossy = record.seconds is None and self.file.lower().endswith(_LOSSY)
            self.exact = not (released_lossy or (record.source or "").startswith("damaged-"))
            self._covers(record, 0, record.seconds or 0, record.labels)
        elif isinstance(record, ReplayRecord):
            self.records, self.finished = record.records, record.finished
        elif isinstance(record, ClipRecord):
            self._covers(record, record.start, record.end, tuple(record.scores))
        elif isinstance(record, CallRecord):
            self._covers(record, record.start, record.end, (record.label,))
        self.held += record.type in HEARD
        if not self.recorder or record.type == "deployment":
            self.recorder = f"{self.serial or _DATE_OR_TIME.sub('', record.file or '')[-300:]} {self.channel}"

    def _covers(self, record: Record, start: float, end: float, labels: tuple[str, ...]) -> None:
        if record.time and self.start is None:
            self.start = timestamp(record.time) - start
        self.seconds = max(self.seconds, end)
        if not self.labels.issuperset(labels) and len(self.labels) < MAX_LABELS:
            self.labels = self.labels.union(labels)

    @property
    def name(self) -> str:
        return PureWindowsPath(self.file).stem  # It takes either kind of slash.

    @property
    def complete(self) -> bool:
        return self.records is not None and self.held >= self.records

    @property
    def species(self) -> set[str]:
        return set(map(species_of, self.labels))

    @property
    def counted(self) -> bool:
        return not self.replaced or bool(self.species - self.replaced)

    def counts_for(self, label: str) -> bool:
        return not self.replaced or species_of(label) not in self.replaced

    def shares_sound(self, channel: str) -> bool:
        """Two single channels may be microphones at two ponds. Their mix holds the sound of both."""
        return self.channel == channel or _MIX in (self.channel, channel)

    def rank(self) -> tuple[bool, bool, str, int, str]:
        """Complete before incomplete, then dated before undated, then the newest or the one that got furthest."""
        finished = (self.finished or "") if self.complete else ""
        return self.complete, self.start is not None, finished, self.held, self.replay


class Recording:
    """Every pass over one file's sound, by its `replay` id."""

    def __init__(self) -> None:
        self._passes: dict[str, Pass] = {}
        self._settled = True

    def add(self, one: Pass) -> Pass:
        self._settled = False
        return self._passes.setdefault(one.replay, one)

    def learn(self, record: Record) -> None:
        replay = record.replay or ""
        self.add(self._passes.get(replay) or Pass(replay, channel_of(record))).learn(record)

    @property
    def passes(self) -> dict[str, Pass]:
        """The best first."""
        if not self._settled:
            ranked = sorted(self._passes.values(), key=Pass.rank, reverse=True)
            for place, one in enumerate(ranked):
                better = (other for other in ranked[:place] if other.shares_sound(one.channel))
                one.replaced = frozenset(name for other in better for name in other.species - other.replaced)
                one.replaced = (one.replaced | one.outdone) & one.species
            self._passes, self._settled = {one.replay: one for one in ranked}, True
        return self._passes

    def standing_for(self, call: CallRecord) -> Pass | None:
        """The pass that now counts for this call's species and channel."""
        species, channel = species_of(call.label), channel_of(call)
        passes = (one for one in self.passes.values() if one.shares_sound(channel))
        return next((one for one in passes if species in one.species - one.replaced), None)
