"""The metric ``P = Diag(h) + D' Diag(s) D`` on edge weights, where D sums weights to degrees.

P is the exact Hessian of every term but the log-det, and is close to that one too, since edges
interact mostly through a shared node. Solving or projecting in P takes one unknown per node.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS, TINY
from structgraph._util.jit import inlined, kernel

NODE_TOLERANCE = 1e-2  # of each linear solve; the iteration around it corrects the rest
SPARE_STEPS = 20  # of conjugate gradients, beyond a few times the p that exact arithmetic needs

PROJECTION_STEPS = 200
DAMPING = 1e-4  # times the error; it covers nodes that have lost all their edges
FALLBACK_SHARE = 1e-3  # of a node's weights before clipping, to stand for a degree that vanishes

# The search along a step ends once the slope lies between these shares of the first one.
LEAST_SLOPE = -0.05
MOST_SLOPE = 0.7
SEARCH_STEPS = 60
MARGIN = 0.1  # of the bracket, which a secant step keeps from either end


class Projected(NamedTuple):
    """A feasible point, the multipliers of its degree bounds, and its relative error in them.

    `inverse_s` is the metric's, but zero where a degree is at a bound.
    """

    point: Array
    duals: Array
    inverse_s: Array
    error: float


class Metric(NamedTuple):
    """P on some edges, as ``inverse_h = 1/h`` and ``inverse_s = 1/s``, with the degree bounds.

    `head` and `tail` are unsigned, which spares the kernels a test at every index.
    """

    head: Array
    tail: Array
    inverse_h: Array
    inverse_s: Array
    low: Array
    high: Array

    @property
    def has_ranges(self) -> bool:
        """Whether any degree is bounded but not fixed."""
        is_bounded = np.isfinite(self.low) | np.isfinite(self.high)
        return bool((is_bounded & (self.low < self.high)).any())

    def project(
        self, point: Array, gradient: Array, duals: Array, accuracy: float, may_vanish: bool = True
    ) -> Projected:
        """Minimise ``gradient'z + |z - point|_P^2 / 2`` over feasible z, from these duals.

        Unless degrees `may_vanish`, the accuracy is relative to each one's own size.
        """
        share = FALLBACK_SHARE if may_vanish else 0.0
        z = np.empty(len(point))
        y = duals.copy()
        slack = np.zeros(len(y))
        error = _project(self, point, gradient, accuracy, share, z, y, slack)
        return Projected(z, y, slack, error)


@kernel
def solve_nodes(
    head: Array, tail: Array, inverse_h: Array, inverse_s: Array, rhs: Array, tolerance: float
) -> Array:
    """Solve ``(D Diag(inverse_h) D' + Diag(inverse_s)) y = rhs`` to a relative tolerance.

    These are conjugate gradients, preconditioned by the diagonal. They run within other kernels,
    where a step costs less than a call from Python, so they cannot be those of `linalg`.
    """
    p = len(rhs)
    diagonal = inverse_s.copy()
    for e in range(len(inverse_h)):
        diagonal[head[e]] += inverse_h[e]
        diagonal[tail[e]] += inverse_h[e]
    inverse = np.zeros(p)
    for i in range(p):
        inverse[i] = 1 / diagonal[i] if diagonal[i] > 0 else 0.0

    y = np.zeros(p)
    residual = rhs.copy()
    direction = np.zeros(p)
    product = np.zeros(p)
    first = previous = 0.0
    for iteration in range(4 * p + SPARE_STEPS):
        size = 0.0
        for i in range(p):
            size += residual[i] ** 2 * inverse[i]
        if iteration == 0:
            first = previous = size
        if size <= tolerance**2 * first:
            break
        for i in range(p):
            direction[i] = residual[i] * inverse[i] + size / previous * direction[i]
            product[i] = diagonal[i] * direction[i]
        for e in range(len(inverse_h)):
            product[head[e]] += inverse_h[e] * direction[tail[e]]
            product[tail[e]] += inverse_h[e] * direction[head[e]]
        curvature = on_diagonal = 0.0
        for i in range(p):
            curvature += direction[i] * product[i]
            on_diagonal += direction[i] ** 2 * diagonal[i]
        if not curvature > 4 * EPS * on_diagonal:  # a bipartite graph's fixed degrees are redundant
            break
        for i in range(p):
            y[i] += size / curvature * direction[i]
            residual[i] -= size / curvature * product[i]
        previous = size
    return y


@kernel
def precondition(
    head: Array,
    tail: Array,
    inverse_h: Array,
    inverse_s: Array,
    duals: Array,
    tolerance: float,
    r: Array,
) -> Array:
    """Return ``P^-1 r``, holding the degrees whose `inverse_s` is zero.

    The part of r that those constraints absorb moves into `duals`, in place, so that the error
    of the inexact solve stays small beside the step.
    """
    rhs = np.zeros(len(inverse_s))
    for e in range(len(r)):
        rhs[head[e]] += inverse_h[e] * r[e]
        rhs[tail[e]] += inverse_h[e] * r[e]
    y = solve_nodes(head, tail, inverse_h, inverse_s, rhs, tolerance)
    absorbed = rhs  # whose room is free again
    for i in range(len(y)):
        absorbed[i] = y[i] if inverse_s[i] == 0 else 0.0
        duals[i] -= absorbed[i]
    out = np.zeros(len(r))
    for e in range(len(r)):
        i = head[e]
        j = tail[e]
        out[e] = inverse_h[e] * (r[e] - y[i] - y[j])
        r[e] -= absorbed[i] + absorbed[j]
    return out


class _Dual(NamedTuple):
    """A point y of the projection's dual, and what follows from it.

    Attributes
    ----------
    z
        ``point - (gradient + D'y) / h``: the weights, before they are clipped at zero.
    wanted
        ``D point + y / s``: the degrees, before they are clipped to their bounds.
    excess
        The clipped weights' degrees less the clipped `wanted`. This is the dual's gradient.
    """

    y: Array
    z: Array
    wanted: Array
    excess: Array


@inlined
def _clipped(metric: Metric, i: int, degree: float) -> float:
    return float(min(max(degree, metric.low[i]), metric.high[i]))


@inlined
def _is_inside(metric: Metric, i: int, degree: float) -> bool:
    return bool(metric.low[i] < degree < metric.high[i])


@inlined
def _slope_at(metric: Metric, dual: _Dual, step: Array, t: float) -> float:
    """Set `excess` to its value at ``y + t step``, and return the dual's slope along the step."""
    head, tail, inverse_h, inverse_s, _, _ = metric
    _, z, wanted, excess = dual
    for i in range(len(step)):
        excess[i] = -_clipped(metric, i, wanted[i] + t * inverse_s[i] * step[i])
    for e in range(len(z)):
        i = head[e]
        j = tail[e]
        weight = max(z[e] - t * inverse_h[e] * (step[i] + step[j]), 0.0)
        excess[i] += weight
        excess[j] += weight
    slope = 0.0
    for i in range(len(step)):
        slope += excess[i] * step[i]
    return slope


@inlined
def _search(metric: Metric, dual: _Dual, step: Array, first_slope: float) -> float:
    """Find a length at which the dual's slope has all but vanished, and leave `excess` there."""
    short = long = long_slope = 0.0
    short_slope = first_slope
    t = 1.0
    for attempt in range(SEARCH_STEPS):
        slope = _slope_at(metric, dual, step, t)
        is_flat = LEAST_SLOPE * first_slope <= slope <= MOST_SLOPE * first_slope
        if is_flat or first_slope <= 0 or attempt == SEARCH_STEPS - 1:
            break
        if slope > 0:
            short = t
            short_slope = slope
        else:
            long = t
            long_slope = slope
        share = min(max(short_slope / (short_slope - long_slope), MARGIN), 1 - MARGIN)
        t = short + share * (long - short) if long > 0 else 4 * t
    return t


@inlined
def _advance(metric: Metric, dual: _Dual, step: Array, t: float, free: Metric) -> int:
    """Move y by ``t step``. List the edges of positive weight in `free`, and count them."""
    head, tail, inverse_h, inverse_s, _, _ = metric
    y, z, wanted, _ = dual
    for i in range(len(y)):
        y[i] += t * step[i]
        wanted[i] += t * inverse_s[i] * step[i]
    n_free = 0
    for e in range(len(z)):
        z[e] -= t * inverse_h[e] * (step[head[e]] + step[tail[e]])
        free.head[n_free] = head[e]
        free.tail[n_free] = tail[e]
        free.inverse_h[n_free] = inverse_h[e]
        n_free += z[e] > 0  # a branch here would be mispredicted
    return n_free


@inlined
def _error(metric: Metric, dual: _Dual, centre: Array, fallback: Array) -> float:
    """The largest `excess`, relative to the size of its node's degree."""
    error = 0.0
    for i in range(len(centre)):
        degree = _clipped(metric, i, dual.wanted[i])
        size = max(abs(degree), abs(degree + dual.excess[i]), abs(centre[i]), TINY)
        if _is_inside(metric, i, dual.wanted[i]):
            size = max(size, fallback[i])
        error = max(error, abs(dual.excess[i]) / size)
    return error


@kernel
def _project(
    metric: Metric,
    point: Array,
    gradient: Array,
    accuracy: float,
    share: float,
    z: Array,
    y: Array,
    slack: Array,
) -> float:
    """Semismooth Newton on the dual, from y. Its Hessian is `solve_nodes`' on the free edges.

    Leave the three arrays of `Projected` in z, y and `slack`, and return the error.
    """
    head, tail, inverse_h, inverse_s, low, high = metric
    p = len(inverse_s)
    centre = np.zeros(p)  # the degrees of the point
    diagonal = np.zeros(p)
    fallback = np.zeros(p)
    for e in range(len(point)):
        i = head[e]
        j = tail[e]
        z[e] = point[e] - inverse_h[e] * (gradient[e] + y[i] + y[j])
        centre[i] += point[e]
        centre[j] += point[e]
        diagonal[i] += inverse_h[e]
        diagonal[j] += inverse_h[e]
        fallback[i] += share * abs(z[e])
        fallback[j] += share * abs(z[e])
    wanted = centre + inverse_s * y
    dual = _Dual(y, z, wanted, np.zeros(p))
    free = Metric(head.copy(), tail.copy(), inverse_h.copy(), slack, low, high)

    step = np.zeros(p)  # the first round only measures the error
    error = slope = 0.0
    for _ in range(PROJECTION_STEPS):
        t = _search(metric, dual, step, slope)
        n = _advance(metric, dual, step, t, free)
        error = _error(metric, dual, centre, fallback)
        if not error > accuracy:
            break
        for i in range(p):
            is_inside = _is_inside(metric, i, wanted[i])
            slack[i] = inverse_s[i] if is_inside else DAMPING * error * diagonal[i]
        step = solve_nodes(
            free.head[:n], free.tail[:n], free.inverse_h[:n], slack, dual.excess, NODE_TOLERANCE
        )
        slope = 0.0
        for i in range(p):
            slope += dual.excess[i] * step[i]
        if not slope > 0:
            break

    for e in range(len(z)):
        z[e] = max(z[e], 0.0)
    for i in range(p):  # the part of y that the metric does not explain belongs to a bound
        slack[i] = inverse_s[i] if _is_inside(metric, i, wanted[i]) else 0.0
        of_metric = (_clipped(metric, i, wanted[i]) - centre[i]) / inverse_s[i]
        y[i] = 0.0 if slack[i] > 0 else y[i] - of_metric
    return error
