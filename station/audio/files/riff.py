"""The chunks of a WAV file: where its samples really lie, and what its recorder wrote beside them."""

import re
import struct
from dataclasses import dataclass, field
from typing import BinaryIO, NamedTuple

TEXT_CHUNKS = {b"fmt ", b"ds64", b"bext", b"guan", b"wamd", b"LIST"}
MAX_CHUNK_BYTES = 1 << 18
MAX_CHUNKS = 1000
CHUNK_NAME = re.compile(rb"[A-Za-z_][\w <>-]{3}")

# libsndfile's names, by format tag and bytes a sample.
SUBTYPES = {
    (1, 1): "PCM_U8",
    (1, 2): "PCM_16",
    (1, 3): "PCM_24",
    (1, 4): "PCM_32",
    (3, 4): "FLOAT",
    (3, 8): "DOUBLE",
    (6, 1): "ALAW",
    (7, 1): "ULAW",
}
EXTENSIBLE, MPEG_TAGS = 0xFFFE, (b"\x50\0", b"\x55\0")


class Encoding(NamedTuple):
    rate: int
    channels: int
    subtype: str
    frame_bytes: int


class Run(NamedTuple):
    """`length` samples that start at byte `offset` of a file, and at `position` in the recording."""

    position: int
    offset: int
    length: int


@dataclass
class Wave:
    """`chunks` holds the small ones by name, an INFO list's entries among them.

    `unfinished` means that the header's sizes are wrong, and that the samples run to the end of the file.
    """

    chunks: dict[bytes, bytes] = field(default_factory=dict)
    data_start: int = 0
    data_bytes: int = 0
    unfinished: bool = False

    @property
    def holds_mp3(self) -> bool:
        return self.chunks.get(b"fmt ", b"").startswith(MPEG_TAGS)

    def text(self, name: bytes) -> str:
        return self.chunks.get(name, b"")[:1000].decode(errors="replace")

    def encoding(self) -> Encoding | None:
        """None unless the samples can be read without a header."""
        fmt = self.chunks.get(b"fmt ", b"").ljust(26, b"\0")
        tag, channels, rate, _, declared_bytes, bits = struct.unpack_from("<HHIIHH", fmt)
        if tag == EXTENSIBLE:
            (tag,) = struct.unpack_from("<H", fmt, 24)
        width = (bits + 7) // 8
        # A larger frame means padded samples, and a smaller one is a writer's mistake.
        subtype = (
            SUBTYPES.get((tag, width)) if self.data_start and channels and declared_bytes <= channels * width else None
        )
        return Encoding(rate, channels, subtype, channels * width) if subtype else None


def read_wave(stream: BinaryIO, size: int) -> Wave:
    """Walk the chunks of a file of `size` bytes. Any other kind of file gives an empty `Wave`."""
    wave = Wave()
    stream.seek(0)
    head = stream.read(12)
    if head[:4] not in (b"RIFF", b"RF64") or head[8:] != b"WAVE":
        return wave
    offset = 12
    for _ in range(MAX_CHUNKS):
        if offset + 8 > size:
            break
        stream.seek(offset)
        name, length = struct.unpack("<4sI", stream.read(8))
        if name == b"data" and not wave.data_start:
            if length == 0xFFFFFFFF and b"ds64" in wave.chunks:
                length = int.from_bytes(wave.chunks[b"ds64"][8:16], "little")
            wave.data_start = offset + 8
            end = wave.data_start + length
            wave.unfinished = end > size or _samples_follow(stream, end, length, size)
            wave.data_bytes = size - wave.data_start if wave.unfinished else length
            if wave.unfinished:
                break
        elif name in TEXT_CHUNKS:
            body = stream.read(min(length, MAX_CHUNK_BYTES))  # A wamd chunk can end with a spoken note.
            wave.chunks |= _info_entries(body) if name == b"LIST" else {name: body}
        offset += 8 + length
        if length % 2:
            # Not every writer pads a chunk of odd length, as it should.
            stream.seek(offset)
            offset += not CHUNK_NAME.match(stream.read(4))
    return wave


def _samples_follow(stream: BinaryIO, end: int, declared: int, size: int) -> bool:
    """Whether what lies past the declared end of the samples is more of them, not a chunk, a tag or padding."""
    stream.seek(end)
    after = stream.read(4096)
    if len(after) < 10 or after.startswith((b"ID3\x02", b"ID3\x03", b"ID3\x04", b"RIFF")):
        return False
    if after.startswith(b"TAG") and len(after) == 128:
        return False
    for pad in range(declared % 2 + 1):
        name, length = struct.unpack_from("<4sI", after, pad)
        if name in TEXT_CHUNKS or (CHUNK_NAME.match(name) and end + 8 + length <= size):
            return False
    while after and not after.strip(b"\0"):
        after = stream.read(1 << 20)
    return declared == 0 or bool(after)


def _info_entries(body: bytes) -> dict[bytes, bytes]:
    entries = {}
    offset = 4 if body.startswith(b"INFO") else len(body)
    while offset + 8 <= len(body):
        name, length = struct.unpack_from("<4sI", body, offset)
        entries[name] = body[offset + 8 : offset + 8 + length]
        offset += 8 + length + length % 2
    return entries
