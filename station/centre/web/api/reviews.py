"""Requests for hearing excerpts and saying what they are."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Annotated, Literal, Self

from fastapi import APIRouter, Query, Request, Response
from pydantic import AliasChoices, BaseModel, Field, model_validator

from station.centre.analysis.evidence import Answer
from station.centre.analysis.findings import read_findings
from station.centre.review import calls, reviews
from station.centre.review.queue import Queue, read_queue
from station.centre.review.sample import read_sample
from station.centre.web import sound
from station.centre.web.api.findings import sites_of
from station.centre.web.context import Database, Name, Required, usual_reviewer
from station.errors import StationError

router = APIRouter(prefix="/api", tags=["Listening and reviews"])

Limit = Annotated[int, Query(ge=1, le=100)]


class CallReview(BaseModel):
    verdict: Answer
    heard: Name | None = Field(None, description="The species that a rejected call really is.")
    reviewer: Name = Field("", description="By default, the user name given with the password.")


class NightReview(BaseModel):
    site: Name = Field("", description="This or station is required.")
    station: Name = Field("", description="Stands for the site where it listened that night.")
    species: Required = Field(validation_alias=AliasChoices("species", "label"), description="Also taken as label.")
    night: date
    verdict: Literal["confirmed", "rejected"] | None = Field(description="Null withdraws the review.")
    reviewer: Name = Field("", description="By default, the user name given with the password.")

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if not (self.site or self.station):
            raise ValueError("give a site or a station")
        return self


@dataclass(frozen=True)
class NightOutcome(reviews.Outcome):
    """What the review changed, beside what was asked."""

    station: str
    label: str
    night: date
    verdict: Literal["confirmed", "rejected"] | None


@router.get("/queue")
def queue(database: Database, site: Name = "", species: Name = "", limit: Limit = 10) -> Queue:
    """The excerpts to hear next, those that could change the species list or a season first."""
    return read_queue(database, site or None, species, limit)


@router.get("/sample")
def sample(database: Database, species: Required, site: Name = "", limit: Limit = 10) -> list[calls.Call]:
    """Unheard calls across the scores, whose reviews measure a species' precision."""
    return read_sample(database, species, site or None, limit)


@router.get("/reference")
def reference(database: Database, species: Required, site: Name = "") -> calls.Call | None:
    """A clear call of this species that someone has confirmed, or null."""
    return calls.reference_call(database, species, site or None)


@router.get("/excerpts/{excerpt}")
def one_excerpt(database: Database, excerpt: int) -> calls.Call:
    """The call in an excerpt, with its review."""
    return calls.read_excerpt_call(database, excerpt)


@router.get("/excerpts/{excerpt}/sound.{format}", response_class=Response)
def excerpt_sound(database: Database, excerpt: int, format: Literal["ogg", "wav"]) -> Response:
    """The sound as it is stored, or as WAV."""
    audio = calls.read_audio(database, excerpt)
    return (
        Response(audio, media_type="audio/ogg") if format == "ogg" else _made(lambda: sound.as_wav(audio), "audio/wav")
    )


@router.get("/excerpts/{excerpt}/spectrogram.png", response_class=Response)
def spectrogram(database: Database, excerpt: int, top_hz: Annotated[int, Query(ge=1000, le=16_000)] = 8000) -> Response:
    """The whole excerpt, from 0 Hz to top_hz."""
    audio = calls.read_audio(database, excerpt)
    return _made(lambda: sound.spectrogram_png(audio, top_hz), "image/png")


@router.put("/excerpts/{excerpt}/review")
def review_call(request: Request, database: Database, excerpt: int, review: CallReview) -> reviews.Outcome:
    """Say what you heard in an excerpt. The answer tells all that this changed."""
    reviewer = review.reviewer or usual_reviewer(request)
    return _followed(request, reviews.review_call(database, excerpt, review.verdict, reviewer, review.heard))


@router.put("/reviews")
def review_night(request: Request, database: Database, review: NightReview) -> NightOutcome:
    """Confirm or reject a whole night that you have checked. It says nothing of the night's single calls."""
    reviewer = review.reviewer or usual_reviewer(request)
    *others, last = [review.site] if review.site else sites_of(database, review.station)
    site = next((one for one in others if _listened(database, one, review.night)), last)
    outcome = _followed(
        request, reviews.review_night(database, site, review.species, review.night, review.verdict, reviewer)
    )
    return NightOutcome(
        **vars(outcome), station=review.station, label=review.species, night=review.night, verdict=review.verdict
    )


@router.delete("/reviews/{review}")
def undo(request: Request, database: Database, review: int) -> reviews.Outcome:
    """Take a review back. Any earlier one of the same call or night counts again."""
    return _followed(request, reviews.undo_review(database, review))


def _listened(database: Database, site: str, night: date) -> bool:
    return night in read_findings(database, site)[0].listened_s


def _followed(request: Request, outcome: reviews.Outcome) -> reviews.Outcome:
    if follower := request.app.state.follower:
        follower.nudge()
    return outcome


def _made(make: Callable[[], bytes], media_type: str) -> Response:
    try:
        return Response(make(), media_type=media_type)
    except ValueError as error:
        raise StationError(f"This excerpt is damaged: {error}") from None
