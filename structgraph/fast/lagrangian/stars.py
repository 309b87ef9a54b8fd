"""A preconditioner that inverts the Hessian on each node's star: its own entry and its edges.

A precision's Hessian is ``W . W``, and a common factor makes W ill-conditioned. Each star takes in
one of the two W in full, as a column of the graphical lasso does, and any row that lies within it.
The stars overlap, and their solutions are added (additive Schwarz).
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import cho_solve

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.linalg.box_quadratic import Preconditioner, block_of
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.dense import cholesky


class Stars(NamedTuple):
    """Node i has the `entries` from ``starts[i]`` on, which join it to the `others`."""

    starts: Array
    entries: Array
    others: Array

    @classmethod
    def of(cls, n_nodes: int, head: Array, tail: Array) -> "Stars":
        """For entries between these nodes. One on the diagonal has the same node twice."""
        is_edge = head != tail
        entries = np.append(np.arange(len(head)), np.flatnonzero(is_edge))
        nodes = np.append(head, tail[is_edge])
        order = np.argsort(nodes, kind="stable")
        starts = np.searchsorted(nodes[order], np.arange(n_nodes + 1))
        return cls(starts, entries[order], np.append(tail, head[is_edge])[order])

    @property
    def flops(self) -> float:
        """About what it takes to invert every block."""
        return float((np.diff(self.starts) ** 3.0).sum())


class WeightedRows(NamedTuple):
    """A Hessian ``B' Diag(weights) B``."""

    matrix: sparse.csc_array
    weights: Array


@kernel
def _add_log_det(stars: Stars, places: Array, W: Array, weight: float, blocks: Array) -> None:
    starts, _, others = stars
    for i in range(len(starts) - 1):
        own = others[starts[i] : starts[i + 1]]
        n = len(own)
        for a in range(n):
            j = own[a]
            for b in range(n):
                k = own[b]
                copies = (1 + (j != i)) * (1 + (k != i)) / 2
                entry = W[i, i] * W[j, k] + W[i, j] * W[i, k]
                blocks[places[i] + a * n + b] += weight * copies * entry


@kernel
def _add_rows(
    stars: Stars, places: Array, columns: tuple[Array, Array, Array], weights: Array, blocks: Array
) -> None:
    starts, entries, _ = stars
    indptr, rows, data = columns
    spread = np.zeros(len(weights))  # one column, times the weights
    for i in range(len(starts) - 1):
        own = entries[starts[i] : starts[i + 1]]
        n = len(own)
        for a in range(n):
            for z in range(indptr[own[a]], indptr[own[a] + 1]):
                spread[rows[z]] = weights[rows[z]] * data[z]
            for b in range(n):
                for z in range(indptr[own[b]], indptr[own[b] + 1]):
                    blocks[places[i] + a * n + b] += spread[rows[z]] * data[z]
            for z in range(indptr[own[a]], indptr[own[a] + 1]):
                spread[rows[z]] = 0.0


@kernel
def _invert(stars: Stars, places: Array, diagonal: Array, blocks: Array) -> None:
    starts, entries, _ = stars
    for i in range(len(starts) - 1):
        n = starts[i + 1] - starts[i]
        block = blocks[places[i] : places[i + 1]].reshape(n, n)
        for a in range(n):
            block[a, a] += diagonal[entries[starts[i] + a]]
        for a in range(n):  # Gauss and Jordan, which needs no pivoting on a definite matrix
            inverse = 1 / block[a, a]
            block[a, a] = 1.0
            pivot_row = block[a] * inverse
            for b in range(n):
                factor = block[b, a]
                block[b, a] = 0.0
                for c in range(n):
                    block[b, c] -= factor * pivot_row[c]
            block[a] = pivot_row


@kernel
def _apply(stars: Stars, places: Array, blocks: Array, residual: Array) -> Array:
    starts, entries, _ = stars
    out = np.zeros(len(residual))
    gathered = residual[entries]
    for i in range(len(starts) - 1):
        own = gathered[starts[i] : starts[i + 1]]
        n = len(own)
        for a in range(n):
            row = blocks[places[i] + a * n : places[i] + (a + 1) * n]
            total = 0.0
            for b in range(n):
                total += row[b] * own[b]
            out[entries[starts[i] + a]] += total
    return out


@kernel
def _add_between_rows(
    stars: Stars,
    places: Array,
    blocks: Array,
    columns: tuple[Array, Array, Array],
    is_free: Array,
    system: Array,
) -> None:
    """Add ``C M C'``, for the blocks' sum M and some rows C, on the free entries."""
    starts, entries, _ = stars
    indptr, rows, data = columns
    for i in range(len(starts) - 1):
        own = entries[starts[i] : starts[i + 1]]
        n = len(own)
        for a in np.flatnonzero(is_free[own]):
            for b in range(n):
                entry = blocks[places[i] + a * n + b] * is_free[own[b]]
                for y in range(indptr[own[a]], indptr[own[a] + 1]):
                    for z in range(indptr[own[b]], indptr[own[b] + 1]):
                        system[rows[y], rows[z]] += data[y] * entry * data[z]


class StarInverse:
    """For a diagonal, plus some rows, plus a weighted log-det if it has the covariance W."""

    def __init__(
        self,
        stars: Stars,
        diagonal: Array,
        rows: list[WeightedRows],
        W: Array | None,
        weight: float,
    ) -> None:
        self.stars = stars
        self.size = len(diagonal)
        self.places = np.append(0, np.cumsum(np.diff(stars.starts) ** 2))
        self.blocks = np.zeros(self.places[-1])
        if W is not None:
            _add_log_det(stars, self.places, W, weight, self.blocks)
        for B, weights in rows:
            columns = (B.indptr.astype(np.intp), B.indices.astype(np.intp), B.data)
            _add_rows(stars, self.places, columns, weights, self.blocks)
        _invert(stars, self.places, diagonal, self.blocks)

    def __call__(self, residual: Array) -> Array:
        return _apply(self.stars, self.places, self.blocks, residual)

    def with_rows(self, rows: list[WeightedRows]) -> Preconditioner:
        """Add a few stiff rows exactly, on each face, by Woodbury's formula."""
        C = sparse.vstack([B[w > 0] * np.sqrt(w[w > 0])[:, None] for B, w in rows], format="csc")
        columns = (C.indptr.astype(np.intp), C.indices.astype(np.intp), C.data)

        def on_face(free: Array) -> Product:
            is_free = np.zeros(self.size, dtype=bool)
            is_free[free] = True
            system = np.eye(C.shape[0])
            _add_between_rows(self.stars, self.places, self.blocks, columns, is_free, system)
            inverse = block_of(self, self.size)(free)
            factor = cholesky(system)
            if factor is None:  # the rows dwarf the rest by more than rounding allows
                return inverse
            B = C[:, free]
            adjoint = B.T

            def precondition(residual: Array) -> Array:
                multipliers = cho_solve((factor, True), B @ inverse(residual), check_finite=False)
                return inverse(residual - adjoint @ multipliers)

            return precondition

        return on_face
