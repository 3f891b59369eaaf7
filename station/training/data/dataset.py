"""Labelled recordings, checked before any work is done on them."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from station.audio.files.reader import AudioFile, read_audio
from station.errors import StationError
from station.protocol.labels import species_of
from station.tables import Faults, fold_name
from station.training.data.discover import Entry, Reader
from station.training.data.labels import Mark
from station.training.data.names import Names
from station.training.data.splits import group_folds

log = logging.getLogger(__name__)

DEALT_FOLDS = "abc"
# Editors round a last label up, and MP3 decoders differ by a frame or two.
END_TOLERANCE_SECONDS = 0.1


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
    """The recordings of a table or folder, in `folds` if given. One `StationError` lists every fault.

    A label needs `min_recordings` in the chosen folds. `known_labels` are the spellings to prefer, such as a model's.
    """
    data, faults = Path(data), Faults()
    names = Names(label_map, known_labels, faults)
    entries = Reader(names, faults, label_column, channel).entries(data)
    seconds = cache(partial(_seconds, channel=channel))
    _split_continued_marks(entries, seconds, faults)

    recordings = _labelled(entries, names, channel)
    if not recordings:
        faults.raise_any(data)
        raise StationError(
            f"{data}: no labelled recordings. Give a table with the columns file and labels, "
            "a folder for each label, or audio with Raven or Audacity label files."
        )
    names.check_joined(fold_name(label) for recording in recordings for label in recording.labels)
    recordings = _in_folds(_grouped(data, recordings, faults), folds, data, faults)

    marks = {entry.path: entry.marks or () for entry in entries}
    for index, recording in enumerate(recordings):
        with faults.caught():
            recordings[index] = _measured(recording, seconds(recording.path), marks[recording.path], faults)
    for label, count in sorted(Counter(label for recording in recordings for label in recording.labels).items()):
        if count < min_recordings:
            faults.append(
                f'"{label}" has {count} recording{"s" * (count > 1)}{" in these folds" * bool(folds)}, and a label '
                f"needs {min_recordings}. Check its spelling, add recordings, or take it out."
            )
    faults.raise_any(data)
    return recordings


def _seconds(path: Path, channel: int | None) -> float:
    with AudioFile(path, channel) as audio:
        audio.check_fits_memory()
        if not audio.seconds:
            raise StationError(f"{path}: the file holds no samples.")
        return audio.seconds


def _split_continued_marks(entries: Sequence[Entry], seconds: Callable[[Path], float], faults: Faults) -> None:
    """A Raven selection that runs from one file into the next becomes a mark in each."""
    by_path = {entry.path: entry for entry in entries}
    for entry in entries:
        for mark, following in entry.continued.items():
            with faults.caught():
                end = seconds(entry.path)
                entry.marks = [replace(mark, end=end) if item == mark else item for item in entry.marks or ()]
                if (other := by_path.get(following)) and mark.end > end:
                    other.marks = [*(other.marks or ()), replace(mark, start=0.0, end=round(mark.end - end, 9))]


def _labelled(entries: Sequence[Entry], names: Names, channel: int | None) -> list[Recording]:
    """A sound that was marked but not named is the file's label if it has one. Otherwise it could be any label."""
    readings = [
        (
            entry,
            [names.read(text) for text in entry.labels],
            [names.read(text) for text in entry.unsure],
            [(mark, names.read(mark.label)) for mark in entry.marks or ()],
        )
        for entry in entries
    ]
    spell = cache(names.spell)
    recordings: list[Recording] = []
    in_doubt = []
    for entry, whole, doubted, marked in readings:
        own = {key for reading in whole for key in reading.sure}
        unnamed = any(reading.unnamed for reading in whole)
        spans: dict[tuple[str, float, float], Span] = {}
        for mark, reading in marked:
            keys = reading.sure or (tuple(own) if reading.unnamed and not mark.label and len(own) == 1 else ())
            unnamed |= reading.unnamed and not keys
            for key in keys:
                # The same label may have been exported twice, for Raven and for Audacity.
                span = Span(spell(key), mark.start, mark.end, mark.low_hz, mark.high_hz)
                spans.setdefault((key, round(mark.start, 3), round(mark.end, 3)), span)
        timed = {key for key, _, _ in spans}
        # A species' folder says less than the call types marked in it.
        keys_heard = timed | (own - {species_of(key) for key in timed})
        unsure = {key for reading in [*whole, *doubted, *(reading for _, reading in marked)] for key in reading.unsure}
        unsure |= {key for reading in doubted for key in reading.sure}
        if unnamed:
            in_doubt.append(len(recordings))
        recordings.append(
            Recording(
                entry.path,
                tuple(sorted(map(spell, keys_heard))),
                tuple(sorted(map(spell, unsure - keys_heard))),
                entry.group,
                entry.fold,
                tuple(sorted(spans.values(), key=lambda span: (span.start, span.end, span.label)))
                if spans or (entry.marks is not None and not keys_heard)
                else None,
                credit=entry.credit,
                licence=entry.licence,
                channel=channel,
            )
        )
    return _doubting(recordings, in_doubt)


def _doubting(recordings: list[Recording], in_doubt: Sequence[int]) -> list[Recording]:
    if not in_doubt:
        return recordings
    log.warning(
        "Labels without a name, in %s and %d more: these files are no evidence that any species is absent.",
        *(recordings[in_doubt[0]].path, len(in_doubt) - 1),
    )
    labels = {label for recording in recordings for label in recording.labels}
    for index in in_doubt:
        recording = recordings[index]
        recordings[index] = replace(recording, unsure=tuple(sorted({*labels, *recording.unsure} - {*recording.labels})))
    useless = {index for index in in_doubt if not recordings[index].labels}
    return [recording for index, recording in enumerate(recordings) if index not in useless]


def _grouped(data: Path, recordings: list[Recording], faults: Faults) -> list[Recording]:
    """Every recording in a group, and in a fold unless DATA gives some of them folds itself."""
    if not any(recording.group for recording in recordings):
        log.warning("%s names no recordists or sites, so each file is a group. Scores may flatter the model.", data)
    root = data if data.is_dir() else data.parent
    spellings: dict[str, str] = {}
    for index, recording in enumerate(recordings):
        group = spellings.setdefault(fold_name(recording.group), recording.group)
        recordings[index] = replace(
            recording, group=group or os.path.relpath(recording.path, root), fold=recording.fold.casefold()
        )

    folds: dict[str, set[str]] = defaultdict(set)
    folds_by_label: dict[tuple[str, str], set[str]] = defaultdict(set)
    for recording in recordings:
        folds[recording.group] |= {recording.fold} - {""}
        for label in recording.labels or ["background"]:
            folds_by_label[recording.group, label] |= {recording.fold} - {""}
    for (group, label), found in folds_by_label.items():
        if len(found) > 1:
            faults.append(
                f'The group "{group}" has "{label}" in the folds {", ".join(sorted(found))}, '
                "so a model would be tested on what it has heard. Keep a group in one fold."
            )
    if any(folds.values()):
        return [replace(item, fold=item.fold or min(folds[item.group], default="")) for item in recordings]

    labels = sorted({label for recording in recordings for label in recording.labels})
    truth = np.array([[label in recording.labels for label in labels] for recording in recordings], bool)
    dealt = group_folds([recording.group for recording in recordings], truth, min(len(DEALT_FOLDS), len(folds)))
    return [replace(recording, fold=DEALT_FOLDS[fold]) for recording, fold in zip(recordings, dealt, strict=True)]


def _in_folds(recordings: list[Recording], folds: str | None, data: Path, faults: Faults) -> list[Recording]:
    """`folds` lists names between commas, or one-letter names side by side."""
    if not folds:
        return recordings
    present = {recording.fold for recording in recordings} - {""}
    chosen = set()
    for name in re.split(r"\s*,\s*", folds.strip().casefold()):
        if name not in present and not present >= set(name.replace(" ", "")):
            faults.append(f'{data}: --folds "{name}" is not among its folds, which are {", ".join(sorted(present))}.')
        chosen |= {name} if name in present else set(name)
    faults += [f"{data}: {recording.path} is in no fold." for recording in recordings if not recording.fold]
    return [recording for recording in recordings if recording.fold in chosen]


def _measured(recording: Recording, seconds: float, marks: Sequence[Mark], faults: Faults) -> Recording:
    for mark in marks:
        if mark.end > seconds + END_TOLERANCE_SECONDS:
            faults.append(
                f"{mark.where}: it ends at {mark.end:g} s, past the end of {recording.path.name} at {seconds:g} s."
            )
    spans = recording.spans and tuple(
        replace(span, start=min(span.start, seconds), end=min(span.end, seconds)) for span in recording.spans
    )
    return replace(recording, seconds=seconds, spans=spans)
