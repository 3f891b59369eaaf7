"""Each night's verdict for one species at one site, from the model's evidence and from what people heard."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate
from typing import Literal, NamedTuple

from station.centre.analysis import wording
from station.centre.analysis.evidence import ExcerptEntry, NightEvidence, Review
from station.centre.analysis.false_alarms import false_alarm_chance
from station.protocol.bands import band_of

# A night is calling when false alarms would give its clips less often than this.
CALLING_CHANCE = 0.005
# Fewer clips than this can be one passing sound, however sure the model is.
MIN_CLIPS = 3
# Two sounds are alike when the higher pitch is at most this many times the lower.
ALIKE_RATIO = 1.2
# A night's best calls stand for it, and this many of them settle it.
MAX_LISTENS = 3

Verdict = Literal["confirmed", "calling", "possible", "rejected", "quiet"]
PRESENT: tuple[Verdict, ...] = ("confirmed", "calling")


@dataclass(frozen=True, slots=True)
class Night:
    """One species at one site, from noon of `night` to the next noon. `reason` says why it has its verdict.

    `positive` of the `clips` got the species. `false_alarm_chance` is how often false alarms alone would give as much.
    `next_excerpt` is the call to hear next, while another listen could change the verdict. `review` decided it.
    """

    night: date
    verdict: Verdict
    reason: str
    listened_s: float
    clips: int
    positive: int
    calls: int
    best_score: float | None
    false_alarm_chance: float
    labels: tuple[str, ...]
    excerpts: int
    next_excerpt: int | None
    review: Review | None
    temperature_c: float | None
    noise_db: float | None
    models: tuple[str, ...]
    latitude: float | None
    longitude: float | None

    @property
    def calling(self) -> bool:
        return self.verdict in PRESENT

    @property
    def share(self) -> float:
        return self.positive / self.clips if self.clips else 0.0


class Mistake(NamedTuple):
    """A sound that a person rejected. `rates` are its shares of the night's clips, in each band and above.

    A `convincing` one would have made a calling night by itself.
    """

    night: date
    peak_hz: int | None
    rates: list[float]
    convincing: bool


def judge_nights(species: str, nights: Mapping[date, NightEvidence]) -> list[Night]:
    """Every night, in order."""
    chances = {night: false_alarm_chance(species, one) if one.labels else 1.0 for night, one in nights.items()}
    mistakes = [
        mistake
        for night, one in sorted(nights.items())
        if one.reviews
        for mistake in _mistakes(species, night, one, _convincing(one, chances[night]))
    ]
    confirmed = {night: one for night, one in nights.items() if one.reviews and _is_confirmed(species, one)}
    convincing = {night: one for night, one in nights.items() if _convincing(one, chances[night])}
    doubts = {}
    # One frog's chorus can pass for another's, until someone has heard the two together at this site.
    together = {busier for one in confirmed.values() if _only_amid(one) for busier in one.amid}
    for night, one in convincing.items():
        if _only_amid(one) and (busier := max(one.amid, key=one.amid.__getitem__)) not in together:
            doubts[night] = wording.amid(busier)
    for night, one in convincing.items() if mistakes else ():
        if like := _explaining_mistake(species, night, one, mistakes, confirmed):
            doubts[night] = wording.like_rejected(like.night, night)
    return [_judge(species, night, nights[night], chances[night], doubts.get(night)) for night in sorted(nights)]


def _only_amid(evidence: NightEvidence) -> bool:
    return sum(evidence.bands) - sum(evidence.amid.values()) < MIN_CLIPS


def _convincing(evidence: NightEvidence, chance: float) -> bool:
    return chance <= CALLING_CHANCE and sum(evidence.bands) >= MIN_CLIPS


def _judge(species: str, night: date, evidence: NightEvidence, chance: float, doubt: str | None) -> Night:
    """`doubt` is why a night that is strong enough to be calling must wait for a listen."""
    efforts, clips = evidence.efforts, evidence.clips
    seconds, positive = sum(effort.seconds for effort in efforts), evidence.positive
    convincing = _convincing(evidence, chance)
    review = _decision(species, evidence)
    heard = [one for one in evidence.reviews if one.excerpt and one.species == species]
    following = None if review else _next_to_hear(evidence, heard, convincing)
    found = wording.found(positive, clips, evidence.calls, evidence.best) if evidence.labels else ""
    verdict: Verdict
    if review:
        verdict = "confirmed" if _is_confirmed(species, evidence) else "rejected"
        reason = wording.reviewed(review, verdict)
    elif not evidence.labels:
        verdict, reason = "quiet", f"Nothing was detected in {wording.duration(seconds)} of listening."
    elif outgrown := next(filter(evidence.has_outgrown, evidence.reviews), None):
        verdict, reason = "possible", f"{found}, but {wording.outgrown(outgrown)}."
    elif heard and not following and _all_rejected(evidence, heard, convincing):
        verdict, review, reason = "rejected", heard[-1], wording.calls_rejected(heard)
    elif doubt:
        verdict, reason = "possible", f"{found}, but {doubt}."
    elif convincing:
        verdict, reason = "calling", f"{found}, which is more than false alarms explain."
    elif positive >= MIN_CLIPS:
        verdict, reason = "possible", f"{found}, which false alarms could explain."
    else:
        verdict, reason = "possible", f"{found}, which is too little to be sure without a listen."
    return Night(
        night=night,
        verdict=verdict,
        reason=reason,
        listened_s=round(seconds, 1),
        clips=clips,
        positive=positive,
        calls=evidence.calls,
        best_score=evidence.best,
        false_alarm_chance=chance,
        labels=tuple(sorted(evidence.labels)),
        excerpts=len(evidence.excerpts),
        next_excerpt=following.id if following else None,
        review=review,
        temperature_c=_mean((effort.temperature_sum, effort.temperature_clips) for effort in efforts),
        noise_db=_mean((effort.noise_sum, effort.noise_clips) for effort in efforts),
        models=tuple(dict.fromkeys(effort.deployment.model for effort in efforts)),
        latitude=efforts[0].deployment.latitude if efforts else None,
        longitude=efforts[0].deployment.longitude if efforts else None,
    )


def _decision(species: str, evidence: NightEvidence) -> Review | None:
    """The newest review that settles a night alone: of the whole night, or of a call that was this species."""
    for review in reversed(evidence.reviews):
        if review.heard == species or review.verdict == "confirmed" or review.excerpt is None:
            return None if evidence.has_outgrown(review) else review
    return None


def _is_confirmed(species: str, evidence: NightEvidence) -> bool:
    decision = _decision(species, evidence)
    return decision is not None and (decision.verdict == "confirmed" or decision.heard == species)


def _next_to_hear(evidence: NightEvidence, heard: list[Review], convincing: bool) -> ExcerptEntry | None:
    done = {review.excerpt for review in heard}
    unheard = [excerpt for excerpt in evidence.excerpts if excerpt.id not in done]
    if not unheard:
        return None
    if unheard[0].score > max((review.score or 0 for review in heard), default=-1):
        return unheard[0]
    if len(heard) >= MAX_LISTENS:
        return None
    if convincing or any(review.verdict == "unsure" for review in heard):
        return unheard[0]
    # A faint frog can hide behind a cricket that scored higher.
    others = (one for one in unheard if not any(_alike(one.peak_hz, review.peak_hz) for review in heard))
    return next(others, None)


def _all_rejected(evidence: NightEvidence, heard: list[Review], convincing: bool) -> bool:
    # A night's best calls can be without excerpts, when they had speech or the day's budget was spent.
    best_unheard = convincing and max(band_of(review.score or 0) for review in heard) < evidence.top_band - 1
    return not best_unheard and all(review.verdict == "rejected" for review in heard)


def _mistakes(species: str, night: date, evidence: NightEvidence, convincing: bool) -> Iterable[Mistake]:
    rejected = [one for one in evidence.reviews if one.verdict == "rejected" and one.species == species]
    present = _is_confirmed(species, evidence)
    clips = max(evidence.clips, 1)
    for review in rejected:
        if not present:
            pitch = review.peak_hz or evidence.pitch
            rates = [count / clips for count in accumulate(reversed(evidence.bands))][::-1]
            yield Mistake(night, pitch, rates, convincing)
        elif review.excerpt:
            # Among true calls, a false one speaks for its own clip alone.
            top = band_of(review.score or 0)
            yield Mistake(night, review.peak_hz, [(band <= top) / clips for band in range(len(evidence.bands))], False)


def _explaining_mistake(
    species: str,
    night: date,
    evidence: NightEvidence,
    mistakes: list[Mistake],
    confirmed: Mapping[date, NightEvidence],
) -> Mistake | None:
    """A rejected sound that is like this night's, and could account for it."""
    pitches = [excerpt.peak_hz for excerpt in evidence.excerpts[:MAX_LISTENS]] or [evidence.pitch]

    def sounds_like(peak_hz: int | None) -> bool:
        return any(_alike(pitch, peak_hz) for pitch in pitches)

    to_confirmed = min(
        (abs(night - other) for other, heard in confirmed.items() if sounds_like(heard.pitch)), default=timedelta.max
    )
    for mistake in mistakes:
        if sounds_like(mistake.peak_hz):
            # Where pitch does not tell the frog from its mimic, a night takes after the nearest that someone has heard.
            nearer = abs(night - mistake.night) <= to_confirmed
            as_much = false_alarm_chance(species, evidence, mistake.rates) > CALLING_CHANCE
            pitch_known = bool(mistake.peak_hz and pitches[0])
            if (nearer and mistake.convincing) or (as_much and (nearer or pitch_known)):
                return mistake
    return None


def _alike(one_hz: int | None, other_hz: int | None) -> bool:
    """An unknown pitch could be any."""
    return not one_hz or not other_hz or max(one_hz, other_hz) <= ALIKE_RATIO * min(one_hz, other_hz)


def _mean(sums_and_counts: Iterable[tuple[float, int]]) -> float | None:
    total, count = 0.0, 0
    for part, number in sums_and_counts:
        total, count = total + part, count + number
    return round(total / count, 1) if count else None
