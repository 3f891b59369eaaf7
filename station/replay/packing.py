"""A recording's records while they wait for their turn: compressed, at some 30 bytes each."""

import pickle
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from station.protocol.records import Detected
from station.replay.inputs import Input
from station.replay.listen import Result

Runner = Callable[[Iterable[Input]], Iterator[Result]]
Packed = tuple[Result, list[bytes]]

BATCH_RECORDS = 1000


def packed(result: Result, on_progress: Callable[[Result], None] | None = None) -> Packed:
    """Hear the recording to its end."""
    batches: list[bytes] = []
    waiting: list[Detected] = []
    for batch in result.batches:
        if len(waiting) >= BATCH_RECORDS:
            batches.append(zlib.compress(pickle.dumps(waiting), 1))
            waiting = []
        waiting += batch
        if on_progress:
            on_progress(result)
    batches += [zlib.compress(pickle.dumps(waiting), 1)] if waiting else []
    return replace(result, batches=()), batches


def unpacked(result: Result, batches: list[bytes]) -> Result:
    return replace(result, batches=(pickle.loads(zlib.decompress(batch)) for batch in batches))
