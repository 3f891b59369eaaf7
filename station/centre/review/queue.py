"""The excerpts to hear next."""

import heapq
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from sqlalchemy import Connection

from station.centre.analysis.findings import choose_species, read_findings
from station.centre.analysis.seasons import SpeciesFindings
from station.centre.analysis.verdicts import Verdict
from station.centre.analysis.wording import count
from station.centre.review.calls import Call, read_excerpt_calls
from station.centre.review.priority import DECISIVE, WHY, Candidate, Stake, candidates


@dataclass(frozen=True)
class QueueItem:
    """`why` says what is at stake. `verdict` and `reason` are those of the call's night."""

    call: Call
    stake: Stake
    why: str
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class Queue:
    """`waiting` counts the nights that have an excerpt to hear, by what is at stake, and `without_sound` the others.

    It is `settled` when no excerpt that is left can change the species list, or a season's first or last night.
    `message` says so, or how much is left.
    """

    items: list[QueueItem]
    waiting: dict[Stake, int]
    without_sound: dict[Stake, int]
    settled: bool
    message: str


class _Line(NamedTuple):
    """One species' part of the queue at one site."""

    audible: list[Candidate]
    waiting: Counter[Stake]
    without_sound: Counter[Stake]


_RANK = attrgetter("rank")
_lines: WeakKeyDictionary[SpeciesFindings, _Line] = WeakKeyDictionary()


def read_queue(
    connection: Connection,
    site: str | None = None,
    species: str | None = None,
    limit: int = 10,
    skip: Collection[int] = (),
) -> Queue:
    """One excerpt for each night, the most telling first, less those in `skip`. Read it again after each review."""
    sites = read_findings(connection, site)
    species = choose_species(sites, species) if species else None
    lines = [_line(one) for found in sites for name, one in found.species.items() if species in (None, name)]
    waiting: Counter[Stake] = Counter()
    without_sound: Counter[Stake] = Counter()
    for line in lines:
        waiting.update(line.waiting)
        without_sound.update(line.without_sound)
    in_order = heapq.merge(*(line.audible for line in lines), key=_RANK)
    wanted = islice((one for one in in_order if one.night.next_excerpt not in skip), limit)
    first = {one.night.next_excerpt or 0: one for one in wanted}
    calls = read_excerpt_calls(connection, first)
    items = [
        QueueItem(calls[excerpt], stake, WHY[stake], night.verdict, night.reason)
        for excerpt, (_, stake, night) in first.items()
        if excerpt in calls
    ]
    settled = not any(waiting[stake] for stake in DECISIVE)
    return Queue(items, dict(waiting), dict(without_sound), settled, _message(waiting, without_sound))


def _line(found: SpeciesFindings) -> _Line:
    if found not in _lines:
        every = sorted(candidates(found), key=_RANK)
        audible = [one for one in every if one.night.next_excerpt]
        silent = Counter(one.stake for one in every if not one.night.next_excerpt)
        _lines[found] = _Line(audible, Counter(one.stake for one in audible), silent)
    return _lines[found]


def _message(waiting: Counter[Stake], without_sound: Counter[Stake]) -> str:
    answer = "the species list, or a season's first or last night"
    decisive, silent = (sum(nights[stake] for stake in DECISIVE) for nights in (waiting, without_sound))
    if decisive:
        return f"{count(decisive, 'night')} could still change {answer}."
    if not waiting and not silent:
        return "Nothing is left to hear."
    parts = [f"No excerpt that is left can change {answer}."]
    if silent:
        parts.append(f"{count(silent, 'night')} with no excerpt to hear still could: check the recordings.")
    if waiting["possible"]:
        parts.append(f"Hearing {count(waiting['possible'], 'possible night')} would fill gaps in the history.")
    return " ".join(parts)
