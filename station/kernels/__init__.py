"""How the Numba kernels are compiled."""

from collections.abc import Callable
from typing import Any

import numba

from station.kernels.cache import KernelCache

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_CALLED_BY_KERNELS_ONLY: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that releases the GIL. Without Numba's runtime, one that allocates does not compile."""
    compiled: Any = numba.njit(nogil=True, **_OPTIONS)(function)
    compiled._cache = KernelCache(function.__module__, function.__qualname__)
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
