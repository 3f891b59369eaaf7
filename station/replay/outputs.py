"""Where results go: one document for the whole replay, or a folder with one for each recording."""

import hashlib
import itertools
import json
import logging
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from station.atomic import atomic_path
from station.errors import StationError
from station.protocol.records import Detected
from station.replay.formats import FORMATS, Layout
from station.replay.inputs import Input
from station.replay.listen import Result

log = logging.getLogger(__name__)

Write = Callable[[Sequence[Detected]], None]

LEDGER = ".station-replay"
LEDGER_VERSION = 1
SAMPLE_BYTES = 8192
# How the documents start that are no label files, and that a new replay may therefore replace.
OWN_BEGINNINGS = (b'{"type": "call", "label"', b'{"type": "clip", "start"', b"type,file,start,end,", b"    start    ")


@contextmanager
def document(path: Path | None, form: str, layout: Layout) -> Iterator[Write]:
    """Standard output, or a file that appears when the replay ends."""
    if path is None:
        yield _Writer(sys.stdout.buffer, form, layout, flush=True)
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield _Writer(device, form, layout, flush=True)
    else:
        _check_replaceable(path)
        path = path.resolve()
        with atomic_path(path) as draft:
            try:
                with draft.open("wb") as stream:
                    yield (write := _Writer(stream, form, layout))
            except (KeyboardInterrupt, StationError):
                if write.used:
                    kept = draft.replace(path.with_name(f"{path.name}.partial"))
                    log.warning("What was found so far is in %s. A replay to a folder can resume.", kept)
                raise
            if not write.used:
                draft.unlink()


def _check_replaceable(path: Path) -> None:
    with suppress(FileNotFoundError), path.open("rb") as stream:
        if (head := stream.read(64)) and not head.startswith(OWN_BEGINNINGS):
            raise StationError(f"{path} exists and may hold your own work. Remove it, or give another --output.")


class _Writer:
    def __init__(self, stream: BinaryIO, form: str, layout: Layout, flush: bool = False) -> None:
        self._stream, self._flush = stream, flush
        self._header, self._as_text = FORMATS[form].start(layout)
        self.used = False

    def __call__(self, records: Sequence[Detected]) -> None:
        text = self._as_text(records) if self.used else self._header + self._as_text(records)
        self._stream.write(text.encode(errors="backslashreplace"))
        self.used = True
        if self._flush:
            self._stream.flush()


class Folder:
    """Results that mirror the recordings' folders, and a ledger of what was written from what.

    By the ledger a replay resumes, and replaces only its own untouched results for the same recording. Whatever else
    holds a result's name stays, and the result takes the next: a.wav.station.csv, a.wav.station-2.csv and so on.
    """

    def __init__(self, folder: Path, form: str, layout: Layout, recipe: str) -> None:
        self._folder, self._form, self._layout, self._recipe = folder, form, layout, recipe
        self._entries: dict[str, list[tuple[str, str, str | None]]] = defaultdict(list)
        self._claims: dict[str, tuple[str, str, str]] = {}
        folder.mkdir(parents=True, exist_ok=True)
        self._read_ledger()
        for draft in folder.rglob(f".{'[0-9a-f]' * 12}.part"):  # left by a replay that was killed
            draft.unlink()

    def _read_ledger(self) -> None:
        with (self._folder / LEDGER).open("a+b") as ledger:
            ledger.seek(0)
            line = b"\n"
            for line in ledger:
                with suppress(ValueError, TypeError):  # A line cut short by a power cut only costs a second pass.
                    version, name, *entry = json.loads(line)
                    if version > LEDGER_VERSION:
                        raise StationError(f"{self._folder} was written by a newer release. Upgrade, or use another.")
                    sound, content, done = entry
                    self._entries[name].append((sound, content, done))
            if not line.endswith(b"\n"):
                ledger.write(b"\n")

    def claim(self, recording: Input) -> bool:
        """Reserve a name for the recording's result. False if that is already there, made in the same way."""
        sound, changed = _fingerprint(recording)
        done = _digest(f"{self._recipe} {changed}".encode())
        for number in itertools.count(1):
            name = f"{recording.relative}.station{f'-{number}' * (number > 1)}{FORMATS[self._form].suffix}"
            path = self._folder / name
            if not os.path.lexists(path):
                break
            earlier = [entry for entry in self._entries.get(name, ()) if entry[0] == sound]
            if not earlier or not path.is_file():
                continue
            content = _content(path)
            made = {entry[1]: entry[2] for entry in earlier}
            if content in made:
                if made[content] == done:
                    return False
                break
            if not path.stat().st_size:
                break  # Its name reached the disk before a power cut, and its content did not.
            if earlier[-1][2] == done:
                return False  # The user has corrected it since.
        self._claims[recording.relative] = name, sound, done
        return True

    @contextmanager
    def result(self, result: Result) -> Iterator[Write]:
        """What was heard of a damaged recording is kept, but does not count as done."""
        if result.input.relative not in self._claims:
            yield lambda records: None
            return
        name, sound, done = self._claims.pop(result.input.relative)
        with atomic_path(self._folder / name, sync=False) as draft:
            with draft.open("wb") as stream:
                yield (write := _Writer(stream, self._form, self._layout))
            if not write.used:
                return draft.unlink()
            entry = [LEDGER_VERSION, name, sound, _content(draft), None if result.fault else done]
            with (self._folder / LEDGER).open("a") as ledger:
                ledger.write(json.dumps(entry) + "\n")


def _fingerprint(recording: Input) -> tuple[str, int]:
    """What tells this recording from another card's of the same name, and when its file last changed."""
    with suppress(OSError):  # Reading it will fail again, and say why.
        if recording.path.is_file():
            with recording.path.open("rb", buffering=0) as stream:
                samples = str(recording.size).encode()
                for quarter in range(4):
                    stream.seek(recording.size * quarter // 4)
                    samples += stream.read(SAMPLE_BYTES)
                return _digest(samples), os.fstat(stream.fileno()).st_mtime_ns
    return "", 0


def _content(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]
