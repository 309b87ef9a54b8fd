"""A head start for a bipartite graph with few nodes on one side and fixed degrees on the other.

Each row of B then lies on a simplex, and a projected gradient step costs so little that a hundred
of them beat Newton's first steps. Newton's method checks the result, and finishes it if need be.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.jit import kernel
from structgraph.canonical.atoms import Box, LogDet
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX
from structgraph.linalg.sparse_cholesky import invert

MOST_HUBS = 32
MAX_STEPS = 150
WINDOW = 10  # a Barzilai-Borwein step must beat the worst of this many values


@kernel
def _evaluate(U: Array, cost: Array, degrees: Array, gradient: Array) -> tuple[float, float]:
    """The objective and the residual at the shares U. Arrays have a column per fixed degree."""
    q, r = U.shape
    sigma, value, residual = np.zeros((q, q)), 0.0, 0.0
    for j in range(q):
        for i in range(r):
            value += degrees[i] * cost[j, i] * U[j, i]
        for k in range(j):
            total = 0.0
            for i in range(r):
                total += degrees[i] * U[j, i] * U[k, i]
            sigma[j, k] = sigma[k, j] = -total
            sigma[j, j] += total
            sigma[k, k] += total
    sigma[0, 0] += degrees[0]
    value -= invert(sigma, np.zeros(q))
    lowest = np.full(r, np.inf)
    for j in range(q):
        for i in range(r):
            gradient[j, i] = cost[j, i] - sigma[j, j]
        for k in range(q):
            for i in range(r):
                gradient[j, i] += 2 * sigma[j, k] * U[k, i]
        for i in range(r):
            gradient[j, i] *= degrees[i]
            lowest[i] = min(lowest[i], gradient[j, i])
    for j in range(q):
        for i in range(r):
            gradient[j, i] -= lowest[i]
            residual = max(residual, gradient[j, i] if U[j, i] > 0 else 0.0)
    return value, residual


@kernel
def _step(U: Array, gradient: Array, length: float, out: Array) -> None:
    """Project each column of ``U - length * gradient`` onto the simplex, all at once."""
    q, r = U.shape
    level, above, count, previous = np.full(r, -np.inf), np.zeros(r), np.zeros(r), 0.0
    for j in range(q):
        for i in range(r):
            out[j, i] = U[j, i] - length * gradient[j, i]
            level[i] = max(level[i], out[j, i] - 1)
    for _ in range(q + 1):
        for j in range(q):
            for i in range(r):
                above[i] += out[j, i] if out[j, i] > level[i] else 0.0
                count[i] += 1.0 if out[j, i] > level[i] else 0.0
        kept = 0.0
        for i in range(r):
            kept += count[i]
            level[i], above[i], count[i] = (above[i] - 1) / count[i], 0.0, 0.0
        if kept == previous:
            break
        previous = kept
    for j in range(q):
        for i in range(r):
            out[j, i] = max(out[j, i] - level[i], 0.0)


def suits(form: Form) -> bool:
    """The likelihood alone, on a complete bipartite graph with a small side."""
    edges = form.space.edges
    likelihood_only = form.has_only({(LogDet, MATRIX), (Box, EDGES), (Box, DEGREES)})
    if edges.heads is None or not (
        likelihood_only and form.log_det and form.separates and edges.is_complete_bipartite
    ):
        return False
    return bool(edges.width <= MOST_HUBS and (form.low == form.high)[edges.heads].all())


def head_start(form: Form, monitor: Monitor) -> Array:
    """Feasible weights, at or near the optimum."""
    large, _, row, column = form.space.edges.blocks
    cost, degrees = np.ascontiguousarray(form.space.edges.block(form.cost).T), form.low[large]
    U, trial, gradient, slope = np.full((4, *cost.shape), 1 / len(cost))
    value, residual = _evaluate(U, cost, degrees, gradient)
    values, length = [value], 1 / (residual or 1.0)
    for count in range(min(MAX_STEPS, monitor.max_iter or MAX_STEPS)):
        if not residual > 0.5 * monitor.tol or monitor.seconds_left <= 0:
            break
        _step(U, gradient, length, trial)
        value, trial_residual = _evaluate(trial, cost, degrees, slope)
        if not value <= max(values[-WINDOW:]) + 1e-13 * abs(value):
            length /= 4
            continue
        moved, change = (trial - U).ravel(), (slope - gradient).ravel()
        if not (curvature := moved @ change) > 0:
            break
        # Alternating the long and the short step damps the method's oscillation.
        length = float(moved @ moved / curvature if count % 2 else curvature / (change @ change))
        U, trial, gradient, slope, residual = trial, U, slope, gradient, trial_residual
        values.append(value)
    return np.asarray(U[column, row] * degrees[row])
