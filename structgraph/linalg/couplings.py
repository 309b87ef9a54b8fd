"""The proximal operators that tie one edge together across several graphs.

Each minimises, over that edge's entries x_k,

    sum_k (a_k x_k^2 / 2 - c_k x_k + up_k max(x_k, 0) + down_k max(-x_k, 0)) + coupling(x),

and also gives the coupling's subgradient y there. An infinite `up` or `down` forbids that sign.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel

# A kink at zero is rounded over this width, which orders the roots that would tie there.
KINK = 1e-200
NEWTON_STEPS = 50
SETTLED = 1e-6  # a relative step of Newton's method; the next one would be its square


@inlined
def _root(a: float, c: float, up: float, down: float) -> float:
    """The minimum for one entry alone."""
    if c > up:
        return (c - up) / a + KINK
    if c < -down:
        return (c + down) / a - KINK
    if c == 0:
        return 0.0
    return KINK * (c / (up if c > 0 else down))


@inlined
def _fuse(
    a: Array, c: Array, up: Array, down: Array, beta: Array, e: int, x: Array, y: Array
) -> None:
    """Grow a run of equal entries while some value keeps each multiplier within its beta."""
    count = len(a)
    first = 0
    entering = 0.0  # the multiplier between this run and the one before
    for k in range(count):  # a slope this steep forbids a sign as well as an infinite one does
        y[k] = 2 * (abs(c[k]) + beta[e, max(k - 1, 0)] + beta[e, k]) + KINK
    while first < count:
        sum_a = sum_up = sum_down = 0.0
        sum_c = -entering
        low = -np.inf  # the run's value lies between low and high
        high = np.inf
        at_low = at_high = first
        last = count - 1
        value = 0.0
        for k in range(first, count):
            sum_a += a[k]
            sum_c += c[k]
            sum_up += up[e, k] if up[e, k] < np.inf else y[k]
            sum_down += down[e, k] if down[e, k] < np.inf else y[k]
            limit = beta[e, k] if k < count - 1 else 0.0
            value = _root(sum_a, sum_c - limit, sum_up, sum_down)
            most = _root(sum_a, sum_c + limit, sum_up, sum_down)
            if value > high:
                last = at_high
                value = high
                entering = beta[e, at_high]
                break
            if most < low:
                last = at_low
                value = low
                entering = -beta[e, at_low]
                break
            if value >= low:
                low = value
                at_low = k
            if most <= high:
                high = most
                at_high = k
        side = min(max(value / KINK, -1.0), 1.0)
        if abs(value) <= KINK:
            value = 0.0
        for k in range(first, last + 1):
            slope = up[e, k] if side > 0 else down[e, k]
            x[k] = value
            y[k] = c[k] - a[k] * value - side * (slope if slope < np.inf else y[k])
        first = last + 1


@inlined
def _group(
    a: Array, c: Array, up: Array, down: Array, beta: Array, e: int, x: Array, y: Array
) -> None:
    """Newton's method on the length of x, which rises to it from below."""
    limit = beta[e, 0]
    squares = largest = 0.0
    for k in range(len(a)):
        x[k] = 0.0
        y[k] = c[k] - min(max(c[k], -down[e, k]), up[e, k])
        squares += y[k] ** 2
        largest = max(largest, a[k])
    if squares <= limit**2:
        return
    length = (np.sqrt(squares) - limit) / largest
    for _ in range(NEWTON_STEPS):
        total = slope = 0.0
        for k in range(len(a)):
            share = 1 / (a[k] * length + limit)
            total += (y[k] * share) ** 2
            slope += a[k] * share * (y[k] * share) ** 2
        step = (np.sqrt(total) - 1) * total / slope
        length += step
        if step <= SETTLED * length:
            break
    for k in range(len(a)):
        x[k] = y[k] * length / (a[k] * length + limit)
        y[k] -= a[k] * x[k]


@inlined
def couple(
    fused: bool, a: Array, c: Array, up: Array, down: Array, beta: Array, e: int, x: Array, y: Array
) -> None:
    """Fill x and y for edge e, whose rows of `up`, `down` and `beta` are used."""
    if fused:
        _fuse(a, c, up, down, beta, e, x, y)
    else:
        _group(a, c, up, down, beta, e, x, y)


@kernel
def _couple_rows(
    fused: bool, a: Array, c: Array, up: Array, down: Array, beta: Array, x: Array, y: Array
) -> None:
    for e in range(len(c)):
        couple(fused, a[e], c[e], up, down, beta, e, x[e], y[e])


def couple_all(
    fused: bool, a: Array, c: Array, up: Array, down: Array, beta: Array
) -> tuple[Array, Array]:
    """x and y, with a row for each edge and a column for each graph."""
    x = np.empty_like(c)
    y = np.empty_like(c)
    _couple_rows(fused, a, c, up, down, beta, x, y)
    return x, y
