"""Where results go: one document for the whole replay, or a folder with one for each recording."""

import errno
import fnmatch
import hashlib
import itertools
import logging
import os
import stat
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from station.atomic import atomic_path
from station.errors import StationError
from station.protocol.records import Detected
from station.replay.formats import FORMATS, Layout
from station.replay.inputs import Input, fingerprint, result_name, short_hash
from station.replay.ledger_file import add_entries, read_entries
from station.replay.listen import Result
from station.spreadsheet import BYTE_ORDER_MARK

log = logging.getLogger(__name__)

Write = Callable[[Sequence[Detected]], None]
Sink = Callable[[Result], AbstractContextManager[Write]]
"""Takes one recording's records, batch by batch."""

LEDGER = ".station-replay"
LEDGER_VERSION = 1
DRAFTS = f".{'[0-9a-f]' * 12}.part"
# How the documents start that are no label files, and that a new replay may therefore replace.
OWN_BEGINNINGS = (b'{"type": "call", "label"', b'{"type": "clip", "start"', b"type,file,start,end,", b"    start    ")


@contextmanager
def document(path: Path | None, form: str, layout: Layout, texts: Iterable[str]) -> Iterator[Sink]:
    """Standard output, or a file that grows as NAME.partial and gets its name when the replay ends.

    `texts` are the names that it may come to hold.
    """
    if path is None:
        yield _Writer(sys.stdout.buffer, form, layout, texts if _is_file(sys.stdout.buffer) else ()).recording
    elif path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield _Writer(device, form, layout, ()).recording
    else:
        path = path.resolve()
        with _alone(path, path.with_name(f".{short_hash(os.fsencode(path.name))}.lock")):
            _check_replaceable(path)
            with _growing(path, lambda stream: _Writer(stream, form, layout, texts)) as writer:
                yield writer.recording


def _is_file(stream: BinaryIO) -> bool:
    with suppress(OSError):
        return stat.S_ISREG(os.fstat(stream.fileno()).st_mode)
    return False


@contextmanager
def _alone(output: Path, lock: Path) -> Iterator[None]:
    from filelock import FileLock, Timeout  # Slow to import, and a replay to the screen has no use for it.

    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(blocking=False)
    except Timeout:
        raise StationError(f"Another replay is writing to {output}. Wait for it, or give another --output.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows removes it on release.
                lock.unlink()


def _check_replaceable(path: Path) -> None:
    with suppress(FileNotFoundError), path.open("rb") as stream:
        if (head := stream.read(64).removeprefix(BYTE_ORDER_MARK.encode())) and not head.startswith(OWN_BEGINNINGS):
            raise StationError(f"{path} exists and may hold your own work. Remove it, or give another --output.")


@contextmanager
def _growing(path: Path, start: "Callable[[BinaryIO], _Writer]") -> "Iterator[_Writer]":
    """However the replay ends, the file holds what was found, in whole lines."""
    partial = path.with_name(result_name(Input(path, path.name, 0), ".partial"))
    with partial.open("ab", buffering=0) as stream:  # An earlier replay's stays until there is something to write.
        writer = start(stream)
        writer.on_first = lambda: stream.truncate(0)
        try:
            yield writer
        except BaseException:
            if writer.used:
                stream.truncate(writer.size)
                log.warning("What was found so far is in %s. A replay to a folder can resume.", partial)
            raise
        finally:
            is_empty = not stream.seek(0, os.SEEK_END)
            os.fsync(stream.fileno())
            stream.close()
            if is_empty and not writer.used:
                partial.unlink()
    if writer.used:
        partial.replace(path)


class _Writer:
    def __init__(self, stream: BinaryIO, form: str, layout: Layout, texts: Iterable[str]) -> None:
        self._stream = stream
        self._header, self._as_text = FORMATS[form].start(layout)
        # Without the mark, a spreadsheet garbles accents. With it, some scripts misread the first header.
        if form == "csv" and not all(text.isascii() for text in texts):
            self._header = BYTE_ORDER_MARK + self._header
        self.on_first: Callable[[], object] = lambda: None
        self.used, self.size = False, 0

    @contextmanager
    def recording(self, result: Result) -> Iterator[Write]:
        yield lambda records: self._write(self._as_text(result, records))
        if result.complete:
            self._write(self._as_text(result, []))

    def _write(self, text: str) -> None:
        if not self.used:
            self.on_first()
        content = left = memoryview((text if self.used else self._header + text).encode(errors="backslashreplace"))
        self.used = True
        while left:
            left = left[self._stream.write(left) :]
        self._stream.flush()
        self.size += len(content)


class Folder:
    """Results that mirror the recordings' folders, and a ledger of what was written from what.

    By the ledger a replay resumes, and replaces only its own untouched results for the same recording. Whatever else
    holds a result's name stays, and the result takes the next: a.wav.station.csv, a.wav.station-2.csv and so on.
    """

    def __init__(self, folder: Path, form: str, layout: Layout, texts: Iterable[str], recipe: str) -> None:
        self._texts = "".join(texts)
        self._folder, self._form, self._layout, self._recipe = folder, form, layout, recipe
        self._entries: dict[str, list[tuple[str, str, str | None]]] = defaultdict(list)
        self._claims: dict[str, tuple[str, str, str]] = {}

    @contextmanager
    def opened(self) -> Iterator[Sink]:
        with _alone(self._folder, self._folder / f"{LEDGER}.lock"):
            for name, sound, content, done in read_entries(self._folder / LEDGER, LEDGER_VERSION, fields=4):
                self._entries[name].append((sound, content, done))
            for parent, _, names in os.walk(self._folder):
                for name in fnmatch.filter(names, DRAFTS):  # left by a replay that was killed
                    with suppress(OSError):
                        Path(parent, name).unlink()
            yield self._result

    def claim(self, recording: Input) -> bool:
        """Reserve a name for the recording's result. False if that is already there, made in the same way."""
        sound, changed = fingerprint(recording)
        done = short_hash(f"{self._recipe} {changed}".encode())
        for number in itertools.count(1):
            name = result_name(recording, f".station{f'-{number}' * (number > 1)}{FORMATS[self._form].suffix}")
            path = self._folder / name
            if not os.path.lexists(path):
                break
            earlier = [entry for entry in self._entries.get(name, ()) if entry[0] == sound]
            if not earlier or not path.is_file() or not os.access(path, os.R_OK):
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
    def _result(self, result: Result) -> Iterator[Write]:
        """What was heard of a damaged recording is kept, but does not count as done."""
        if result.input.relative not in self._claims:
            yield lambda records: None
            return
        name, sound, done = self._claims.pop(result.input.relative)
        path = self._folder / name
        with ExitStack() as closing:
            try:
                draft = closing.enter_context(atomic_path(path, sync=False))
                stream = closing.enter_context(draft.open("wb"))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EROFS):
                    raise
                yield lambda records: None
                result.fault = f"{path}: {error.strerror}, so the result is not written."
                return
            writer = _Writer(stream, self._form, self._layout, [self._texts, str(result.input.path)])
            with writer.recording(result) as write:
                yield write
            stream.close()
            if not writer.used:
                return draft.unlink()
            entry = name, sound, _content(draft), None if result.fault else done
            add_entries(self._folder / LEDGER, LEDGER_VERSION, [entry])


def _content(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()[:16]
