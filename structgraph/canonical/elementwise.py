"""The atoms that CVXPY's elementwise functions are read as. Each has a weight for each entry."""

from dataclasses import dataclass

import numpy as np
from scipy.special import entr, expit, wrightomega

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS, SMALLEST, TINY
from structgraph.canonical.atoms import SLOPE_ROUNDING, Atom, Numbers, zero_if

NEWTON_STEPS = 60
LAST_STEP = EPS**0.5  # Newton's method squares an error this small into rounding


@dataclass(frozen=True, eq=False)
class Huber(Atom):
    """``sum(weights * h(z))``, where h is ``z^2`` up to `limit` and goes on straight from there."""

    weights: Array
    limit: float

    separable = True
    is_smooth = True

    def value(self, z: Array) -> float:
        inner = np.clip(z, -self.limit, self.limit)
        return float(self.weights @ (inner * (2 * z - inner)))

    def gradient(self, z: Array) -> Array:
        return np.asarray(2 * self.weights * np.clip(z, -self.limit, self.limit))

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return np.asarray(2 * self.weights * (np.abs(z) < self.limit))

    def prox(self, v: Array, step: Numbers) -> Array:
        pull = 2 * step * self.weights
        return np.asarray(v - pull * np.clip(v / (1 + pull), -self.limit, self.limit))

    def conjugate(self, y: Array) -> float:
        steepest = 2 * self.weights * self.limit
        inside = zero_if(np.abs(y) <= (1 + SLOPE_ROUNDING) * steepest)
        return inside + float((y**2 / np.maximum(4 * self.weights, TINY)).sum())

    def nearest_slope(self, y: Array) -> Array:
        steepest = 2 * self.weights * self.limit
        return np.asarray(np.clip(y, -steepest, steepest))


@dataclass(frozen=True, eq=False)
class NegativeEntropy(Atom):
    """``sum(weights * z log z)``."""

    weights: Array

    separable = True

    def value(self, z: Array) -> float:
        return -float(self.weights @ entr(np.maximum(z, 0.0)))

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return np.asarray(self.weights / np.maximum(z, SMALLEST))

    def prox(self, v: Array, step: Numbers) -> Array:
        pull = step * self.weights
        return np.asarray(pull * wrightomega(v / pull - 1 - np.log(pull)))

    def conjugate(self, y: Array) -> float:
        return float(self.weights @ np.exp(y / self.weights - 1))


@dataclass(frozen=True, eq=False)
class PowerSum(Atom):
    """``sum(weights * z^exponent)`` for ``z >= 0``, with an exponent above 1."""

    weights: Array
    exponent: float

    separable = True

    def value(self, z: Array) -> float:
        return float(self.weights @ np.maximum(z, 0.0) ** self.exponent)

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry, which is infinite where the bound holds it."""
        power = np.maximum(z, SMALLEST) ** (self.exponent - 2)
        return np.where(z > 0, self.weights * self.exponent * (self.exponent - 1) * power, np.inf)

    def prox(self, v: Array, step: Numbers) -> Array:
        """Newton's method on ``log(z + pull z^q) = log v``, which is convex in ``u = log z``."""
        q = self.exponent - 1
        moves = v > 0
        log_pull = np.log(step * self.weights * self.exponent)[moves]
        target = np.log(v[moves])
        u = np.minimum(target, (target - log_pull) / q)
        for _ in range(NEWTON_STEPS):
            total = np.logaddexp(u, log_pull + q * u)
            u -= (total - target) / (q + (1 - q) * np.exp(u - total))
            if np.abs(total - target).max(initial=0) < LAST_STEP:
                break
        z = np.zeros(len(v))
        z[moves] = np.exp(u)
        return z

    def conjugate(self, y: Array) -> float:
        q = self.exponent - 1
        touching = (np.maximum(y, 0.0) / (self.weights * self.exponent)) ** (1 / q)
        return q * float(self.weights @ touching**self.exponent)


@dataclass(frozen=True, eq=False)
class FallingPower(Atom):
    """``sum(weights * z^exponent)`` for ``z >= 0``, where it falls: a root or an inverse power.

    The exponent is below 1, and each weight has the opposite sign.
    """

    weights: Array
    exponent: float

    separable = True

    def value(self, z: Array) -> float:
        with np.errstate(divide="ignore"):
            return float(self.weights @ np.maximum(z, 0.0) ** self.exponent)

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return self.weights * self.exponent * (self.exponent - 1) * z ** (self.exponent - 2)

    def prox(self, v: Array, step: Numbers) -> Array:
        """Newton's method on ``z - pull z^-q = v``. That is concave, so it rises to the root."""
        q = 1 - self.exponent
        pull = -step * self.weights * self.exponent
        balanced = (pull / 2) ** (1 / (1 + q))
        with np.errstate(over="ignore"):
            pushed = (pull / (2 * np.maximum(-v, TINY))) ** (1 / q)
        z = np.maximum(np.maximum(np.minimum(balanced, pushed), v), SMALLEST ** (1 / (1 + q)))
        for _ in range(NEWTON_STEPS):
            push = pull * z**-q
            rise = np.maximum(v + push - z, 0.0) / (z + q * push)
            z = z * (1 + rise)
            if rise.max(initial=0) < LAST_STEP:
                break
        return np.asarray(z)

    def conjugate(self, y: Array) -> float:
        if (y > 0).any():
            return np.inf
        ratios = np.abs(y / (self.weights * self.exponent))
        with np.errstate(divide="ignore"):
            heights = self.weights @ ratios ** (self.exponent / (self.exponent - 1))
        return (self.exponent - 1) * float(heights)

    def nearest_slope(self, y: Array) -> Array:
        return np.asarray(np.minimum(y, 0.0))


@dataclass(frozen=True, eq=False)
class Exponential(Atom):
    """``sum(weights * exp(z))``."""

    weights: Array

    separable = True
    is_smooth = True

    def value(self, z: Array) -> float:
        return float(self.gradient(z).sum())

    def gradient(self, z: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(self.weights * np.exp(z))

    curvature = gradient

    def prox(self, v: Array, step: Numbers) -> Array:
        log_pull = np.log(step * self.weights)
        moves = wrightomega(v + log_pull)
        # A long move would cancel, but it is the pull times exp(z).
        from_move = np.log(np.maximum(moves, 1.0)) - log_pull
        return np.asarray(np.where(moves > 1, from_move, v - moves))

    def conjugate(self, y: Array) -> float:
        return -float(self.weights @ entr(y / self.weights) + y.sum())

    def nearest_slope(self, y: Array) -> Array:
        return np.asarray(np.maximum(y, 0.0))


@dataclass(frozen=True, eq=False)
class Logistic(Atom):
    """``sum(weights * log(1 + exp(z)))``."""

    weights: Array

    separable = True
    is_smooth = True

    def value(self, z: Array) -> float:
        return float(self.weights @ np.logaddexp(0.0, z))

    def gradient(self, z: Array) -> Array:
        return np.asarray(self.weights * expit(z))

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return np.asarray(self.weights * expit(z) * expit(-z))

    def prox(self, v: Array, step: Numbers) -> Array:
        """Newton's method on ``z + pull expit(z) = v``, mirrored so that the root is not above 0.

        That side is convex, so the method falls to the root from any point above it.
        """
        pull = step * self.weights
        signs = np.where(v > pull / 2, -1.0, 1.0)
        target = np.where(signs < 0, pull - v, v)
        above = Exponential(self.weights / 2).prox(target, step)  # half of exp(z) is below expit(z)
        z = np.minimum(above, 0.0)
        for _ in range(NEWTON_STEPS):
            shares = expit(z)
            fall = (z + pull * shares - target) / (1 + pull * shares * (1 - shares))
            z -= fall
            if (np.abs(fall) <= LAST_STEP * (1 - z)).all():
                break
        return np.asarray(signs * z)

    def conjugate(self, y: Array) -> float:
        shares = y / self.weights
        is_inside = (shares >= 0) & (shares <= 1 + SLOPE_ROUNDING)
        shares = np.clip(shares, 0.0, 1.0)
        return zero_if(is_inside) - float(self.weights @ (entr(shares) + entr(1 - shares)))

    def nearest_slope(self, y: Array) -> Array:
        return np.asarray(np.clip(y, 0.0, self.weights))
