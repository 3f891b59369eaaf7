"""Reading a journal's rows straight from its pages, for when SQLite cannot find its way to them.

The layout is that of https://www.sqlite.org/fileformat2.html. Nothing here needs the header, the schema or an
interior page, and each row's own checksum decides whether it is believed.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from station.link.journal.storage import intact

PAGE_BYTES = 4096

_TABLE_LEAF = 13
_INTEGER_BYTES = (0, 1, 2, 3, 4, 6, 8)
_MAX_ROW_BYTES = 1_000_000
_TABLES: dict[tuple, str] = {(bytes, int): "marks", (int, str, bytes, int): "records", (int, int, bytes, int): "kept"}


class Pages:
    def __init__(self, path: Path) -> None:
        self._path, self._log = path, Path(f"{path}-wal")
        self._in_log = _committed_frames(self._log)
        self._leaves: dict[str, list[tuple[int, int]]] = defaultdict(list)
        for number in {*range(2, path.stat().st_size // PAGE_BYTES + 1), *self._in_log}:
            for table, row, _, _ in self._cells(number):
                self._leaves[table].append((row, number))
                break

    def rows(self, table: str, first: int) -> Iterator[tuple]:
        """(row, type or position, body) from `first` on. A freed page can repeat rows, which come only once."""
        for _, number in sorted(self._leaves[table]):
            for found_in, row, about, body in self._cells(number):
                if found_in == table and row >= first:
                    first = row + 1
                    yield row, about, body

    def _page(self, number: int) -> bytes:
        in_log = number in self._in_log
        with suppress(OSError), (self._log if in_log else self._path).open("rb", buffering=0) as file:
            file.seek(self._in_log[number] if in_log else (number - 1) * PAGE_BYTES)
            return file.read(PAGE_BYTES)
        return b""

    def _cells(self, number: int) -> Iterator[tuple]:
        page = self._page(number)
        if len(page) == PAGE_BYTES and page[0] == _TABLE_LEAF:
            for start in struct.unpack_from(f">{min(int.from_bytes(page[3:5]), 1000)}H", page, 8):
                with suppress(IndexError, KeyError, ValueError):
                    size, at = _varint(page, start)
                    row, at = _varint(page, at)
                    values = _values(self._payload(page, at, min(size, _MAX_ROW_BYTES)))
                    table = _TABLES[tuple(map(type, values))]
                    if intact(*values[-2:]):
                        yield table, row, values[1], values[-2]

    def _payload(self, page: bytes, at: int, size: int) -> bytes:
        """What does not fit in its leaf goes on in a chain of overflow pages."""
        most, least = PAGE_BYTES - 35, (PAGE_BYTES - 12) * 32 // 255 - 23
        local = size if size <= most else least + (size - least) % (PAGE_BYTES - 4)
        local = local if local <= most else least
        payload, pointer = page[at : at + local], page[at + local : at + local + 4]
        while len(payload) < size and len(overflow := self._page(int.from_bytes(pointer))) == PAGE_BYTES:
            payload, pointer = payload + overflow[4:], overflow[:4]
        return payload[:size]


def _committed_frames(log: Path) -> dict[int, int]:
    """Where in the write-ahead log each page's newest committed version lies."""
    committed: dict[int, int] = {}
    pending = {}
    with suppress(OSError), log.open("rb") as file:
        salts = file.read(32)[16:24]
        while len(frame := file.read(24 + PAGE_BYTES)) == 24 + PAGE_BYTES and frame[8:16] == salts:
            pending[int.from_bytes(frame[:4])] = file.tell() - PAGE_BYTES
            if any(frame[4:8]):
                committed, pending = committed | pending, {}
    return committed


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for end in range(at, at + 8):
        value = value << 7 | data[end] & 0x7F
        if data[end] < 0x80:
            break
    return value, end + 1


def _values(payload: bytes) -> list:
    """The columns of a row. The null that stands for its number comes as 0."""
    start, at = _varint(payload, 0)
    header_end = min(start, 16)
    values: list = []
    while at < header_end:
        kind, at = _varint(payload, at)
        size = (kind - 12) // 2 if kind >= 12 else 0 if kind in (8, 9) else _INTEGER_BYTES[kind]
        data, start = payload[start : start + size], start + size
        if kind >= 12:
            values.append(data.decode() if kind % 2 else data)
        else:
            values.append(kind - 8 if kind in (8, 9) else int.from_bytes(data, signed=True))
    return values
