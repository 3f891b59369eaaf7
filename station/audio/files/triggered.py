"""AudioMoth's triggered recordings (T.WAV), from which the recorder has cut the quiet stretches."""

import re
from typing import BinaryIO

import numpy as np

from station.audio.files.riff import Run, Wave
from station.errors import StationError

NAME = re.compile(r"(?<![a-z])\d{6}T\.\w+$", re.IGNORECASE)
COMMENT = re.compile(r"(AudioMoth|during deployment).*(threshold|trigger)", re.IGNORECASE)
BLOCK_BYTES, BLOCK_SAMPLES, COUNT_BITS = 512, 256, 32
MAX_SAMPLES = 2**33


def is_triggered(name: str, comment: str) -> bool:
    return bool(NAME.search(name) or COMMENT.search(comment))


def recorded_runs(stream: BinaryIO, wave: Wave) -> tuple[list[Run], int]:
    """Where the file's sound lies and when it was made, and how many samples the whole recording spans.

    The file is made of blocks of 512 bytes. One that starts with 32 samples of 1 or -1, and goes on with zeros, stands
    for as many silent blocks as those bits count. A block of zeros, as AudioMoth's app writes on expanding, is one.
    """
    runs: list[Run] = []
    position, offset, end = 0, wave.data_start, wave.data_start + wave.data_bytes // 2 * 2

    def add(offset: int, position: int, length: int) -> None:
        if runs and runs[-1].position + runs[-1].length == position:
            runs[-1] = runs[-1]._replace(length=runs[-1].length + length)
        else:
            runs.append(Run(position, offset, length))

    while offset < end:
        whole = min(end - offset, 1 << 20) // BLOCK_BYTES * BLOCK_BYTES
        size = min(-offset % BLOCK_BYTES // 2 * 2 or whole or end - offset, end - offset)
        stream.seek(offset)
        blocks = np.frombuffer(stream.read(size).ljust(size, b"\0"), "<i2").reshape(-1, min(size // 2, BLOCK_SAMPLES))
        bits, quiet = blocks[:, :COUNT_BITS], ~blocks[:, COUNT_BITS:].any(axis=1)
        counts = (bits == 1) @ (1 << np.arange(bits.shape[1], dtype=np.int64))
        counts *= quiet & (np.abs(bits) == 1).all(axis=1) & (blocks.shape[1] == BLOCK_SAMPLES)
        heard = (counts == 0) & ~(quiet & ~bits.any(axis=1))
        ends = position + blocks.shape[1] * np.cumsum(np.maximum(counts, 1))
        for first, last in np.flatnonzero(np.diff(heard, prepend=False, append=False)).reshape(-1, 2).tolist():
            add(offset + first * BLOCK_BYTES, int(ends[first]) - blocks.shape[1], (last - first) * blocks.shape[1])
        position, offset = int(ends[-1]), offset + size
        if position > MAX_SAMPLES:
            raise StationError("it is damaged: its silences add up to more than an AudioMoth can record.")
    return runs, position
