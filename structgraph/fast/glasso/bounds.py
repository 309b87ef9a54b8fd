"""Compiled passes that compare a matrix with the dual's bounds, and need no p x p temporary."""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph._util.jit import inlined, kernel
from structgraph.fast.glasso import rows


class Bounds(NamedTuple):
    """Off the diagonal, W lies from ``lower - radius`` to ``upper + radius``.

    Under one penalty for all the pairs, both matrices are C. A sparse sweep waits for memory, and
    then has one matrix fewer to read.
    """

    lower: Array
    upper: Array
    radius: float


@inlined
def low(bounds: Bounds, j: int, i: int) -> float:
    """The lower bound on an entry."""
    return float(bounds.lower[j, i] - bounds.radius)


@inlined
def high(bounds: Bounds, j: int, i: int) -> float:
    """The upper bound on an entry."""
    return float(bounds.upper[j, i] + bounds.radius)


@kernel
def least_share(C: Array, bounds: Bounds) -> float:
    """The least t for which ``t C`` and ``2 C - t C`` are within bounds off the diagonal."""
    share = 0.0
    row = np.empty(len(C))
    for j in range(len(C)):
        for i in range(len(C)):
            room = min(high(bounds, j, i) - C[j, i], C[j, i] - low(bounds, j, i))
            row[i] = max(1 - room / (abs(C[j, i]) + TINY), 0.0)
        row[j] = 0.0
        share = max(share, rows.largest(row))
    return share


@kernel
def sparse_slope(
    W: Array, bounds: Bounds, starts: Array, others: Array, theta: Array
) -> tuple[float, float, float, float]:
    """What bounds the slope at a sparse precision, given by rows, without inverting it.

    Returns
    -------
    error, error_norm
        The largest entry and row sum of ``abs(theta W - I)`` plus W's excess over its bounds.
    norm
        The largest row sum of ``abs(W)``.
    miss
        How far W is from the bounds that the precision's signs call for.
    """
    error = error_norm = norm = miss = 0.0
    row = np.empty(len(W))
    for j in range(len(W)):
        neighbours = others[starts[j] : starts[j + 1]]
        entries = theta[starts[j] : starts[j + 1]]
        for a, i in enumerate(neighbours):
            bound = high(bounds, j, i) if entries[a] > 0 else low(bounds, j, i)
            miss = max(miss, abs(W[j, i] - (1.0 if i == j else bound)))
        rows.combine(W, neighbours, entries, len(entries), row)
        row[j] -= 1.0
        total = errors = 0.0
        for i in range(len(W)):
            excess = max(low(bounds, j, i) - W[j, i], W[j, i] - high(bounds, j, i), 0.0)
            row[i] = abs(row[i]) + excess
            errors += row[i]
            total += abs(W[j, i])
        error = max(error, rows.largest(row))
        error_norm = max(error_norm, errors)
        norm = max(norm, total)
    return error, error_norm, norm, miss
