"""Several models over the same nodes, and the terms that tie them together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array, Nodes
from structgraph._util.inputs import positions
from structgraph.linalg.edges import Edges
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import LaplacianSpace, Space
from structgraph.modeling.terms import Term


@dataclass(frozen=True, eq=False)
class JointSpace:
    """x holds the x of each member in turn. Members may hold the `nodes` in different orders.

    A term sees the stack of their matrices, or one member's view, as ``(k, acts_on)``.
    """

    nodes: Nodes
    members: tuple[Space, ...]

    @cached_property
    def ends(self) -> Array:
        """Where each member's x begins, and last where they all end."""
        return np.cumsum([0, *(member.size for member in self.members)])

    @property
    def size(self) -> int:
        """The length of x."""
        return int(self.ends[-1])

    @property
    def edges(self) -> Edges:
        """None: no entries of x are the edges of the whole."""
        return Edges.none(len(self.nodes))

    @property
    def is_laplacian(self) -> bool:
        """Whether the members are Laplacians."""
        return isinstance(self.members[0], LaplacianSpace)

    def split(self, x: Array) -> list[Array]:
        """Each member's x."""
        return np.split(x[: self.size], self.ends[1:-1])

    @cached_property
    def numbers(self) -> list[Array]:
        """For each member, the position of each of its nodes among `nodes`."""
        return [positions(self.nodes, member.nodes, "The nodes") for member in self.members]

    @cached_property
    def _union(self) -> tuple[Edges, list[Array]]:
        pairs = zip(self.members, self.numbers, strict=True)
        keys = [member.edges.renumbered(number).keys() for member, number in pairs]
        p, first = len(self.nodes), keys[0]
        if all(np.array_equal(own, first) for own in keys) and (np.diff(first) > 0).all():
            return Edges.of_keys(p, first), [np.arange(len(first))] * len(keys)
        union = np.unique(np.concatenate(keys))
        return Edges.of_keys(p, union), [np.searchsorted(union, own) for own in keys]

    @property
    def union(self) -> Edges:
        """The edges that any member allows."""
        return self._union[0]

    @property
    def rows(self) -> list[Array]:
        """For each member, where each of its edges stands in `union`."""
        return self._union[1]

    def table(self, values: Sequence[Any], absent: float = 0.0) -> Array:
        """Put values on each member's edges in a table, with a row for each edge of the union."""
        table = np.full((len(self.union), len(self.members)), absent)
        for k, (rows, own) in enumerate(zip(self.rows, values, strict=True)):
            table[rows, k] = own[: len(rows)] if np.ndim(own) else own
        return table

    def view(self, acts_on: str, x: Array) -> Array:
        """What each member's terms see, stacked."""
        pairs = zip(self.members, self.split(x), strict=True)
        return np.array([member.view(acts_on, own) for member, own in pairs])

    def operator(self, key: tuple[int, str]) -> sparse.csr_array:
        """The sparse matrix of one member's view."""
        own = self.members[key[0]].operator(key[1])
        shape = own.shape[0], self.size
        return sparse.csr_array((own.data, own.indices + self.ends[key[0]], own.indptr), shape)


@dataclass(frozen=True, eq=False)
class JointModel:
    """The weighted sum of the members' objectives, a coupling, and any terms in plain CVXPY."""

    nodes: Nodes
    members: tuple[Model, ...]
    weights: Array
    coupling: Coupling
    terms: tuple[Term, ...]

    @cached_property
    def space(self) -> JointSpace:
        """The members' spaces."""
        return JointSpace(self.nodes, tuple(member.space for member in self.members))

    def on(self, members: Sequence[Model]) -> Self:
        """The same ties between other members."""
        joint = replace(self, members=tuple(members))
        if all(a.space is b.space for a, b in zip(members, self.members, strict=True)):
            vars(joint)["space"] = self.space
        return joint

    def ties(self, x: Array) -> float:
        """What the coupling and the terms add to the objective."""
        space: Any = self.space
        value = self.coupling.value(space.table(space.split(x)))
        return value + sum(term.evaluate(space, x) for term in self.terms)

    def objective(self, x: Array) -> float:
        """The declared objective."""
        own = map(Model.objective, self.members, self.space.split(x))
        return float(self.weights @ list(own)) + self.ties(x)
