"""Writing a file so that a reader, or a power cut, finds either the old one or the whole new one."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: Path, sync: bool = True) -> Iterator[Path]:
    """A hidden file to write instead of `path`, which it replaces if the block ends well and has made it.

    Without `sync` it is faster, and a power cut can leave the new file empty.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        yield draft
        if draft.exists():
            if sync:
                with draft.open("rb+") as stream:
                    os.fsync(stream.fileno())
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
