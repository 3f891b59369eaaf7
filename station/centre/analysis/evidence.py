"""What is known of a site, added up by night: what was listened to, what was detected, and what people said."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import lru_cache
from typing import Literal, NamedTuple, Protocol, TypeVar

from station.centre.ingest.deployment import Deployment
from station.protocol.bands import BAND_FLOORS, band_of
from station.protocol.labels import species_of

# Recordings with no known time are judged together, as if they were this night.
UNDATED = date.min

# In an hour, a species is busier than another if it has this many times the positive clips.
BUSIER_RATIO = 1.5

Answer = Literal["confirmed", "rejected", "unsure"]


@dataclass(frozen=True)
class Site:
    id: int
    name: str
    station: str
    latitude: float | None
    longitude: float | None
    timezone: str | None


@dataclass(frozen=True)
class Review:
    """A person's word on the call in an `excerpt` or, without one, on a whole night.

    `heard` is the species that they heard in place of a rejected `label`. `score` and `peak_hz` are the call's.
    `positive` counts the clips that a rejected night had at the time.
    """

    id: int
    label: str
    night: date | None
    verdict: Answer
    reviewer: str
    time: datetime
    excerpt: int | None = None
    heard: str | None = None
    score: float | None = None
    peak_hz: int | None = None
    positive: int | None = None

    @property
    def species(self) -> str:
        return species_of(self.label)


class Effort(NamedTuple):
    """One deployment's listening on one night, in `hours` different hours of the clock."""

    deployment: Deployment
    night: date
    hours: int
    clips: int
    seconds: float
    temperature_sum: float = 0
    temperature_clips: int = 0
    noise_sum: float = 0
    noise_clips: int = 0


class Detections(NamedTuple):
    """A label's positive clips and calls on one night, in one band of scores."""

    label: str
    night: date
    band: int
    clips: int
    calls: int
    best: float


class DetectedHour(NamedTuple):
    label: str
    night: date
    hour: int
    clips: int
    calls: int


class Pitch(NamedTuple):
    """The sum of the pitches of a label's calls on one night, in one band of scores."""

    label: str
    night: date
    band: int
    calls: int
    hz_sum: float


class ExcerptEntry(NamedTuple):
    id: int
    label: str
    night: date
    score: float
    peak_hz: int | None


class SiteEvidence(NamedTuple):
    """`reviews` are the newest of each call and night, oldest first."""

    site: Site
    efforts: list[Effort]
    detections: list[Detections]
    excerpts: list[ExcerptEntry]
    reviews: list[Review]
    pitches: list[Pitch]
    hours: list[DetectedHour]


@dataclass(slots=True)
class NightEvidence:
    """All that bears on one species on one night. `bands` counts positive clips, and the best excerpt comes first.

    `peak_hz` is the mean pitch of the calls that scored highest. `amid` counts the positive clips in hours with a
    busier species, by that species.
    """

    efforts: list[Effort] = field(default_factory=list)
    bands: list[int] = field(default_factory=lambda: [0] * len(BAND_FLOORS))
    calls: int = 0
    best: float | None = None
    peak_hz: int | None = None
    amid: dict[str, int] = field(default_factory=dict)
    labels: set[str] = field(default_factory=set)
    excerpts: list[ExcerptEntry] = field(default_factory=list)
    reviews: list[Review] = field(default_factory=list)

    @property
    def clips(self) -> int:
        return sum(effort.clips for effort in self.efforts)

    @property
    def positive(self) -> int:
        return min(sum(self.bands), self.clips)

    def has_outgrown(self, review: Review) -> bool:
        """A rejection cannot speak for detections that came after it."""
        return review.positive is not None and self.positive > review.positive

    @property
    def pitch(self) -> int | None:
        return self.excerpts[0].peak_hz if self.excerpts else self.peak_hz

    @property
    def top_band(self) -> int:
        return band_of(self.best or 0)


class _Listened(Protocol):
    @property
    def deployment(self) -> Deployment: ...
    @property
    def seconds(self) -> float: ...


Listened = TypeVar("Listened", bound=_Listened)


def listening_for(species: str | None, spells: list[Listened]) -> list[Listened]:
    """The spells in which this species, or with None any, was listened for, with no sound counted twice.

    A recording that was replayed again for some labels is in two spells, which have no label in common.
    """
    if len(spells) == 1:
        return spells if species is None or species in _species_among(spells[0].deployment.labels) else []
    by_label: dict[str, list[Listened]] = defaultdict(list)
    for spell in spells:
        for label in spell.deployment.labels:
            if species in (None, species_of(label)):
                by_label[label].append(spell)
    return max(by_label.values(), key=lambda theirs: sum(spell.seconds for spell in theirs), default=[])


@lru_cache(maxsize=1024)
def _species_among(labels: tuple[str, ...]) -> frozenset[str]:
    return frozenset(map(species_of, labels))


def efforts_by_night(evidence: SiteEvidence) -> dict[date, list[Effort]]:
    found = defaultdict(list)
    for effort in sorted(evidence.efforts, key=lambda effort: effort.night):
        found[effort.night].append(effort)
    return found


def by_species_and_night(evidence: SiteEvidence) -> dict[str, dict[date, NightEvidence]]:
    """A species' call types count together. A call heard as another species is evidence for that one too."""
    found: dict[str, dict[date, NightEvidence]] = defaultdict(lambda: defaultdict(NightEvidence))
    efforts = efforts_by_night(evidence)
    for species in set().union(*(_species_among(effort.deployment.labels) for effort in evidence.efforts)):
        for night, theirs in efforts.items():
            if listened := listening_for(species, theirs):
                found[species][night].efforts = listened
    for label, night, band, clips, calls, best in evidence.detections:
        one = found[species_of(label)][night]
        one.bands[band] += clips
        one.calls += calls
        one.best = max(one.best or 0, best)
        one.labels.add(label)
    for excerpt in sorted(evidence.excerpts, key=lambda excerpt: (-excerpt.score, excerpt.id)):
        one = found[species_of(excerpt.label)][excerpt.night]
        one.excerpts.append(excerpt)
        one.labels.add(excerpt.label)
    for label, night, _, calls, hz_sum in sorted(evidence.pitches, key=lambda pitch: pitch.band):
        if called := found.get(species_of(label), {}).get(night):
            called.peak_hz = round(hz_sum / calls)
    _note_busier_species(found, evidence.hours)
    for review in evidence.reviews:
        night = review.night or UNDATED
        # A night's review outlasts its records, which a later replay can move to another night.
        if reviewed := found.get(review.species, {}).get(night):
            # Release 0.1 reviewed each call type's night, and rejecting one says nothing of the others.
            partial = not review.excerpt and review.label != review.species and reviewed.labels - {review.label}
            if review.verdict == "confirmed" or not partial:
                reviewed.reviews.append(review)
        if review.heard:
            one = found[review.heard][night]
            one.efforts = one.efforts or listening_for(None, efforts.get(night, []))
            one.reviews.append(review)
    return found


def _note_busier_species(found: dict[str, dict[date, NightEvidence]], hours: list[DetectedHour]) -> None:
    by_hour: dict[tuple[date, int], dict[str, int]] = defaultdict(dict)
    for label, night, hour, clips, _ in hours:
        if night in found.get(species := species_of(label), ()):
            by_hour[night, hour][species] = by_hour[night, hour].get(species, 0) + clips
    for (night, _), counts in by_hour.items():
        busiest = max(counts, key=counts.__getitem__)
        for species, clips in counts.items():
            if counts[busiest] >= BUSIER_RATIO * clips:
                amid = found[species][night].amid
                amid[busiest] = amid.get(busiest, 0) + clips
