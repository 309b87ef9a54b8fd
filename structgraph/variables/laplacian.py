"""Laplacians, on any edges or on those between two sides."""

from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InfeasibleError
from structgraph.linalg import storage
from structgraph.linalg.determinant import factor_laplacian, resistances
from structgraph.linalg.edges import Edges
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.discrete import TwoSides, two_colouring, used_edges
from structgraph.modeling.spaces import Domain, Fields, LogDetSlope, Space
from structgraph.modeling.terms import Term
from structgraph.variables.base import Variable

# A node's moves are measured against at least these shares of the median and the largest degree.
OF_MEDIAN = 1e-3
OF_LARGEST = 1e-12


class LaplacianSpace(Space):
    """x holds the non-negative edge weights of a Laplacian."""

    off_diagonal_sign = -1.0
    domain = Domain(nonnegative=("edges",))
    is_semidefinite = True
    counts_components = True
    diagonal_map = "degrees"
    diagonal_rule = "row sums"

    def diagonal_operator(self) -> sparse.csr_array:
        return self.degree_operator()

    def diagonal(self, x: Array) -> Array:
        return self.edges.degrees(self.weights(x))

    def trace_cost(self, diagonal: Array, entries: Array) -> Array:
        return self.edges.costs(diagonal, entries)

    def trace(self, S: Array, x: Array) -> float:
        used = np.flatnonzero(x)
        return float(self.edges.select(used).distances(S) @ x[used])

    def energies(self, X: Array, x: Array) -> Array:
        return self.edges.energies(x, X)

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        used = np.flatnonzero(x)
        return factor_laplacian(self.edges, self.edges.select(used), x[used], shift).log_gdet

    def log_det_slope(self, x: Array) -> LogDetSlope | None:
        R = resistances(self.edges, x)
        return None if R is None else LogDetSlope(-R, R**2)

    def pair_sizes(self, first: Array, second: Array) -> Array:
        """No weight is above the smaller of its two degrees."""
        return np.asarray(np.minimum(first, second))

    def movement(self, before: Array, after: Array) -> float:
        """The largest change of a weight, relative to the smaller degree beside it."""
        moved = np.flatnonzero(after != before)
        if not len(moved):
            return 0.0
        sizes = np.maximum(self.diagonal(before), self.diagonal(after))
        sizes = np.maximum(sizes, OF_MEDIAN * np.median(sizes) + OF_LARGEST * sizes.max())
        beside = self.pair_sizes(sizes[self.edges.head[moved]], sizes[self.edges.tail[moved]])
        return float((np.abs(after[moved] - before[moved]) / beside).max())

    def fields(self) -> Fields:
        return {"laplacian": self.loss_matrix}


@dataclass(frozen=True)
class Laplacian(Variable):
    """The Laplacian of an undirected graph with non-negative weights."""

    space_type = LaplacianSpace
    symbol = "L"
    stays_sparse = True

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

    space_type = LaplacianSpace
    symbol = "L"
    stays_sparse = True

    def __repr__(self) -> str:
        return "Bipartite(None)" if self.left is None else "Bipartite(left)"

    def bind(self, nodes: Nodes) -> Self:
        if self.left is None:
            return self
        left = inputs.node_subset(self.left, nodes, "Bipartite's left")
        if left.all() or not left.any():
            side = "right" if left.all() else "left"
            raise InfeasibleError(f"Bipartite's {side} side is empty: each side needs a node.")
        bound = copy(self)  # it keeps its identity
        vars(bound)["left"] = left
        return bound

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        return self if self.left is None else type(self)(self.bind(nodes).left[kept])

    def space(self, nodes: Nodes, mask: Any) -> Space:
        if self.left is None:
            return super().space(nodes, mask)
        if sparse.issparse(mask) and storage.is_large(min(self.left.sum(), (~self.left).sum())):
            allowed = Edges.of_matrix(mask)
            across = allowed.select(~allowed.joins(self.left))
            return LaplacianSpace(nodes, Edges.across(self.left, across))
        edges = Edges.across(self.left)
        return LaplacianSpace(nodes, edges if mask is None else edges.select(edges.entries(mask)))

    def constraints(self) -> list[Term]:
        return [TwoSides()] if self.left is None else []

    def objection(self, term: Term) -> str:
        if self.left is None and isinstance(term, DegreeBounds):
            return "degrees apply to the left side, which is not known while the sides are learned"
        return super().objection(term)

    def left_side(self) -> Array | None:
        return None if self.left is None else np.asarray(self.left)

    def in_convex_step(self) -> Variable:
        return Laplacian() if self.left is None else self

    def _left(self, space: Space, x: Array) -> Array:
        return two_colouring(used_edges(space, x)) if self.left is None else np.array(self.left)

    def _biadjacency(self, space: Space, x: Array) -> Array:
        left = self._left(space, x)
        return np.asarray(space.edges.adjacency(x)[left][:, ~left].toarray())

    def fields(self, space: Space) -> Fields:
        sides: Fields = {
            "left": partial(self._left, space),
            "biadjacency": partial(self._biadjacency, space),
        }
        return space.fields() | sides

    def formula(self) -> str:
        return "L = [[Diag(B 1), -B], [-B', Diag(B' 1)]], B >= 0"
