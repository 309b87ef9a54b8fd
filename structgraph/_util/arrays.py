"""Type names, and the two array helpers that reading input needs."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Nodes: TypeAlias = tuple[Hashable, ...]
TILE = 256  # rows and columns of a square that fits in the cache


def read_only(array: Array) -> Array:
    """Lock an array that we own."""
    array.flags.writeable = False
    return array


def symmetrise(matrix: Array) -> Array:
    """Return (A + A') / 2, which is exactly symmetric."""
    if len(matrix) <= 2 * TILE:
        total: Array = matrix + matrix.T
    else:  # a transpose is several times faster within the cache
        total = np.empty_like(matrix)
        for i in range(0, len(matrix), TILE):
            for j in range(0, len(matrix), TILE):
                rows = slice(i, i + TILE)
                columns = slice(j, j + TILE)
                np.add(matrix[rows, columns], matrix[columns, rows].T, out=total[rows, columns])
    total *= 0.5
    return total
