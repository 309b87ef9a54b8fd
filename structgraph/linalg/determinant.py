"""The generalised determinant of a Laplacian, by Cholesky on the smallest matrix that gives it."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS, ROUNDING
from structgraph.linalg.dense import cholesky, inverse, log_determinant
from structgraph.linalg.edges import Edges


def reduce_laplacian(edges: Edges, weights: Array, degrees: Array) -> tuple[Array, Array | None]:
    """Eliminate a bipartite graph's larger side; any other Laplacian is kept whole.

    Returns the Schur complement ``Diag(B'1) - B' U``, and ``U = Diag(B1)^-1 B`` if there is one.
    """
    if edges.heads is None:
        return edges.symmetric(-weights, degrees), None
    B = edges.block(weights)
    pivots = degrees[edges.heads]
    shares = B / np.where(pivots > 0, pivots, 1.0)[:, None]
    reduced = -(B.T @ shares)
    # Summing the row avoids the cancellation in Diag(B'1) - diag(B'U).
    np.fill_diagonal(reduced, 0.0)
    np.fill_diagonal(reduced, -reduced.sum(axis=1))
    return reduced, shares


def _grounding(diagonal: Array, components: Array, sizes: Array) -> tuple[Array, Array, float]:
    """A node of each component, what to add there, and what that takes from the log-det."""
    # Ground the heaviest node, where rounding would otherwise do most harm.
    if len(sizes) == 1:
        roots = np.array([len(diagonal) - 1 - diagonal[::-1].argmax()])
    else:
        order = np.lexsort((diagonal, components))
        ranked = components[order]
        roots = order[np.append(ranked[1:] != ranked[:-1], True)[: len(order)]]
    to_ground = np.where(diagonal[roots] > 0, diagonal[roots], 1.0)
    return roots, to_ground, float(np.log(sizes).sum() - np.log(to_ground).sum())


class SparseLaplacianFactor:
    """As `LaplacianFactor`, for weights among `allowed` edges that leave little fill-in."""

    def __init__(self, allowed: Edges, edges: Edges, weights: Array) -> None:
        self.allowed = allowed
        self.degrees = edges.degrees(weights)
        components = allowed.components
        roots, to_ground, offset = _grounding(self.degrees, components, np.bincount(components))
        entries = np.append(-weights, self.degrees)
        entries[len(weights) + roots] += to_ground
        self.factor = allowed.sparse_factor(edges, entries, ROUNDING)
        self.log_gdet = float(np.nan_to_num(self.factor.log_det + offset, nan=-np.inf))

    def resistances(self, inverse: Array, edges: Edges) -> Array:
        """The effective resistances across some edges, from the selected inverse."""
        entries = inverse[self.allowed.places(edges)]
        sums = edges.end_sums(entries[len(edges) :])
        return np.asarray(np.maximum(sums - 2 * entries[: len(edges)], EPS * sums))


class LaplacianFactor:
    """The Cholesky factor of L(w), made definite.

    Without a `shift`, one node of each component is grounded. By the matrix-tree theorem
    that changes neither gdet nor any effective resistance. With a shift F, the matrix is
    ``L + F F'``; for a bipartite graph F has a row per node of the smaller side.
    `log_gdet` is minus infinity if the weights split a component.
    """

    def __init__(
        self, edges: Edges, weights: Array, components: Array, shift: Array | None = None
    ) -> None:
        self.degrees = edges.degrees(weights)
        sizes = np.bincount(components)
        kept = slice(None) if edges.heads is None else ~edges.heads
        reduced, self.shares = reduce_laplacian(edges, weights, self.degrees)
        self.factor: Array | None = None
        self.log_gdet = -np.inf
        if shift is None:
            roots, to_ground, offset = _grounding(reduced.diagonal(), components[kept], sizes)
            reduced[roots, roots] += to_ground
        else:
            reduced += shift @ shift.T
            offset = 0.0
        if edges.heads is not None:
            pivots = self.degrees[edges.heads & (sizes[components] > 1)]
            if (pivots <= 0).any():
                return
            offset += np.log(pivots).sum()
        floor = ROUNDING * reduced.diagonal()  # a split graph leaves a pivot of this size
        factor = cholesky(reduced)
        if factor is not None and (factor.diagonal() ** 2 > floor).all():
            self.factor = factor
            self.log_gdet = log_determinant(factor) + float(offset)


def factor_laplacian(
    allowed: Edges, edges: Edges, weights: Array, shift: Array | None = None
) -> LaplacianFactor | SparseLaplacianFactor:
    """Factor the Laplacian of weights on some of the allowed edges, in whichever way is faster."""
    if shift is None and allowed.is_sparse:
        return SparseLaplacianFactor(allowed, edges, weights)
    return LaplacianFactor(edges, weights, allowed.components, shift)


def resistances(edges: Edges, weights: Array) -> Array | None:
    """The effective resistance across each edge; None if the weights split a component."""
    used = np.flatnonzero(weights)
    grounded = factor_laplacian(edges, edges.select(used), weights[used])
    if grounded.factor is None or grounded.log_gdet == -np.inf:
        return None
    if isinstance(grounded, SparseLaplacianFactor):
        return grounded.resistances(grounded.factor.selected_inverse(), edges)
    Z = inverse(grounded.factor)
    if grounded.shares is None:
        return edges.distances(Z)
    heads, _, row, column = edges.blocks
    UZ = grounded.shares @ Z
    degrees = grounded.degrees[heads]
    of_heads = np.einsum("ij,ij->i", UZ, grounded.shares) + 1 / np.where(degrees > 0, degrees, 1.0)
    return np.asarray(of_heads[row] - 2 * UZ[row, column] + Z.diagonal()[column])
