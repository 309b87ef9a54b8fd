"""Derivatives of ``-log gdet L(w)``.

With Sigma the inverse of the definite L, the gradient at edge e is minus its effective resistance
``b_e' Sigma b_e``, and the Hessian is ``(b_e' Sigma b_f)^2``.
"""

from functools import partial
from math import ceil
from typing import Protocol

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS
from structgraph._util.jit import kernel
from structgraph._util.threads import shared_between_cores
from structgraph.fast.laplacian.hessian_kernels import (
    SPARE,
    multiply_panels,
    neighbour_lists,
    sample_panels,
    schur_change,
    schur_product,
)
from structgraph.linalg import storage
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.dense import inverse
from structgraph.linalg.determinant import LaplacianFactor, SparseLaplacianFactor
from structgraph.linalg.edges import Edges
from structgraph.linalg.sparse_cholesky import inverse_derivative

LANES = 32  # rows are padded to this, so that vector loops have no remainder
PANEL = 128  # columns of Sigma that are worked on together, once it outgrows the cache
ONE_PANEL = 512  # nodes up to which it fits there whole
EDGE_FLOOR = 1e-4  # of an edge's own curvature: the metric needs some on every edge
SINGLE_PRECISION_RANGE = 1e3  # float32 serves while resistances are not far below Sigma


class LogDetDerivatives(Protocol):
    """`resistances` is minus the gradient on every allowed edge."""

    resistances: Array

    def hessian(self, edges: Edges, resistances: Array) -> Product:
        """The Hessian on some edges, which have these resistances."""


@kernel
def _resistances(sigma: Array, head: Array, tail: Array) -> Array:
    diagonal = np.zeros(len(sigma))
    for i in range(len(sigma)):
        diagonal[i] = sigma[i, i]
    out = np.zeros(len(head))
    for e in range(len(head)):
        i = head[e]
        j = tail[e]
        total = diagonal[i] + diagonal[j]
        out[e] = max(total - 2 * sigma[i, j], EPS * total)
    return out


def unsigned(edges: Edges) -> tuple[Array, Array]:
    """The edges' ends, viewed as the kernels take them."""
    return edges.head.view(np.uintp), edges.tail.view(np.uintp)


def distances(sigma: Array, edges: Edges) -> Array:
    """As `Edges.distances` of a semidefinite matrix, but compiled, and never quite zero."""
    return _resistances(sigma, *unsigned(edges))


def metric_parts(edges: Edges, degrees: Array, resistances: Array) -> tuple[Array, Array]:
    """The h and s for which ``Diag(h) + D' Diag(s) D`` is near the Hessian on some edges.

    If Sigma were Diag(v), the Hessian would be that, with ``h = 2 v_i v_j`` and ``s = v^2``.
    """
    v = 1 / np.where(degrees > 0, degrees, 1.0)
    head = v[edges.head]
    tail = v[edges.tail]
    diagonal = resistances**2
    rest = np.maximum(diagonal - head**2 - tail**2, np.minimum(head * tail, diagonal))
    return np.maximum(rest, EDGE_FLOOR * diagonal), v**2


class DenseLogDet:
    """Works from the p x p inverse."""

    def __init__(self, sigma: Array, edges: Edges) -> None:
        self.sigma = sigma
        self.resistances = distances(sigma, edges)

    def hessian(self, edges: Edges, resistances: Array) -> Product:
        """``v -> distances(Sigma L(v) Sigma)``. Sigma is divided by `top`, to suit float32."""
        top = self.sigma.diagonal().max()
        dtype = np.float32 if top < SINGLE_PRECISION_RANGE * resistances.min() else np.float64
        if storage.multiplies_densely(len(self.sigma), len(edges)):
            return self._by_matrices(edges, top, dtype)
        return self._by_panels(edges, top, dtype)

    def _by_matrices(self, edges: Edges, top: np.float64, dtype: type) -> Product:
        sigma: Array = (self.sigma / top).astype(dtype)

        def product(v: Array) -> Array:
            L: Array = edges.laplacian(top * v).astype(dtype)
            return np.asarray(top * edges.distances(sigma @ L @ sigma).astype(float))

        return product

    def _by_panels(self, edges: Edges, top: np.float64, dtype: type) -> Product:
        p = len(self.sigma)
        width = ceil(p / LANES) * LANES if p <= ONE_PANEL else PANEL
        n_panels = ceil(p / width)
        work: Array = np.zeros((3, n_panels, p, width), dtype)
        for panel, first in zip(work[0], range(0, p, width), strict=True):
            columns = self.sigma[:, first : first + width]
            np.multiply(columns, 1 / top, out=panel[:, : columns.shape[1]], casting="same_kind")
        head, tail = unsigned(edges)
        results = np.zeros((n_panels, len(edges) + SPARE))
        split = shared_between_cores(p)

        def product(v: Array) -> Array:
            rows = neighbour_lists(head, tail, (top * v).astype(dtype), p)
            split(partial(multiply_panels, work, *rows), n_panels)
            split(partial(sample_panels, work, head, tail, results), n_panels)
            total = results[0] if n_panels == 1 else results.sum(axis=0)
            return np.asarray(top * total[:-SPARE])

        return product


class SchurLogDet:
    """Works from the q x q inverse on a bipartite graph's smaller side.

    With d the larger side's degrees and ``U = Diag(d)^-1 B``, the resistance between i and j is
    ``1/d_i + (U_i - e_j)' Sigma (U_i - e_j)``.
    """

    def __init__(self, factor: Array, shares: Array, degrees: Array, edges: Edges) -> None:
        large, _, row, column = edges.blocks
        self.shares = shares
        self.sigma = inverse(factor)
        self.inverse_degrees = 1 / np.where(degrees[large] > 0, degrees[large], np.inf)
        potentials = shares @ self.sigma
        energy = np.einsum("ij,ij->i", potentials, shares)
        inner = energy[:, None] - 2 * potentials + self.sigma.diagonal()
        self.resistances = (np.maximum(inner, 0.0) + self.inverse_degrees[:, None])[row, column]

    def hessian(self, edges: Edges, resistances: Array) -> Product:
        """The Hessian on some edges, as a function of the direction."""
        large, _, row, column = edges.blocks
        starts = np.searchsorted(row, np.arange(len(large) + 1)).view(np.uintp)
        rows = (starts, column.view(np.uintp), self.shares[row, column])
        sigma = self.sigma

        def product(v: Array) -> Array:
            d_sigma = sigma @ schur_change(*rows, -v, len(sigma)) @ sigma
            return schur_product(*rows, v, self.inverse_degrees, sigma, d_sigma)

        return product


class SelectedLogDet:
    """Works from the entries of the inverse on a sparse factor."""

    def __init__(self, grounded: SparseLaplacianFactor) -> None:
        self.grounded = grounded
        self.inverse = grounded.factor.selected_inverse()
        self.resistances = grounded.resistances(self.inverse, grounded.allowed)

    def hessian(self, edges: Edges, resistances: Array) -> Product:
        """The Hessian on some edges, as a function of the direction."""
        m = len(edges)
        places = self.grounded.allowed.places(edges)

        def product(v: Array) -> Array:
            direction = np.append(-v, edges.degrees(v))
            size = np.abs(v * resistances).max()
            change = inverse_derivative(self.grounded.factor, self.inverse, places, direction, size)
            return np.asarray(2 * change[:m] - edges.end_sums(change[m:]))

        return product


def log_det_derivatives(
    factor: LaplacianFactor | SparseLaplacianFactor, edges: Edges
) -> LogDetDerivatives:
    """Invert a factor, which is used up, and find the resistance of each edge."""
    if isinstance(factor, SparseLaplacianFactor):
        return SelectedLogDet(factor)
    assert factor.factor is not None
    if factor.shares is None:
        return DenseLogDet(inverse(factor.factor), edges)
    return SchurLogDet(factor.factor, factor.shares, factor.degrees, edges)
