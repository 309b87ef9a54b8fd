"""The pairs of nodes whose covariance is largest, found without holding the covariance.

A lasso's edges lie almost wholly among the pairs whose covariance is above its penalty.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.linalg.edges import Edges

PER_NODE = 40  # pairs that are kept
BLOCK = 512  # rows of the covariance at a time


class LargePairs(NamedTuple):
    """The covariances of some pairs, each to within `error`. Every other is at most `level`."""

    edges: Edges
    values: Array
    level: float
    error: float

    def above(self, level: float) -> Edges:
        """The pairs whose covariance may be larger than this, which is at least their own level."""
        return self.edges.select(np.flatnonzero(np.abs(self.values) + self.error > level))

    def matrix(self) -> sparse.csr_array:
        """The pairs as a symmetric matrix."""
        return self.edges.adjacency(self.values)


def _blocks(X: Array | None, S: Array | None) -> Iterator[tuple[int, Array]]:
    """Rows of the covariance from the diagonal on, each with the first one's number."""
    if X is None:
        assert S is not None
        yield from ((first, S[first : first + BLOCK, first:]) for first in range(0, len(S), BLOCK))
        return
    # Single precision halves the time, and only has to tell which pairs to compute exactly.
    unit = float(max(X.max(), -X.min()))
    single = np.multiply(
        X.T, 1 / unit, out=np.empty(X.shape[::-1], np.float32), casting="same_kind"
    )
    for first in range(0, len(single), BLOCK):
        yield first, single[first : first + BLOCK] @ single[first:].T


def large_pairs(X: Array | None, S: Array | None, lowest: float = 0.0) -> LargePairs:
    """Screen S, or ``X'X / n``, in one pass. No pair at or below `lowest` is needed."""
    p, unit, error = len(S) if X is None else X.shape[1], 1.0, 0.0  # type: ignore[arg-type]
    if X is not None:
        unit = float(max(X.max(), -X.min())) ** 2 / len(X)
        largest = float(np.einsum("ti,ti->i", X, X).max()) / len(X)
        error = (len(X) + 4) * 6e-8 * largest  # the most that a sum of n products can be off by
    count, level = PER_NODE * p, max(lowest - 2 * error, 0.0) * (1 - 1e-6) / unit
    keys, values = np.zeros(0, np.intp), np.zeros(0)
    for first, block in _blocks(X, S):
        if not (first or lowest) and p > 8 * PER_NODE:  # guess the level from a few rows
            level = float(np.quantile(np.abs(block[:64]), 1 - 4 * PER_NODE / p))
        i, j = np.divmod(np.flatnonzero((block > level) | (block < -level)), block.shape[1])
        i, j = i[i < j], j[i < j]
        keys, values = np.append(keys, (first + i) * p + first + j), np.append(values, block[i, j])
        if len(keys) > 2 * count:
            level = float(np.partition(np.abs(values), -count)[-count])
            keys, values = keys[np.abs(values) > level], values[np.abs(values) > level]
    return LargePairs(
        Edges.of_keys(p, keys), unit * values, unit * level * (1 + 2e-7) + error, error
    )
