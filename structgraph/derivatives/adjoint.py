"""Solve the linearised optimality conditions, by the method of multipliers on Newton's system.

With H the Hessian of the smooth terms and J the Jacobian of each other atom's prox at step t,

    H u + sum_k A_k' w_k = g,    (I - J_k) A_k u = t_k J_k w_k,

on the entries that no bound or kink holds. Then u and w are the rates at which x and the atoms'
slopes move as the cost falls along g. The iterations hold u in the variables of ties.py. See "The
method" in docs/derivatives.md.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.floats import EPS
from structgraph.derivatives.factors import around_factors
from structgraph.derivatives.hidden import HiddenModel
from structgraph.derivatives.ties import Ties
from structgraph.fast.lagrangian.model import with_diagonals
from structgraph.fast.lagrangian.objective import Point
from structgraph.linalg.anderson import Anderson
from structgraph.linalg.conjugate_gradients import Face, Goal, conjugate_gradients
from structgraph.linalg.dense import cholesky

TOL = 1e-6  # the relative residual to reach, which is a solve's own by default
ROUNDED = 1e-5  # what it may be once the products in float32 are done again in float64
DAMPING = 1e-6  # keeps the system definite where an auxiliary variable is free to move
INEXACT = 1e-3  # the share of its residual that a round may leave
MAX_ROUNDS = 100
MEMORY = 30
MAX_PRODUCTS = 30_000  # with the Hessian, in all the rounds
MOST_FACTORED = 4000  # entries: the system then takes 128 MB
RIDGE_GROWTH = 100.0


class Tangent(NamedTuple):
    """The rates at which x with its tail, and each envelope's slope, move."""

    x: Array
    slopes: list[Array]


class Adjoint:
    """The linear system at a point, whose envelopes have their weights and multipliers.

    Attributes
    ----------
    is_definite
        Whether the system is known to be just one positive definite matrix.
    """

    def __init__(
        self, point: Point, is_free: Array, ties: Ties, row_sizes: list[Array], is_definite: bool
    ) -> None:
        self.point = point
        self.ties = ties
        self.row_sizes = row_sizes
        self.is_definite = is_definite
        self.free = np.flatnonzero(is_free)
        self.index = np.flatnonzero(with_diagonals(point.objective, is_free))
        damping = 0.0 if is_definite else DAMPING
        self.model = HiddenModel(point, self.index, damping)
        within = np.flatnonzero(is_free[self.index])
        inverse = around_factors(point, self.free, self.model.preconditioner(within))
        self.face = Face(len(self.index), within, ties.select(self.free).preconditioner(inverse))
        self.hessian = ties.select(self.index).hessian(self.model.hessian)
        self.may_factor = len(self.free) <= MOST_FACTORED
        self.log_dets = []
        for barrier, at in zip(point.objective.barriers, point.log_dets, strict=True):
            first, end = barrier.columns.start, barrier.columns.stop
            own = self.index[(first <= self.index) & (self.index < end)]
            self.log_dets.append((own, barrier.weight, at.exact_hessian(own - first)))

    def _factor(self) -> None:
        """Precondition by the system's own inverse."""
        size, within = self.face.size, self.face.free
        columns = [self.hessian(np.eye(1, size, k)[0])[within] for k in within]
        system = symmetrise(np.array(columns))
        ridge = EPS * system.diagonal() + DAMPING * EPS * self.point.curvature[self.free]
        while (factor := cholesky(system + np.diag(ridge))) is None:
            ridge *= RIDGE_GROWTH  # rounding has left it indefinite
        self.face = self.face._replace(precondition=lambda r: cho_solve((factor, True), r))
        self.may_factor = False

    def _energy(self, residual: Array) -> float:
        """The square of a residual's length, as conjugate gradients measure it."""
        return float(residual @ self.face.precondition(residual))

    def _newton_step(self, residual: Array, reduction: float) -> tuple[Array, bool]:
        """The move of the free entries, and whether it has cut their residual that far.

        The system is factored once its products have cost as much as forming it would.
        """
        if not residual.any():
            return residual, True
        left = (len(self.free) if self.may_factor else MAX_PRODUCTS) - self.model.n_products
        energy = self._energy(residual)
        goal = Goal(left, reduction=reduction)
        step = conjugate_gradients(self.hessian, self.face, -residual, goal)
        has_met_goal = left > 0 and step.energy <= reduction**2 * energy
        if self.may_factor and not has_met_goal:
            self._factor()
            return self._newton_step(residual, reduction)
        return step.move[self.face.free], has_met_goal

    def _slopes(self, tangent: Tangent) -> list[Array]:
        """The change in each term's slope. The smooth terms come first."""
        objective = self.point.objective
        shifts = [0.0 for _ in objective.smooth]
        shifts += [w / e.weights for e, w in zip(objective.envelopes, tangent.slopes, strict=True)]
        triples = zip(objective.terms, self.point.hessians, shifts, strict=True)
        u = self.ties.T(tangent.x)
        return [hessian(term.image(u) + shift) for term, hessian, shift in triples]

    def _change(self, v: Array, slopes: list[Array]) -> Array:
        """The change in the gradient, given the `_slopes`. Nothing here is in float32."""
        ties = self.ties
        u = ties.T(v)
        total = np.zeros(len(u))
        for own, weight, product in self.log_dets:
            if u[own].any():
                total[own] = weight * product(u[own])
        for term, slope in zip(self.point.objective.terms, slopes, strict=True):
            term.add_adjoint(slope, total)
        return np.asarray(ties.T(total) + ties.D * ties.rest(v))

    def _residual(self, g: Array, tangent: Tangent) -> Array:
        """What a tangent leaves of g on the free entries."""
        return np.asarray((g - self._change(tangent.x, self._slopes(tangent)))[self.free])

    def _packed(self, tangent: Tangent) -> Array:
        """One vector, in whose norm the method of multipliers contracts."""
        point = self.point
        pairs = zip(point.objective.envelopes, tangent.slopes, strict=True)
        moves = np.sqrt(DAMPING * point.curvature) * tangent.x
        return np.concatenate([moves[self.free], *(w / np.sqrt(e.weights) for e, w in pairs)])

    def _unpacked(self, vector: Array) -> Tangent:
        envelopes = self.point.objective.envelopes
        ends = np.cumsum([len(self.free), *(envelope.n_rows for envelope in envelopes)])
        moves, *parts = np.split(vector, ends[:-1])
        u = np.zeros(len(self.point.x))
        u[self.free] = moves / np.sqrt(DAMPING * self.point.curvature[self.free])
        return Tangent(u, [w * np.sqrt(e.weights) for e, w in zip(envelopes, parts, strict=True)])

    def _imbalance(self, residual: Array) -> float:
        """The residual of the first kind of condition, in the sizes of the entries."""
        return float(np.linalg.norm((residual * self.point.sizes)[self.free])) / self.point.unit

    def _mismatch(self, before: Tangent, after: Tangent) -> float:
        """The largest residual of the second kind, in the sizes of the rows."""
        errors = []
        for k, envelope in enumerate(self.point.objective.envelopes):
            mismatch = (after.slopes[k] - before.slopes[k]) / envelope.weights
            errors.append(np.linalg.norm(mismatch / self.row_sizes[k]))
        return float(np.max(errors, initial=0.0))

    def _refined(self, g: Array) -> Tangent | None:
        """Solve a definite system, and then for what its products' rounding has left."""
        u = np.zeros(len(g))
        residual = g[self.free]
        first = self._energy(residual)
        for _ in range(MAX_ROUNDS):
            energy = self._energy(residual)
            if energy <= ROUNDED**2 * first:
                return Tangent(u, [])
            move, has_met_goal = self._newton_step(residual, TOL * np.sqrt(first / energy))
            if not has_met_goal:
                break
            u[self.free] += move
            residual = self._residual(g, Tangent(u, []))
        return None

    def solve(self, g: Array, start: Tangent) -> Tangent | None:
        """The solution for a g of unit size, or None if none is found.

        Whatever the conditions leave open stays as it is in `start`.
        """
        g = self.ties.T(g)
        found = self._refined(g) if self.is_definite else self._by_multipliers(g, start)
        return None if found is None else found._replace(x=self.ties.T(found.x))

    def _by_multipliers(self, g: Array, start: Tangent) -> Tangent | None:
        anderson = Anderson(MEMORY)
        tangent = self._unpacked(self._packed(start))
        for _ in range(MAX_ROUNDS):
            move, has_met_goal = self._newton_step(self._residual(g, tangent), INEXACT)
            u = tangent.x.copy()
            u[self.free] += move
            slopes = self._slopes(Tangent(u, tangent.slopes))
            image = Tangent(u, slopes[len(self.point.objective.smooth) :])
            error = self._mismatch(tangent, image)
            if error <= TOL:  # only then is the other residual worth its product in float64
                error = self._imbalance(g - self._change(u, slopes))
            if error <= TOL:
                return image
            if not (has_met_goal and np.isfinite(error)):
                break
            tangent = self._unpacked(anderson.propose(self._packed(tangent), self._packed(image)))
        return None
