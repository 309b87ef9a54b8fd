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
    A: Array, Z: Array, pull: Array, gaps: Array, order: Array, weights: Array, log_det: Array
) -> Array:
    """For each run in `order` of rows with the gaps u, set ``Z_u = -inv(A_uu) pull_u``.

    Set those rows' `log_det` of A_uu, and return the weighted sum of every ``inv(A_uu)``.
    """
    total = np.zeros(A.shape)
    first = 0
    while first < len(order):
        end = first + 1
        while end < len(order) and np.array_equal(gaps[order[end]], gaps[order[first]]):
            end += 1
        missing = np.flatnonzero(gaps[order[first]])
        block = np.empty((len(missing), len(missing)))
        for a, i in enumerate(missing):
            for b, j in enumerate(missing):
                block[a, b] = A[i, j]
        logarithm = 2 * np.log(np.diag(np.linalg.cholesky(block))).sum()
        covariance = np.linalg.inv(block)
        weight = 0.0
        for row in order[first:end]:
            log_det[row] = logarithm
            weight += weights[row]
            for a, i in enumerate(missing):
                for b, j in enumerate(missing):
                    Z[row, i] -= covariance[b, a] * pull[row, j]
        for a, i in enumerate(missing):
            for b, j in enumerate(missing):
                total[i, j] += weight * covariance[b, a]
        first = end
    return total


def conditional(A: Array, rows: Array, gaps: Array, weights: Array) -> Conditional:
    """Condition centred rows under the precision A. Rows with the same gaps share a factor."""
    Z = np.ascontiguousarray(np.where(gaps, 0.0, rows))
    incomplete = np.flatnonzero(gaps.any(axis=1))
    order = incomplete[np.lexsort(np.packbits(gaps[incomplete], axis=1).T)]
    gaps = np.ascontiguousarray(gaps)
    log_det = np.zeros(len(Z))
    covariance = _condition(np.array(A), Z, Z @ A, gaps, order, weights, log_det)
    return Conditional(Z, log_det, covariance)
