"""Convex penalties."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.linalg.projections import prox_of_minus_log, soft_threshold
from structgraph.modeling.spaces import OnEdges, Space
from structgraph.modeling.terms import Penalty

if TYPE_CHECKING:
    import cvxpy as cp

NO_DEGREES = "this matrix's entries have both signs, so their sum at a node is no degree"


def upper_triangle(values: Any) -> Any:
    """A matrix's entries in the order of the weights. A number stays a number."""
    values = values.toarray() if sparse.issparse(values) else values
    if np.ndim(values) == 0:
        return values
    matrix = np.asarray(values)
    return matrix[np.triu_indices(len(matrix), 1)]


@dataclass(frozen=True, eq=False)
class EdgePenalty(Penalty):
    """A penalty on each off-diagonal entry, whose `alpha` is a number or a symmetric matrix."""

    alpha: Any
    is_entrywise = True

    def __post_init__(self) -> None:
        if np.ndim(self.alpha) == 0:
            inputs.check_number(self.alpha, f"{type(self).__name__}'s alpha")

    def bind(self, nodes: Nodes) -> Self:
        if np.ndim(self.alpha) == 0:
            return self
        what = f"{type(self).__name__}'s alpha"
        given = self.alpha
        given = given.edges.adjacency(given.values) if isinstance(given, OnEdges) else given
        if (alpha := inputs.aligned_sparse(given, nodes, what)) is None:
            alpha = inputs.aligned_matrix(given, nodes, what)
        if alpha.min() < 0:
            raise InputError(f"{what} must not be negative, but it holds {alpha.min():g}.")
        return replace(self, alpha=alpha)

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        if np.ndim(self.alpha) == 0:
            return self
        return replace(self, alpha=self.bind(nodes).alpha[kept][:, kept])

    @property
    def alpha_text(self) -> str:
        """Alpha as it reads in a formula."""
        return "alpha_ij" if np.ndim(self.alpha) else f"{self.alpha:g}"


class L1(EdgePenalty):
    """``sum_{i != j} alpha_ij |A_ij|``, where `alpha` is a number or a matrix of zero diagonal.

    On a precision this gives the graphical lasso. On a Laplacian a constant `alpha` makes the
    graph *denser*: use `LogPenalty`, `MCP` or `SCAD` for sparsity there.
    """

    has_atoms = True

    def formula(self) -> str:
        return f"sum_(i!=j) {self.alpha_text} |A_ij|"

    def cvx(self, w: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.norm1(cp.multiply(2 * upper_triangle(self.alpha), w))

    def prox(self, v: Array, step: float) -> Array:
        return soft_threshold(v, 2 * step * upper_triangle(self.alpha))

    def scaled(self, factor: float) -> Penalty:
        is_kept = hasattr(self.alpha, "columns") or sparse.issparse(self.alpha)
        alpha = self.alpha if is_kept else np.asarray(self.alpha)[()]
        return L1(factor * alpha)

    def rescaled(self, unit: float, size: float) -> Self:
        return replace(self, alpha=np.asarray(self.alpha)[()] * unit / size)

    def evaluate(self, space: Space, x: Array) -> float:
        sizes = np.abs(space.weights(x))
        if np.ndim(self.alpha) == 0:
            return 2 * float(self.alpha * sizes.sum())
        return 2 * float(space.entries(self.alpha) @ sizes)


class EdgeCost(L1):
    """``sum_{i != j} alpha_ij w_ij``, for slopes of either sign. Only the loops declare it."""

    has_atoms = True

    def bind(self, nodes: Nodes) -> Self:
        return replace(self, alpha=np.asarray(self.alpha))

    def cvx(self, w: "cp.Expression") -> "cp.Expression":
        return 2 * upper_triangle(self.alpha) @ w

    def evaluate(self, space: Space, x: Array) -> float:
        return 2 * float(space.entries(self.alpha) @ space.weights(x))


@dataclass(frozen=True)
class SquaredFrobenius(Penalty):
    """``alpha sum_{i != j} A_ij^2``, which spreads weight over more edges."""

    alpha: float

    is_entrywise = True
    has_atoms = True

    def __post_init__(self) -> None:
        inputs.check_number(self.alpha, "SquaredFrobenius's alpha")

    def formula(self) -> str:
        return f"{self.alpha:g} sum_(i!=j) A_ij^2"

    def cvx(self, w: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.sum_squares(np.sqrt(2 * self.alpha) * w)

    def prox(self, v: Array, step: float) -> Array:
        return v / (1 + 4 * self.alpha * step)

    def scaled(self, factor: float) -> Self:
        return replace(self, alpha=factor * self.alpha)

    def rescaled(self, unit: float, size: float) -> Self:
        return replace(self, alpha=self.alpha * unit**2 / size)

    def evaluate(self, space: Space, x: Array) -> float:
        return 2 * self.alpha * float((space.weights(x) ** 2).sum())


@dataclass(frozen=True)
class LogDegree(Penalty):
    """``-alpha sum_i log degree_i``, which leaves no node isolated (Kalofolias)."""

    alpha: float

    acts_on = "degrees"
    is_entrywise = True
    has_atoms = True
    keeps_nodes = True

    def __post_init__(self) -> None:
        inputs.check_number(self.alpha, "LogDegree's alpha", strict=True)

    def objection_to(self, space_type: type[Space]) -> str:
        return "" if space_type.has_nonnegative_weights() else NO_DEGREES

    def gap_scale(self, space: Space, x: Array) -> float:
        return 0.0

    def weight_of_logs(self, space: Space) -> float:
        return self.alpha * len(space.nodes)

    def rounding_scale(self, space: Space, x: Array) -> float:
        degrees = space.image("degrees", x)
        return self.alpha * float(len(degrees) + np.abs(np.log(degrees[degrees > 0])).sum())

    def formula(self) -> str:
        return f"-{self.alpha:g} sum_i log degree_i"

    def cvx(self, degrees: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return -self.alpha * cp.sum(cp.log(degrees))

    def prox(self, v: Array, step: float) -> Array:
        return prox_of_minus_log(v, self.alpha * step)

    def value(self, degrees: Array) -> float:
        return -self.alpha * float(np.log(degrees).sum()) if degrees.min() > 0 else np.inf

    def scaled(self, factor: float) -> Self:
        return replace(self, alpha=factor * self.alpha)

    def rescaled(self, unit: float, size: float) -> Self:
        return replace(self, alpha=self.alpha / size)
