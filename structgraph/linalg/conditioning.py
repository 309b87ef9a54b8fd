"""The Gaussian law of each row's missing entries, given the entries that it has."""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel


class Conditional(NamedTuple):
    """The rows with their conditional means filled in, and two things about the missing entries.

    `log_det` is that of each row's conditional precision, and `covariance` is the sum over the rows
    of their conditional covariances, each times its row's weight.
    """

    rows: Array
    log_det: Array
    covariance: Array


@kernel
def _condition(
    A: Array, Z: Array, pull: Array, gaps: Array, order: Array, weights: Array
) -> tuple[Array, Array]:
    log_det, total, first = np.zeros(len(Z)), np.zeros(A.shape), 0
    while first < len(order):
        end = first + 1
        while end < len(order) and np.array_equal(gaps[order[end]], gaps[order[first]]):
            end += 1
        unseen = np.flatnonzero(gaps[order[first]])
        block = np.empty((len(unseen), len(unseen)))
        for a, i in enumerate(unseen):
            for b, j in enumerate(unseen):
                block[a, b] = A[i, j]
        logarithm = 2 * np.log(np.diag(np.linalg.cholesky(block))).sum()
        covariance, weight = np.linalg.inv(block), 0.0
        for row in order[first:end]:
            log_det[row], weight = logarithm, weight + weights[row]
            for a, i in enumerate(unseen):
                for b, j in enumerate(unseen):
                    Z[row, i] -= covariance[b, a] * pull[row, j]
        for a, i in enumerate(unseen):
            for b, j in enumerate(unseen):
                total[i, j] += weight * covariance[b, a]
        first = end
    return log_det, total


def conditional(A: Array, rows: Array, gaps: Array, weights: Array) -> Conditional:
    """Condition centred rows under the precision A. Rows with the same gaps share a factor."""
    Z, holed = np.ascontiguousarray(np.where(gaps, 0.0, rows)), np.flatnonzero(gaps.any(axis=1))
    order = holed[np.lexsort(np.packbits(gaps[holed], axis=1).T)]
    return Conditional(
        Z, *_condition(np.array(A), Z, Z @ A, np.ascontiguousarray(gaps), order, weights)
    )
