"""The metric ``P = Diag(h) + D' Diag(s) D`` on edge weights, where D sums weights to degrees.

P is the exact Hessian of every term but the log-det, and is close to that one too, since edges
interact mostly through a shared node. Solving or projecting in P takes one unknown per node.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel

NODE_TOLERANCE = 1e-2  # of each linear solve; the iteration around it corrects the rest
PROJECTION_STEPS = 200


@kernel
def solve_nodes(
    head: Array, tail: Array, inverse_h: Array, inverse_s: Array, rhs: Array, tol: float
) -> Array:
    """Solve ``(D Diag(inverse_h) D' + Diag(inverse_s)) y = rhs`` by conjugate gradients."""
    p = len(rhs)
    diagonal, y, residual = inverse_s.copy(), np.zeros(p), rhs.copy()
    direction, product, inverse = np.zeros(p), np.zeros(p), np.zeros(p)
    for e in range(len(inverse_h)):
        diagonal[head[e]] += inverse_h[e]
        diagonal[tail[e]] += inverse_h[e]
    for i in range(p):
        inverse[i] = 1 / diagonal[i] if diagonal[i] > 0 else 0.0
    first = previous = 0.0
    for iteration in range(4 * p + 20):
        size = 0.0
        for i in range(p):
            size += residual[i] ** 2 * inverse[i]
        if iteration == 0:
            first = previous = size
        if size <= tol**2 * first:
            break
        for i in range(p):
            direction[i] = residual[i] * inverse[i] + size / previous * direction[i]
            product[i] = diagonal[i] * direction[i]
        for e in range(len(inverse_h)):
            product[head[e]] += inverse_h[e] * direction[tail[e]]
            product[tail[e]] += inverse_h[e] * direction[head[e]]
        curvature = unreduced = 0.0
        for i in range(p):
            curvature += direction[i] * product[i]
            unreduced += direction[i] ** 2 * diagonal[i]
        if (
            not curvature > 1e-15 * unreduced
        ):  # the fixed degrees of a bipartite component are redundant
            break
        for i in range(p):
            y[i] += size / curvature * direction[i]
            residual[i] -= size / curvature * product[i]
        previous = size
    return y


@kernel
def precondition(
    head: Array, tail: Array, inverse_h: Array, inverse_s: Array, r: Array, duals: Array
) -> Array:
    """Return ``P^-1 r``, holding the degrees whose `inverse_s` is zero.

    The part of r that those constraints absorb moves into `duals`, in place, so that the error
    of the inexact solve stays small beside the step.
    """
    rhs = np.zeros(len(inverse_s))
    for e in range(len(r)):
        rhs[head[e]] += inverse_h[e] * r[e]
        rhs[tail[e]] += inverse_h[e] * r[e]
    y = solve_nodes(head, tail, inverse_h, inverse_s, rhs, NODE_TOLERANCE)
    for i in range(len(y)):
        duals[i] -= y[i] * (inverse_s[i] == 0)
    out = np.zeros(len(r))
    for e in range(len(r)):
        i, j = head[e], tail[e]
        out[e] = inverse_h[e] * (r[e] - y[i] - y[j])
        r[e] -= y[i] * (inverse_s[i] == 0) + y[j] * (inverse_s[j] == 0)
    return out


@kernel
def _project(
    head: Array,
    tail: Array,
    inverse_h: Array,
    inverse_s: Array,
    low: Array,
    high: Array,
    point: Array,
    gradient: Array,
    duals: Array,
    accuracy: float,
) -> tuple[Array, Array, Array, float]:
    """Semismooth Newton on the dual: ``z = max(0, point - inverse_h (gradient + D'y))``."""
    p, m = len(inverse_s), len(point)
    y, centre, diagonal, z = duals.copy(), np.zeros(p), np.zeros(p), np.zeros(m)
    fallback = np.zeros(p)  # stands in for the degree of a node that has none
    for e in range(m):
        i, j = head[e], tail[e]
        z[e] = point[e] - inverse_h[e] * (gradient[e] + y[i] + y[j])
        centre[i] += point[e]
        centre[j] += point[e]
        diagonal[i] += inverse_h[e]
        diagonal[j] += inverse_h[e]
        fallback[i] += 1e-3 * abs(z[e])
        fallback[j] += 1e-3 * abs(z[e])
    free_head, free_tail, free_inverse_h = head.copy(), tail.copy(), inverse_h.copy()
    excess, slack, step, wanted = np.zeros(p), np.zeros(p), np.zeros(p), np.zeros(p)
    for i in range(p):
        wanted[i] = centre[i] + inverse_s[i] * y[i]
    error = initial = 0.0
    for _ in range(PROJECTION_STEPS):
        # Search along `step` for where the dual's slope has all but vanished.
        t, short, long, short_slope, long_slope = 1.0, 0.0, 0.0, initial, 0.0
        for attempt in range(60):
            for i in range(p):
                excess[i] = -min(max(wanted[i] + t * inverse_s[i] * step[i], low[i]), high[i])
            for e in range(m):
                i, j = head[e], tail[e]
                weight = max(z[e] - t * inverse_h[e] * (step[i] + step[j]), 0.0)
                excess[i] += weight
                excess[j] += weight
            slope = 0.0
            for i in range(p):
                slope += excess[i] * step[i]
            if initial <= 0 or attempt == 59 or -0.05 * initial <= slope <= 0.7 * initial:
                break
            if slope > 0:
                short, short_slope = t, slope
            else:
                long, long_slope = t, slope
            share = min(max(short_slope / (short_slope - long_slope), 0.1), 0.9)
            t = short + share * (long - short) if long > 0 else 4 * t
        n_free = 0
        for e in range(m):
            z[e] -= t * inverse_h[e] * (step[head[e]] + step[tail[e]])
            free_head[n_free], free_tail[n_free], free_inverse_h[n_free] = (
                head[e],
                tail[e],
                inverse_h[e],
            )
            n_free += z[e] > 0
        error = 0.0
        for i in range(p):
            y[i] += t * step[i]
            wanted[i] += t * inverse_s[i] * step[i]
            degree = min(max(wanted[i], low[i]), high[i])
            size = max(abs(degree), abs(degree + excess[i]), abs(centre[i]), 1e-300)
            size = max(size, fallback[i]) if low[i] < wanted[i] < high[i] else size
            error = max(error, abs(excess[i]) / size)
        if not error > accuracy:
            break
        for i in range(p):  # the damping covers nodes that have lost all their edges
            slack[i] = inverse_s[i] if low[i] < wanted[i] < high[i] else 1e-4 * error * diagonal[i]
        step = solve_nodes(
            free_head[:n_free], free_tail[:n_free], free_inverse_h[:n_free], slack, excess, 1e-2
        )
        initial = 0.0
        for i in range(p):
            initial += excess[i] * step[i]
        if not initial > 0:
            break
    for e in range(m):
        z[e] = max(z[e], 0.0)
    for i in range(p):
        degree = min(max(wanted[i], low[i]), high[i])
        slack[i] = inverse_s[i] if low[i] < wanted[i] < high[i] else 0.0
        y[i] = 0.0 if slack[i] > 0 else y[i] - (degree - centre[i]) / inverse_s[i]
    return z, y, slack, error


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
        return bool(
            ((self.low < self.high) & (np.isfinite(self.low) | np.isfinite(self.high))).any()
        )

    def project(self, point: Array, gradient: Array, duals: Array, accuracy: float) -> Projected:
        """Minimise ``gradient'z + |z - point|_P^2 / 2`` over feasible z, from these duals."""
        return Projected(*_project(*self, point, gradient, duals, accuracy))
