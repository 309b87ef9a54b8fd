"""The kinds of matrix that a problem can solve for."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InfeasibleError, InputError
from structgraph.linalg.edges import Edges
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace, PrecisionSpace, Space


def _allowed_edges(n_nodes: int, mask: Any) -> Edges:
    return Edges.complete(n_nodes) if mask is None else Edges.of_matrix(mask)


@dataclass(frozen=True, eq=False)
class Variable(ABC):
    """A kind of matrix.

    With `nodes`, which are names or a count, its `matrix`, `weights` and `degrees` are CVXPY
    expressions from which a problem's terms can be written.
    """

    nodes: Any = field(default=None, kw_only=True, repr=False, compare=False)
    symbol: ClassVar[str]

    @cached_property
    def names(self) -> Nodes | None:
        """The names in `nodes`, or None for a count."""
        if self.nodes is None or (
            np.ndim(self.nodes) == 0 and not isinstance(self.nodes, Iterable)
        ):
            return None
        if isinstance(self.nodes, str) or len(set(names := tuple(self.nodes))) < len(names):
            raise InputError("nodes must be a count, or a list of names that are all different.")
        return names

    @cached_property
    def identity(self) -> list[None]:
        """What tells this graph's CVXPY variables from another's, and outlasts a copy."""
        return []

    def _view(self, acts_on: str) -> Any:
        from structgraph.modeling.leaves import View

        if self.nodes is None:
            raise InputError(
                f"To use .{acts_on}, give the variable its nodes, as in "
                f"{type(self).__name__}(nodes=S.columns) or nodes=len(S)."
            )
        count = self.nodes if self.names is None else len(self.names)
        inputs.check_count(count, "nodes", 2)
        view = View.of_graph(acts_on, count, self.symbol == "L")
        view.owner = self.identity
        return view

    @cached_property
    def matrix(self) -> Any:
        """The Laplacian or the precision; GFA's M; or a `LatentPrecision`'s sparse part."""
        return self._view("matrix")

    @cached_property
    def weights(self) -> Any:
        """The vector over ``np.triu_indices(p, 1)``. A precision's are its signed entries."""
        return self._view("weights")

    @cached_property
    def degrees(self) -> Any:
        """The sum of the weights at each node."""
        return self._view("degrees")

    def bind(self, nodes: Nodes) -> Self:
        """Check the variable against the nodes, and align it to them."""
        return self

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        """The variable for a fit that has only the flagged nodes."""
        return self

    @abstractmethod
    def space(self, nodes: Nodes, mask: Any) -> Space:
        """The matrices of this kind whose edges lie within a mask."""

    @abstractmethod
    def formula(self) -> str:
        """The variable's maths for `Problem.explain`."""


@dataclass(frozen=True)
class Laplacian(Variable):
    """The Laplacian of an undirected graph with non-negative weights."""

    symbol = "L"

    def space(self, nodes: Nodes, mask: Any) -> Space:
        return LaplacianSpace(nodes, _allowed_edges(len(nodes), mask))

    def formula(self) -> str:
        return "L = L', L 1 = 0, L_ij <= 0 for i != j"


@dataclass(frozen=True, eq=False)
class Bipartite(Variable):
    """The Laplacian of a graph whose edges all join a left node to a right one.

    Parameters
    ----------
    left
        A boolean mask or a list of node names, in any order. None learns the two sides.
    """

    left: Any = None
    symbol = "L"

    def __repr__(self) -> str:
        return "Bipartite(None)" if self.left is None else "Bipartite(left)"

    def bind(self, nodes: Nodes) -> Self:
        if self.left is None:
            return super().bind(nodes)
        left = inputs.node_subset(self.left, nodes, "Bipartite's left")
        if left.all() or not left.any():
            side = "right" if left.all() else "left"
            raise InfeasibleError(f"Bipartite's {side} side is empty: each side needs a node.")
        bound = copy(self)  # it keeps its CVXPY variables
        vars(bound)["left"] = left
        return bound

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        return self if self.left is None else type(self)(self.bind(nodes).left[kept])

    def space(self, nodes: Nodes, mask: Any) -> Space:
        if self.left is None:
            return Laplacian().space(nodes, mask)
        if sparse.issparse(mask) and min(self.left.sum(), (~self.left).sum()) > inputs.LARGE:
            allowed = Edges.of_matrix(mask)
            return LaplacianSpace(
                nodes, Edges.across(self.left, allowed.select(~allowed.joins(self.left)))
            )
        edges = Edges.across(self.left)
        return LaplacianSpace(nodes, edges if mask is None else edges.select(edges.entries(mask)))

    def formula(self) -> str:
        return "L = [[Diag(B 1), -B], [-B', Diag(B' 1)]], B >= 0"


@dataclass(frozen=True)
class Precision(Variable):
    """A positive definite precision matrix, whose zeros are conditional independences."""

    symbol = "Theta"

    def space(self, nodes: Nodes, mask: Any) -> Space:
        return PrecisionSpace(nodes, _allowed_edges(len(nodes), mask))

    def formula(self) -> str:
        return f"{self.symbol} = {self.symbol}' is positive semidefinite"


@dataclass(frozen=True)
class FactorPrecision(Variable):
    """GFA's precision, ``Psi^(1/2) (M + I) Psi^(1/2)`` with M near a matrix of low rank.

    Penalties and constraints act on M, which has the same zeros as the precision.

    Parameters
    ----------
    rank
        The number of factors.
    tau
        How hard M is pulled towards that rank.
    """

    rank: int
    tau: float = 10.0
    symbol = "M"

    def __post_init__(self) -> None:
        inputs.check_count(self.rank, "FactorPrecision's rank")
        inputs.check_number(self.tau, "FactorPrecision's tau", strict=True)

    def bind(self, nodes: Nodes) -> Self:
        if self.rank >= len(nodes):
            raise InputError(f"rank = {self.rank} must be below the {len(nodes)} nodes.")
        return super().bind(nodes)

    def space(self, nodes: Nodes, mask: Any) -> Space:
        return FactorSpace(nodes, _allowed_edges(len(nodes), mask), self.rank, self.tau)

    def formula(self) -> str:
        return (
            "Theta = Psi^(1/2) (M + I) Psi^(1/2), M positive semidefinite, Psi diagonal, "
            f"U'U = I_{self.rank}, lambda >= 0"
        )


@dataclass(frozen=True, eq=False)
class LatentPrecision(Variable):
    """A precision with hidden nodes, ``A - Z``, where A is sparse and Z is semidefinite.

    The loss sees ``A - Z``, and every other term sees A (Chandrasekaran, Parrilo and Willsky).
    A common factor, such as the market, adds to Z and leaves A sparse.

    Parameters
    ----------
    beta
        The weight of ``tr Z``, which is added to the objective. A higher one leaves fewer factors.
        A positive semidefinite matrix B adds ``tr(B Z)`` instead.
    """

    beta: Any
    symbol = "A"

    def __post_init__(self) -> None:
        if np.ndim(self.beta) == 0:
            inputs.check_number(self.beta, "LatentPrecision's beta", strict=True)

    def __repr__(self) -> str:
        return f"LatentPrecision({'B' if np.ndim(self.beta) else self.beta})"

    def space(self, nodes: Nodes, mask: Any) -> Space:
        beta = self.beta
        if np.ndim(beta):
            beta = inputs.aligned_matrix(beta, nodes, "LatentPrecision's beta")
            if np.linalg.eigvalsh(beta)[0] < -1e-12 * beta.trace():
                raise InputError("LatentPrecision's beta must be positive semidefinite.")
        return LatentSpace(nodes, _allowed_edges(len(nodes), mask), beta)

    def formula(self) -> str:
        return "Theta = A - Z, A = A', Z is positive semidefinite"


class LowRankBlock(Precision):
    """The M of GFA's step (5)."""

    symbol = "M"


class VectorBlock(Variable):
    """The lambda of GFA's step (7) or the alpha of its step (9), held as a diagonal matrix."""

    symbol = "x"

    def __repr__(self) -> str:
        return "VectorBlock()"

    def space(self, nodes: Nodes, mask: Any) -> Space:
        return PrecisionSpace(nodes, Edges.none(len(nodes)))

    def formula(self) -> str:
        return "no entry is negative"
