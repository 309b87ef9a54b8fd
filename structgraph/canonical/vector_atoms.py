"""The atoms that CVXPY's norms, and its functions of the largest entries, are read as."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil

import numpy as np
from scipy.special import entr, logsumexp, softmax, wrightomega

from structgraph._util.arrays import Array
from structgraph._util.floats import EPS, ROUNDING, TINY
from structgraph.canonical.atoms import SLOPE_ROUNDING, Atom, Homogeneous, Numbers, zero_if
from structgraph.canonical.elementwise import NEWTON_STEPS
from structgraph.linalg.projections import project_l1_ball, project_simplex, water_level


@dataclass(frozen=True, eq=False)
class LogSumExp(Atom):
    """``weight * log(sum(exp(z)))``."""

    weight: float

    is_smooth = True

    def value(self, z: Array) -> float:
        return self.weight * float(logsumexp(z))

    def gradient(self, z: Array) -> Array:
        return np.asarray(self.weight * softmax(z))

    def prox(self, v: Array, step: Numbers) -> Array:
        """The moves are ``omega(v - level)``, and Newton's method makes them sum to the pull."""
        pull = step * self.weight
        level = v.max() - pull - np.log(pull)  # the largest move alone is then the whole pull
        for _ in range(NEWTON_STEPS):
            moves = wrightomega(v - level)
            if moves.sum() <= pull * (1 + ROUNDING):
                break
            level += (moves.sum() - pull) / (moves / (1 + moves)).sum()
        return np.asarray(v - moves)

    def conjugate(self, y: Array) -> float:
        shares = y / self.weight
        entropy = float(entr(shares).sum())
        return zero_if(abs(shares.sum() - 1) <= SLOPE_ROUNDING) - self.weight * entropy

    def nearest_slope(self, y: Array) -> Array:
        return project_simplex(y, self.weight)


@dataclass(frozen=True, eq=False)
class Norm2(Homogeneous):
    """The sum of each group's weight times its Euclidean norm."""

    weights: Array
    groups: Array

    def norms(self, z: Array) -> Array:
        """Each group's norm."""
        return np.sqrt(np.bincount(self.groups, z * z, len(self.weights)))

    def value(self, z: Array) -> float:
        return float(self.weights @ self.norms(z))

    def _shares(self, v: Array, limits: Array) -> Array:
        """What each entry is multiplied by, to bring its group's norm within the limit."""
        norms = self.norms(v)
        return np.where(norms > limits, limits / np.maximum(norms, limits + TINY), 1.0)[self.groups]

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.asarray(v * (1 - self._shares(v, step * self.weights)))

    def conjugate(self, y: Array) -> float:
        return zero_if(self.norms(y) <= (1 + SLOPE_ROUNDING) * self.weights)

    def nearest_slope(self, y: Array) -> Array:
        return np.asarray(y * self._shares(y, self.weights))


@dataclass(frozen=True, eq=False)
class Ball(Atom):
    """The set ``|z| <= radius``."""

    radius: float

    is_set = True

    def excess(self, z: Array) -> Array:
        return np.array([np.linalg.norm(z) - self.radius])

    def prox(self, v: Array, step: Numbers) -> Array:
        length = float(np.linalg.norm(v))
        return v * (self.radius / length) if length > self.radius else v

    def conjugate(self, y: Array) -> float:
        return self.radius * float(np.linalg.norm(y))

    def multiplier(self, y: Array) -> float:
        return float(np.linalg.norm(y))


@dataclass(frozen=True, eq=False)
class BallOfSquares(Ball):
    """The same set, declared as ``|z|^2 / divisor <= radius^2 / divisor``."""

    divisor: float

    def excess(self, z: Array) -> Array:
        return np.array([(z @ z - self.radius**2) / self.divisor])

    def multiplier(self, y: Array) -> float:
        if not self.radius:  # the square has no slope there
            return np.inf if y.any() else 0.0
        return super().multiplier(y) * self.divisor / (2 * self.radius)


@dataclass(frozen=True, eq=False)
class LargestSize(Homogeneous):
    """``weight * max|z|``. Its slopes are those of an l1 ball."""

    weight: float

    def value(self, z: Array) -> float:
        return self.weight * float(np.abs(z).max())

    def prox(self, v: Array, step: Numbers) -> Array:
        level = max(water_level(np.abs(v), step * self.weight), 0.0)
        return np.asarray(np.clip(v, -level, level))

    def conjugate(self, y: Array) -> float:
        return zero_if(np.abs(y).sum() <= (1 + SLOPE_ROUNDING) * self.weight)

    def nearest_slope(self, y: Array) -> Array:
        return project_l1_ball(y, self.weight)


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    # Rounding may leave no change of sign.
    if falling(low) <= 0:
        return low
    if falling(high) >= 0:
        return high
    return float(brentq(falling, low, high, xtol=EPS * (high - low) + TINY, disp=False))


def _above(v: Array, level: float) -> float:
    return float(np.maximum(v - level, 0.0).sum())


def _kth_largest(v: Array, k: float) -> float:
    return float(np.partition(v, -ceil(k))[-ceil(k)])


def _sum_largest(v: Array, k: float) -> float:
    kth = _kth_largest(v, k)
    return k * kth + _above(v, kth)


def _is_capped(y: Array, cap: float) -> bool:
    """Whether every entry lies between 0 and the cap."""
    return bool(y.min() >= -SLOPE_ROUNDING * cap and y.max() <= (1 + SLOPE_ROUNDING) * cap)


@dataclass(frozen=True, eq=False)
class SumLargest(Homogeneous):
    """`weight` times the sum of the k largest entries."""

    weight: float
    k: float

    def value(self, z: Array) -> float:
        return self.weight * _sum_largest(z, self.k)

    def prox(self, v: Array, step: Numbers) -> Array:
        """Entries fall towards a level, each by at most the pull, and by k pulls in all."""
        pull = step * self.weight
        kth = _kth_largest(v, self.k)
        level = _root(lambda a: np.clip(v - a, 0, pull).sum() - self.k * pull, kth - pull, kth)
        return np.asarray(v - np.clip(v - level, 0.0, pull))

    def conjugate(self, y: Array) -> float:
        has_sum = abs(y.sum() / (self.k * self.weight) - 1) <= SLOPE_ROUNDING
        return zero_if(has_sum and _is_capped(y, self.weight))


@dataclass(frozen=True, eq=False)
class SumLargestAtMost(Atom):
    """The set on which the k largest entries sum to at most `radius`."""

    radius: float
    k: float

    is_set = True

    def excess(self, z: Array) -> Array:
        return np.array([_sum_largest(z, self.k) - self.radius])

    def _moves(self, v: Array, radius: float) -> Array:
        """As in `SumLargest`'s prox, with the pull that meets the bound: `top` less the level."""

        def level(top: float) -> float:
            return (radius - _above(v, top)) / self.k

        def total(a: float) -> float:
            return self.k * a + _above(v, a)

        kth = _kth_largest(v, self.k)
        if total(kth) <= radius:
            return np.zeros(len(v))
        highest = max(float(v.max()), total(radius / self.k) / self.k)
        top = _root(lambda u: total(level(u)) - total(u), kth, highest)
        return np.asarray(np.clip(v - level(top), 0.0, top - level(top)))

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.asarray(v - self._moves(v, self.radius))

    def conjugate(self, y: Array) -> float:
        return zero_if(_is_capped(y, self.multiplier(y))) + self.radius * self.multiplier(y)

    def nearest_slope(self, y: Array) -> Array:
        """The slopes form the polar cone of the set whose radius is zero."""
        return self._moves(y, 0.0)

    def multiplier(self, y: Array) -> float:
        return float(y.sum()) / self.k
