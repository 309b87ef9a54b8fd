"""Declared terms on a space: what the loops and the reference work with."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.discrete import Discrete
from structgraph.modeling.spaces import Space
from structgraph.modeling.spectral import Spectral
from structgraph.modeling.terms import DataLoss, Term


@dataclass(frozen=True, eq=False)
class Model:
    """A loss and further terms, bound to the nodes of `space`.

    With a `shift` F, ``log det(L + F F')`` takes the place of ``log gdet L``, which lets the graph
    split. For a bipartite graph, F has a row for each node of the smaller side.
    """

    space: Space
    loss: DataLoss
    terms: tuple[Term, ...]
    shift: Array | None = None
    memo: dict[int, Any] = field(default_factory=dict, init=False)  # each term's canonical form

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the memo, whose maps are known by identity, which a copy would lose."""
        return vars(self) | {"memo": {}}

    @cached_property
    def majorized(self) -> tuple[Term, ...]:
        """The non-convex terms that a surrogate stands for."""
        every = (self.loss, *self.terms)
        return tuple(t for t in every if not t.is_convex and not isinstance(t, Discrete))

    @cached_property
    def discrete(self) -> tuple[Discrete, ...]:
        """The constraints that choose a support."""
        return tuple(term for term in self.terms if isinstance(term, Discrete))

    @cached_property
    def spectral(self) -> Spectral | None:
        """The term that takes the log-det's place, if there is one."""
        return next((term for term in self.terms if isinstance(term, Spectral)), None)

    @property
    def has_log_det(self) -> bool:
        """Whether the objective holds ``-log gdet``."""
        return self.loss.is_likelihood and self.spectral is None

    def restrict(self, allowed: Array) -> tuple["Model", Array]:
        """The model with only the flagged edges, and the index in x of what remains."""
        space, index = self.space.restrict(allowed)
        return replace(self, space=space), index

    def reordered(self, order: Array) -> tuple["Model", Array]:
        """The model on the nodes taken in this order, and the index in x of its entries."""
        space, index = self.space.reordered(order)
        return Model(space, self.loss.reordered(order), self.terms), index

    def within(self, members: Array) -> "Model":
        """The model on the flagged nodes alone. Its terms must be sums over edges or nodes."""
        if members.all():
            return self
        space, declared = self.space.within(members)[0], self.space.declared_nodes
        kept = np.isin(np.arange(len(members)), self.space.positions[members])
        terms = (term.on_subset(declared, kept) for term in self.terms)
        return Model(space, self.loss.reordered(np.flatnonzero(members)), tuple(terms))

    def objective(self, x: Array) -> float:
        """The declared objective. The components of the space count as the graph's."""
        space = self.space
        value = space.own_penalty(x) + sum(
            t.evaluate(space, x) for t in (self.loss, *self.terms) if t is not self.spectral
        )
        if self.spectral is not None:
            return value + self.spectral.evaluate(space, x, self.loss.is_likelihood)
        return value - space.log_gdet(x) if self.has_log_det else value
