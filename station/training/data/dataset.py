"""Labelled recordings, checked before any work is done on them."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from station.audio.files.reader import AudioFile, read_audio
from station.errors import StationError
from station.protocol.labels import species_of
from station.tables import Faults, fold_name
from station.training.data.discover import Entry, Reader
from station.training.data.marks import Mark
from station.training.data.names import Names
from station.training.data.splits import group_folds

log = logging.getLogger(__name__)

DEALT_FOLDS = "abc"
# Editors round a last label up, and MP3 decoders differ by a frame or two.
END_TOLERANCE_SECONDS = 0.1
SHORTEST_UNCHECKED_SECONDS = 0.2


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
    """No `labels` means background. `spans` is None where the file is labelled only as a whole.

    Nobody has listened to the `unchecked` stretches, in seconds, so any label of `may_hold` could be there.
    """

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
    unchecked: tuple[tuple[float, float], ...] = ()
    may_hold: tuple[str, ...] = ()

    def read(self) -> tuple[NDArray[np.float32], int]:
        return read_audio(self.path, self.channel)


def load_dataset(
    data: Path | Sequence[Path],
    folds: str | None = None,
    *,
    label_column: str | None = None,
    label_map: Path | None = None,
    species: str | None = None,
    channel: int | None = None,
    min_recordings: int = 1,
    known_labels: Sequence[str] = (),
) -> list[Recording]:
    """The recordings of one or more tables or folders, in `folds` if given. One `StationError` lists every fault.

    A label needs `min_recordings` in the chosen folds. `known_labels` are the spellings to prefer, such as a model's.
    `species` is the label of whatever has none.
    """
    paths = [Path(data)] if isinstance(data, str | os.PathLike) else list(dict.fromkeys(map(Path, data)))
    everything, faults = " + ".join(map(str, paths)), Faults()
    names = Names(label_map, known_labels, faults)
    reader = Reader(names, faults, label_column, channel, species)
    sets = [reader.entries(path) for path in paths]
    entries = [entry for held in sets for entry in held]
    seconds = cache(partial(_seconds, channel=channel))
    _split_continued_marks(entries, seconds, faults)

    labelled = iter(_labelled(entries, names, channel, known_labels))
    by_set = {path: list(filter(None, islice(labelled, len(held)))) for path, held in zip(paths, sets, strict=True)}
    for path in [path for path in paths if not by_set[path]]:
        faults.raise_any(everything)
        raise StationError(
            f"{path}: no labelled recordings. Give a table with the columns file and labels, a folder for each label, "
            "audio with label files from Raven, Audacity or Kaleidoscope (with MANUAL ID), or --species."
        )
    names.check_joined(fold_name(label) for held in by_set.values() for item in held for label in item.labels)
    recordings = _chosen({path: _grouped(path, held, faults) for path, held in by_set.items()}, folds, faults)

    marks = {entry.path: entry.marks or () for entry in reversed(entries)}
    may_hold = tuple(sorted({*known_labels, *(label for recording in recordings for label in recording.labels)}))
    for index, recording in enumerate(recordings):
        with faults.caught():
            recordings[index] = _measured(recording, seconds(recording.path), marks[recording.path], may_hold, faults)
    for label, count in sorted(Counter(label for recording in recordings for label in recording.labels).items()):
        if count < min_recordings:
            faults.append(
                f'"{label}" has {count} recording{"s" * (count > 1)}{" in these folds" * bool(folds)}, and a label '
                f"needs {min_recordings}. Check its spelling, add recordings, or take it out."
            )
    faults.raise_any(everything)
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


def _labelled(
    entries: Sequence[Entry], names: Names, channel: int | None, known: Sequence[str]
) -> list[Recording | None]:
    """A recording for each entry, or None where it is evidence of nothing.

    A sound that was marked but not named is the file's label if it has one. Otherwise it could be any label.
    """
    readings = [
        (
            entry,
            [names.read(text) for text in entry.labels],
            [names.read(text) for text in entry.unsure],
            [(mark, names.read(mark.label)) for mark in entry.marks or () if mark.checked],
        )
        for entry in entries
    ]
    spell = cache(names.spell)
    recordings: list[Recording] = []
    in_doubt, absent = [], {}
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
        elif (denied := {spell(key) for reading in whole for key in reading.absent}) and not keys_heard:
            absent[len(recordings)] = denied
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
    labels = {*known, *(label for recording in recordings for label in recording.labels)}
    for index in [*in_doubt, *absent]:
        recording = recordings[index]
        unsure = {*labels, *recording.unsure} - {*recording.labels}
        unsure -= {label for label in unsure if {label, species_of(label)} & absent.get(index, set())}
        recordings[index] = replace(recording, unsure=tuple(sorted(unsure)))
    if in_doubt:
        log.warning(
            "Labels without a name, in %s and %d more: these files are no evidence that any species is absent.",
            *(recordings[in_doubt[0]].path, len(in_doubt) - 1),
        )
    useless = {index for index in in_doubt if not recordings[index].labels}
    return [None if index in useless else recording for index, recording in enumerate(recordings)]


def _grouped(data: Path, recordings: list[Recording], faults: Faults) -> list[Recording]:
    """Every recording in a group, and in its group's fold if DATA gives that one."""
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
    return [replace(item, fold=item.fold or min(folds[item.group], default="")) for item in recordings]


def _chosen(sets: Mapping[Path, list[Recording]], folds: str | None, faults: Faults) -> list[Recording]:
    """The recordings in `folds`, each once. Beside a set that has folds, one without any is used whole."""
    has_folds = {path for path, held in sets.items() if any(recording.fold for recording in held)}
    wanted = _fold_names(folds, sets, faults) if folds and has_folds else None
    once: dict[str, Recording] = {}
    for path, held in sets.items():
        for recording in held:
            if wanted is not None and path in has_folds and not recording.fold:
                faults.append(f"{path}: {recording.path} is in no fold.")
            elif wanted is None or path not in has_folds or recording.fold in wanted:
                first = once.setdefault(os.path.realpath(recording.path), recording)
                if first.labels != recording.labels:
                    faults.append(f"{recording.path} is listed twice, with different labels. Take it out of one place.")
    recordings = list(once.values())
    if has_folds:
        return recordings
    groups = [recording.group for recording in recordings]
    labels = sorted({label for recording in recordings for label in recording.labels})
    truth = np.array([[label in recording.labels for label in labels] for recording in recordings], bool)
    dealt = group_folds(groups, truth, min(len(DEALT_FOLDS), len(set(groups))))
    recordings = [replace(item, fold=DEALT_FOLDS[fold]) for item, fold in zip(recordings, dealt, strict=True)]
    wanted = _fold_names(folds, dict.fromkeys(sets, recordings), faults) if folds else set(DEALT_FOLDS)
    return [recording for recording in recordings if recording.fold in wanted]


def _fold_names(folds: str, sets: Mapping[Path, list[Recording]], faults: Faults) -> set[str]:
    """`folds` lists names between commas, or one-letter names side by side."""
    present = {recording.fold for held in sets.values() for recording in held} - {""}
    chosen = set()
    for name in re.split(r"\s*,\s*", folds.strip().casefold()):
        if name not in present and not present >= set(name.replace(" ", "")):
            data = " + ".join(map(str, sets))
            faults.append(f'{data}: --folds "{name}" is not among its folds, which are {", ".join(sorted(present))}.')
        chosen |= {name} if name in present else set(name)
    for path, held in sets.items():
        own = {recording.fold for recording in held} - {""}
        if own and chosen & present and not own & chosen:
            log.warning("%s is left out, as its folds are %s.", path, ", ".join(sorted(own)))
    return chosen


def _measured(
    recording: Recording, seconds: float, marks: Sequence[Mark], may_hold: tuple[str, ...], faults: Faults
) -> Recording:
    for mark in marks:
        # The last window of a recording is often padded.
        if (mark.start if mark.is_window else mark.end) > seconds + END_TOLERANCE_SECONDS:
            faults.append(
                f"{mark.where}: it ends at {mark.end:g} s, past the end of {recording.path.name} at {seconds:g} s."
            )
    spans = recording.spans and tuple(
        replace(span, start=min(span.start, seconds), end=min(span.end, seconds)) for span in recording.spans
    )
    unchecked = [(mark.start, mark.end) for mark in marks if not mark.checked]
    if windows := sorted((mark.start, mark.end) for mark in marks if mark.is_window):
        reached = 0.0
        for start, end in [*windows, (seconds, seconds)]:
            unchecked += [(reached, start)] if start - reached >= SHORTEST_UNCHECKED_SECONDS else []
            reached = max(reached, end)
    return replace(
        recording,
        seconds=seconds,
        spans=spans,
        unchecked=tuple(sorted(unchecked)),
        may_hold=may_hold if unchecked else (),
    )
