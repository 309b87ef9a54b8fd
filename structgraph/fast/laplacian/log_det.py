"""Derivatives of ``-log gdet L(w)``.

With Sigma the inverse of the definite L, the gradient at edge e is minus its effective resistance
``b_e' Sigma b_e``, and the Hessian is ``(b_e' Sigma b_f)^2``.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph._util.threads import shared_between_cores
from structgraph.fast.laplacian.hessian_kernels import (
    multiply_panels,
    neighbour_lists,
    sample_panels,
    schur_change,
    schur_product,
)
from structgraph.linalg.dense import inverse
from structgraph.linalg.determinant import SparseLaplacianFactor
from structgraph.linalg.edges import Edges
from structgraph.linalg.sparse_cholesky import inverse_derivative

LANES = 32  # rows are padded to this, so that vector loops have no remainder
PANEL = 128  # columns of Sigma that are worked on together, once it outgrows the cache
SINGLE_PRECISION_RANGE = 1e3  # float32 serves while resistances are not far below Sigma
DENSE_SHARE = 0.3  # above this many edges per entry, matrix products beat passes over rows


@kernel
def _resistances(sigma: Array, head: Array, tail: Array) -> Array:
    diagonal, out = np.zeros(len(sigma)), np.zeros(len(head))
    for i in range(len(sigma)):
        diagonal[i] = sigma[i, i]
    for e in range(len(head)):
        i, j = head[e], tail[e]
        total = diagonal[i] + diagonal[j]
        out[e] = max(total - 2 * sigma[i, j], 1e-16 * total)
    return out


def unsigned(edges: Edges) -> tuple[Array, Array]:
    """The edges' ends, viewed as the kernels take them."""
    return edges.head.view(np.uintp), edges.tail.view(np.uintp)


def distances(sigma: Array, edges: Edges) -> Array:
    """As `Edges.distances` of a semidefinite matrix, but compiled, and never quite zero."""
    return _resistances(sigma, *unsigned(edges))


class DenseLogDet:
    """Works from the p x p inverse."""

    def __init__(self, sigma: Array, edges: Edges) -> None:
        self.sigma, self.resistances = sigma, distances(sigma, edges)

    def hessian(self, edges: Edges, resistances: Array) -> Callable[[Array], Array]:
        """The Hessian on some edges, as a function of the direction."""
        p, top = len(self.sigma), self.sigma.diagonal().max()
        narrow = top < SINGLE_PRECISION_RANGE * resistances.min()
        dtype = np.float32 if narrow else np.float64
        if len(edges) > DENSE_SHARE * p * p and p > LANES:
            dense = (self.sigma / top).astype(dtype)
            return lambda v: (
                top
                * edges.distances(dense @ edges.laplacian(top * v).astype(dtype) @ dense).astype(
                    float
                )
            )
        width = -(-p // LANES) * LANES if p <= 4 * PANEL else PANEL
        work, (head, tail) = np.zeros((3, -(-p // width), p, width), dtype), unsigned(edges)
        for panel, first in zip(work[0], range(0, p, width), strict=True):
            columns = self.sigma[:, first : first + width]
            np.multiply(columns, 1 / top, out=panel[:, : columns.shape[1]], casting="same_kind")
        results, split = np.zeros((len(work[0]), len(head) + 3)), shared_between_cores(p)

        def product(v: Array) -> Array:
            rows = neighbour_lists(head, tail, (top * v).astype(dtype), p)
            split(partial(multiply_panels, work, *rows), len(results))
            split(partial(sample_panels, work, head, tail, results), len(results))
            return np.asarray(top * (results[0] if len(results) == 1 else results.sum(axis=0))[:-3])

        return product


class SchurLogDet:
    """Works from the q x q inverse on a bipartite graph's smaller side.

    With d the larger side's degrees and ``U = Diag(d)^-1 B``, the resistance between i and j is
    ``1/d_i + (U_i - e_j)' Sigma (U_i - e_j)``.
    """

    def __init__(self, factor: Array, shares: Array, degrees: Array, edges: Edges) -> None:
        large, _, row, column = edges.blocks
        self.shares, self.sigma = shares, inverse(factor)
        self.inverse_degrees = 1 / np.where(degrees[large] > 0, degrees[large], np.inf)
        potentials = shares @ self.sigma
        energy = np.einsum("ij,ij->i", potentials, shares)
        inner = energy[:, None] - 2 * potentials + self.sigma.diagonal()
        self.resistances = (np.maximum(inner, 0.0) + self.inverse_degrees[:, None])[row, column]

    def hessian(self, edges: Edges, resistances: Array) -> Callable[[Array], Array]:
        """The Hessian on some edges, as a function of the direction."""
        large, _, row, column = edges.blocks
        starts = np.searchsorted(row, np.arange(len(large) + 1)).view(np.uintp)
        rows, sigma = (starts, column.view(np.uintp), self.shares[row, column]), self.sigma

        def product(v: Array) -> Array:
            d_sigma = sigma @ schur_change(*rows, -v, len(sigma)) @ sigma
            return schur_product(*rows, v, self.inverse_degrees, sigma, d_sigma)

        return product


class SelectedLogDet:
    """Works from the entries of the inverse on a sparse factor."""

    def __init__(self, grounded: SparseLaplacianFactor) -> None:
        self.grounded, self.inverse = grounded, grounded.factor.selected_inverse()
        self.resistances = grounded.resistances(self.inverse, grounded.allowed)

    def hessian(self, edges: Edges, resistances: Array) -> Callable[[Array], Array]:
        """The Hessian on some edges, as a function of the direction."""
        places, m = self.grounded.allowed.places(edges), len(edges)

        def product(v: Array) -> Array:
            direction, size = np.append(-v, edges.degrees(v)), np.abs(v * resistances).max()
            change = inverse_derivative(self.grounded.factor, self.inverse, places, direction, size)
            return np.asarray(2 * change[:m] - edges.end_sums(change[m:]))

        return product


def log_det_derivatives(factor: Any, edges: Edges) -> Any:
    """Invert a factor, which is used up, and find the resistance of each edge."""
    if isinstance(factor, SparseLaplacianFactor):
        return SelectedLogDet(factor)
    if factor.shares is None:
        return DenseLogDet(inverse(factor.factor), edges)
    return SchurLogDet(factor.factor, factor.shares, factor.degrees, edges)
