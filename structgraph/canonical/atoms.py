"""Atoms: convex functions g that are known by their value and their prox.

The prox at v with step t minimises ``t g(z) + |z - v|^2 / 2``. A set is the atom that is zero on
it, and its prox is the projection. Parameters of a separable atom are numbers, or one for each
entry.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from math import isqrt
from typing import Any, ClassVar, Self

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import InputError
from structgraph.linalg.dense import cholesky, log_determinant
from structgraph.linalg.projections import (
    map_eigenvalues,
    project_l1_ball,
    project_psd,
    prox_of_minus_log,
    soft_threshold,
)
from structgraph.modeling.terms import Constraint


@dataclass(frozen=True, eq=False)
class Atom:
    """A smooth atom also has `gradient`, and a smooth separable one has `curvature`."""

    separable: ClassVar[bool] = False  # a sum over the entries, so each may have its own step

    def value(self, z: Array) -> float:
        """g(z), where a set counts as met."""
        return 0.0

    def prox(self, v: Array, step: Any) -> Array:
        """The proximal operator."""
        raise NotImplementedError

    def merged(self, other: Self) -> Self | None:
        """One atom for the sum of two on the same map, if there is one."""
        return None

    def select(self, index: Array) -> Self:
        """The atom on some of its entries."""
        arrays = (f.name for f in fields(self) if self.separable and np.ndim(getattr(self, f.name)))
        changes = {name: getattr(self, name)[index] for name in arrays}
        return replace(self, **changes) if changes else self

    def rescaled(self, unit: Any, size: float) -> "Atom":
        """The atom ``g(unit * z) / size``. Only a separable one takes a unit for each entry."""
        return _Rescaled(self, unit, size)


@dataclass(frozen=True, eq=False)
class _Rescaled(Atom):
    atom: Atom
    unit: Any
    size: float

    def prox(self, v: Array, step: Any) -> Array:
        return np.asarray(
            self.atom.prox(self.unit * v, step * self.unit**2 / self.size) / self.unit
        )


@dataclass(frozen=True, eq=False)
class Box(Atom):
    """The set ``low <= z <= high``."""

    low: Any
    high: Any
    separable = True

    def prox(self, v: Array, step: Any) -> Array:
        return np.asarray(np.minimum(np.maximum(v, self.low), self.high))

    def merged(self, other: "Box") -> "Box":
        return Box(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def rescaled(self, unit: Any, size: float) -> "Box":
        return Box(self.low / unit, self.high / unit)


@dataclass(frozen=True, eq=False)
class Norm1(Atom):
    """``sum(weights * |z|)``."""

    weights: Any
    separable = True

    def value(self, z: Array) -> float:
        return float((self.weights * np.abs(z)).sum())

    def prox(self, v: Array, step: Any) -> Array:
        return soft_threshold(v, step * self.weights)

    def merged(self, other: "Norm1") -> "Norm1":
        return Norm1(self.weights + other.weights)


@dataclass(frozen=True, eq=False)
class Quadratic(Atom):
    """``sum(weight * z^2) / 2``."""

    weight: Any
    separable = True

    def value(self, z: Array) -> float:
        return float(self.gradient(z) @ z) / 2

    def gradient(self, z: Array) -> Array:
        """The derivative in each entry."""
        return np.asarray(self.weight * z)

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return np.full(len(z), self.weight)

    def prox(self, v: Array, step: Any) -> Array:
        return np.asarray(v / (1 + step * self.weight))

    def merged(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.weight + other.weight)

    def rescaled(self, unit: Any, size: float) -> "Quadratic":
        return Quadratic(self.weight * unit**2 / size)


@dataclass(frozen=True, eq=False)
class NegativeLog(Atom):
    """``-weight * sum(log(offset + z))``."""

    weight: float
    offset: float = 0.0
    separable = True

    def value(self, z: Array) -> float:
        inside = self.offset + z
        return -self.weight * float(np.log(inside).sum()) if inside.min() > 0 else np.inf

    def gradient(self, z: Array) -> Array:
        """The derivative in each entry."""
        return -self.weight / (self.offset + z)

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return self.weight / (self.offset + z) ** 2

    def prox(self, v: Array, step: Any) -> Array:
        return prox_of_minus_log(self.offset + v, step * self.weight) - self.offset

    def merged(self, other: "NegativeLog") -> "NegativeLog | None":
        return (
            replace(self, weight=self.weight + other.weight)
            if self.offset == other.offset
            else None
        )


@dataclass(frozen=True, eq=False)
class L1Ball(Atom):
    """The set ``sum|z| <= radius``."""

    radius: float

    def prox(self, v: Array, step: Any) -> Array:
        return project_l1_ball(v, self.radius)

    def merged(self, other: "L1Ball") -> "L1Ball":
        return L1Ball(min(self.radius, other.radius))


@dataclass(frozen=True, eq=False)
class QuadraticForm(Atom):
    """``z' matrix z``."""

    matrix: Array

    def value(self, z: Array) -> float:
        return float(z @ self.matrix @ z)

    def gradient(self, z: Array) -> Array:
        """The gradient."""
        return np.asarray(2 * self.matrix @ z)

    def prox(self, v: Array, step: Any) -> Array:
        return np.linalg.solve(np.eye(len(v)) + 2 * step * self.matrix, v)


def _square(z: Array) -> Array:
    return z.reshape(isqrt(z.size), -1)


@dataclass(frozen=True, eq=False)
class SemidefiniteCone(Atom):
    """The positive semidefinite matrices, flattened."""

    def prox(self, v: Array, step: Any) -> Array:
        return project_psd(_square(v)).ravel()

    def rescaled(self, unit: Any, size: float) -> "Atom":
        """A unit of the form ``outer(d, d)`` leaves the cone as it is."""
        return self


@dataclass(frozen=True, eq=False)
class LogDet(Atom):
    """``-log det(Z + offset)`` of a flattened matrix Z.

    On a Laplacian, the offset that makes it definite depends on the edges, and `Form.offset` gives
    it. It comes from `shift`, as in `Model`. On a precision, `covariance` has the data's values
    where there is no edge, which make a good start for the dual. If `softened` is a `Spectral`,
    that term stands in its place, which only Newton's method can take.
    """

    shift: Array | None = None
    covariance: Array | None = None
    offset: Any = 0.0
    softened: Any = None

    def value(self, z: Array) -> float:
        factor = cholesky(_square(z) + self.offset)
        return np.inf if factor is None else -log_determinant(factor)

    def gradient(self, z: Array) -> Array:
        """Minus the inverse."""
        return -np.linalg.inv(_square(z) + self.offset).ravel()

    def prox(self, v: Array, step: Any) -> Array:
        Z = map_eigenvalues(_square(v) + self.offset, lambda d: prox_of_minus_log(d, step))
        return np.asarray((Z - self.offset).ravel())

    def rescaled(self, unit: Any, size: float) -> "Atom":
        """A unit of the form ``outer(d, d)`` changes a log-det only by a constant."""
        offset = self.offset / (_square(unit) if np.ndim(unit) else unit)
        return _Rescaled(replace(self, offset=offset), 1.0, size)


@dataclass(frozen=True, eq=False)
class UserAtom(Atom):
    """A user's term, through its `project` or `prox`. It sees an array of this `shape`."""

    term: Any
    shape: tuple[int, ...]

    @property
    def method(self) -> str:
        """The name of the method that gives the prox."""
        return "project" if isinstance(self.term, Constraint) else "prox"

    def value(self, z: Array) -> float:
        return 0.0 if self.method == "project" else float(self.term.value_of(z.reshape(self.shape)))

    def prox(self, v: Array, step: Any) -> Array:
        seen = symmetrise(_square(v)) if len(self.shape) == 2 else v.copy()
        given = self.term.project(seen) if self.method == "project" else self.term.prox(seen, step)
        z = np.asarray(given, dtype=float)
        if z.shape != self.shape or not np.isfinite(z).all():
            raise InputError(
                f"{type(self.term).__name__}.{self.method}() must return finite values of shape "
                f"{self.shape}, but it returned shape {z.shape}"
                f"{'' if np.isfinite(z).all() else ' with NaN or infinity'}."
            )
        # The nearest symmetric point: x cannot follow an asymmetric one, so ADMM would never end.
        return (symmetrise(z) if z.ndim == 2 else z).ravel()


@dataclass(frozen=True, eq=False)
class FactorLikelihood(Atom):
    """GFA's objective (4) for the covariance S. It is not convex, and has no prox."""

    S: Array


@dataclass(frozen=True, eq=False)
class ConcaveRemainder(Atom):
    """A concave penalty less its tangent, on non-negative weights. It is not convex.

    `alpha` is the penalty's, and `tangent` its slope where it was majorized, for each edge.
    """

    penalty: Any
    alpha: Array
    tangent: Array
    separable = True

    def value(self, z: Array) -> float:
        return 2 * float((self.penalty.height(z, self.alpha) - self.tangent * z).sum())

    def gradient(self, z: Array) -> Array:
        """The derivative in each entry."""
        return np.asarray(2 * (self.penalty.slope(z, self.alpha) - self.tangent))

    def curvature(self, z: Array) -> Array:
        """The second derivative, by a difference; zero at a zero weight."""
        nudge = 1e-5 * z
        return np.asarray((self.gradient(z) - self.gradient(z - nudge)) / (nudge + 1e-300))


def separable_prox(atoms: Sequence[Atom], v: Array, step: Any) -> Array:
    """The prox of a sum of separable atoms: a quadratic, a box, and at most one other."""
    for atom in sorted(atoms, key=lambda a: isinstance(a, Box) - isinstance(a, Quadratic)):
        v = atom.prox(v, step)
        if isinstance(atom, Quadratic):  # it also shortens the step of those that follow
            step = atom.prox(step, step)
    return v
