"""Atoms: convex functions g that are known by their value, their prox and their conjugate.

The prox at v with step t minimises ``t g(z) + |z - v|^2 / 2``. The conjugate at a slope y is the
largest value of ``y'z - g(z)``. Solvers use only the first and proofs only the second, so a mistake
in one cannot give both a wrong answer and its proof. A set is the atom that is zero on it, and its
prox is the projection. Parameters of a separable atom are numbers, or one for each entry.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import isqrt
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from structgraph._util.arrays import Array, symmetrise
from structgraph._util.errors import InputError
from structgraph._util.floats import TINY
from structgraph.linalg.dense import cholesky, correlation, inverse, log_determinant
from structgraph.linalg.projections import (
    map_eigenvalues,
    project_l1_ball,
    project_psd,
    prox_of_minus_log,
    soft_threshold,
)
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Constraint, Term

if TYPE_CHECKING:
    from structgraph.modeling.methods import CvxMethod

# A slope may miss a conjugate's domain by this share of its size, as a projection onto it does.
SLOPE_ROUNDING = 1e-10
Numbers = Any  # a number, or an array with one for each entry


def zero_if(is_inside: Array | np.bool_ | bool) -> float:
    """The value of a set's indicator."""
    return 0.0 if np.all(is_inside) else np.inf


@dataclass(frozen=True, eq=False)
class Atom:
    """A smooth atom also has `gradient`, and a smooth separable one may have `curvature`."""

    separable: ClassVar[bool] = False  # a sum over the entries, so each may have its own step
    is_set: ClassVar[bool] = False
    is_smooth: ClassVar[bool] = False

    def value(self, z: Array) -> float:
        """g(z), where a set counts as met."""
        return 0.0

    def excess(self, z: Array) -> Array:
        """By how much each of a set's conditions is broken, as the declared constraint has it."""
        return np.zeros(0)

    def gradient(self, z: Array) -> Array:
        """The derivative in each entry."""
        raise NotImplementedError

    def prox(self, v: Array, step: Numbers) -> Array:
        """The proximal operator."""
        raise NotImplementedError

    def conjugate(self, y: Array) -> float:
        """The conjugate, which is infinite at a slope that no minorant has."""
        raise NotImplementedError

    def nearest_slope(self, y: Array) -> Array:
        """A slope near y at which the conjugate is finite."""
        return y

    def multiplier(self, y: Array) -> float:
        """The dual of a set's one condition, if its slope is y."""
        raise NotImplementedError

    def merged(self, other: Self) -> Self | None:
        """One atom for the sum of two on the same map, if there is one."""
        return None

    def select(self, index: Array) -> Self:
        """The atom on some of its entries."""
        if not self.separable:
            return self
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        changes = {name: value[index] for name, value in values.items() if np.ndim(value)}
        return replace(self, **changes) if changes else self

    def times(self, weight: float) -> "Atom":
        """The atom times a positive number."""
        return self if self.is_set else Rescaled(self, 1.0, 1 / weight)

    def rescaled(self, unit: Numbers, size: float) -> "Atom":
        """The atom ``g(unit * z) / size``. Only a separable one takes a unit for each entry."""
        return Rescaled(self, unit, size)


class Homogeneous(Atom):
    """A norm, a cone or the like, whose conjugate is zero on a set and infinite off it."""

    def nearest_slope(self, y: Array) -> Array:
        """Moreau's decomposition."""
        return np.asarray(y - self.prox(y, 1.0))


@dataclass(frozen=True, eq=False)
class Rescaled(Atom):
    """``atom(unit * z) / size``."""

    atom: Atom
    unit: Numbers
    size: float

    def value(self, z: Array) -> float:
        return self.atom.value(self.unit * z) / self.size

    def prox(self, v: Array, step: Numbers) -> Array:
        inner_step = step * self.unit**2 / self.size
        return np.asarray(self.atom.prox(self.unit * v, inner_step) / self.unit)

    def conjugate(self, y: Array) -> float:
        return self.atom.conjugate(y * self.size / self.unit) / self.size

    def nearest_slope(self, y: Array) -> Array:
        ratio = self.size / self.unit
        return np.asarray(self.atom.nearest_slope(y * ratio) / ratio)


@dataclass(frozen=True, eq=False)
class Shifted(Atom):
    """``atom(z + offset)``."""

    atom: Atom
    offset: Array

    @staticmethod
    def of(atom: Atom, offset: Array) -> Atom:
        """The atom on shifted entries, in its simplest form."""
        if not offset.any():
            return atom
        if type(atom) is Box:
            return Box(atom.low - offset, atom.high - offset)
        return Shifted(atom, offset)

    @property
    def separable(self) -> bool:  # type: ignore[override]
        return self.atom.separable

    @property
    def is_set(self) -> bool:  # type: ignore[override]
        return self.atom.is_set

    @property
    def is_smooth(self) -> bool:  # type: ignore[override]
        return self.atom.is_smooth

    def value(self, z: Array) -> float:
        return self.atom.value(z + self.offset)

    def excess(self, z: Array) -> Array:
        return self.atom.excess(z + self.offset)

    def gradient(self, z: Array) -> Array:
        return self.atom.gradient(z + self.offset)

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.asarray(self.atom.prox(v + self.offset, step) - self.offset)

    def conjugate(self, y: Array) -> float:
        return self.atom.conjugate(y) - float(y @ self.offset)

    def nearest_slope(self, y: Array) -> Array:
        return self.atom.nearest_slope(y)

    def multiplier(self, y: Array) -> float:
        return self.atom.multiplier(y)

    def select(self, index: Array) -> "Shifted":
        return Shifted(self.atom.select(index), self.offset[index])

    def rescaled(self, unit: Numbers, size: float) -> Atom:
        return Shifted(self.atom.rescaled(unit, size), self.offset / unit)


@dataclass(frozen=True, eq=False)
class Box(Atom):
    """The set ``low <= z <= high``."""

    low: Numbers
    high: Numbers

    separable = True
    is_set = True

    def excess(self, z: Array) -> Array:
        return np.asarray(np.maximum(self.low - z, z - self.high))

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.asarray(np.minimum(np.maximum(v, self.low), self.high))

    def conjugate(self, y: Array) -> float:
        pressed = np.flatnonzero(y)
        box = self.select(pressed)
        return float(y[pressed] @ np.where(y[pressed] > 0, box.high, box.low))

    def nearest_slope(self, y: Array) -> Array:
        lowest = np.where(np.isfinite(self.low), -np.inf, 0.0)
        highest = np.where(np.isfinite(self.high), np.inf, 0.0)
        return np.asarray(np.clip(y, lowest, highest))

    def multiplier(self, y: Array) -> float:
        """That of one bound on the largest entry, or on the largest size."""
        return float(np.abs(y).sum())

    def merged(self, other: "Box") -> "Box":
        return Box(np.maximum(self.low, other.low), np.minimum(self.high, other.high))

    def rescaled(self, unit: Numbers, size: float) -> "Box":
        return Box(self.low / unit, self.high / unit)


@dataclass(frozen=True, eq=False)
class Norm1(Homogeneous):
    """``sum(weights * |z|)``."""

    weights: Numbers

    separable = True

    def value(self, z: Array) -> float:
        return float((self.weights * np.abs(z)).sum())

    def prox(self, v: Array, step: Numbers) -> Array:
        return soft_threshold(v, step * self.weights)

    def conjugate(self, y: Array) -> float:
        return zero_if(np.abs(y) <= (1 + SLOPE_ROUNDING) * self.weights)

    def nearest_slope(self, y: Array) -> Array:
        return np.asarray(np.clip(y, -self.weights, self.weights))

    def merged(self, other: "Norm1") -> "Norm1":
        return Norm1(self.weights + other.weights)

    def times(self, weight: float) -> "Norm1":
        return Norm1(weight * self.weights)

    def rescaled(self, unit: Numbers, size: float) -> "Norm1":
        return Norm1(self.weights * unit / size)


@dataclass(frozen=True, eq=False)
class Quadratic(Atom):
    """``sum(weight * z^2) / 2``."""

    weight: Numbers

    separable = True
    is_smooth = True

    def value(self, z: Array) -> float:
        return float((self.weight * z) @ z) / 2

    def gradient(self, z: Array) -> Array:
        return np.asarray(self.weight * z)

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return np.full(len(z), self.weight)

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.asarray(v / (1 + step * self.weight))

    def conjugate(self, y: Array) -> float:
        sloped = np.flatnonzero(y)
        return float((y[sloped] ** 2 / self.select(sloped).weight).sum()) / 2

    def nearest_slope(self, y: Array) -> Array:
        return np.where(self.weight > 0, y, 0.0)

    def merged(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.weight + other.weight)

    def times(self, weight: float) -> "Quadratic":
        return Quadratic(weight * self.weight)

    def rescaled(self, unit: Numbers, size: float) -> "Quadratic":
        return Quadratic(self.weight * unit**2 / size)


@dataclass(frozen=True, eq=False)
class NegativeLog(Atom):
    """``-weight * sum(log(offset + z))``."""

    weight: Numbers
    offset: float = 0.0

    separable = True
    is_smooth = True

    def value(self, z: Array) -> float:
        inside = self.offset + z
        if not (inside > 0).all():
            return np.inf
        return -float((self.weight * (np.log1p(z) if self.offset == 1 else np.log(inside))).sum())

    def gradient(self, z: Array) -> Array:
        return np.asarray(-self.weight / (self.offset + z))

    def curvature(self, z: Array) -> Array:
        """The second derivative in each entry."""
        return np.asarray(self.weight / (self.offset + z) ** 2)

    def prox(self, v: Array, step: Numbers) -> Array:
        return prox_of_minus_log(self.offset + v, step * self.weight) - self.offset

    def conjugate(self, y: Array) -> float:
        if not (y < 0).all():
            return np.inf
        return float((self.weight * (np.log(self.weight / -y) - 1) - self.offset * y).sum())

    def nearest_slope(self, y: Array) -> Array:
        return np.asarray(np.minimum(y, 0.0))

    def merged(self, other: "NegativeLog") -> "NegativeLog | None":
        if self.offset != other.offset:
            return None
        return replace(self, weight=self.weight + other.weight)

    def times(self, weight: float) -> "NegativeLog":
        return replace(self, weight=weight * self.weight)


@dataclass(frozen=True, eq=False)
class L1Ball(Atom):
    """The set ``sum|z| <= radius``. The declared constraint has both sides times `factor`."""

    radius: float
    factor: float = 1.0

    is_set = True

    def excess(self, z: Array) -> Array:
        return np.array([self.factor * (np.abs(z).sum() - self.radius)])

    def prox(self, v: Array, step: Numbers) -> Array:
        """With a step for each entry, each shrinks by its step times one common level."""
        if np.ndim(step) == 0 or np.abs(v).sum() <= self.radius:
            return project_l1_ball(v, self.radius)
        sizes = np.abs(v)
        kept = np.arange(len(v))
        while True:
            level = (sizes[kept].sum() - self.radius) / step[kept].sum()
            above = kept[sizes[kept] > level * step[kept]]
            if len(above) in (0, len(kept)):
                return soft_threshold(v, level * step)
            kept = above

    def conjugate(self, y: Array) -> float:
        return self.radius * float(np.abs(y).max(initial=0))

    def multiplier(self, y: Array) -> float:
        return float(np.abs(y).max(initial=0)) / self.factor

    def merged(self, other: "L1Ball") -> "L1Ball":
        return L1Ball(min(self.radius, other.radius))


@dataclass(frozen=True, eq=False)
class QuadraticForm(Atom):
    """``z' matrix z``, for a positive definite matrix."""

    matrix: Array

    is_smooth = True

    def value(self, z: Array) -> float:
        return float(z @ self.matrix @ z)

    def gradient(self, z: Array) -> Array:
        return np.asarray(2 * self.matrix @ z)

    def prox(self, v: Array, step: Numbers) -> Array:
        return np.linalg.solve(np.eye(len(v)) + 2 * step * self.matrix, v)

    def conjugate(self, y: Array) -> float:
        balanced, scale = correlation(self.matrix)
        return float((y / scale) @ np.linalg.solve(balanced, y / scale)) / 4


def as_square(z: Array) -> Array:
    """Undo the flattening of a square matrix."""
    return z.reshape(isqrt(z.size), -1)


def is_semidefinite(matrix: Array) -> bool:
    """Whether a symmetric matrix has no eigenvalue below zero, but for rounding."""
    size = float(np.linalg.norm(matrix))
    lifted = matrix + SLOPE_ROUNDING * size * np.eye(len(matrix))
    return size == 0 or cholesky(lifted) is not None


@dataclass(frozen=True, eq=False)
class SemidefiniteCone(Homogeneous):
    """The positive semidefinite matrices, flattened."""

    is_set = True

    def excess(self, z: Array) -> Array:
        return np.asarray(-np.linalg.eigvalsh(as_square(z)))

    def prox(self, v: Array, step: Numbers) -> Array:
        return project_psd(as_square(v)).ravel()

    def conjugate(self, y: Array) -> float:
        return zero_if(is_semidefinite(-symmetrise(as_square(y))))

    def nearest_slope(self, y: Array) -> Array:
        return -project_psd(-as_square(y)).ravel()

    def rescaled(self, unit: Numbers, size: float) -> Atom:
        """A unit of the form ``outer(d, d)`` leaves the cone as it is."""
        return self


@dataclass(frozen=True, eq=False)
class LogDet(Atom):
    """``-weight * log det(Z + offset)`` of a flattened matrix Z.

    On a Laplacian, the offset that makes it definite depends on the edges, and `Form.offset` gives
    it. It comes from `shift`, as in `Model`. On a precision, `covariance` has the data's values
    where there is no edge, which make a good start for the dual. If `softened` is a `Spectral`,
    that term stands in its place, which only Newton's method can take.
    """

    shift: Array | None = None
    covariance: Array | None = None
    offset: Numbers = 0.0
    softened: Any = None
    weight: float = 1.0

    is_smooth = True

    def value(self, z: Array) -> float:
        factor = cholesky(as_square(z) + self.offset)
        return np.inf if factor is None else -self.weight * log_determinant(factor)

    def gradient(self, z: Array) -> Array:
        """It is not a number outside the domain."""
        factor = cholesky(as_square(z) + self.offset)
        return np.full(len(z), np.nan) if factor is None else -self.weight * inverse(factor).ravel()

    def prox(self, v: Array, step: Numbers) -> Array:
        pull = step * self.weight
        Z = map_eigenvalues(as_square(v) + self.offset, lambda d: prox_of_minus_log(d, pull))
        return np.asarray((Z - self.offset).ravel())

    def conjugate(self, y: Array) -> float:
        W = -symmetrise(as_square(y)) / self.weight
        of_offset = float((W * self.offset).sum())
        factor = cholesky(W)
        if factor is None:
            return np.inf
        return self.weight * (of_offset - log_determinant(factor) - len(factor))

    def times(self, weight: float) -> "LogDet":
        return replace(self, weight=weight * self.weight)

    def rescaled(self, unit: Numbers, size: float) -> Atom:
        """A unit of the form ``outer(d, d)`` changes a log-det only by a constant."""
        offset = self.offset / (as_square(unit) if np.ndim(unit) else unit)
        return replace(self, offset=offset, weight=self.weight / size)


@dataclass(frozen=True, eq=False)
class UserAtom(Atom):
    """A user's term times a weight, through its `project` or `prox`."""

    term: Term
    space: Space
    weight: float = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of what the term sees."""
        return self.space.shape(self.term.seen_view)

    @property
    def is_set(self) -> bool:  # type: ignore[override]
        return isinstance(self.term, Constraint)

    @property
    def method(self) -> str:
        """The name of the method that gives the prox."""
        return "project" if self.is_set else "prox"

    @cached_property
    def stated(self) -> "CvxMethod":
        """What the term's `cvx` states, if it has one."""
        from structgraph.modeling.methods import CvxMethod

        return CvxMethod(self.term.cvx, self.term.display_name, self.term.seen_view, self.space)

    def value(self, z: Array) -> float:
        if self.is_set:
            return 0.0
        view = z.reshape(self.shape)
        has_value = hasattr(self.term, "value")
        return self.weight * float(self.term.value(view) if has_value else self.stated.value(view))

    def excess(self, z: Array) -> Array:
        return np.abs(self.prox(z, 1.0) - z) if self.is_set else np.zeros(0)

    def prox(self, v: Array, step: Numbers) -> Array:
        view = symmetrise(as_square(v)) if len(self.shape) == 2 else v.copy()
        given = self.term.project(view) if self.is_set else self.term.prox(view, step * self.weight)
        z = np.asarray(given, dtype=float)
        if z.shape != self.shape or not np.isfinite(z).all():
            raise InputError(
                f"{self.term.display_name}.{self.method}() must return finite values of shape "
                f"{self.shape}, but it returned shape {z.shape}"
                f"{'' if np.isfinite(z).all() else ' with NaN or infinity'}."
            )
        # The nearest symmetric point: x cannot follow an asymmetric one, so ADMM would never end.
        return (symmetrise(z) if z.ndim == 2 else z).ravel()

    def times(self, weight: float) -> "UserAtom":
        return replace(self, weight=weight * self.weight)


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
        return np.asarray(2 * (self.penalty.slope(z, self.alpha) - self.tangent))

    def curvature(self, z: Array) -> Array:
        """The second derivative, by a difference; zero at a zero weight."""
        nudge = 1e-5 * z
        change = self.gradient(z) - self.gradient(z - nudge)
        return np.asarray(change / (nudge + TINY))


def prox_is_known(atoms: Sequence[Atom]) -> bool:
    """Whether `separable_prox` can take these atoms together."""
    others = [atom for atom in atoms if not isinstance(atom, Box | Quadratic)]
    return len(others) <= 1 and all(atom.separable for atom in atoms)


def prox_chain(
    atoms: Sequence[Atom], v: Array, step: Numbers
) -> Iterator[tuple[Atom, Array, Numbers]]:
    """The proxes that make up that of a sum of separable atoms, each with its input and its step.

    The sum may have a quadratic, which goes first, a box, which goes last, and one other atom.
    """
    *others, last = sorted(atoms, key=lambda a: isinstance(a, Box) - isinstance(a, Quadratic))
    for atom in others:
        yield atom, v, step
        v = atom.prox(v, step)
        if isinstance(atom, Quadratic):  # it also shortens the step of those that follow
            step = atom.prox(step, step)
    yield last, v, step


def separable_prox(atoms: Sequence[Atom], v: Array, step: Numbers) -> Array:
    """The prox of a sum of separable atoms."""
    *_, (last, v, step) = prox_chain(atoms, v, step)
    return last.prox(v, step)
