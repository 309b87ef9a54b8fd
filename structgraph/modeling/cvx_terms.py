"""CVXPY expressions and constraints as terms, and terms as they stand when a solve begins."""

from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array, Nodes
from structgraph._util.cvxpy_internals import Slot
from structgraph._util.errors import UnsupportedError
from structgraph.modeling.methods import CvxMethod
from structgraph.modeling.product import AnySpace
from structgraph.modeling.spaces import Space
from structgraph.modeling.sparse_statements import on_support
from structgraph.modeling.statements import Copier, GraphView, Statement, ValuesAt, view_slot
from structgraph.modeling.terms import (
    Auxiliaries,
    Constraint,
    Loss,
    Objective,
    Penalty,
    Sizes,
    Summand,
    Term,
    unweighted,
    weighted,
)

CLOSE_FIT = 1e-3  # of a term's fall from the zero matrix: the least that its size is taken to be

internals.defer_sums_to(Summand, Objective)


def view_of(identity: str, view: str, space_type: type[Space], n_nodes: int) -> Slot:
    """The CVXPY variable that callers write their terms in."""
    return view_slot(GraphView(identity, view), space_type, n_nodes)


@dataclass(frozen=True, eq=False, repr=False)
class CvxTerm(Term):
    """A term that is one statement.

    Attributes
    ----------
    parent
        The term whose `cvx` made it, if one did.
    is_matched
        Whether the fast back end may read its functions as atoms, or must go through the cones.
    auxiliaries
        The values at which it is evaluated; see `given`.
    """

    statement: Statement
    parent: Term | None = None
    is_matched: bool = True
    auxiliaries: Auxiliaries = field(default_factory=dict)

    acts_on = "matrix"

    def __repr__(self) -> str:
        return self.formula()

    @property
    def display_name(self) -> str:
        return type(self).__name__ if self.parent is None else self.parent.display_name

    @property
    def cvx_statements(self) -> tuple[Statement, ...]:
        return (self.statement,)

    def stands_for(self, term: Term) -> bool:
        if self.parent is not None:
            return self.parent is term
        return isinstance(term, CvxTerm) and term.statement.source is self.statement.source

    def formula(self) -> str:
        return self.statement.text

    def with_auxiliaries(self, auxiliaries: Auxiliaries) -> Self:
        return replace(self, auxiliaries=auxiliaries) if self.statement.auxiliaries else self

    def without_support(self) -> Self:
        """The term as it was before `on_support`, for a space with further edges."""
        restriction = self.statement.restriction
        return self if restriction is None else replace(self, statement=restriction.whole)

    def on_subset(self, nodes: Nodes, kept: Array) -> Self:
        """The same term of a graph whose other nodes have no edge."""
        picks = np.eye(len(kept))[kept]
        i, j = np.triu_indices(len(kept), 1)
        pairs = np.flatnonzero(kept[i] & kept[j])

        def padded(slot: Slot) -> cp.Expression:
            if not isinstance(slot.key, GraphView):
                return slot
            if slot.key.view == "weights":
                small = Slot(slot.key, pairs.shape, slot.name())
                places = (np.ones(len(pairs)), (pairs, np.arange(len(pairs))))
                return slot.filled(sparse.csr_array(places, (len(i), len(pairs))) @ small)
            small = Slot(slot.key, (len(picks),) * slot.ndim, slot.name())
            return slot.filled(picks.T @ small @ picks if slot.ndim == 2 else picks.T @ small)

        return replace(self, statement=Statement(self.statement.filled(padded)))


class CvxPenalty(CvxTerm, Penalty):
    """A convex expression in the objective."""

    def evaluate(self, space: AnySpace, x: Array) -> float:
        return self.statement.value(ValuesAt(space, x, self.auxiliaries))

    def gap_scale(self, space: AnySpace, x: Array) -> float:
        """A constant in a sum changes no gap. A close fit is measured against the way to it."""
        node = self.statement.node
        summands = node.args if internals.kind(node) == "add" else [node]
        parts = [Statement(part) for part in summands if not internals.is_constant(part)]
        zeros = {key: 0 * values for key, values in self.auxiliaries.items()}
        here = np.array([part.value(ValuesAt(space, x, self.auxiliaries)) for part in parts])
        at_zero = np.array([part.value(ValuesAt(space, 0 * x, zeros)) for part in parts])
        falls = np.where(np.isfinite(at_zero), at_zero, here) - here
        return float(np.maximum(np.abs(here), CLOSE_FIT * falls).sum())


class CvxLoss(CvxPenalty, Loss):
    """What the `cvx` of a loss states."""


class CvxLikelihood(CvxLoss):
    """What the `cvx` of a loss states, where the problem adds a log-det to it."""

    is_likelihood = True


class CvxConstraint(CvxTerm, Constraint):
    """A constraint of CVXPY's."""

    def excess_at(self, space: AnySpace, x: Array) -> Array:
        return self.statement.excess(ValuesAt(space, x, self.auxiliaries))

    def relative_violation(self, space: AnySpace, x: Array, sizes: Sizes, tol: float) -> float:
        own = {slot.key: self.auxiliaries[slot.key] for slot in self.statement.auxiliaries}
        return self.statement.miss(space, x, own, sizes, tol)


def cvx_terms(
    identities: Sequence[str],
    expressions: Sequence[cp.Expression],
    constraints: Sequence[cp.Constraint],
) -> list[Term]:
    """Check what a caller has written in the variables of some graphs, and make terms of it."""
    copier = Copier(list(identities))
    terms: list[Term] = [CvxPenalty(copier.convex(part)) for part in expressions]
    terms += [CvxConstraint(copier.convex(part)) for part in constraints]
    if copier.slots and not any(isinstance(key, GraphView) for key in copier.slots):
        raise UnsupportedError(
            "The CVXPY terms hold a cp.Variable, but none of the graph's own. Give the variable "
            "nodes=, and write them in its matrix, weights or degrees."
        )
    return terms + [CvxConstraint(replace(implied, source=None)) for implied in copier.implied]


def stated(term: Term, space: Space) -> list[Term]:
    """The terms that a class's `cvx` states."""
    method = CvxMethod(term.cvx, term.display_name, term.seen_view, space)
    is_set = isinstance(term, Constraint)
    if method.summands if is_set else method.constraints or len(method.summands) != 1:
        wanted = "CVXPY constraints" if is_set else "one CVXPY expression"
        raise UnsupportedError(f"{term.display_name}.cvx() must return {wanted}.")
    kind: type[CvxPenalty] = CvxPenalty
    if isinstance(term, Loss):
        kind = CvxLikelihood if term.is_likelihood else CvxLoss
    terms: list[Term] = [kind(statement, term) for statement in method.summands]
    terms += [CvxConstraint(statement, term) for statement in method.constraints]
    return terms + [CvxConstraint(replace(s, source=None), term) for s in method.implied]


def _are_linear_constraints(terms: Iterable[Term]) -> bool:
    return all(
        internals.kind(statement.node) in ("<=", "==")
        and all(map(internals.is_linear, statement.node.args))
        and not statement.auxiliaries
        for term in terms
        for statement in term.cvx_statements
    )


def _frozen(value: object) -> object:
    """An attribute with numbers of its own in place of any parameters and arrays that it holds."""
    if isinstance(value, cp.Expression):
        return internals.rebuilt(value, _frozen_parameter)
    if type(value) is np.ndarray:
        return value.copy()
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))  # type: ignore[call-arg, call-overload]
    if type(value) is dict:
        return {key: _frozen(item) for key, item in value.items()}
    return value


def _frozen_parameter(node: internals.Node) -> internals.Node:
    if isinstance(node, cp.Parameter) and node.value is not None:
        return cp.Constant(np.array(internals.dense(node.value)))
    return node


def _with_frozen_attributes(term: Term) -> Term:
    frozen = copy(term)
    vars(frozen).update({name: _frozen(value) for name, value in vars(term).items()})
    vars(frozen)["_original"] = term
    return frozen


def fixed_terms(given: Term, space: AnySpace) -> list[Term]:
    """What stands for a user's term in one solve, at its parameters' present values.

    A class is read through its `cvx`, unless it has a `project` or a `prox`. Those are preferred,
    except to linear constraints, which engines can take more cheaply as such.
    """
    term, weight = unweighted(given)
    if isinstance(term, CvxTerm):
        statement = on_support(term.statement.fixed(), space)
        if statement is term.statement:
            return [given]
        return [weighted(replace(term, statement=statement), weight)]
    assert isinstance(space, Space)
    is_set = isinstance(term, Constraint)
    has_prox = hasattr(term, "project" if is_set else "prox")
    if term.is_convex and hasattr(term, "cvx") and (is_set or not has_prox):
        terms = stated(term, space)
        if not has_prox or _are_linear_constraints(terms):
            return [fixed for part in terms for fixed in fixed_terms(weighted(part, weight), space)]
    return [weighted(_with_frozen_attributes(term), weight)]
