"""Recording a review or taking it back, and telling all that this changed."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Literal

from sqlalchemy import Connection, Executable, select

from station.centre.analysis.evidence import UNDATED, Answer
from station.centre.analysis.findings import choose_species, read_findings
from station.centre.analysis.queries import REVIEW_SITE, REVIEWS, NotFound
from station.centre.analysis.seasons import SiteFindings, SpeciesFindings
from station.centre.analysis.verdicts import Verdict
from station.centre.analysis.wording import count, day
from station.centre.database.tables import reviews, sites
from station.centre.review.calls import read_excerpt_call
from station.errors import StationError
from station.protocol.labels import COMMON_NAMES, common_name, matching_labels, species_of

MAX_NAME_LENGTH = 100


@dataclass(frozen=True)
class Change:
    """A night's new verdict. `night` is None for undated recordings, and a verdict None if nothing listened for it."""

    species: str
    night: date | None
    before: Verdict | None
    after: Verdict | None


@dataclass(frozen=True)
class Outcome:
    """`review` is what `undo_review` takes. `sentences` tell the `changes`, and any season that they moved."""

    review: int | None
    site: str
    changes: list[Change]
    sentences: list[str]


def review_call(
    connection: Connection, excerpt: int, verdict: Answer, reviewer: str, heard: str | None = None
) -> Outcome:
    """`heard` names the species that a rejected call really is. It need not be one that the model knows."""
    call = read_excerpt_call(connection, excerpt)
    (before,) = read_findings(connection, call.site)
    if heard := _name(heard or "", "species"):
        heard = species_of(heard)
        heard = next(iter(matching_labels(heard, [*before.species, *COMMON_NAMES])), heard)
        verdict, heard = ("confirmed", None) if heard == call.species else ("rejected", heard)
    row = {"excerpt": excerpt, "label": call.label, "verdict": verdict, "heard": heard or None}
    return _record(connection, before, row, reviewer)


def review_night(
    connection: Connection,
    site: str,
    species: str,
    night: date,
    verdict: Literal["confirmed", "rejected"] | None,
    reviewer: str,
) -> Outcome:
    """For a person who has checked the recordings. A `verdict` of None withdraws it, and leaves its calls' reviews."""
    (before,) = read_findings(connection, site)
    species = choose_species([before], species)
    key = {"site": before.site.id, "night": night, "excerpt": None}
    if verdict is None:
        labels = connection.scalars(select(reviews.c.label).filter_by(**key))
        theirs = reviews.c.label.in_([label for label in labels if species_of(label) == species])
        return _apply(connection, before, reviews.delete().filter_by(**key).where(theirs))
    if not (judged := next((one for one in before.species[species].nights if one.night == night), None)):
        raise NotFound(f"{site} did not listen for {species} on the night of {night}.")
    row = {"label": species, "verdict": verdict, "positive": judged.positive if verdict == "rejected" else None}
    return _record(connection, before, key | row, reviewer)


def undo_review(connection: Connection, review: int) -> Outcome:
    """Any earlier review of the same call or night counts again."""
    query = select(sites.c.name).select_from(REVIEWS.join(sites, sites.c.id == REVIEW_SITE))
    if not (0 < review < 2**63 and (site := connection.scalar(query.where(reviews.c.id == review)))):
        raise NotFound(f"There is no review {review}. It may have been undone already.")
    (before,) = read_findings(connection, site)
    return _apply(connection, before, reviews.delete().filter_by(id=review))


def _name(text: str, what: str) -> str:
    text = " ".join(text.split())
    if len(text) > MAX_NAME_LENGTH or not text.isprintable():
        raise StationError(f"The name of the {what} must be at most {MAX_NAME_LENGTH} printable characters.")
    return text


def _record(connection: Connection, before: SiteFindings, row: dict[str, object], reviewer: str) -> Outcome:
    row |= {"reviewer": _name(reviewer, "reviewer"), "time": time.time()}
    review = connection.execute(reviews.insert().values(row).returning(reviews.c.id)).scalar_one()
    return _outcome(connection, before, review)


def _apply(connection: Connection, before: SiteFindings, statement: Executable) -> Outcome:
    connection.execute(statement)
    return _outcome(connection, before, None)


def _outcome(connection: Connection, before: SiteFindings, review: int | None) -> Outcome:
    connection.commit()
    (after,) = read_findings(connection, before.site.name)
    changes, sentences = [], []
    for species in sorted(before.species | after.species):
        old, new = before.species.get(species), after.species.get(species)
        theirs = list(_changes(species, old, new))
        changes += theirs
        told = [*_tell_nights(theirs), *_tell_seasons(old, new)] if theirs else []
        sentences += [f"{common_name(species) or species}: {sentence}." for sentence in told]
    return Outcome(review, before.site.name, changes, sentences)


def _changes(species: str, old: SpeciesFindings | None, new: SpeciesFindings | None) -> Iterator[Change]:
    before, after = ({night.night: night.verdict for night in one.judged} if one else {} for one in (old, new))
    for night in sorted(before | after):
        # A night that began while the review was stored is none of its doing.
        if before.get(night) != after.get(night) and (night in before or after[night] == "confirmed"):
            yield Change(species, None if night == UNDATED else night, before.get(night), after.get(night))


def _tell_nights(changes: list[Change]) -> Iterator[str]:
    for before, after in dict.fromkeys((one.before, one.after) for one in changes):
        nights = [
            day(one.night) if one.night else "undated" for one in changes if (one.before, one.after) == (before, after)
        ]
        listed = ", ".join(nights) if len(nights) <= 4 else f"from {nights[0]} to {nights[-1]}"
        subject = f"{count(len(nights), 'night')} ({listed})" if len(nights) > 1 else f"the night of {listed}"
        subject = "the undated recordings" if listed == "undated" else subject
        yield f"{subject} went from {before or 'not listened for'} to {after or 'not listened for'}"


def _tell_seasons(old: SpeciesFindings | None, new: SpeciesFindings | None) -> Iterator[str]:
    for end in "first", "last":
        before, after = (
            {night: season.name for season in (one.seasons if one else ()) if (night := getattr(season, end))}
            for one in (old, new)
        )
        gone = {name: night for night, name in before.items() if night not in after}
        for night, name in after.items():
            if night not in before:
                was = gone.pop(name, None)
                yield f"the season's {end} night is now {day(night)}" + (f", not {day(was)}" if was else "")
        yield from (f"{day(night)} is no longer a season's {end} night" for night in gone.values())
