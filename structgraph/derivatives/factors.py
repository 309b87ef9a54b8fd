"""Precondition the moves of a latent precision's low-rank part Z that keep its rank.

Take a basis in which the precision is the identity, and Z and its multiplier Y are diagonal. There
the log-det's Hessian is the identity, and the cone adds ``y_j / z_i`` to the entry between a factor
i and any other direction j. So the system is diagonal on those moves, and they are eliminated
exactly. The usual preconditioner is left with what the factors do not explain.

This serves where a loss of the caller's own sees Z, so that hidden.py cannot minimise it out.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph.derivatives.hidden import OfHidden, on_low_rank
from structgraph.fast.lagrangian.objective import Barrier, Point
from structgraph.linalg.conjugate_gradients import Product
from structgraph.variables.latent import LatentSpace


class _Factors:
    """The moves of one graph's Z. Each is held as its columns for the factors, in that basis."""

    def __init__(self, point: Point, barrier: Barrier, space: LatentSpace) -> None:
        self.space = space
        self.weight = barrier.weight
        x = point.x[barrier.columns]
        of_cone = np.zeros(len(point.x))
        stiffness = point.curvature.copy()
        for envelope in point.objective.envelopes:  # only the cone's sees Z
            envelope.add_adjoint(envelope.at(point.x).slope, of_cone)
            envelope.add_adjoint(
                envelope.weights * np.ones(envelope.n_rows), stiffness, squared=True
            )
        self.stiffness = stiffness[barrier.columns]
        root = np.linalg.cholesky(space.loss_matrix(x))
        whiten = np.linalg.inv(root)
        Y = -on_low_rank(space, of_cone[barrier.columns]) / self.weight
        values, vectors = np.linalg.eigh(whiten @ space.low_rank(x) @ whiten.T - root.T @ Y @ root)
        self.basis = root @ vectors
        self.dual_basis = whiten.T @ vectors
        self.is_factor = values > 0
        z = values[self.is_factor]
        self.shares = z / (z + np.maximum(-values, 0.0)[:, None])
        self.shares[self.is_factor] /= 2  # the transpose adds this block again

    def _columns(self, matrix: Array, basis: Array) -> Array:
        return np.asarray(self.shares * (basis.T @ (matrix @ basis[:, self.is_factor])))

    def _matrix(self, columns: Array, basis: Array) -> Array:
        half = basis @ columns @ basis[:, self.is_factor].T
        return np.asarray(half + half.T)

    def around(self, inner: Product, places: Array, entries: Array) -> Product:
        """Wrap a preconditioner, whose vectors have these entries of the graph at these places."""
        space = self.space
        is_of_z = entries >= space.sparse_size
        of_z = places[is_of_z]
        stiffness = self.stiffness[entries[is_of_z]]

        def precondition(residual: Array) -> Array:
            own = self._columns(
                on_low_rank(space, space.embed(entries, residual[places])), self.basis
            )
            passed_on = residual.copy()
            passed_on[places] += self._to_sparse_part(own)[entries]
            move = inner(passed_on)
            move[of_z] = residual[of_z] / stiffness  # any other move of Z leaves the cone's face
            A = space.matrix(space.embed(entries, move[places]))
            columns = own / self.weight + self._columns(A, self.dual_basis)
            move[places] += space.pack(0 * A, self._matrix(columns, self.basis))[entries]
            return move

        return precondition

    def _to_sparse_part(self, columns: Array) -> Array:
        cost = self.space.matrix_cost(self._matrix(columns, self.dual_basis))
        cost[self.space.sparse_size :] = 0.0
        return cost


def around_factors(point: Point, free: Array, inner: Product) -> Product:
    """A preconditioner of the free entries, with the factors of each Z among them eliminated."""
    for barrier, at in zip(point.objective.barriers, point.log_dets, strict=True):
        space = point.objective.form.space.members[barrier.member]
        if isinstance(space, LatentSpace) and not isinstance(at, OfHidden):
            first, end = barrier.columns.start, barrier.columns.stop
            places = np.flatnonzero((first <= free) & (free < end))
            inner = _Factors(point, barrier, space).around(inner, places, free[places] - first)
    return inner
