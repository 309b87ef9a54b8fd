"""Declared terms on a space: what the loops, the reference and the proofs work with."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from structgraph._util.arrays import Array, Nodes
from structgraph.linalg.edges import Edges
from structgraph.modeling.discrete import Components, Discrete
from structgraph.modeling.domain import implied_terms
from structgraph.modeling.losses import StudentT
from structgraph.modeling.product import AnySpace, ProductSpace
from structgraph.modeling.spaces import Space
from structgraph.modeling.spectral import Spectral
from structgraph.modeling.terms import (
    Auxiliaries,
    Constraint,
    Loss,
    Term,
    losses_in,
    unweighted,
    weighted,
)


class Placed(NamedTuple):
    """A term with its weight, the space that it sees, and where that lies in x.

    `member` is the position of the graph that it belongs to, or None if it lies between graphs.
    """

    term: Term
    weight: float
    space: Any  # a ProductSpace, between graphs
    columns: slice
    member: int | None

    @property
    def is_constraint(self) -> bool:
        """Whether the term is a set."""
        return isinstance(self.term, Constraint)

    def value(self, x: Array, auxiliaries: Auxiliaries) -> float:
        """What it adds to the objective."""
        if self.is_constraint:
            return 0.0
        return self.weight * self.term.with_auxiliaries(auxiliaries).evaluate(
            self.space, x[self.columns]
        )

    def magnitude(self, x: Array, auxiliaries: Auxiliaries) -> float:
        """The size of the numbers that `value` adds up."""
        return self.weight * self.term.with_auxiliaries(auxiliaries).rounding_scale(
            self.space, x[self.columns]
        )

    def excess(self, x: Array, auxiliaries: Auxiliaries) -> Array:
        """By how much each of its conditions is broken. A summand has none."""
        term = self.term.with_auxiliaries(auxiliaries)
        if not isinstance(term, Constraint):
            return np.zeros(0)
        return term.excess_at(self.space, x[self.columns])


class BaseModel(ABC):
    """A sum of terms on one graph's space, or on a product of several."""

    space: AnySpace
    memo: dict[Any, Any]  # what the fast back end has made of each term

    @property
    @abstractmethod
    def members(self) -> tuple["Model", ...]:
        """Each graph's own model."""

    @property
    @abstractmethod
    def placed(self) -> tuple[Placed, ...]:
        """Every term, with those that the spaces and the likelihoods imply."""

    @abstractmethod
    def on(self, members: Sequence["Model"]) -> "BaseModel":
        """The model with these in place of its members."""

    @abstractmethod
    def with_terms(self, replacement: Callable[[Term, AnySpace], list[Term]]) -> Self:
        """The model with each declared term replaced."""

    def weight_of(self, member: int) -> float:
        """What a member's own objective is multiplied by."""
        return 1.0

    def label(self, placed: Placed) -> str:
        """What a term is called in a report on the whole model."""
        if placed.member is None:
            return placed.term.formula()
        is_alone = len(self.members) == 1
        return (
            placed.term.display_name
            if is_alone
            else f"{placed.term.display_name} of graph {placed.member}"
        )

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the memo, whose terms and maps are known by identity."""
        return vars(self) | {"memo": {}}

    @property
    def majorized(self) -> tuple[Term, ...]:
        """The non-convex terms that a surrogate stands for."""
        return tuple(term for member in self.members for term in member.own_majorized)

    @property
    def discrete(self) -> tuple[Discrete, ...]:
        """The constraints that choose a support."""
        terms = (term for member in self.members for term in member.terms)
        return tuple(term for term in terms if isinstance(term, Discrete))

    @property
    def is_convex(self) -> bool:
        """Whether the model is a single convex step."""
        is_linear = all(member.space.is_linear for member in self.members)
        chooses = any(member.chooses_support for member in self.members)
        return is_linear and not chooses and not self.majorized

    @cached_property
    def has_user_terms(self) -> bool:
        """Whether any convex term is known only by its `cvx`, `prox` or `project`."""
        return any(placed.term.is_convex and not placed.term.has_atoms for placed in self.placed)

    def best_auxiliaries(
        self, x: Array, known: Auxiliaries | None = None, deadline: float = np.inf
    ) -> Auxiliaries:
        """The auxiliary variables at x: those `known`, if that is all of them, or else the best."""
        owners = [p for p in self.placed if any(s.auxiliaries for s in p.term.cvx_statements)]
        slots = (slot for p in owners for s in p.term.cvx_statements for slot in s.auxiliaries)
        if all(slot.key in (known or {}) for slot in slots):
            return known or {}
        from structgraph.modeling.auxiliaries import best_auxiliaries
        from structgraph.modeling.statements import ValuesAt

        summands = []
        constraints = []
        for placed in owners:
            statement = placed.term.statement.on_member(placed.member)
            if placed.is_constraint:
                constraints.append(statement)
            else:
                summands.append((placed.weight, statement))
        return best_auxiliaries(summands, constraints, ValuesAt(self.space, x, {}), deadline)

    def objective(self, x: Array, auxiliaries: Auxiliaries | None = None) -> float:
        """The declared objective. The components of a space count as the graph's."""
        auxiliaries = self.best_auxiliaries(x, auxiliaries)
        return sum(placed.value(x, auxiliaries) for placed in self.placed)

    def objective_scale(self, x: Array, auxiliaries: Auxiliaries) -> float:
        """What a gap is measured against. It changes with the data's units as a gap does."""
        size = 0.0
        logs = 0.0
        for term, weight, space, columns, _ in self.placed:
            size += weight * term.with_auxiliaries(auxiliaries).gap_scale(space, x[columns])
            logs += weight * term.weight_of_logs(space)
        return max(size, logs) or 1.0


@dataclass(frozen=True, eq=False)
class Model(BaseModel):
    """Terms that are bound to the nodes of one graph. The likelihoods' weights add up to 1.

    With a `shift` F, ``log det(L + F F')`` takes the place of ``log gdet L``, which lets the graph
    split. For a bipartite graph, F has a row for each node of the smaller side. If it
    `is_screened`, every pair may be an edge, but the space holds only the likely ones.
    """

    space: Space
    terms: tuple[Term, ...]
    shift: Array | None = None
    is_screened: bool = False
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @property
    def members(self) -> tuple["Model", ...]:
        return (self,)

    @cached_property
    def placed(self) -> tuple[Placed, ...]:
        columns = self.space.columns(0)
        terms = (*implied_terms(self.space, self.has_log_det, self.shift), *self.terms)
        return tuple(Placed(*unweighted(term), self.space, columns, 0) for term in terms)

    def on(self, members: Sequence["Model"]) -> "Model":
        return members[0]

    def with_terms(self, replacement: Callable[[Term, AnySpace], list[Term]]) -> Self:
        terms = tuple(new for term in self.terms for new in replacement(term, self.space))
        return self if _are_same(terms, self.terms) else replace(self, terms=terms)

    @cached_property
    def losses(self) -> tuple[Loss, ...]:
        """The terms that hold data, without their weights."""
        return tuple(loss for loss, _ in losses_in(self.terms))

    @property
    def loss(self) -> Loss | None:
        """The loss, if there is just one and its weight is 1."""
        found = losses_in(self.terms)
        return found[0][0] if len(found) == 1 and found[0][1] == 1 else None

    def from_losses(self, ask: Callable[[Loss], Array | None]) -> Array | None:
        """What the first loss that has an answer says."""
        answers = (ask(loss) for loss in self.losses)
        return next((answer for answer in answers if answer is not None), None)

    @cached_property
    def own_majorized(self) -> tuple[Term, ...]:
        """The non-convex terms that a surrogate stands for."""
        return tuple(t for t in self.terms if not t.is_convex and not isinstance(t, Discrete))

    @property
    def chooses_support(self) -> bool:
        """Whether a discrete constraint has anything left to choose."""
        pieces = self.space.edges.n_components if self.discrete else 0
        return any(not isinstance(t, Components) or t.k > pieces for t in self.discrete)

    @cached_property
    def spectral(self) -> Spectral | None:
        """The term that takes the log-det's place, if there is one."""
        return next((term for term in self.terms if isinstance(term, Spectral)), None)

    @cached_property
    def is_likelihood(self) -> bool:
        """Whether any loss is a likelihood."""
        return any(loss.is_likelihood for loss in self.losses)

    @cached_property
    def without_spectral(self) -> "Model":
        """The model with the log-det that a `Spectral` has taken the place of."""
        return replace(self, terms=tuple(t for t in self.terms if t is not self.spectral))

    @property
    def has_log_det(self) -> bool:
        """Whether the objective holds ``-log gdet``."""
        return self.is_likelihood and self.spectral is None

    @property
    def student(self) -> StudentT | None:
        """The Student-t loss. If there are several, it is the one whose nu is estimated."""
        found = [loss for loss in self.losses if isinstance(loss, StudentT)]
        return max(found, key=lambda loss: loss.nu == "auto" or loss.is_estimated, default=None)

    @property
    def nu(self) -> float | None:
        """Its degrees of freedom, once they are known."""
        return None if self.student is None or self.estimates_nu else float(self.student.nu)

    @property
    def estimates_nu(self) -> bool:
        """Whether a Student-t loss has ``nu="auto"``."""
        return self.student is not None and self.student.nu == "auto"

    def with_nu(self, nu: float) -> Self:
        """The model with a number for each nu that was left to estimate."""

        def settled(given: Term, _: AnySpace) -> list[Term]:
            term, weight = unweighted(given)
            if isinstance(term, StudentT) and term.nu == "auto":
                return [weighted(term.evolve(nu=nu, is_estimated=True), weight)]
            return [given]

        return self.with_terms(settled)

    def restrict(self, allowed: Array) -> tuple["Model", Array]:
        """The model with only the flagged edges, and the index in x of what remains."""
        space, index = self.space.restrict(allowed)
        return replace(self, space=space), index

    def on_edges(self, edges: Edges) -> "Model":
        """The model with other allowed edges."""
        return replace(self, space=replace(self.space, edges=edges))

    def reordered(self, order: Array) -> tuple["Model", Array]:
        """The model on the nodes taken in this order, and the index in x of its entries."""
        space, index = self.space.reordered(order)
        terms = tuple(term.in_order(order) for term in self.terms)
        return replace(self, space=space, terms=terms), index

    def within(self, members: Array) -> "Model":
        """The model on the flagged nodes alone. Its terms must be sums over edges or nodes."""
        if members.all():
            return self
        declared = self.space.declared_nodes
        kept = np.isin(np.arange(len(members)), self.space.positions[members])
        terms = tuple(term.on_subset(declared, kept) for term in self.terms)
        return Model(self.space.within(members)[0], terms)


@dataclass(frozen=True, eq=False)
class JointModel(BaseModel):
    """The weighted sum of several graphs' models, and the terms that tie them together."""

    nodes: Nodes
    graphs: tuple[Model, ...]
    weights: Array
    ties: tuple[Term, ...]
    memo: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def space(self) -> ProductSpace:  # type: ignore[override]
        """The product of the members' spaces."""
        return ProductSpace(self.nodes, tuple(graph.space for graph in self.graphs))

    @property
    def members(self) -> tuple[Model, ...]:
        return self.graphs

    def weight_of(self, member: int) -> float:
        return float(self.weights[member])

    @cached_property
    def placed(self) -> tuple[Placed, ...]:
        placed = []
        for k, graph in enumerate(self.graphs):
            for term, weight, space, _, _ in graph.placed:
                total = float(weight * self.weights[k])
                placed.append(Placed(term, total, space, self.space.columns(k), k))
        every = slice(0, self.space.size)
        placed += [Placed(*unweighted(tie), self.space, every, None) for tie in self.ties]
        return tuple(placed)

    def on(self, members: Sequence[Model]) -> "JointModel":
        if _are_same(members, self.graphs):
            return self
        joint = replace(self, graphs=tuple(members))
        if _are_same([member.space for member in members], self.space.members):
            vars(joint)["space"] = self.space  # it keeps the tables that it has worked out
        return joint

    def with_terms(self, replacement: Callable[[Term, AnySpace], list[Term]]) -> "JointModel":
        joint = self.on([graph.with_terms(replacement) for graph in self.graphs])
        ties = tuple(new for tie in self.ties for new in replacement(tie, self.space))
        return joint if _are_same(ties, self.ties) else replace(joint, ties=ties)


def _are_same(first: Sequence[object], second: Sequence[object]) -> bool:
    return len(first) == len(second) and all(a is b for a, b in zip(first, second, strict=True))
