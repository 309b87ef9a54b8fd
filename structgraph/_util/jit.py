"""Compile a kernel with Numba."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])

# Reordering lets sums vectorise. Full fastmath is out, since bounds may be infinite.
_OPTIONS = {"nogil": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}


def kernel(function: Function) -> Function:
    """Compile on first use, and cache on disk if any cache folder is writable.

    A kernel that Python calls returns one array, or numbers, and fills any other array in place.
    Numba runs Python code to return each array. If Ctrl-C arrives there, it goes on to build the
    rest of a tuple, and the caller gets a SystemError in place of the KeyboardInterrupt.
    """
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    except RuntimeError:
        return cast(Function, numba.njit(**_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A step of another kernel, which is compiled into it. It cannot allocate or return an array.

    It borrows its arrays without counting references to them. Each count is an atomic operation,
    and for a tuple of arrays those would cost more than the work.
    """
    return cast(Function, numba.njit(forceinline=True, _nrt=False, **_OPTIONS)(function))
