"""The review page, and the cards that it keeps ready."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.responses import HTMLResponse

from station.centre.analysis.findings import choose_species, read_findings
from station.centre.review.calls import Call, read_excerpt_call, reference_call
from station.centre.review.priority import DECISIVE
from station.centre.review.queue import read_queue
from station.centre.review.sample import read_precision, read_sample
from station.centre.web.api.findings import one_night
from station.centre.web.context import Database, Hour, Name, NightName, usual_reviewer
from station.centre.web.pages import render
from station.centre.web.sound import top_hz
from station.errors import StationError

CARDS_READY = 5

router = APIRouter(include_in_schema=False)


@dataclass(frozen=True)
class Card:
    """`why` says why the call is asked, and `reason` why its night has its verdict."""

    call: Call
    why: str
    reason: str = ""


def _stack(
    database: Database,
    site: Name = "",
    species: Name = "",
    night: NightName | None = None,
    hour: Hour = None,
    excerpt: int | None = None,
    sample: bool = False,
    more: bool = False,
) -> dict[str, Any]:
    """The next cards of one night, of a sample across the scores, or of the queue, and what to say of the rest.

    An `excerpt` leads its night's. The queue stops where no answer can change any more, unless asked for `more`.
    """
    asked = [] if excerpt is None else [read_excerpt_call(database, excerpt)]
    if asked:
        site, species, night = asked[0].site, asked[0].species, asked[0].night or "undated"
    if (night and not (site and species)) or (sample and not species):
        raise StationError("A night needs a site and a species, and a sample needs a species.")
    if species:
        species = choose_species(read_findings(database, site or None), species)
    about: dict[str, Any]
    if night:
        report = one_night(database, site, species, night, hour)
        unheard = [call for call in report.calls.with_sound if not call.review]
        calls = asked + [call for call in unheard if call not in asked]
        cards = [Card(call, f"This night is {report.night.verdict}.", report.night.reason) for call in calls]
        about = {"night": report.night, "unheard": len(unheard)}
    elif sample:
        why = "Picked at random across the scores, to measure how far each score can be trusted."
        cards = [Card(call, why) for call in read_sample(database, species, site or None, CARDS_READY)]
        about = {"sampled": sum(one.reviewed for one in read_precision(database, species, site or None))}
    else:
        queue = read_queue(database, site or None, species, CARDS_READY)
        cards = [Card(one.call, one.why, one.reason) for one in queue.items if more or one.stake in DECISIVE]
        about = {"queue": queue, "decisive": sum(queue.waiting.get(stake, 0) for stake in DECISIVE), "more": more}
    cards = cards[:CARDS_READY]
    places = {(card.call.species, card.call.site) for card in cards}
    references = {place: reference_call(database, *place) for place in places}
    return about | {"cards": cards, "references": references, "site": site, "species": species, "top_hz": top_hz}


Stack = Annotated[dict[str, Any], Depends(_stack)]


@router.get("/review")
def review(request: Request, database: Database, stack: Stack) -> HTMLResponse:
    findings = read_findings(database, stack["site"] or None)
    every_species = sorted({name for found in findings for name in found.species})
    return render(request, "review", every_species=every_species, reviewer=usual_reviewer(request), **stack)


@router.get("/review/cards")
def cards(request: Request, stack: Stack) -> HTMLResponse:
    return render(request, "cards", **stack)
