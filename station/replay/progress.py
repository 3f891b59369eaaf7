"""What a replay tells its user on standard error: progress, notes, failures and a summary."""

import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, timedelta, tzinfo
from typing import Any

from station.protocol.labels import common_name
from station.protocol.nights import night_of
from station.protocol.records import ClipRecord, Detected
from station.replay.inputs import Input
from station.replay.listen import Result

log = logging.getLogger(__name__)

NAMED_NOTES = 3  # files named for one and the same note, before the rest are only counted
NAMED_NIGHTS = 3
SUMMER_TIME = (
    "The clocks of %s changed during these recordings, and the recorder's is taken to have changed too. Most do not. "
    "If yours did not, give the offset to which it was set, as in --timezone +01:00."
)


class Tally:
    def __init__(self) -> None:
        self.failed = 0
        self._files = self._skipped = self._bytes = 0
        self._seconds = 0.0
        self._clips: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self._best: dict[str, float] = defaultdict(float)
        self._nights: dict[str, set[date]] = defaultdict(set)
        self._offsets: dict[tzinfo | None, set[timedelta | None]] = defaultdict(set)
        self._notes: Counter[str] = Counter()
        self._bar: Any = None

    @contextmanager
    def progress(self, inputs: Sequence[Input]) -> Iterator[None]:
        if not sys.stderr or not sys.stderr.isatty():
            yield
            return
        from tqdm import tqdm
        from tqdm.contrib.logging import logging_redirect_tqdm

        total = sum(recording.size for recording in inputs)
        with (
            tqdm(total=total, unit="B", unit_scale=True, leave=False, miniters=0) as self._bar,
            logging_redirect_tqdm(),
        ):
            yield

    def make_room(self) -> None:
        """Take the bar off a terminal that results are about to be printed on."""
        if self._bar is not None and sys.stdout.isatty():
            self._bar.clear()

    def heard(self, result: Result, records: Sequence[Detected]) -> None:
        for record in records:
            if isinstance(record, ClipRecord):
                self._seconds += record.seconds
                self._clips.update(record.labels)
                scores = {label: record.scores[label] for label in record.labels}
            else:
                self._calls[record.label] += 1
                scores = {record.label: record.score}
            for label, score in scores.items():
                self._best[label] = max(self._best[label], score)
                if local := result.context.local(record.time):
                    self._nights[label].add(night_of(local))
        self.advance(result)

    def advance(self, result: Result) -> None:
        self._show(result.progress * result.input.size)

    def finished(self, result: Result) -> None:
        for note in result.notes:
            self._notes[note] += 1
            if self._notes[note] <= NAMED_NOTES:
                log.warning("%s", printable(f"{result.input.path}: {note}"))
        if start := result.context.start:
            self._offsets[start.tzinfo].add(start.utcoffset())
        if result.fault:
            self.fault(result.fault)
        self._files += result.complete
        self._pass(result.input)

    def skipped(self, recording: Input) -> None:
        self._skipped += 1
        self._pass(recording)

    def fault(self, message: str) -> None:
        self.failed += 1
        log.error("%s", printable(message))

    def summarise(self) -> None:
        for note, count in self._notes.items():
            if count > NAMED_NOTES:
                log.warning("And for each of %s: %s", _count(count - NAMED_NOTES, "more file"), note)
        for zone, offsets in self._offsets.items():
            if len(offsets) > 1:
                log.warning(SUMMER_TIME, zone)
        if self._skipped:
            log.info("Passed over %s whose results were already there.", _count(self._skipped, "file"))
        if self._files:
            minutes, seconds = divmod(round(self._seconds), 60)
            length = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            log.info("Replayed %s, %s of sound; %s failed.", _count(self._files, "file"), length, self.failed or "none")
            for label in sorted(self._calls | self._clips):
                log.info("  %s", self._found(label))

    def _found(self, label: str) -> str:
        counts = f"{_count(self._calls[label], 'call')}, {_count(self._clips[label], 'clip')}"
        line = f"{label}: {counts}, best score {self._best[label]:.2f}"
        if nights := sorted(self._nights[label]):
            dates = ", ".join(map(str, nights)) if len(nights) <= NAMED_NIGHTS else f"{nights[0]} to {nights[-1]}"
            line += f", {_count(len(nights), 'night')}: {dates}"
        return f"{line} ({name})" if (name := common_name(label)) else line

    def _pass(self, recording: Input) -> None:
        self._bytes += recording.size
        self._show(0)

    def _show(self, within_file: float) -> None:
        if self._bar is not None:
            self._bar.update(self._bytes + int(within_file) - self._bar.n)


def printable(text: str) -> str:
    """A file's name can hold bytes that are no text, and codes that would steer a terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
