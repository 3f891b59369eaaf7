"""What a replay tells its user on standard error: progress, notes, failures and a summary."""

import logging
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from station.protocol.records import ClipRecord, Detected
from station.replay.inputs import Input
from station.replay.listen import Result

log = logging.getLogger(__name__)

NAMED_NOTES = 3  # files named for one and the same note, before the rest are only counted


class Tally:
    def __init__(self) -> None:
        self.failed = 0
        self._files = self._skipped = self._bytes = 0
        self._seconds = 0.0
        self._clips: Counter[str] = Counter()
        self._calls: Counter[str] = Counter()
        self._notes: Counter[str] = Counter()
        self._bar: Any = None

    @contextmanager
    def progress(self, inputs: Sequence[Input]) -> Iterator[None]:
        if not sys.stderr.isatty():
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
            else:
                self._calls[record.label] += 1
        self._show(result.progress * result.input.size)

    def finished(self, result: Result) -> None:
        for note in result.notes:
            self._notes[note] += 1
            if self._notes[note] <= NAMED_NOTES:
                log.warning("%s: %s", result.input.path, note)
        if result.fault:
            self.fault(result.fault)
        else:
            self._files += 1
        self._pass(result.input)

    def skipped(self, recording: Input) -> None:
        self._skipped += 1
        self._pass(recording)

    def fault(self, message: str) -> None:
        self.failed += 1
        log.error("%s", message)

    def summarise(self) -> None:
        for note, count in self._notes.items():
            if count > NAMED_NOTES:
                log.warning("And for each of %s: %s", _count(count - NAMED_NOTES, "more file"), note)
        if self._skipped:
            log.info("Passed over %s whose results were already there.", _count(self._skipped, "file"))
        if self._files:
            minutes, seconds = divmod(round(self._seconds), 60)
            length = f"{minutes // 60}:{minutes % 60:02}:{seconds:02}"
            log.info("Replayed %s, %s of sound; %s failed.", _count(self._files, "file"), length, self.failed or "none")
            for label in sorted(self._calls | self._clips):
                log.info("  %s: %s, %s", label, _count(self._calls[label], "call"), _count(self._clips[label], "clip"))

    def _pass(self, recording: Input) -> None:
        self._bytes += recording.size
        self._show(0)

    def _show(self, within_file: float) -> None:
        if self._bar is not None:
            self._bar.update(self._bytes + int(within_file) - self._bar.n)


def _count(number: int, thing: str) -> str:
    return f"{number:,} {thing}{'s' * (number != 1)}"
