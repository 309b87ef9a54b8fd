"""Constraints that choose among supports. An outer loop makes the choice."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph.linalg.edges import Edges
from structgraph.modeling.constraints import Support
from structgraph.modeling.spaces import Space
from structgraph.modeling.spectral import NO_COMPONENTS, check_component_count
from structgraph.modeling.terms import Constraint, Sizes, Term


def used_edges(space: Space, x: Array) -> Edges:
    """The edges whose entry is not zero."""
    return space.edges.select(np.flatnonzero(space.weights(x)))


class Discrete(Constraint):
    """A constraint on which edges exist. Its convex step is a `Support`."""

    @property
    def is_convex(self) -> bool:
        return False

    def mask(self, used: Edges) -> Any:
        """The support that stands for the constraint at a graph."""
        return used.adjacency(np.ones(len(used)))

    def majorize(self, space: Space, at: Array) -> list[Term]:
        return [Support(self.mask(used_edges(space, at)), allow_isolated=True)]

    def relative_violation(self, space: Space, x: Array, sizes: Sizes, tol: float) -> float:
        return np.inf if self.violation(space, x) else 0.0


@dataclass(frozen=True)
class Components(Discrete):
    """The graph has `k` connected components.

    Under a likelihood there are exactly `k`. Other losses do not keep edges alive, so they give
    more if the data is split further already. Add ``Degree(1.0)`` to rule out isolated nodes.
    """

    k: int

    def __post_init__(self) -> None:
        inputs.check_count(self.k, "Components' k")

    def bind(self, nodes: Nodes) -> Self:
        check_component_count(self, nodes)
        return self

    def objection_to(self, space_type: type[Space]) -> str:
        return "" if space_type.counts_components else NO_COMPONENTS

    def formula(self) -> str:
        return f"rank A = p - {self.k}"

    def mask(self, used: Edges) -> Array:
        return used.joins_nodes()

    def violation(self, space: Space, x: Array) -> float:
        return float(max(self.k - used_edges(space, x).n_components, 0))


@dataclass(frozen=True)
class Tree(Discrete):
    """The graph is a spanning tree. Under `Gaussian` alone the result is the global optimum.

    A precision's tree may lose edges to a penalty, which leaves a forest.
    """

    is_entrywise = True

    def formula(self) -> str:
        return "the edges form a spanning tree"

    def violation(self, space: Space, x: Array) -> float:
        used = used_edges(space, x)
        cycles = len(used) - used.n_nodes + used.n_components
        breaks = used.n_components - 1 if space.counts_components else 0
        return float(cycles + breaks)


@dataclass(frozen=True)
class MaxNeighbors(Discrete):
    """No node has more than `m` neighbours. This holds exactly on return."""

    m: int
    is_entrywise = True

    def __post_init__(self) -> None:
        inputs.check_count(self.m, "MaxNeighbors' m")

    def formula(self) -> str:
        return f"each node has at most {self.m} neighbours"

    def violation(self, space: Space, x: Array) -> float:
        used = used_edges(space, x)
        return float(max(used.degrees(np.ones(len(used))).max() - self.m, 0))


def two_colouring(edges: Edges) -> Array:
    """Flag one side of each component. In a bipartite graph every edge then joins the two sides."""
    p = edges.n_nodes
    # In the double cover a node and its copy are apart exactly when no odd cycle joins them.
    head = np.append(edges.head, edges.head + p)
    tail = np.append(edges.tail + p, edges.tail)
    components = Edges(2 * p, head, tail).components
    return np.asarray(components[:p] < components[p:])


@dataclass(frozen=True)
class TwoSides(Discrete):
    """The graph is bipartite, for some two sides. ``Bipartite(None)`` declares this."""

    def formula(self) -> str:
        return "every edge joins two sides, which are learned"

    def mask(self, used: Edges) -> Array:
        side = two_colouring(used)
        return np.asarray((side[:, None] != side) & used.joins_nodes())

    def violation(self, space: Space, x: Array) -> float:
        used = used_edges(space, x)
        return float(used.joins(two_colouring(used)).sum())
