"""A head start for a bipartite graph with few nodes on one side and fixed degrees on the other.

Each row of B then lies on a simplex, and a projected gradient step costs so little that a hundred
of them beat Newton's first steps. Newton's method checks the result, and finishes it if need be.
"""

from collections import deque
from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph._util.floats import LONG_ROUNDING
from structgraph._util.jit import kernel
from structgraph.canonical.atoms import Box, LogDet
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX
from structgraph.linalg.sparse_cholesky import invert

MOST_HUBS = 32  # a step costs their number squared for each row, and more of them take more steps
MAX_STEPS = 150  # by then Newton's method is the quicker way to finish
WINDOW = 10  # a Barzilai-Borwein step must beat the worst of this many values


@kernel
def _evaluate(U: Array, cost: Array, degrees: Array, gradient: Array) -> tuple[float, float]:
    """The objective and the residual at the shares U. Arrays have a column per fixed degree."""
    q, r = U.shape
    sigma = np.zeros((q, q))
    value = residual = 0.0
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
    level = np.full(r, -np.inf)
    above = np.zeros(r)
    count = np.zeros(r)
    previous = 0.0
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
            level[i] = (above[i] - 1) / count[i]
            above[i] = count[i] = 0.0
        if kept == previous:
            break
        previous = kept
    for j in range(q):
        for i in range(r):
            out[j, i] = max(out[j, i] - level[i], 0.0)


@kernel
def _next_length(U: Array, trial: Array, gradient: Array, slope: Array, is_long: bool) -> float:
    """Barzilai and Borwein's ``s's / s'y`` or ``s'y / y'y``; or 0 unless ``s'y`` is positive.

    s is the step from U to `trial`, and y the change from `gradient` to `slope`.
    """
    ss = sy = yy = 0.0
    for j in range(U.shape[0]):
        for i in range(U.shape[1]):
            s = trial[j, i] - U[j, i]
            y = slope[j, i] - gradient[j, i]
            ss += s * s
            sy += s * y
            yy += y * y
    if not sy > 0:
        return 0.0
    return ss / sy if is_long else sy / yy


def suits(form: Form) -> bool:
    """The likelihood alone, on a complete bipartite graph with a small side."""
    edges = form.space.edges
    if edges.heads is None or not edges.is_complete_bipartite or edges.width > MOST_HUBS:
        return False
    likelihood_only = form.has_only({(LogDet, MATRIX), (Box, EDGES), (Box, DEGREES)})
    is_fixed = (form.low == form.high)[edges.heads].all()
    return bool(likelihood_only and form.log_det and form.separates and is_fixed)


def head_start(form: Form, monitor: Monitor) -> Array:
    """Feasible weights, at or near the optimum."""
    sides = form.space.edges.blocks
    cost = np.ascontiguousarray(form.space.edges.block(form.cost).T)
    degrees = form.low[sides.large]
    U = np.full(cost.shape, 1 / len(cost))

    def steps() -> Iterator[Progress]:
        nonlocal U
        trial, gradient, slope = np.empty((3, *cost.shape))
        value, residual = _evaluate(U, cost, degrees, gradient)
        yield Progress(residual, counted=False)
        values = deque([value], WINDOW)
        length = 1 / residual
        is_long = False  # alternating the long and the short step damps the method's oscillation
        while True:
            _step(U, gradient, length, trial)
            value, trial_residual = _evaluate(trial, cost, degrees, slope)
            if value <= max(values) + LONG_ROUNDING * abs(value):
                length = _next_length(U, trial, gradient, slope, is_long)
                if not length:
                    return
                U, trial = trial, U
                gradient, slope = slope, gradient
                residual = trial_residual
                values.append(value)
            else:
                length /= 4
            is_long = not is_long
            yield Progress(residual)

    # Newton's method measures the residual in another way, so aim a little below its tolerance.
    monitor.inner(monitor.tol / 2).run(steps(), min(MAX_STEPS, monitor.max_iter or MAX_STEPS))
    return np.asarray(U[sides.column, sides.row] * degrees[sides.row])
