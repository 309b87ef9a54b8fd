"""Projections onto the exponential and the power cone, for rows of three numbers."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING, TINY
from structgraph._util.jit import kernel

LARGEST_POWER = 300.0  # of e, whose square must not overflow
STEPS = 100  # bisection alone reaches rounding within these
CONTRACTION = 0.6  # Newton's steps must shrink about as fast as bisection's, which replaces them
BISECTIONS = 55  # one for each bit of a float


@kernel
def _exponential_ratio(r: float, s: float, t: float) -> float:
    """The ratio x/y of the nearest point of the curved boundary, by safeguarded Newton steps."""
    low = max(1 - s / r, -LARGEST_POWER) if r > 0 else -LARGEST_POWER
    high = min(r / s, LARGEST_POWER) if s > 0 else LARGEST_POWER
    q = min(max(0.0, low), high)
    moved = np.inf
    for _ in range(STEPS):
        e = np.exp(q)
        miss = ((q - 1) * r + s) * e - (r - q * s) / e - (q * (q - 1) + 1) * t
        if miss > 0:
            high = q
        else:
            low = q
        slope = (q * r + s) * e + (r - (q - 1) * s) / e - (2 * q - 1) * t
        step = -miss / slope if slope > 0 else np.inf
        if not (low <= q + step <= high and abs(step) < CONTRACTION * moved):
            step = (low + high) / 2 - q
        q += step
        moved = abs(step)
        if moved < ROUNDING * (1 + abs(q)):
            break
    return q


@kernel
def project_exponential(points: Array) -> Array:
    """Project each row onto the closure of ``y exp(x / y) <= z``, with y positive."""
    nearest = np.empty_like(points)
    for i in range(len(points)):
        r, s, t = points[i]
        point = (min(r, 0.0), 0.0, max(t, 0.0))  # on the flat face
        best = (point[0] - r) ** 2 + s**2 + (point[2] - t) ** 2
        if s > 0 and r / s < LARGEST_POWER:  # straight up, which is no move for a point inside
            top = max(t, s * np.exp(r / s))
            if (top - t) ** 2 <= best:
                point = (r, s, top)
                best = (top - t) ** 2
        if best > 0 and (r > 0 or s > 0):
            q = _exponential_ratio(r, s, t)
            e = np.exp(q)
            along = max((q * r + s + e * t) / (q * q + 1 + e * e), 0.0)
            if (along * q - r) ** 2 + (along - s) ** 2 + (along * e - t) ** 2 <= best:
                point = (along * q, along, along * e)
        nearest[i, 0], nearest[i, 1], nearest[i, 2] = point
    return nearest


@kernel
def _larger_root(b: float, c: float) -> float:
    """Solve ``u^2 - b u = c`` without cancellation."""
    far = float(abs(b) + np.sqrt(b * b + 4 * c)) / 2
    return far if b >= 0 else c / max(far, TINY)


@kernel
def project_power(points: Array, powers: Array) -> Array:
    """Project each row onto ``x^power y^(1 - power) >= |z|``, by bisection on the new |z|."""
    nearest = np.empty_like(points)
    for i in range(len(points)):
        x, y, z = points[i]
        power = powers[i]
        if x >= 0 and y >= 0 and x**power * y ** (1 - power) >= abs(z):
            nearest[i] = points[i]
            continue
        point = (max(x, 0.0), max(y, 0.0), 0.0)
        low = 0.0
        high = abs(z)
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            push = middle * (abs(z) - middle)
            u = _larger_root(x, power * push)
            v = _larger_root(y, (1 - power) * push)
            if u**power * v ** (1 - power) >= middle:
                point = (u, v, np.sign(z) * middle)
                low = middle
            else:
                high = middle
        nearest[i, 0], nearest[i, 1], nearest[i, 2] = point
    return nearest
