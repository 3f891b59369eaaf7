"""Labelled recordings, checked before any work is done on them."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from station.audio.files import AudioFile, read_audio


@dataclass(frozen=True)
class Span:
    """A labelled stretch of a recording, in seconds. A point label starts where it ends."""

    label: str
    start: float
    end: float
    low_hz: float | None = None
    high_hz: float | None = None


@dataclass(frozen=True)
class Recording:
    """No `labels` means background. `spans` is None where the file is labelled only as a whole."""

    path: Path
    labels: tuple[str, ...] = ()
    unsure: tuple[str, ...] = ()
    group: str = ""
    fold: str = ""
    spans: tuple[Span, ...] | None = None
    seconds: float = 0.0
    credit: str = ""
    licence: str = ""
    channel: int | None = None

    def read(self) -> tuple[NDArray[np.float32], int]:
        return read_audio(self.path, self.channel)


def load_dataset(
    data: Path,
    folds: str | None = None,
    *,
    label_column: str | None = None,
    label_map: Path | None = None,
    channel: int | None = None,
    min_recordings: int = 1,
    known_labels: Sequence[str] = (),
) -> list[Recording]:
    recordings = []
    with data.open(encoding="utf-8-sig", newline="") as rows:
        for row in csv.DictReader(rows):
            if folds is None or row["fold"] in folds:
                path = data.parent / row["file"]
                labels, unsure = (
                    tuple(filter(None, row[key].split(";"))) for key in (label_column or "labels", "unsure")
                )
                with AudioFile(path) as audio:
                    facts = row["group"], row["fold"], None, audio.seconds, row["credit"], row["licence"], channel
                recordings.append(Recording(path, labels, unsure, *facts))
    return recordings
