"""A model bundle as one zip file, which holds plain files of data and nothing else."""

import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

from station.atomic import atomic_path
from station.protocol.updates import MAX_MODEL_BYTES, Refused

MAX_FILES = 16
_NAME = re.compile(r"\w[\w-]{0,60}\.(onnx|json|npz|md|csv)", re.ASCII)


def pack(files: Mapping[str, bytes]) -> bytes:
    """The same files give the same bytes, so a station never fetches a model that it has."""
    _check([(name, len(content)) for name, content in files.items()])
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in sorted(files.items()):
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return stream.getvalue()


def unpack(content: bytes, folder: Path) -> None:
    """Takes only names and bytes from the archive: no folder, link or permission. Raises Refused."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            members = archive.infolist()
            _check([(member.filename, member.file_size) for member in members])
            for member in members:
                if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
                    raise zipfile.BadZipFile  # The other methods unpack without a bound.
                with archive.open(member) as source, atomic_path(folder / member.filename) as draft:
                    draft.write_bytes(source.read(member.file_size))
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError):
        raise Refused("Its model is not an archive that can be read.") from None


def _check(sizes: list[tuple[str, int]]) -> None:
    if len(sizes) > MAX_FILES or sum(size for _, size in sizes) > MAX_MODEL_BYTES:
        raise Refused(f"Its model is too large: the limit is {MAX_FILES} files and {MAX_MODEL_BYTES:,} bytes.")
    for name, _ in sizes:
        if not _NAME.fullmatch(name):
            raise Refused(f"Its model holds {name[:80]!r}, which is no file of a bundle.")
