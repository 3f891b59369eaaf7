"""How the Numba kernels are compiled and cached."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_CALLED_BY_KERNELS_ONLY: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_KERNELS: list[Any] = []


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL. Without Numba's runtime, one that allocates does not compile."""
    compiled: Any = numba.njit(cache=True, nogil=True, **_OPTIONS)(function)
    # Numba imports its whole library of functions before it reads a cache, which takes 36 MB and 0.15 s.
    # Code without its runtime needs none of that, and compiling imports it anyway.
    compiled._cache.load_overload = compiled._cache._load_overload
    _KERNELS.append(compiled)
    return compiled


def fixed_types(compiled: Any) -> Callable[..., Any]:
    """For a kernel whose every call has the types and array layouts of its first. Nothing checks that.

    Numba otherwise works out the types at each call, which for nested tuples costs more than a frame's features.
    """
    entry = None

    def call(*arguments: Any) -> Any:
        nonlocal entry
        entry = entry or compiled.compile(tuple(map(numba.typeof, arguments)))
        return entry(*arguments)

    return call


def helper(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call. It is cached as a part of them."""
    return numba.njit(**_OPTIONS, **_CALLED_BY_KERNELS_ONLY)(function)


def clear_cache() -> None:
    """Delete the compiled kernels, so that their next use compiles them again."""
    for folder in {compiled.stats.cache_path for compiled in _KERNELS}:
        for path in Path(folder).glob("*.nb[ic]"):
            path.unlink(missing_ok=True)
