"""Cuts from a survey's recordings the excerpts that a person will listen to."""

import logging
from collections import defaultdict
from collections.abc import Hashable, Iterator
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import NamedTuple

from station.audio.files.reader import read_stretches
from station.errors import StationError
from station.excerpts.choice import BEST, Choice, merit
from station.excerpts.sound import AFTER_SECONDS, BEFORE_SECONDS, make_excerpt
from station.protocol.excerpts import Excerpt
from station.protocol.nights import night_of, zone_of
from station.protocol.records import CallRecord, DeploymentRecord

log = logging.getLogger(__name__)

MAX_ROUNDS = 5  # A call whose excerpt has speech gives way to the next in line, this often.


class Candidate(NamedTuple):
    call: CallRecord
    moment: float
    path: Path


class ExcerptCutter:
    """`offer` it calls, and `cut` before they pile up. It remembers only the few that it chose for each night."""

    def __init__(self, channel: int | None) -> None:
        self.held_back = 0
        self._channel = channel
        self._offered: dict[Hashable, list[Candidate]] = defaultdict(list)
        self._chosen: dict[Hashable, list[Candidate]] = defaultdict(list)

    def offer(self, call: CallRecord, deployment: DeploymentRecord, path: Path) -> None:
        place = (
            deployment.site,
            deployment.serial,
            *(round(x or 0, 2) for x in (deployment.latitude, deployment.longitude)),
        )
        if call.time:
            time = datetime.fromisoformat(call.time)
            night, moment = (
                night_of(time.astimezone(zone_of(deployment.timezone, deployment.longitude))),
                time.timestamp(),
            )
        else:
            night, moment = None, hash(call.source) % 10**12 + call.start
        self._offered[place, night, call.label].append(Candidate(call, moment, path))

    def cut(self) -> list[Excerpt]:
        offered, self._offered, excerpts = self._offered, defaultdict(list), []
        tried: set[str | None] = set()
        for _ in range(MAX_ROUNDS):
            by_file = defaultdict(list)
            for key, candidates in offered.items():
                for candidate in _choose(self._chosen[key], [one for one in candidates if one.call.id not in tried]):
                    by_file[candidate.path].append((key, candidate))
                    tried.add(candidate.call.id)
            short = set()
            for path, wanted in by_file.items():
                made = self._read(path, [candidate.call for _, candidate in wanted])
                for (key, candidate), excerpt in zip(wanted, made, strict=False):
                    if excerpt:
                        self._chosen[key].append(candidate)
                        excerpts.append(excerpt)
                    else:
                        self.held_back += 1
                        short.add(key)
            offered = {key: offered[key] for key in short}
        return excerpts

    def _read(self, path: Path, calls: list[CallRecord]) -> Iterator[Excerpt | None]:
        offsets = [min(call.start, BEFORE_SECONDS) for call in calls]
        stretches = [(call.start - lead, lead + AFTER_SECONDS) for call, lead in zip(calls, offsets, strict=True)]
        try:
            sounds, rate = read_stretches(path, stretches, self._channel)
        except StationError as error:
            log.warning("No excerpts were cut: %s", error)
            return
        for call, sound, offset in zip(calls, sounds, offsets, strict=True):
            yield make_excerpt(call, sound, rate, offset)


def _choose(earlier: list[Candidate], new: list[Candidate]) -> list[Candidate]:
    """The new calls that belong in the choice: the best first, and then a sample in the random order of their ids."""
    choice, chosen = Choice(), {}
    for call, moment, _ in earlier:
        choice.keep(call, moment)
    best = 0
    by_merit = sorted(new, key=lambda one: merit(one.call), reverse=True)
    in_line = chain((one for one in by_merit if best < BEST), sorted(new, key=lambda one: one.call.id or ""))
    for candidate in in_line:
        call, moment, _ = candidate
        if choice.wants(call, moment):
            best += 1
            chosen[call.id] = candidate
            if dropped := choice.keep(call, moment):
                chosen.pop(dropped.id, None)
    return list(chosen.values())
