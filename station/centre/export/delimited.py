"""CSV in chunks, in which no text can act as a formula."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from station.spreadsheet import as_text

CHUNK_ROWS = 1000


def delimited(rows: Iterable[Iterable[Any]], encoding: str = "utf-8-sig") -> Iterator[bytes]:
    """Without the byte-order mark of `utf-8-sig`, Excel garbles accents."""
    encoder = codecs.getincrementalencoder(encoding)()
    cells = ([_text(value) if isinstance(value, (str, list)) else value for value in row] for row in rows)
    while chunk := list(islice(cells, CHUNK_ROWS)):
        text = io.StringIO()
        csv.writer(text).writerows(chunk)
        yield encoder.encode(text.getvalue())


def _text(value: str | list) -> str:
    return as_text(value if isinstance(value, str) else ";".join(map(str, value)))
