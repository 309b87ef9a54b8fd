"""The further atoms that CVXPY's functions and cones are read as."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, isqrt
from typing import Any

import numpy as np
from scipy.special import entr, logsumexp, wrightomega

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import Atom
from structgraph.linalg.projections import project_psd

NEWTON_STEPS = 60


@dataclass(frozen=True, eq=False)
class Shifted(Atom):
    """``atom(z + offset)``."""

    atom: Atom
    offset: Array

    @property
    def separable(self) -> bool:  # type: ignore[override]
        """As the atom is."""
        return self.atom.separable

    def value(self, z: Array) -> float:
        return self.atom.value(z + self.offset)

    def prox(self, v: Array, step: Any) -> Array:
        return np.asarray(self.atom.prox(v + self.offset, step) - self.offset)


@dataclass(frozen=True, eq=False)
class Huber(Atom):
    """``sum(weights * h(z))``, where h is ``z^2`` up to `limit` and goes on straight from there."""

    weights: Array
    limit: float
    separable = True

    def value(self, z: Array) -> float:
        inner = np.clip(z, -self.limit, self.limit)
        return float(self.weights @ (inner * (2 * z - inner)))

    def prox(self, v: Array, step: Any) -> Array:
        pull = 2 * step * self.weights
        return np.asarray(v - pull * np.clip(v / (1 + pull), -self.limit, self.limit))


@dataclass(frozen=True, eq=False)
class NegativeEntropy(Atom):
    """``sum(weights * z log z)``."""

    weights: Array
    separable = True

    def value(self, z: Array) -> float:
        return -float(self.weights @ entr(np.maximum(z, 0.0)))

    def prox(self, v: Array, step: Any) -> Array:
        pull = step * self.weights
        return np.asarray(pull * wrightomega(v / pull - 1 - np.log(pull)))


@dataclass(frozen=True, eq=False)
class PowerSum(Atom):
    """``sum(weights * z^exponent)`` for ``z >= 0``, with an exponent above 1."""

    weights: Array
    exponent: float
    separable = True

    def value(self, z: Array) -> float:
        return float(self.weights @ np.maximum(z, 0.0) ** self.exponent)

    def prox(self, v: Array, step: Any) -> Array:
        """Newton's method on ``log(z + pull z^q) = log v``, which is convex in log z."""
        z, moves, q = np.zeros(len(v)), v > 0, self.exponent - 1
        pull, target = np.log(step * self.weights * self.exponent)[moves], np.log(v[moves])
        u = np.minimum(target, (target - pull) / q)
        for _ in range(NEWTON_STEPS):
            total = np.logaddexp(u, pull + q * u)
            u -= (total - target) / (q + (1 - q) * np.exp(u - total))
            if np.abs(total - target).max(initial=0) < 1e-8:
                break
        z[moves] = np.exp(u)
        return z


@dataclass(frozen=True, eq=False)
class LogSumExp(Atom):
    """``weight * log(sum(exp(z)))``."""

    weight: float

    def value(self, z: Array) -> float:
        return self.weight * float(logsumexp(z))

    def prox(self, v: Array, step: Any) -> Array:
        """The moves are ``omega(v - level)``, and Newton's method makes them sum to the pull."""
        pull = step * self.weight
        level = v.max() - pull - np.log(pull)  # the largest move alone is then the whole pull
        for _ in range(NEWTON_STEPS):
            moves = wrightomega(v - level)
            if moves.sum() <= pull * (1 + 1e-14):
                break
            level += (moves.sum() - pull) / (moves / (1 + moves)).sum()
        return np.asarray(v - moves)


@dataclass(frozen=True, eq=False)
class Norm2(Atom):
    """The sum of each group's weight times its Euclidean norm."""

    weights: Array
    groups: Array

    def _norms(self, z: Array) -> Array:
        return np.sqrt(np.bincount(self.groups, z * z))

    def value(self, z: Array) -> float:
        return float(self.weights @ self._norms(z))

    def prox(self, v: Array, step: Any) -> Array:
        pull = step * self.weights
        return np.asarray(v * (1 - pull / np.maximum(self._norms(v), pull + 1e-300))[self.groups])


@dataclass(frozen=True, eq=False)
class Ball(Atom):
    """The set ``|z| <= radius``."""

    radius: float

    def prox(self, v: Array, step: Any) -> Array:
        return v * (self.radius / (max(float(np.linalg.norm(v)), self.radius) or 1.0))


def _root(falling: Callable[[float], float], low: float, high: float) -> float:
    from scipy.optimize import brentq

    if falling(low) <= 0 or falling(high) >= 0:  # by rounding
        return low if falling(low) <= 0 else high
    return float(brentq(falling, low, high, xtol=1e-16 * (high - low) + 1e-300, disp=False))


def _above(v: Array, level: float) -> float:
    return float(np.maximum(v - level, 0.0).sum())


def _kth_largest(v: Array, k: float) -> float:
    return float(np.partition(v, -ceil(k))[-ceil(k)])


@dataclass(frozen=True, eq=False)
class SumLargest(Atom):
    """`weight` times the sum of the k largest entries."""

    weight: float
    k: float

    def value(self, z: Array) -> float:
        return self.weight * (self.k * (kth := _kth_largest(z, self.k)) + _above(z, kth))

    def prox(self, v: Array, step: Any) -> Array:
        """Entries fall towards a level, each by at most the pull, and by k pulls in all."""
        pull, kth = step * self.weight, _kth_largest(v, self.k)
        level = _root(lambda a: np.clip(v - a, 0, pull).sum() - self.k * pull, kth - pull, kth)
        return np.asarray(v - np.clip(v - level, 0.0, pull))


@dataclass(frozen=True, eq=False)
class SumLargestAtMost(Atom):
    """The set on which the k largest entries sum to at most `radius`."""

    radius: float
    k: float

    def prox(self, v: Array, step: Any) -> Array:
        """As `SumLargest`'s, with the pull that meets the bound: `top` less the level."""

        def level(top: float) -> float:
            return (self.radius - _above(v, top)) / self.k

        def total(a: float) -> float:
            return self.k * a + _above(v, a)

        if total(kth := _kth_largest(v, self.k)) <= self.radius:
            return v
        highest = max(float(v.max()), total(self.radius / self.k) / self.k)
        top = _root(lambda u: total(level(u)) - total(u), kth, highest)
        return np.asarray(v - np.clip(v - level(top), 0.0, top - level(top)))


@dataclass(frozen=True, eq=False)
class SecondOrderCones(Atom):
    """Runs of these lengths, in each of which the first entry is at least the norm of the rest."""

    lengths: Array

    def prox(self, v: Array, step: Any) -> Array:
        first = np.cumsum(self.lengths) - self.lengths
        t, squares = v[first], v * v
        squares[first] = 0.0
        norms = np.sqrt(np.add.reduceat(squares, first))
        top = np.maximum(np.maximum((t + norms) / 2, t), 0.0)
        z = v * np.repeat(np.minimum(top, norms) / np.where(norms > 0, norms, 1.0), self.lengths)
        z[first] = top
        return np.asarray(z)


class PackedSemidefiniteCone(Atom):
    """The semidefinite matrices, as one triangle with the entries off the diagonal times root 2."""

    def __init__(self, size: int) -> None:
        n = (isqrt(8 * size + 1) - 1) // 2
        i, j = np.triu_indices(n)
        place = np.empty((n, n), dtype=np.intp)
        place[i, j] = place[j, i] = np.arange(size)
        vars(self).update(place=place, flat=i * n + j, scale=np.where(i == j, 1.0, np.sqrt(2)))

    place: Array
    flat: Array
    scale: Array

    def prox(self, v: Array, step: Any) -> Array:
        return np.asarray(project_psd((v / self.scale)[self.place]).ravel()[self.flat] * self.scale)


class ExponentialCones(Atom):
    """Triples with ``y exp(x / y) <= z``."""

    def prox(self, v: Array, step: Any) -> Array:
        from structgraph.linalg.cones import project_exponential  # Numba is slow to import

        return project_exponential(v.reshape(-1, 3)).ravel()


@dataclass(frozen=True, eq=False)
class PowerCones(Atom):
    """Triples with ``x^power y^(1 - power) >= |z|``."""

    powers: Array

    def prox(self, v: Array, step: Any) -> Array:
        from structgraph.linalg.cones import project_power

        return project_power(v.reshape(-1, 3), self.powers).ravel()
