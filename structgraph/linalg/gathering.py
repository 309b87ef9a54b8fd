"""Sums over samples and edges, whose cost follows the number of edges."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel


@kernel
def column_products(X: Array, head: Array, tail: Array) -> Array:
    """X'X at the edges."""
    head = head.view(np.uintp)  # unsigned, which spares a test at every index
    tail = tail.view(np.uintp)
    out = np.zeros(len(head))
    for row in X:
        for e in range(len(out)):
            out[e] += row[head[e]] * row[tail[e]]
    return out


@kernel
def row_forms(X: Array, head: Array, tail: Array, weights: Array) -> Array:
    """For each row, the sum over the edges of the weight times the values at its two ends."""
    head = head.view(np.uintp)
    tail = tail.view(np.uintp)
    out = np.zeros(len(X))
    for t, row in enumerate(X):
        total = 0.0
        for e in range(len(weights)):
            total += weights[e] * row[head[e]] * row[tail[e]]
        out[t] = total
    return out


@kernel
def column_distances(X: Array, head: Array, tail: Array) -> Array:
    """The squared distance between the columns at the ends of each edge."""
    head = head.view(np.uintp)
    tail = tail.view(np.uintp)
    out = np.zeros(len(head))
    for row in X:
        for e in range(len(out)):
            out[e] += (row[head[e]] - row[tail[e]]) ** 2
    return out
