"""Faults that the user can mend."""

from collections.abc import Iterator
from contextlib import contextmanager


class StationError(Exception):
    """Names the thing, the cause and the way out. Commands print it without a traceback."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import into advice on which optional install brings the package."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise StationError(
            f'This needs {error.name}, from the [{extra}] extra. In the project folder, run: pip install ".[{extra}]"'
        ) from error
