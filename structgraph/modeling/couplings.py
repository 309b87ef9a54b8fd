"""The penalties that tie several graphs together."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_number
from structgraph.modeling.terms import is_cvxpy


@dataclass(frozen=True, eq=False)
class Coupling:
    """A penalty on a table W of entries, with a row for each edge and a column for each graph.

    ``coupling + expression`` adds a CVXPY expression to it.
    """

    beta: Any
    expressions: tuple[Any, ...] = ()
    is_fused: ClassVar[bool]
    __array_ufunc__ = None

    def __post_init__(self) -> None:
        if np.ndim(self.beta) == 0:
            check_number(self.beta, f"{type(self).__name__}'s beta")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.beta if np.ndim(self.beta) == 0 else 'beta'})"

    def __add__(self, other: Any) -> Self:
        if not is_cvxpy(other, "Expression"):
            raise InputError(
                "A Joint takes one of Fused and Group. Write any further coupling in CVXPY, and "
                "add it with +."
            )
        return replace(self, expressions=(*self.expressions, other))

    def sizes(self, W: Array) -> Array:
        """What beta multiplies: for each edge, a row of sizes."""
        raise NotImplementedError

    def value(self, W: Array) -> float:
        """The penalty, which counts both triangles."""
        return 2 * float((self.beta * self.sizes(W)).sum())

    def cvx(self, W: Any) -> Any:
        """The penalty as a CVXPY expression."""
        raise NotImplementedError

    def subgradient_near(self, Y: Array) -> Array:
        """A slope near Y for which ``sum(Y * W)`` is nowhere above the penalty."""
        raise NotImplementedError

    def formula(self) -> str:
        """The maths, for `Joint.explain`."""
        raise NotImplementedError


class Fused(Coupling):
    """``beta sum_k sum_{i != j} |A^(k+1)_ij - A^k_ij|``, for graphs that follow each other in time.

    Most edges are then exactly equal from one graph to the next, and change in a few jumps.
    """

    is_fused = True

    def sizes(self, W: Array) -> Array:
        return np.abs(np.diff(W))

    def cvx(self, W: Any) -> Any:
        import cvxpy as cp

        return 2 * cp.sum(cp.multiply(self.beta, cp.abs(W[:, 1:] - W[:, :-1])))

    def subgradient_near(self, Y: Array) -> Array:
        jumps = np.clip(-np.cumsum(Y[:, :-1], axis=1), -2 * self.beta, 2 * self.beta)
        return np.asarray(-np.diff(jumps, prepend=0.0, append=0.0))

    def formula(self) -> str:
        return f"{np.max(self.beta):g} sum_k sum_(i!=j) |A^(k+1)_ij - A^k_ij|"


class Group(Coupling):
    """``beta sum_{i != j} |(A^1_ij, ..., A^K_ij)|_2``, for the graphs of several subjects.

    An edge then tends to be in all of the graphs or in none, with a weight of its own in each.
    """

    is_fused = False

    def sizes(self, W: Array) -> Array:
        return np.asarray(np.linalg.norm(W, axis=1, keepdims=True))

    def cvx(self, W: Any) -> Any:
        import cvxpy as cp

        return 2 * cp.sum(cp.multiply(np.ravel(self.beta), cp.norm(W, 2, axis=1)))

    def subgradient_near(self, Y: Array) -> Array:
        return np.asarray(Y * np.minimum(2 * self.beta / (self.sizes(Y) + 1e-300), 1.0))

    def formula(self) -> str:
        return f"{np.max(self.beta):g} sum_(i!=j) |(A^1_ij, ..., A^K_ij)|_2"
