"""Convex penalties."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from structgraph import inputs
from structgraph.arrays import Array, Nodes
from structgraph.errors import InputError
from structgraph.projections import soft_threshold
from structgraph.spaces import Space
from structgraph.step import GraphStep, Step
from structgraph.terms.base import Penalty


def upper_triangle(values: Any) -> Any:
    """A matrix's entries in the order of the weights. A number stays a number."""
    return values if np.ndim(values) == 0 else np.asarray(values)[np.triu_indices(len(values), 1)]


@dataclass(frozen=True, eq=False)
class EdgePenalty(Penalty):
    """A penalty on each off-diagonal entry, whose `alpha` is a number or a symmetric matrix."""

    alpha: Any

    def __post_init__(self) -> None:
        if np.ndim(self.alpha) == 0:
            inputs.check_number(self.alpha, f"{type(self).__name__}'s alpha")

    def bind(self, nodes: Nodes) -> Self:
        if np.ndim(self.alpha) == 0:
            return self
        what = f"{type(self).__name__}'s alpha"
        alpha = inputs.aligned_matrix(self.alpha, nodes, what)
        if alpha.min() < 0:
            raise InputError(f"{what} must not be negative, but it holds {alpha.min():g}.")
        return replace(self, alpha=alpha)

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        if np.ndim(self.alpha) == 0:
            return self
        return replace(self, alpha=self.bind(nodes).alpha[np.ix_(kept, kept)])

    @property
    def alpha_text(self) -> str:
        """Alpha as it reads in a formula."""
        return "alpha_ij" if np.ndim(self.alpha) else f"{self.alpha:g}"


class L1(EdgePenalty):
    """``sum_{i != j} alpha_ij |A_ij|``, where `alpha` is a number or a matrix.

    On a precision this gives the graphical lasso. On a Laplacian a constant `alpha` makes the
    graph *denser*: use `LogPenalty`, `MCP` or `SCAD` for sparsity there.
    """

    def formula(self) -> str:
        return f"sum_(i!=j) {self.alpha_text} |A_ij|"

    def cvx(self, w: Any) -> Any:
        import cvxpy as cp

        return 2 * cp.sum(cp.multiply(upper_triangle(self.alpha), cp.abs(w)))

    def prox(self, v: Array, step: float) -> Array:
        return soft_threshold(v, 2 * step * upper_triangle(self.alpha))

    def fold(self, step: Step, at: Array | None) -> Step:
        return step.with_l1(step.space.entries(self.alpha))

    def evaluate(self, space: Space, x: Array) -> float:
        return 2 * float(space.entries(self.alpha) @ np.abs(space.weights(x)))


@dataclass(frozen=True)
class SquaredFrobenius(Penalty):
    """``alpha sum_{i != j} A_ij^2``, which spreads weight over more edges."""

    alpha: float

    def __post_init__(self) -> None:
        inputs.check_number(self.alpha, "SquaredFrobenius's alpha")

    def formula(self) -> str:
        return f"{self.alpha:g} sum_(i!=j) A_ij^2"

    def cvx(self, w: Any) -> Any:
        import cvxpy as cp

        return 2 * self.alpha * cp.sum_squares(w)

    def prox(self, v: Array, step: float) -> Array:
        return v / (1 + 4 * self.alpha * step)

    def fold(self, step: Step, at: Array | None) -> Step:
        return replace(step, ridge=step.ridge + 2 * self.alpha)

    def evaluate(self, space: Space, x: Array) -> float:
        return 2 * self.alpha * float((space.weights(x) ** 2).sum())


def prox_of_minus_log(v: Array, weight: float) -> Array:
    """Minimise ``-weight log u + (u - v)^2 / 2``, without cancellation for negative v."""
    larger = (np.abs(v) + np.sqrt(v**2 + 4 * weight)) / 2
    return np.asarray(np.where(v >= 0, larger, weight / np.maximum(larger, 1e-300)))


@dataclass(frozen=True)
class LogDegree(Penalty):
    """``-alpha sum_i log degree_i``, which leaves no node isolated (Kalofolias)."""

    alpha: float
    acts_on = "degrees"

    def __post_init__(self) -> None:
        inputs.check_number(self.alpha, "LogDegree's alpha", strict=True)

    def formula(self) -> str:
        return f"-{self.alpha:g} sum_i log A_ii"

    def cvx(self, degrees: Any) -> Any:
        import cvxpy as cp

        return -self.alpha * cp.sum(cp.log(degrees))

    def prox(self, v: Array, step: float) -> Array:
        return prox_of_minus_log(v, self.alpha * step)

    def value(self, degrees: Array) -> float:
        return -self.alpha * float(np.log(degrees).sum()) if degrees.min() > 0 else np.inf

    def fold(self, step: GraphStep, at: Array | None) -> Step:
        return replace(step, log_degree=step.log_degree + self.alpha)
