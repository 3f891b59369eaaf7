"""Excerpts as files that a person can play: FOLDER/NIGHT/LABEL/TIME_SCORE_SNR_ID.ogg."""

import hashlib
import re
import shutil
from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime
from pathlib import Path

from station.atomic import atomic_path
from station.daemon.config import Saved
from station.excerpts.choice import merit
from station.protocol.excerpts import Excerpt
from station.protocol.fields import format_time
from station.protocol.records import Call

MAX_FOLDER_BYTES = 120

# Release 0.1 saved WAV files, without an id.
_NAME = re.compile(r"(\d{8}T\d{6}\.\d{3}Z)_(\d\.\d\d)_(-?\d+)dB(?:_([0-9a-f]{16}))?(?:_clock-unset)?\.(?:ogg|wav)")


def folder_name(label: str) -> str:
    """The label where a file system can hold it, with "_ " for ": ". No two labels get the same name."""
    name = re.sub(r"[^\w -]", "_", label)
    if name.replace("_ ", ": ") == label and len(name.encode()) <= MAX_FOLDER_BYTES:
        return name
    short = name.encode()[:MAX_FOLDER_BYTES].decode(errors="ignore")
    return f"{short}~{hashlib.sha256(label.encode()).hexdigest()[:8]}"


def _excerpts(folder: Path, label: str = "") -> dict[Path, Call]:
    """What the files' names say of their calls, oldest first. Files that a user has put there are left alone."""
    calls = {}
    with suppress(OSError):
        for path in sorted(folder.iterdir()):
            if match := _NAME.fullmatch(path.name):
                with suppress(ValueError):
                    time = format_time(datetime.fromisoformat(match[1]))
                    calls[path] = Call(label, 0, 0, float(match[2]), snr_db=int(match[3]), id=match[4], time=time)
    return calls


class SavedAudio:
    """One thread may use it. A fault of the disk is kept in `problem`, never raised."""

    def __init__(self, folder: Path, settings: Saved) -> None:
        self.problem: str | None = None
        self._folder, self._settings = folder, settings
        self._bytes: int | None = None  # At least what the excerpts take. Counting a season's files is slow.
        self._in_vain_at = float("inf")  # the shortage that deleting could not make up

    def calls(self, night: date, label: str) -> list[Call]:
        return list(_excerpts(self._folder / str(night) / folder_name(label), label).values())

    def add(self, night: date, excerpt: Excerpt) -> bool:
        """Say whether it was saved."""
        call, (score, snr_db) = excerpt.call, merit(excerpt.call)
        stamp, mark = re.sub("[-:]", "", call.time or ""), "" if call.clock_set else "_clock-unset"
        path = (
            self._folder / str(night) / folder_name(call.label) / f"{stamp}_{score:.2f}_{snr_db}dB_{call.id}{mark}.ogg"
        )
        try:
            if not self._settings.quota_mb or not self._make_room(len(excerpt.audio)):
                return False
            with atomic_path(path) as draft:
                draft.write_bytes(excerpt.audio)
        except OSError as error:
            self.problem = f"Audio cannot be saved in {self._folder}: {error.strerror}."
            return False
        self._bytes, self.problem = (self._bytes or 0) + len(excerpt.audio), None
        return True

    def remove(self, night: date, call: Call) -> None:
        for path, saved in _excerpts(self._folder / str(night) / folder_name(call.label)).items():
            if saved.time == call.time:
                with suppress(OSError):
                    path.unlink()

    def free_space(self) -> None:
        with suppress(OSError):
            if self._shortage() > 0:
                self._make_room(0)

    def _shortage(self) -> float:
        return 1e6 * self._settings.keep_free_mb - shutil.disk_usage(self._folder.parent).free

    def _make_room(self, size: int) -> bool:
        """Delete until the quota and the free space allow `size` more bytes, and say whether they do.

        Every night's third best go before any second best, so that the whole season stays checkable. When something
        else fills the disk, no night's best is deleted, and nothing at all unless that frees enough.
        """
        quota, shortage = 1e6 * self._settings.quota_mb, self._shortage() + size
        if shortage >= self._in_vain_at:
            return False
        if shortage <= 0 and self._bytes is not None and self._bytes + size <= quota:
            return True
        lesser, best = self._ranked()
        self._bytes = sum(lesser.values()) + sum(best.values())
        if shortage > sum(lesser.values()):
            self._in_vain_at = sum(lesser.values()) + 1
            return False
        self._in_vain_at, excess = float("inf"), max(shortage, self._bytes + size - quota)
        for path, freed in (lesser | best).items():
            if excess <= 0:
                break
            path.unlink()
            excess, self._bytes = excess - freed, self._bytes - freed
            with suppress(OSError):
                path.parent.rmdir()
                path.parent.parent.rmdir()
        return excess <= 0

    def _ranked(self) -> tuple[dict[Path, int], dict[Path, int]]:
        """The sizes of the lesser excerpts and of each night's best, in the order in which they would be deleted."""
        ranks: dict[int, dict[Path, int]] = defaultdict(dict)
        for folder in sorted(self._folder.glob("*/*")):
            calls = _excerpts(folder)
            for rank, path in enumerate(sorted(calls, key=lambda path: merit(calls[path]), reverse=True)):
                ranks[rank][path] = path.stat().st_size
        best = ranks.pop(0, {})
        return {path: size for rank in sorted(ranks, reverse=True) for path, size in ranks[rank].items()}, best
