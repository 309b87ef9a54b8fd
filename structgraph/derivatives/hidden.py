"""A latent precision's conditions in its sparse part A, with the low-rank part Z minimised out.

Take the basis of `HiddenLogDet`, in which A is the identity and T is diagonal. There the best Z is
``max(1 - 1 / T, 0)``, whose derivatives are the divided differences of that function. They are zero
but in the rows and the columns of the factors.
"""

from collections.abc import Collection, Sequence
from functools import cached_property, partial

import numpy as np
from scipy.linalg import solve_triangular

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import LogDet
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import LOW_RANK, on_graph
from structgraph.fast.glasso.hidden import HiddenLogDet
from structgraph.fast.lagrangian.log_dets import OfPrecision
from structgraph.fast.lagrangian.model import Model
from structgraph.fast.lagrangian.objective import Objective, Point
from structgraph.linalg.conjugate_gradients import Product
from structgraph.variables.latent import LatentSpace


def on_low_rank(space: LatentSpace, cost: Array) -> Array:
    """The matrix whose inner product with Z is a cost's."""
    hidden = space.low_rank_space
    own = cost[space.sparse_size :]
    return hidden.edges.symmetric(hidden.weights(own) / 2, hidden.diagonal(own))


class OfHidden(OfPrecision):
    """The log-det at the best Z. It does not read the Z of x, and so has no slope in it."""

    point: HiddenLogDet

    def __init__(self, space: LatentSpace, T: Array, x: Array) -> None:
        self.space = space
        self.allowed = space.edges
        self.diagonal = space.diagonal(x)
        self.point = HiddenLogDet(T, None, space.edges, x[: space.sparse_size])
        self.point.largest = np.inf  # its products are then in float64, which serves in any units
        self.value = self.point.value

    @cached_property
    def gradient(self) -> Array:
        return np.pad(super().gradient, (0, self.space.low_rank_space.size))

    @cached_property
    def curvature(self) -> Array:
        ones = np.ones(self.space.shape("matrix"))
        return np.asarray(np.abs(self.space.matrix_cost(ones)) / self.space.units(self.diagonal))

    def exact_hessian(self, index: Array) -> Product:
        return self.hessian(index)

    def is_near_a_kink(self, margin: float) -> bool:
        """Whether a factor is about to come or go."""
        return bool((np.abs(self.point.values - 1) <= margin).any())

    def take_side(self, margin: float) -> None:
        """Count as factors the eigenvalues that exceed 1 by a margin, which may be negative."""
        split = int(np.searchsorted(self.point.values, 1 + margin, side="right"))
        if split != self.point.split:
            self.point.split = split
            self.point.covariance(self.allowed)

    @cached_property
    def _basis(self) -> Array:
        return np.asarray(self.point.L @ self.point.V)

    @cached_property
    def _dual_basis(self) -> Array:
        return np.asarray(solve_triangular(self.point.L, self.point.V, lower=True, trans="T"))

    def _rates(self) -> tuple[Array, Array]:
        """Those of Z's columns for the factors: in A, and in T."""
        split = self.point.split
        low = self.point.values[:split, None]
        top = self.point.values[split:]
        shares = (top - 1) / (top - low)
        halves = np.full((len(top), len(top)), 0.5)  # the transpose adds this block again
        return np.vstack([shares, halves]), np.vstack([shares, halves / top[:, None]]) / top

    def _columns(self, matrix: Array, basis: Array) -> Array:
        return np.asarray(basis.T @ (matrix @ basis[:, self.point.split :]))

    def _matrix(self, columns: Array, basis: Array) -> Array:
        half = basis @ columns @ basis[:, self.point.split :].T
        return np.asarray(half + half.T)

    def on_sparse_part(self, g: Array) -> Array:
        """The cost on A alone that g amounts to, as Z follows A."""
        space = self.space
        in_a, _ = self._rates()
        columns = in_a * self._columns(on_low_rank(space, g), self._basis)
        total = g + space.matrix_cost(self._matrix(columns, self._dual_basis))
        total[space.sparse_size :] = 0.0
        return np.asarray(total)

    def with_low_rank(self, u: Array, g: Array) -> Array:
        """A move of A with that of Z, as the cost over the log-det's weight falls along g."""
        space = self.space
        in_a, in_t = self._rates()
        move = space.matrix(u)
        columns = in_a * self._columns(move, self._dual_basis)
        columns += in_t * self._columns(on_low_rank(space, g), self._basis)
        return space.pack(move, self._matrix(columns, self._basis))


def spare_cones(form: Form, parts: Sequence[Part], x: Array) -> dict[int, int]:
    """By its position, the member of each cone whose Z no other atom sees but the log-det.

    A loss of the caller's own sees ``A - Z``, and the best Z then has no closed form.
    """
    maps = [on_graph(part.map) for part in parts]
    cones = {k: member for k, (inner, member) in enumerate(maps) if inner is LOW_RANK}
    if not cones:
        return cones
    rng = np.random.default_rng(0)
    seen = np.zeros(len(x))
    for k, (atom, map_) in enumerate(parts):
        if k not in cones and not isinstance(atom, LogDet):
            n_rows = len(map_.apply(form.space, x))
            map_.add_adjoint(form.space, rng.normal(size=n_rows), seen)  # so that nothing cancels

    def is_spare(member: int) -> bool:
        space = form.space.members[member]
        own = seen[form.space.columns(member)]
        return isinstance(space, LatentSpace) and not own[space.sparse_size :].any()

    return {k: member for k, member in cones.items() if is_spare(member)}


def minimise_out(objective: Objective, members: Collection[int], x: Array) -> Array:
    """Take some members' Z out of an objective that lacks their cones, and flag those entries."""
    is_low_rank = np.zeros(len(x), dtype=bool)
    for k, barrier in enumerate(objective.barriers):
        space = objective.form.space.members[barrier.member]
        if barrier.member in members:
            assert isinstance(space, LatentSpace)
            T = -on_low_rank(space, objective.cost[barrier.columns]) / barrier.weight
            objective.barriers[k] = barrier._replace(at=partial(OfHidden, space, T))
            is_low_rank[barrier.columns][space.sparse_size :] = True
    objective.kinks.low[is_low_rank] = objective.kinks.high[is_low_rank] = x[is_low_rank]
    return is_low_rank


class HiddenModel(Model):
    """A model in which each sparse part is preconditioned as a precision is."""

    def __init__(self, point: Point, index: Array, damping: float) -> None:
        super().__init__(point, index, damping)
        terms = self.terms
        added = terms.diagonal + terms.of_others + terms.of_rows + terms.of_degrees
        for barrier, at in zip(point.objective.barriers, point.log_dets, strict=True):
            if isinstance(at, OfHidden):
                first, end = barrier.columns.start, barrier.columns.stop
                run = slice(*np.searchsorted(index, [first, end]))
                self.added[run] = added[run]
                own = index[run] - first
                inverse = self._of_signed_entries(at.space, run, own, barrier.weight, at)
                assert inverse is not None
                self.inverses.append((run, inverse))
