"""Each night's choice of calls: checked for speech, saved, and handed to the link."""

import math
from collections import Counter
from collections.abc import Callable
from datetime import date, datetime, tzinfo

from station.daemon.excerpts.cutter import Cut, ExcerptCutter
from station.daemon.excerpts.saved import SavedAudio
from station.daemon.worker import Worker
from station.excerpts.choice import Choice
from station.excerpts.sound import make_excerpt
from station.protocol.excerpts import Excerpt
from station.protocol.fields import timestamp
from station.protocol.nights import night_of
from station.protocol.records import Call, CallRecord

# While people talk on, looking for speech around every call would drain the battery.
PAUSE_AFTER_HELD, PAUSE_SECONDS = 3, 60


def _time(call: Call) -> float:
    return timestamp(call.time or "")


class ExcerptKeeper:
    """The detector's thread calls `offer` and feeds `cutter`. The slow part runs on `disk`'s."""

    def __init__(
        self, saved: SavedAudio, best: int, zone: tzinfo, disk: Worker, send: Callable[[Excerpt], object]
    ) -> None:
        self._zone = zone
        self.held_back = 0  # for their speech
        self._saved, self._best, self._send = saved, best, send
        self.cutter = ExcerptCutter(lambda cut: disk.submit(lambda: self._keep(cut)))
        self._choices: dict[str, tuple[date, Choice]] = {}
        self._held_in_a_row: Counter[str] = Counter()
        self._paused_at: dict[str, float] = {}

    def offer(self, call: CallRecord, position: float) -> None:
        # Most calls of a chorus are not wanted, and waking the thread to find that out costs power.
        night, choice = self._choices.get(call.label, (None, None))
        time = _time(call)
        paused = abs(time - self._paused_at.get(call.label, -math.inf)) < PAUSE_SECONDS
        if not paused and (not choice or choice.wants(call, time) or night != self._night(time)):
            self.cutter.offer(call, position)

    def _night(self, time: float) -> date:
        return night_of(datetime.fromtimestamp(time, self._zone))

    def _keep(self, cut: Cut) -> None:
        call, time = cut.call, _time(cut.call)
        night = self._night(time)
        choice = self._choice(call.label, night)
        if not choice.wants(call, time) or not len(samples := cut.samples()):
            return
        if not (excerpt := make_excerpt(call, samples, cut.rate, cut.offset)):
            self.held_back += 1
            self.cutter.end_pause(call.label)
            self._held_in_a_row[call.label] += 1
            if self._held_in_a_row[call.label] >= PAUSE_AFTER_HELD:
                self._paused_at[call.label] = time
            return
        self._held_in_a_row[call.label] = 0
        self._send(excerpt)
        beaten = choice.keep(call, time)
        if self._saved.add(night, excerpt) and beaten:
            self._saved.remove(night, beaten)

    def _choice(self, label: str, night: date) -> Choice:
        """After a restart, the night goes on from what was saved of it."""
        if label not in self._choices or self._choices[label][0] != night:
            choice = Choice(self._best)
            for call in self._saved.calls(night, label):
                if beaten := choice.keep(call, _time(call)):
                    self._saved.remove(night, beaten)
            self._choices[label] = night, choice
        return self._choices[label][1]
