"""Writes a recording's features to a file, in constant memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib.format import write_array_header_1_0
from numpy.typing import NDArray

from station.atomic import atomic_path
from station.audio.files.reader import AudioFile
from station.audio.resample import Resampler
from station.errors import StationError
from station.features.columns import COLUMN_NAMES, FRAMES_PER_SECOND, RELATIVE_POWER, FeatureSettings
from station.features.extractor import Extractor

Floats = NDArray[np.float32]

NAMES = ("time", *COLUMN_NAMES[:RELATIVE_POWER])


def write_features(audio: AudioFile, output: Path, settings: FeatureSettings) -> None:
    """A row for each frame: its start in seconds, the 18 features, the envelope and the quarters' power."""
    writer = {".csv": _write_csv, ".npy": _write_npy}.get(output.suffix.lower())
    if not writer:
        raise StationError(f"{output}: the name must end in .csv or .npy.")
    with atomic_path(output) as draft, draft.open("wb") as file:
        writer(file, _tables(audio, settings))


def _rows(audio: AudioFile, settings: FeatureSettings) -> Iterator[Floats]:
    resampler, extractor = Resampler(audio.rate, settings.rate), Extractor(settings)
    for block in audio.blocks():
        yield extractor.feed(resampler.feed(block))
    yield extractor.feed(resampler.flush())
    yield extractor.flush()


def _tables(audio: AudioFile, settings: FeatureSettings) -> Iterator[NDArray[np.float64]]:
    frames = 0
    for rows in _rows(audio, settings):
        yield np.column_stack(((frames + np.arange(len(rows))) / FRAMES_PER_SECOND, rows[:, :RELATIVE_POWER]))
        frames += len(rows)


def _write_csv(file: BinaryIO, tables: Iterable[NDArray[np.float64]]) -> None:
    file.write(",".join(NAMES).encode() + b"\n")
    line = b"%.2f" + b",%.6g" * (len(NAMES) - 1) + b"\n"
    for table in tables:
        file.write(line * len(table) % tuple(table.ravel().tolist()))


def _write_npy(file: BinaryIO, tables: Iterable[NDArray[np.float64]]) -> None:
    def write_header(frames: int) -> None:
        write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": (frames, len(NAMES))})

    # NumPy pads a header so that it keeps its size when the first axis grows.
    write_header(0)
    frames = 0
    for table in tables:
        file.write(table.astype("<f4").tobytes())
        frames += len(table)
    file.seek(0)
    write_header(frames)
