"""Compiled kernels on disk, each under a name made from everything that went into it.

Numba's own cache looks only at the kernel's file, so it runs stale code after an edit to a helper or a constant in
another. It also refuses a read-only card, trusts a damaged file, and imports 36 MB before it reads anything.
"""

import hashlib
import os
import pickle
import re
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching, compiler, serialize

from station.atomic import atomic_path

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"^(?:from (station[\w.]*) import (\([^)]*\)|.*)|import (station[\w.]*))", re.MULTILINE)


@cache
def _source(module: str) -> str:
    """Empty for a name that is no module."""
    path = _ROOT.joinpath(*module.split("."))
    return "".join(file.read_text("utf-8") for file in (path.with_suffix(".py"), path / "__init__.py") if file.exists())


@cache
def _source_digest(module: str) -> str:
    """Of the module and of all ours that it imports, however indirectly."""
    modules = [module]
    for name in modules:
        for package, members, plain in _IMPORT.findall(_source(name)):
            named = [package or plain, *(f"{package}.{member}" for member in re.findall(r"\w+", members))]
            modules += [one for one in named if one not in modules and _source(one)]
    return hashlib.sha256("".join(map(_source, modules)).encode()).hexdigest()[:16]


class KernelCache(caching.NullCache):
    """Reads from any of its folders, and writes to the first that allows it."""

    def __init__(self, module: str, name: str) -> None:
        self._name, self._digest = f"{module}.{name}", _source_digest(module)
        self._own = Path(__file__).with_name("__pycache__")
        users = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111 (never raises)
        self._folders = [*map(Path, filter(None, [os.environ.get("NUMBA_CACHE_DIR")])), self._own, users / "anuran"]

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        for folder in self._folders:
            with suppress(OSError):
                content = (folder / self._file_name(sig, target_context)).read_bytes()
                if hashlib.sha256(content[32:]).digest() == content[:32]:
                    return compiler.CompileResult._rebuild(target_context, *pickle.loads(content[32:]))
        return None

    def save_overload(self, sig: Any, cres: Any) -> None:
        content = serialize.dumps(cres._reduce())
        for folder in self._folders:
            with suppress(OSError):
                with atomic_path(folder / self._file_name(sig, cres.target_context)) as draft:
                    draft.write_bytes(hashlib.sha256(content).digest() + content)
                break
        with suppress(OSError):
            for path in self._own.glob(f"{self._name}-*.kernel"):
                if self._digest not in path.name:
                    path.unlink()

    def _file_name(self, sig: Any, target_context: Any) -> str:
        build = sig, target_context.codegen().magic_tuple(), numba.__version__, sys.implementation.cache_tag
        return f"{self._name}-{self._digest}-{hashlib.sha256(repr(build).encode()).hexdigest()[:16]}.kernel"
