"""The best calls of each night, as WAV files that a person can check."""

import re
import shutil
import wave
from collections import defaultdict
from contextlib import suppress
from datetime import date, datetime, tzinfo
from pathlib import Path

import numpy as np

from station.atomic import atomic_path
from station.daemon.config import Saved
from station.daemon.excerpts.cutter import Cut, merit
from station.daemon.worker import Worker
from station.protocol.fields import format_time
from station.protocol.nights import night_of

MAX_QUEUED_CUTS = 16

_NAME = re.compile(r"\d{8}T\d{6}\.\d{3}Z_(\d\.\d\d)_(-?\d+)dB(_clock-unset)?\.wav")


def _ranked(folder: Path) -> list[tuple[tuple[float, float], Path]]:
    """The excerpts in a folder with their merits, best first. Files that a user has put there are left alone."""
    matches = ((_NAME.fullmatch(path.name), path) for path in folder.glob("*.wav"))
    return sorted((((float(match[1]), float(match[2])), path) for match, path in matches if match), reverse=True)


class SavedAudio:
    """Writes FOLDER/NIGHT/LABEL/TIME_SCORE_SNR.wav from a thread of its own. A night is named for its evening."""

    def __init__(self, folder: Path, settings: Saved, zone: tzinfo) -> None:
        self._folder, self._settings, self._zone = folder, settings, zone
        self._bars: dict[str, tuple[date, tuple[float, float]]] = {}  # For each label, the merit to beat that night.
        self._worker = Worker("saved audio", MAX_QUEUED_CUTS)
        self.close = self._worker.close

    @property
    def problem(self) -> str | None:
        return f"Audio cannot be saved in {self._folder}: {error.strerror}." if (error := self._worker.error) else None

    def offer(self, excerpt: Cut, time: datetime, clock_set: bool) -> None:
        """Never waits: while the disk is stalled, excerpts are dropped."""
        # Most calls of a chorus are not among the best, and waking the thread to find that out costs power.
        night, bar = self._bars.get(excerpt.call.label, (None, (0, 0)))
        if night != self._night(time) or merit(excerpt.call) > bar:
            self._worker.submit(lambda: self._save(excerpt, time, clock_set))

    def free_space(self) -> None:
        with suppress(OSError):
            if self._short_of_space() > 0:
                self._worker.submit(self._tidy)

    def _night(self, time: datetime) -> date:
        return night_of(time.astimezone(self._zone))

    def _save(self, excerpt: Cut, time: datetime, clock_set: bool) -> None:
        night = self._night(time)
        folder = self._folder / str(night) / re.sub(r"[^\w -]", "_", excerpt.call.label)
        rivals = _ranked(folder)
        score, snr_db = merit(excerpt.call)
        beaten = rivals[self._settings.per_night - 1 :]
        if beaten and (score, snr_db) <= beaten[0][0]:
            self._bars[excerpt.call.label] = night, beaten[0][0]
            return
        samples = excerpt.samples()
        samples *= 32767
        pcm = samples.clip(-32767, 32767, out=samples).astype(np.int16)
        if not self._tidy(room_for=pcm.nbytes):
            return
        name = f"{re.sub('[-:]', '', format_time(time))}_{score:.2f}_{snr_db}dB{'' if clock_set else '_clock-unset'}"
        with atomic_path(folder / f"{name}.wav") as draft, draft.open("wb") as file, wave.open(file, "wb") as sound:
            sound.setparams((1, 2, excerpt.rate, len(pcm), "NONE", ""))
            sound.writeframes(pcm.data)
        for _, path in beaten:
            path.unlink(missing_ok=True)

    def _short_of_space(self) -> float:
        return 1e6 * self._settings.keep_free_mb - shutil.disk_usage(self._folder.parent).free

    def _tidy(self, room_for: int = 0) -> bool:
        """Delete until the quota and the free space allow `room_for` more bytes, and say whether they do.

        Every night's third best go before any second best, so that the whole season stays checkable.
        """
        ranks = defaultdict(list)
        for folder in sorted(self._folder.glob("*/*")):
            for rank, (_, path) in enumerate(_ranked(folder)):
                ranks[rank].append((path, path.stat().st_size))
        files = [file for rank in sorted(ranks, reverse=True) for file in ranks[rank]]
        over_quota = sum(size for _, size in files) - 1e6 * self._settings.quota_mb
        excess = room_for + max(over_quota, self._short_of_space())
        for path, size in files:
            if excess <= 0:
                break
            path.unlink()
            excess -= size
            with suppress(OSError):
                path.parent.rmdir()
                path.parent.parent.rmdir()
        return excess <= 0
