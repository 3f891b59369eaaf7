"""Reviewed excerpts as a data set for `station train`: recordings.csv, and the sounds that it names."""

import io
import zipfile
from collections.abc import Iterator
from datetime import date
from typing import Any

from station.centre.analysis.evidence import UNDATED
from station.centre.export.delimited import delimited
from station.centre.export.source import Source
from station.errors import StationError

TABLE = "recordings.csv"
_COLUMNS = ["file", "labels", "unsure", "group", "mistaken_for", "call_start", "call_end", "score", "night", "reviewer"]


def training_files(source: Source) -> Iterator[tuple[str, bytes]]:
    """Each file's path and content, the table last.

    A row labels its whole excerpt: with the call's own times, the rest of a chorus would be taught as background.
    """
    detected: dict[tuple[str, date], list[str]] = {}
    for site in source.findings():
        for species, found in site.species.items():
            for night in found.judged:
                if night.calling or (night.verdict == "possible" and night.positive):
                    detected.setdefault((site.site.name, night.night), []).append(species)
    rows: list[list[Any]] = [_COLUMNS]
    for call, audio in source.reviewed():
        if call.review and call.sound and call.review.verdict != "unsure":
            right, heard = call.review.verdict == "confirmed", call.review.heard
            # The reviewer was asked about one species, and another can be calling behind it.
            others = detected.get((call.site, call.night or UNDATED), [])
            unsure = [species for species in others if species not in (call.species, heard)]
            name, start = f"sounds/{call.sound.excerpt}.ogg", call.sound.offset
            labels = [call.label if right else heard, unsure, call.site, None if right else call.label]
            rows.append(
                [name, *labels, start, round(start + call.seconds, 3), call.score, call.night, call.review.reviewer]
            )
            yield name, audio
    yield TABLE, b"".join(delimited(rows))


def require_reviews(source: Source) -> None:
    if all(review.verdict == "unsure" for review in source.call_reviews().values()):
        raise StationError("No call has been confirmed or rejected yet, so there is nothing to train on. Review some.")


def training_archive(source: Source) -> Iterator[bytes]:
    written = _Pipe()
    with zipfile.ZipFile(written, "w") as archive:
        for name, content in training_files(source):
            archive.writestr(name, content)
            yield written.take()
    yield written.take()


class _Pipe(io.RawIOBase):
    """Cannot seek, so that ZipFile writes each entry once and the archive can be sent as it grows."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: Any) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def take(self) -> bytes:
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)
