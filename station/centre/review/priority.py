"""Which nights to hear first: those likeliest to change the species list, or a season's first or last night."""

from collections.abc import Iterator
from datetime import date
from typing import Literal, NamedTuple

from station.centre.analysis.seasons import SpeciesFindings
from station.centre.analysis.verdicts import Night

# A night with this chance from false alarms alone is about as likely to be true as false.
EVEN_CHANCE = 0.01

Stake = Literal["new_species", "first_night", "last_night", "possible", "calling"]
WHY: dict[Stake, str] = {
    "new_species": "Nobody has confirmed this species at this site yet.",
    "first_night": "This could move the season's first night.",
    "last_night": "This could move the season's last night.",
    "possible": "This night is only possible until someone has heard it.",
    "calling": "This night counts as calling, and nobody has heard it.",
}
DECISIVE: tuple[Stake, ...] = ("new_species", "first_night", "last_night")


class Candidate(NamedTuple):
    """A night that waits for a listen. The lowest `rank` is heard first."""

    rank: tuple[int, float, float]
    stake: Stake
    night: Night


def candidates(found: SpeciesFindings) -> Iterator[Candidate]:
    waiting = [night for night in found.judged if night.verdict in ("possible", "calling")]
    ends = _season_ends(found)
    is_new = found.totals.verdict != "confirmed"
    opener = _opener(found, waiting) if is_new else None
    for night in waiting:
        stake: Stake = ends.get(night.night) or ("calling" if night.calling else "possible")
        tier = 0 if night is opener else 1 if stake in DECISIVE else 3 if night.calling else 2
        if is_new and (night is opener or found.totals.verdict != "calling"):
            stake, tier = "new_species", min(tier, 1)
        true = EVEN_CHANCE / (EVEN_CHANCE + night.false_alarm_chance)
        overturned = 1 - true if night.calling and tier else true
        yield Candidate((tier, -overturned, -(night.best_score or 0)), stake, night)


def _opener(found: SpeciesFindings, waiting: list[Night]) -> Night | None:
    """The night to try first for a species that is new to a site. After a rejection, doubtful ones wait their turn."""
    audible = [night for night in waiting if night.next_excerpt]
    if calling := [night for night in audible if night.calling]:
        return calling[0]  # It settles the season's first night too.
    if any(night.verdict == "rejected" for night in found.judged):
        return None
    return min(audible, key=lambda night: (night.false_alarm_chance, -(night.best_score or 0)), default=None)


def _season_ends(found: SpeciesFindings) -> dict[date, Stake]:
    """The nights at and beyond each end of a season."""
    ends: dict[date, Stake] = {}
    for season in found.seasons:
        for night in season.nights:
            if season.first is None or night.night <= season.first:
                ends[night.night] = "first_night"
            elif season.last and night.night >= season.last:
                ends[night.night] = "last_night"
    return ends
