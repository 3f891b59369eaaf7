"""The parts of the sentences that explain a verdict."""

import math
from datetime import date

from station.centre.analysis.evidence import UNDATED, Review
from station.protocol.labels import display_name


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def day(night: date) -> str:
    return f"{night.day} {night:%b %Y}"


def duration(seconds: float) -> str:
    for unit, length in ("hour", 3600), ("minute", 60):
        if seconds >= 2 * length:
            return count(round(seconds / length), unit)
    return count(round(seconds), "second")


def found(positive: int, clips: int, calls: int, best: float | None) -> str:
    if not positive or best is None:
        return f"The model found {count(max(calls, 1), 'call')} and no positive clip"
    # Rounded down: a score is never certainty.
    score = f"{min(math.floor(round(best * 100, 6)), 99) / 100:.2f}"
    verb, scoring = ("was", "scoring") if positive == 1 else ("were", "scoring up to")
    return f"{positive:,} of {count(clips, 'clip')} {verb} positive, {scoring} {score}"


def amid(busier: str) -> str:
    return f"only amid more calling of {display_name(busier)}, which could pass for it, so it needs a listen"


def like_rejected(rejected: date, night: date) -> str:
    if rejected == night:
        return "one of its calls was rejected, so it needs another listen"
    where = "in undated recordings" if rejected == UNDATED else f"on the night of {day(rejected)}"
    return f"it could be the sound that was rejected here {where}, so it needs a listen"


def outgrown(review: Review) -> str:
    then = count(review.positive or 0, "positive clip")
    return f"{review.reviewer or 'someone'} rejected this night when it had {then}, so it needs another listen"


def reviewed(review: Review, verdict: str) -> str:
    who, when = review.reviewer or "Someone", day(review.time)
    if review.excerpt is None:
        return f"{who} {verdict} this night on {when}."
    if review.heard:
        return f"{who} heard it on {when}, in a call that the model took for {display_name(review.species)}."
    return f"{who} confirmed one of its calls on {when}."


def calls_rejected(reviews: list[Review]) -> str:
    who = " and ".join(dict.fromkeys(review.reviewer or "Someone" for review in reviews))
    what = "its best call" if len(reviews) == 1 else f"its {len(reviews)} best calls"
    return f"{who} listened to {what} on {day(reviews[-1].time)}, and heard something else."
