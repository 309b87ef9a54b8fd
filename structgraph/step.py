"""A step as plain data: all that a back end sees."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from structgraph.arrays import Array
from structgraph.monitor import Monitor, Status
from structgraph.spaces import LaplacianSpace, PrecisionSpace, Space


@dataclass(frozen=True, eq=False)
class Bend:
    """How a concave penalty falls away from the tangent that a step holds in its place.

    `alpha` and `tangent` have an entry per edge. Every method takes the sizes of the weights.
    """

    penalty: Any
    alpha: Array
    tangent: Array

    def select(self, index: Array | slice) -> "Bend":
        """The same on some of the edges."""
        return Bend(self.penalty, self.alpha[index], self.tangent[index])

    def value(self, size: Array) -> float:
        """The penalty less the tangent, up to a constant."""
        return 2 * float((self.penalty.height(size, self.alpha) - self.tangent * size).sum())

    def slope(self, size: Array) -> Array:
        """The gradient of `value`."""
        return np.asarray(2 * (self.penalty.slope(size, self.alpha) - self.tangent))

    def softening(self, size: Array) -> Array:
        """Minus the second derivative, by a difference; zero at a zero weight."""
        nudge = 1e-5 * size
        return np.asarray((self.slope(size - nudge) - self.slope(size)) / (nudge + 1e-300))


@dataclass(frozen=True, eq=False, kw_only=True)
class Step:
    """Minimise over the matrices A of `space`, with edge entries w::

        - log gdet A  (if log_det)  + closeness |A - target|_F^2  + ridge |w|^2  + general terms

    and what a subclass adds, with ``2 sum|w| <= budget``.
    `general` holds terms known only by `cvx`, `project` or `prox`. A solver may ignore `bends`,
    or add them all and find a stationary point of the sum, which is not convex.
    """

    space: Space
    log_det: bool = False
    closeness: float = 0.0
    target: Array | None = None
    ridge: float = 0.0
    budget: float = np.inf
    general: tuple[Any, ...] = ()
    bends: tuple[Bend, ...] = ()

    def pulled_to(self, target: Array, weight: float) -> Self:
        """Add ``weight |A - target|_F^2``, up to a constant."""
        total = self.closeness + weight
        if self.target is not None:
            target = (self.closeness * self.target + weight * target) / total
        return replace(self, closeness=total, target=target)

    def with_trace(self, S: Array) -> Self:
        """Add tr(S A)."""
        raise NotImplementedError

    def with_energy(self, X: Array) -> Self:
        """Add tr(X A X') / n."""
        return self.with_trace(X.T @ X / len(X))

    def with_l1(self, slopes: Array) -> Self:
        """Add the sum of ``slopes * |A_ij|`` over both triangles."""
        raise NotImplementedError

    def restrict(self, allowed: Array) -> tuple[Self, Array]:
        """The step with only the flagged edges, and the index in x of what remains."""
        raise NotImplementedError

    def value(self, x: Array) -> float:
        """The objective, up to a constant."""
        space, weights = self.space, self.space.weights(x)
        total = self.ridge * float(weights @ weights)
        if self.target is not None:
            total += self.closeness * float(((space.matrix(x) - self.target) ** 2).sum())
        if self.log_det:
            total -= self._log_gdet(x)
        return total + sum(float(term.evaluate(space, x)) for term in self.general)

    def _log_gdet(self, x: Array) -> float:
        return self.space.log_gdet(x)


@dataclass(frozen=True, eq=False, kw_only=True)
class GraphStep(Step):
    """A Laplacian's step. It adds ``cost'w - log_degree sum(log d)``, with ``low <= d <= high``.

    With an `anchor` F, ``log det(L + F F')`` takes the place of ``log gdet L``.
    """

    space: LaplacianSpace
    cost: Array
    low: Array
    high: Array
    log_degree: float = 0.0
    anchor: Array | None = None

    @classmethod
    def empty(cls, space: LaplacianSpace) -> Self:
        """The step with no term."""
        p = len(space.nodes)
        return cls(space=space, cost=np.zeros(space.size), low=np.zeros(p), high=np.full(p, np.inf))

    @property
    def bounds_degrees(self) -> bool:
        """Whether any degree is constrained."""
        return bool(self.low.any() or np.isfinite(self.high).any())

    @property
    def needs_edges(self) -> Array:
        """Flag the nodes that may not be isolated."""
        both_sides = self.space.edges.heads is not None and bool(self.low.any())
        return np.asarray((self.low > 0) | (self.log_degree > 0 or both_sides))

    def linear_cost(self) -> Array:
        """The cost, with the linear part of the distance to the target."""
        if self.target is None:
            return self.cost
        return self.cost - 2 * self.closeness * self.space.edges.distances(self.target)

    def weight_scale(self, cost: Array) -> Array:
        """For each cost, the weight that a lone edge would take if its degrees were free."""
        push = 2 * self.ridge + 8 * self.closeness
        pull = self.log_det + 2 * self.log_degree
        if push:  # the positive root of push w^2 + cost w = pull
            larger = (np.abs(cost) + np.sqrt(cost**2 + 4 * push * pull)) / 2
            scale = np.where(cost <= 0, larger / push, pull / np.maximum(larger, 1e-300))
        else:
            scale = pull / np.where(cost > 0, cost, np.inf)
        if not scale.all():
            typical = np.median(scale[scale > 0]) if scale.any() else (self.low.max() or 1.0)
            scale = np.where(scale > 0, scale, typical)
        return np.asarray(np.minimum(scale, self.high.max()) if self.bounds_degrees else scale)

    def with_trace(self, S: Array) -> Self:
        edges = self.space.edges
        return replace(self, cost=self.cost + edges.costs(S.diagonal(), edges.entries(S)))

    def with_energy(self, X: Array) -> Self:
        return replace(self, cost=self.cost + self.space.edges.sample_costs(X) / len(X))

    def with_l1(self, slopes: Array) -> Self:
        return replace(self, cost=self.cost + 2 * slopes)

    def restrict(self, allowed: Array) -> tuple[Self, Array]:
        space, index = self.space.restrict(allowed)
        return self._on(space, index), index

    def within(self, members: Array) -> tuple[Self, Array]:
        """The step on the flagged nodes alone, and the index in x of its edges."""
        space, index = self.space.within(members)
        target = None if self.target is None else self.target[np.ix_(members, members)]
        low, high = self.low[members], self.high[members]
        return self._on(space, index, target=target, low=low, high=high), index

    def _on(self, space: LaplacianSpace, index: Array, **on_nodes: Any) -> Self:
        bends = tuple(bend.select(index) for bend in self.bends)
        return replace(self, space=space, cost=self.cost[index], bends=bends, **on_nodes)

    def _log_gdet(self, x: Array) -> float:
        return self.space.log_gdet(x, self.anchor)

    def value(self, x: Array) -> float:
        total = super().value(x) + float(self.cost @ x)
        if self.log_degree:
            with np.errstate(divide="ignore"):
                total -= self.log_degree * float(np.log(self.space.diagonal(x)).sum())
        return total


@dataclass(frozen=True, eq=False, kw_only=True)
class PrecisionStep(Step):
    """A step over positive semidefinite A. It adds ``tr(covariance A) + 2 l1'|w|``.

    It requires ``w <= 0`` if `attractive`. On a `FactorSpace` this is the whole of GFA's
    problem (4), which is not convex.
    """

    space: PrecisionSpace
    covariance: Array | None = None
    l1: Array
    attractive: bool = False

    @classmethod
    def empty(cls, space: PrecisionSpace) -> Self:
        """The step with no term."""
        return cls(space=space, l1=np.zeros(len(space.edges)))

    def with_trace(self, S: Array) -> Self:
        return replace(self, covariance=S if self.covariance is None else self.covariance + S)

    def with_l1(self, slopes: Array) -> Self:
        return replace(self, l1=self.l1 + slopes)

    def restrict(self, allowed: Array) -> tuple[Self, Array]:
        space, index = self.space.restrict(allowed)
        return replace(self, space=space, l1=self.l1[allowed]), index

    def value(self, x: Array) -> float:
        linear = 0.0 if self.covariance is None else self.space.trace(self.covariance, x)
        return super().value(x) + linear + 2 * float(self.l1 @ np.abs(self.space.weights(x)))


@dataclass(frozen=True, eq=False, kw_only=True)
class EigenvalueStep(Step):
    """GFA's (7): minimise ``tau/2 |x - b|^2 - sum log(1 + x)`` over ``x >= 0``."""

    b: Array
    tau: float

    def value(self, x: Array) -> float:
        return float(self.tau / 2 * ((x - self.b) ** 2).sum() - np.log1p(np.maximum(x, 0)).sum())


@dataclass(frozen=True, eq=False, kw_only=True)
class DiagonalStep(Step):
    """GFA's (9): minimise ``x' gamma x - 2 sum log x``."""

    gamma: Array

    def value(self, x: Array) -> float:
        return float(x @ self.gamma @ x - 2 * np.log(x).sum()) if x.min() > 0 else np.inf


@dataclass(frozen=True, eq=False)
class Solution:
    """A point of a step's space, and how far it can be trusted.

    `prices` are the multipliers of the degree bounds. `memory` is whatever else the solver that
    made it can use to start the next step. `bent` says that the step's bends were added.
    """

    x: Array
    status: Status = Status.MAX_ITER
    residual: float = np.inf
    prices: Array | None = None
    memory: Any = None
    bent: bool = False

    def reordered(self, index: Array, order: Array) -> "Solution":
        """The same point, given where its entries and its nodes come from."""
        prices = None if self.prices is None else self.prices[order]
        return replace(self, x=self.x[index], prices=prices)


SolveStep: TypeAlias = Callable[[Step, Solution | None, Monitor], Solution]
"""A back end: it takes a step, a start if there is one, and the limits."""
