"""Type names, and the two array helpers that reading input needs."""

from collections.abc import Hashable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Nodes: TypeAlias = tuple[Hashable, ...]
TILE = 128  # rows and columns of a square that fits in the cache


def read_only(array: Array) -> Array:
    """Lock an array that we own."""
    array.flags.writeable = False
    return array


def _symmetrise_by_tiles(matrix: Array) -> Array:
    """A transpose is several times faster within the cache."""
    total = np.empty_like(matrix)
    for i in range(0, len(matrix), TILE):
        for j in range(i, len(matrix), TILE):
            rows = slice(i, i + TILE)
            columns = slice(j, j + TILE)
            mean = matrix[rows, columns] + matrix[columns, rows].T
            mean *= 0.5
            total[rows, columns] = mean
            total[columns, rows] = mean.T
    return total


def symmetrise(matrix: Array) -> Array:
    """Return (A + A') / 2, which is exactly symmetric."""
    if len(matrix) > 4 * TILE:
        return _symmetrise_by_tiles(matrix)
    total: Array = matrix + matrix.T
    total *= 0.5
    return total
