"""The penalties that tie several graphs together."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_number
from structgraph.modeling.product import ProductSpace
from structgraph.modeling.terms import Summand

if TYPE_CHECKING:
    import cvxpy as cp


@dataclass(frozen=True, eq=False)
class Coupling(Summand):
    """A penalty on a table W of entries, with a row for each edge and a column for each graph.

    It counts both triangles. `beta` is a number, or has a row for each edge.
    """

    beta: Any

    is_fused: ClassVar[bool]
    has_atoms = True

    def __post_init__(self) -> None:
        if np.ndim(self.beta) == 0:
            check_number(self.beta, f"{self.display_name}'s beta")

    def __repr__(self) -> str:
        return f"{self.display_name}({self.beta if np.ndim(self.beta) == 0 else 'beta'})"

    def scaled(self, factor: float) -> Self:
        return type(self)(factor * self.beta)

    def weights(self, space: ProductSpace) -> Array:
        """What each of `sizes` is multiplied by."""
        raise NotImplementedError

    def sizes(self, W: Array) -> Array:
        """For each edge, a row of sizes."""
        raise NotImplementedError

    def cvx_sizes(self, W: "cp.Expression") -> "cp.Expression":
        """`sizes`, in CVXPY."""
        raise NotImplementedError

    def evaluate(self, space: ProductSpace, x: Array) -> float:  # type: ignore[override]
        return float((self.weights(space) * self.sizes(space.entries(x))).sum())


class Fused(Coupling):
    """``beta sum_k sum_{i != j} |A^(k+1)_ij - A^k_ij|``, for graphs that follow each other in time.

    Most edges are then exactly equal from one graph to the next, and change in a few jumps. A pair
    counts only where both graphs have both of its nodes.
    """

    is_fused = True

    def weights(self, space: ProductSpace) -> Array:
        return np.asarray(2 * self.beta * (space.has_pair[:, 1:] & space.has_pair[:, :-1]))

    def sizes(self, W: Array) -> Array:
        return np.abs(np.diff(W))

    def cvx_sizes(self, W: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.abs(W[:, 1:] - W[:, :-1])

    def formula(self) -> str:
        return f"{np.max(self.beta):g} sum_k sum_(i!=j) |A^(k+1)_ij - A^k_ij|"


class Group(Coupling):
    """``beta sum_{i != j} |(A^1_ij, ..., A^K_ij)|_2``, for the graphs of several subjects.

    An edge then tends to be in all of the graphs or in none, with a weight of its own in each. A
    pair counts only if at least two graphs have both of its nodes.
    """

    is_fused = False

    def weights(self, space: ProductSpace) -> Array:
        return np.asarray(2 * self.beta * (space.has_pair.sum(axis=1, keepdims=True) > 1))

    def sizes(self, W: Array) -> Array:
        return np.asarray(np.linalg.norm(W, axis=1, keepdims=True))

    def cvx_sizes(self, W: "cp.Expression") -> "cp.Expression":
        import cvxpy as cp

        return cp.norm(W, 2, axis=1, keepdims=True)

    def formula(self) -> str:
        return f"{np.max(self.beta):g} sum_(i!=j) |(A^1_ij, ..., A^K_ij)|_2"
