"""A primal-dual interior-point method, for costs so large that the log-det hardly counts.

Under lower bounds on the degrees, such a problem is nearly a linear program. Its solution is a
matching, held together by edges that are lighter by the size of the costs, and projected Newton
steps stall on that spread. Each step here solves the Newton system of

    gradient(w) + A'y - z = 0,   A w + s = b,   w z = mu,   s y = mu

directly. A's rows are the degree bounds, and a fixed degree has no slack s.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgesv

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.floats import LONG_ROUNDING
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES
from structgraph.fast.engine import Engine
from structgraph.fast.laplacian import newton
from structgraph.fast.laplacian.objective import Derivatives, SmoothObjective
from structgraph.linalg.determinant import LaplacianFactor
from structgraph.linalg.edges import Edges
from structgraph.modeling.solution import Solution
from structgraph.variables.laplacian import LaplacianSpace

MAX_ITER = 150  # then Newton's method takes over, whatever the caller's limit
WARM_STEPS = 8  # of Newton's method from a start, which are enough if it is a good one
LARGE_COSTS = 300.0  # their spread times a degree, from which Newton's method is the slower
EXACT_PER_NODE = 3  # edges whose Hessian is exact; the solution has fewer than two per node
TO_BOUNDARY = 0.95  # the share of the way to zero that a positive value may go in one step
CENTRING = 0.15  # the factor by which a full step lowers mu
ROW_SCALE = 1e5  # makes LU pivot on A, which keeps it from squaring the spread of the weights


def _suits(form: Form) -> bool:
    """A likelihood with lower bounds on the degrees, and costs that dwarf its log-det."""
    edges = form.space.edges
    if not (newton.suits(form) and form.log_det) or edges.heads is not None or edges.is_sparse:
        return False
    return bool(form.low.any() and form.cost.std() * form.low.max() > LARGE_COSTS)


class _Bounds:
    """The degree bounds as rows ``sign * degree[node] <= limit``, with the equalities first."""

    def __init__(self, form: Form) -> None:
        fixed = form.low == form.high
        flags = fixed, ~fixed & (form.high < np.inf), ~fixed & (form.low > 0)
        self.node = np.concatenate([np.flatnonzero(flag) for flag in flags])
        self.sign = np.repeat([1.0, 1.0, -1.0], [flag.sum() for flag in flags])
        self.limit = np.where(self.sign > 0, form.high[self.node], -form.low[self.node])
        self.slack = np.arange(len(self.node)) >= fixed.sum()
        self.n_nodes = len(fixed)

    def apply(self, on_nodes: Array) -> Array:
        return np.asarray((self.sign * on_nodes[self.node].T).T)

    def adjoint(self, y: Array) -> Array:
        return np.bincount(self.node, self.sign * y, self.n_nodes)


class _System(NamedTuple):
    """``K dw + A'dy = dual`` and ``A dw - ratios dy = primal``.

    K is `block` on the edges `near`, and `diagonal` on the others.
    """

    near: Array
    block: Array
    diagonal: Array
    ratios: Array
    dual: Array
    primal: Array


def _newton_step(edges: Edges, bounds: _Bounds, system: _System) -> tuple[Array, Array] | None:
    """Solve for dw and dy, after eliminating the edges on which K is diagonal."""
    near, block, diagonal, ratios, dual, primal = system
    inverse = 1 / diagonal
    inverse[near] = 0.0
    unit = block.diagonal() ** -0.5
    A = bounds.apply(edges.select(near).incidence().toarray()) * unit
    others = edges.symmetric(inverse, edges.degrees(inverse))
    corner = bounds.apply(bounds.apply(others).T) + np.diag(ratios)
    lengths = np.sqrt((A**2).sum(axis=1) + corner.diagonal())
    # A bipartite support makes fixed degrees redundant.
    corner += np.diag((LONG_ROUNDING * lengths) ** 2)
    rows = ROW_SCALE / lengths
    A *= rows[:, None]
    matrix = np.block([[block * np.outer(unit, unit), A.T], [A, -corner * np.outer(rows, rows)]])
    rhs = np.r_[unit * dual[near], rows * (primal - bounds.apply(edges.degrees(inverse * dual)))]
    _, _, solution, info = dgesv(matrix.T, rhs, overwrite_a=True)
    if info or not np.isfinite(solution).all():
        return None
    dy = rows * solution[len(near) :]
    dw = inverse * (dual - edges.end_sums(bounds.adjoint(dy)))
    dw[near] = unit * solution[: len(near)]
    return dw, dy


def _longest(values: Array, change: Array) -> float:
    """The share of a step, at most 1, that keeps positive values well away from zero."""
    return TO_BOUNDARY / max(float((-change / values).max(initial=0)), TO_BOUNDARY)


def _rounded(objective: SmoothObjective, x: Array, multipliers: Array) -> Solution:
    """Measure the residual at weights with exact zeros, as Newton's method does."""
    used = np.flatnonzero(x)
    point = objective.at(used, objective.edges.select(used), x[used])
    if not np.isfinite(point.value):
        return Solution(x)
    residual = Derivatives(objective, point).scan(x, multipliers)[1]
    return Solution(x, Status.OPTIMAL, residual, {DEGREES.name: multipliers})


class _CentralPath:
    """The primal point w and s, and the dual point z and y. `found` is the last solution."""

    def __init__(self, form: Form, tol: float) -> None:
        self.form = form
        self.tol = tol
        self.edges = form.space.edges
        self.objective = SmoothObjective(form)
        self.bounds = _Bounds(form)
        m = form.space.size
        largest_cost = np.abs(form.cost).max()
        self.w = np.full(m, form.low.sum() / (2 * m))
        self.s = np.where(self.bounds.slack, form.low.max(), 0.0)
        self.z = np.full(m, largest_cost)
        self.y = np.where(self.bounds.slack, largest_cost / len(form.low), 0.0)
        self.length = 1.0
        self.found = Solution(self.w)

    def _exact_block(self, factor: Array, near: Array, curvature: Array) -> Array:
        """The Hessian of the log-det and of the terms in the degrees, on some edges."""
        identity = np.eye(self.edges.n_nodes)
        head = identity[:, self.edges.head[near]]
        tail = identity[:, self.edges.tail[near]]
        half = solve_triangular(factor, head - tail, lower=True, check_finite=False)
        block: Array = (half.T @ half) ** 2
        if curvature.any():
            block += ((head + tail).T * curvature) @ (head + tail)
        return block

    def _step(
        self, factor: Array, derivatives: Derivatives, gradient: Array, excess: Array
    ) -> bool:
        """Move towards the path's point at a lower mu. False if Newton's system is singular."""
        w = self.w
        s = self.s
        z = self.z
        y = self.y
        slack = self.bounds.slack
        mu = (w @ z + s @ y) / (len(w) + slack.sum()) * max(CENTRING, (1 - self.length) ** 2)
        per_y = np.divide(1, y, out=np.zeros_like(y), where=slack)
        barrier = z / w + self.objective.ridge
        of_log_det = derivatives.resistances**2
        near = np.argsort(barrier / of_log_det)[: EXACT_PER_NODE * self.edges.n_nodes]
        system = _System(
            near=near,
            block=self._exact_block(factor, near, derivatives.curvature) + np.diag(barrier[near]),
            diagonal=barrier + of_log_det,
            ratios=s * per_y,
            dual=mu / w - gradient,
            primal=s - mu * per_y - excess,
        )
        solved = _newton_step(self.edges, self.bounds, system)
        if solved is None:
            return False

        dw, dy = solved
        dz = (mu - z * dw) / w - z
        ds = (mu - s * dy) * per_y - s
        primal = min(_longest(w, dw), _longest(s[slack], ds[slack]))
        dual = min(_longest(z, dz), _longest(y[slack], dy[slack]))
        self.w = w + primal * dw
        self.s = s + primal * ds
        self.z = z + dual * dz
        self.y = y + dual * dy
        self.length = min(primal, dual)
        return True

    def _measure(self, R: Array, gradient: Array, excess: Array, duals: Array) -> Solution:
        """The iterate, or its rounding if that is optimal. Only exact zeros count as optimal."""
        w = self.w
        unit = self.form.low.max()
        error = max(np.abs(np.minimum(w * R, gradient / R)).max(), np.abs(excess).max() / unit)
        if error <= self.tol:
            is_edge = w * R > self.z / R
            is_binding = ~self.bounds.slack | (self.y * unit > self.s / unit)
            exact = _rounded(self.objective, w * is_edge, self.bounds.adjoint(self.y * is_binding))
            if exact.residual <= self.tol:
                return exact
        return Solution(w, residual=max(float(error), 2 * self.tol), duals={DEGREES.name: duals})

    def iterations(self) -> Iterator[Progress]:
        """Follow the path from equal weights."""
        bounds = self.bounds
        every = np.arange(len(self.edges))
        for _ in range(MAX_ITER):
            point = self.objective.at(every, self.edges, self.w)
            if not isinstance(point.factor, LaplacianFactor) or point.factor.factor is None:
                return
            factor = point.factor.factor.copy(order="F")  # the derivatives use up the original
            derivatives = Derivatives(self.objective, point)
            duals = bounds.adjoint(self.y)
            gradient = derivatives.gradient(every, self.edges, self.w, duals)
            excess = bounds.apply(point.degrees) + self.s - bounds.limit
            self.found = self._measure(derivatives.resistances, gradient, excess, duals)
            yield Progress(self.found.residual, point.value)
            if not self._step(factor, derivatives, gradient, excess):
                return


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Newton's method is quicker from a good start, and mends an unfinished iterate's degrees."""
    if start is not None:
        found = newton.iterate(form, start, monitor.inner(monitor.tol, WARM_STEPS))
        if found.status.solved:
            return found
    path = _CentralPath(replace(form, remainders=()), monitor.tol)
    solved = monitor.run(path.iterations(), MAX_ITER + 1).status.solved
    return path.found if solved else newton.iterate(form, path.found, monitor)


ENGINE = Engine(
    "a primal-dual interior-point method. The degrees are bounded below, and the costs are so "
    "large that the problem is nearly a linear program.",
    solve,
    (LaplacianSpace,),
    newton.TAKES,
    _suits,
)
