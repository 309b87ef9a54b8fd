"""Type names, and the two array helpers that reading input needs."""

from collections.abc import Hashable
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Nodes: TypeAlias = tuple[Hashable, ...]


def read_only(array: Array) -> Array:
    """Lock an array that we own."""
    array.flags.writeable = False
    return array


def symmetrise(matrix: Array) -> Array:
    """Return (A + A') / 2, which is exactly symmetric."""
    total: Array = matrix + matrix.T
    total *= 0.5
    return total
