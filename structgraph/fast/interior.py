"""A primal-dual interior-point method, for costs so large that the log-det hardly counts.

Under lower bounds on the degrees, such a problem is nearly a linear program. Its solution is a
matching, held together by edges that are lighter by the size of the costs, and projected Newton
steps stall on that spread. Each step here solves the Newton system of

    gradient(w) + A'y - z = 0,   A w + s = b,   w z = mu,   s y = mu

directly. A's rows are the degree bounds, and a fixed degree has no slack s.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.linalg.lapack import dgesv

from structgraph.arrays import Array
from structgraph.fast.graph_objective import Derivatives, Objective, bound_residual
from structgraph.monitor import Monitor, Status
from structgraph.operators import Edges
from structgraph.step import GraphStep, Solution

MAX_ITER = 150
LARGE_COSTS = 300.0  # their spread times a degree, from which Newton's method is the slower
EXACT_PER_NODE = 3  # edges whose Hessian is exact; the solution has fewer than two per node
TO_BOUNDARY = 0.95
CENTRING = 0.15  # the factor by which a full step lowers mu
ROW_SCALE = 1e5  # makes LU pivot on A, which keeps it from squaring the spread of the weights


def accepts(step: GraphStep) -> bool:
    """A likelihood with lower bounds on the degrees, and costs that dwarf its log-det."""
    dense = step.log_det and step.space.edges.heads is None
    return bool(dense and step.low.any() and step.cost.std() * step.low.max() > LARGE_COSTS)


class _Bounds:
    """The degree bounds as rows ``sign * degree[node] <= limit``, with the equalities first."""

    def __init__(self, step: GraphStep) -> None:
        fixed = step.low == step.high
        flags = fixed, ~fixed & (step.high < np.inf), ~fixed & (step.low > 0)
        self.node = np.concatenate([np.flatnonzero(flag) for flag in flags])
        self.sign = np.repeat([1.0, 1.0, -1.0], [flag.sum() for flag in flags])
        self.limit = np.where(self.sign > 0, step.high[self.node], -step.low[self.node])
        self.slack, self.n_nodes = np.arange(len(self.node)) >= fixed.sum(), len(fixed)

    def apply(self, on_nodes: Array) -> Array:
        return np.asarray((self.sign * on_nodes[self.node].T).T)

    def adjoint(self, y: Array) -> Array:
        return np.bincount(self.node, self.sign * y, self.n_nodes)


def _newton_step(
    edges: Edges, near: Array, block: Array, diagonal: Array, bounds: _Bounds, give: Array,
    dual: Array, primal: Array,
) -> tuple[Array, Array] | None:  # fmt: skip
    """Solve ``K dw + A'dy = dual`` and ``A dw - give dy = primal``.

    K is `block` on the edges `near`, and `diagonal` on the others, which are eliminated.
    """
    inverse = 1 / diagonal
    inverse[near] = 0.0
    unit = block.diagonal() ** -0.5
    A = bounds.apply(edges.select(near).incidence().toarray()) * unit
    others = edges.symmetric(inverse, edges.degrees(inverse))
    corner = bounds.apply(bounds.apply(others).T) + np.diag(give)
    lengths = np.sqrt((A**2).sum(axis=1) + corner.diagonal())
    corner += np.diag((1e-13 * lengths) ** 2)  # a bipartite support makes fixed degrees redundant
    rows = ROW_SCALE / lengths
    A *= rows[:, None]
    system = np.block([[block * np.outer(unit, unit), A.T], [A, -corner * np.outer(rows, rows)]])
    rhs = np.r_[unit * dual[near], rows * (primal - bounds.apply(edges.degrees(inverse * dual)))]
    _, _, solution, info = dgesv(system.T, rhs, overwrite_a=True)
    if info or not np.isfinite(solution).all():
        return None
    dy = rows * solution[len(near) :]
    dw = inverse * (dual - edges.end_sums(bounds.adjoint(dy)))
    dw[near] = unit * solution[: len(near)]
    return dw, dy


def _longest(values: Array, change: Array) -> float:
    """The share of a step, at most 1, that keeps positive values well away from zero."""
    return TO_BOUNDARY / max(float((-change / values).max(initial=0)), TO_BOUNDARY)


def _rounded(objective: Objective, x: Array, multipliers: Array) -> Solution:
    """Measure the residual at weights with exact zeros, as Newton's method does."""
    used = np.flatnonzero(x)
    point = objective.at(used, objective.edges.select(used), x[used])
    if not np.isfinite(point.value):
        return Solution(x)
    residual = Derivatives(objective, point, 0.0).scan(x, multipliers)[1]
    residual = max(residual, bound_residual(objective.step, point.degrees, multipliers))
    return Solution(x, Status.OPTIMAL, residual, multipliers)


def solve(step: GraphStep, monitor: Monitor) -> Solution:
    """Follow the central path from equal weights. An unfinished iterate may miss the degrees."""
    objective, edges, bounds = Objective(step, None), step.space.edges, _Bounds(step)
    every, slack = np.arange(len(edges)), bounds.slack
    w = np.full(len(edges), step.low.sum() / (2 * len(edges)))
    z = np.full(len(edges), np.abs(step.cost).max())
    s, y = slack * step.low.max(), slack * z[0] / edges.n_nodes
    length, found = 1.0, Solution(w)
    while (point := objective.at(every, edges, w)).factor and point.factor.factor is not None:
        factor = point.factor.factor.copy(order="F")
        model = Derivatives(objective, point, 0.0)
        R, multipliers = model.resistances, bounds.adjoint(y)
        gradient = model.gradient(every, edges, w, multipliers)
        kept, binding = w * R > z / R, ~slack | (y * step.low.max() > s / step.low.max())
        excess = bounds.apply(point.degrees) + s - bounds.limit
        residual = max(
            float(np.abs(np.minimum(w * R, gradient / R)).max()),
            float(np.abs(excess).max() / step.low.max()),
        )
        found = Solution(w, residual=residual, prices=multipliers)
        if residual <= monitor.tol:
            rounded = _rounded(objective, w * kept, bounds.adjoint(y * binding))
            if rounded.residual <= monitor.tol:
                monitor.record(point.value, rounded.residual)
                return rounded
        monitor.record(point.value, residual)
        if status := monitor.limit(MAX_ITER):
            return Solution(w, status, residual, multipliers)

        mu = (w @ z + s @ y) / (len(w) + slack.sum()) * max(CENTRING, (1 - length) ** 2)
        diagonal = z / w + objective.stiffness
        near = np.argsort(diagonal / R**2)[: EXACT_PER_NODE * edges.n_nodes]
        ends = (
            np.eye(edges.n_nodes)[:, edges.head[near]],
            np.eye(edges.n_nodes)[:, edges.tail[near]],
        )
        half = solve_triangular(factor, ends[0] - ends[1], lower=True, check_finite=False)
        block = (half.T @ half) ** 2 + np.diag(diagonal[near])
        if model.curvature.any():
            block += ((ends[0] + ends[1]).T * model.curvature) @ (ends[0] + ends[1])
        per_y = np.divide(1, y, out=np.zeros(len(y)), where=slack)
        solved = _newton_step(
            edges, near, block, diagonal + R**2, bounds, s * per_y,
            mu / w - gradient, s - mu * per_y - excess,
        )  # fmt: skip
        if solved is None:
            break
        dw, dy = solved
        dz, ds = (mu - z * dw) / w - z, (mu - s * dy) * per_y - s
        primal = min(_longest(w, dw), _longest(s[slack], ds[slack]))
        dual = min(_longest(z, dz), _longest(y[slack], dy[slack]))
        w, s, z, y, length = (
            w + primal * dw,
            s + primal * ds,
            z + dual * dz,
            y + dual * dy,
            min(primal, dual),
        )
    return Solution(found.x, Status.STALLED, found.residual, found.prices)
