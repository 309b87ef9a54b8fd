"""Projections onto the exponential and the power cone, for rows of three numbers."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel

LARGEST_POWER = 300.0
STEPS = 100


@kernel
def _exponential_ratio(r: float, s: float, t: float) -> float:
    """The ratio x/y of the nearest point of the curved boundary, by safeguarded Newton steps."""
    low = max(1 - s / r, -LARGEST_POWER) if r > 0 else -LARGEST_POWER
    high = min(r / s, LARGEST_POWER) if s > 0 else LARGEST_POWER
    q, moved = min(max(0.0, low), high), np.inf
    for _ in range(STEPS):
        e = np.exp(q)
        miss = ((q - 1) * r + s) * e - (r - q * s) / e - (q * (q - 1) + 1) * t
        low, high = (low, q) if miss > 0 else (q, high)
        slope = (q * r + s) * e + (r - (q - 1) * s) / e - (2 * q - 1) * t
        step = -miss / slope if slope > 0 else np.inf
        if not (low <= q + step <= high and abs(step) < 0.6 * moved):
            step = (low + high) / 2 - q
        q, moved = q + step, abs(step)
        if moved < 1e-14 * (1 + abs(q)):
            break
    return q


@kernel
def project_exponential(points: Array) -> Array:
    """Project each row onto the closure of ``y exp(x / y) <= z``, with y positive."""
    nearest = np.empty_like(points)
    for i in range(len(points)):
        r, s, t = points[i]
        x, y, z = min(r, 0.0), 0.0, max(t, 0.0)  # on the flat face
        best = (x - r) ** 2 + s**2 + (z - t) ** 2
        if s > 0 and r / s < LARGEST_POWER:  # straight up, which is no move for a point inside
            top = max(t, s * np.exp(r / s))
            if (top - t) ** 2 <= best:
                x, y, z, best = r, s, top, (top - t) ** 2
        if best > 0 and (r > 0 or s > 0):
            q = _exponential_ratio(r, s, t)
            e = np.exp(q)
            along = max((q * r + s + e * t) / (q * q + 1 + e * e), 0.0)
            if (along * q - r) ** 2 + (along - s) ** 2 + (along * e - t) ** 2 <= best:
                x, y, z = along * q, along, along * e
        nearest[i, 0], nearest[i, 1], nearest[i, 2] = x, y, z
    return nearest


def _larger_root(b: Array, c: Array) -> Array:
    """Solve ``u^2 - b u = c`` without cancellation."""
    far = (np.abs(b) + np.sqrt(b * b + 4 * c)) / 2
    return np.asarray(np.where(b >= 0, far, c / np.maximum(far, 1e-300)))


def project_power(points: Array, power: Array) -> Array:
    """Project each row onto ``x^power y^(1 - power) >= |z|``, by bisection on the new |z|."""
    x, y, size = points[:, 0], points[:, 1], np.abs(points[:, 2])
    low, high = np.zeros(len(size)), size
    for _ in range(55):
        middle = (low + high) / 2
        push = middle * (size - middle)
        u, v = _larger_root(x, power * push), _larger_root(y, (1 - power) * push)
        inside = u**power * v ** (1 - power) >= middle
        low, high = np.where(inside, middle, low), np.where(inside, high, middle)
    return np.column_stack([u, v, np.sign(points[:, 2]) * middle])
