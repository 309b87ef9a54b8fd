"""Plain CVXPY expressions and constraints, as terms of a problem."""

from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from typing import Any, Self

import cvxpy as cp
import numpy as np
from cvxpy.atoms.affine.wraps import nonneg_wrap, psd_wrap

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError, UnsupportedError
from structgraph.modeling.expressions import check_convex, cvx_violation, minimise_out, shortened
from structgraph.modeling.leaves import View, auxiliaries, substituted
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import Constraint, Penalty, Term

REMEMBERED = 32  # points, which covers those that a search compares


@dataclass(frozen=True, eq=False)
class Context:
    """What the CVXPY terms of one problem share.

    Attributes
    ----------
    objective, coupling
        The expression, and the constraints that hold auxiliary variables.
    owners
        For terms between several graphs, the identity of each. A is then a stack of matrices.
    parameters
        The parameters' values when a solve began. Before that they are read as they stand.
    solved
        The auxiliary variables at the last few solutions, which spares minimising them out again.
    compiled
        The fast back end's matrices for the parts that hold no parameter.
    """

    is_laplacian: bool
    objective: Any
    coupling: tuple[Any, ...]
    owners: tuple[Any, ...] = ()
    parameters: Mapping[int, Any] = field(default_factory=dict)
    solved: dict[int, dict[int, Array]] = field(default_factory=dict)
    compiled: dict[Any, Any] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"compiled": {}}

    def key(self, leaf: Any) -> Any:
        """The name of a graph's view; among several graphs, with that graph's position."""
        if not self.owners:
            return leaf.acts_on
        return [owner is leaf.owner for owner in self.owners].index(True), leaf.acts_on

    def fixed(self, part: Any) -> Any:
        """A part with numbers in place of its parameters."""
        values = {p.id: self.parameters.get(p.id, p.value) for p in part.parameters()}
        for parameter in part.parameters():
            if values[parameter.id] is None:
                raise InputError(f"The cp.Parameter {parameter.name()} has no value yet.")
        return substituted(part, {id_: cp.Constant(value) for id_, value in values.items()})

    def at(self, part: Any, A: Any, known: Mapping[int, Array] | None = None) -> Any:
        """A part at a matrix, which is an array or an expression, and at any known auxiliaries."""
        leaves = {id_: cp.Constant(value) for id_, value in (known or {}).items()}
        for leaf in part.variables():
            if acts_on := getattr(leaf, "acts_on", None):
                leaves[leaf.id] = self._view(acts_on, A[self.key(leaf)[0]] if self.owners else A)
        return substituted(self.fixed(part), leaves)

    def _view(self, acts_on: str, A: Any) -> Any:
        A = cp.Constant(A) if isinstance(A, np.ndarray) else A
        if acts_on == "matrix":
            return psd_wrap(A)
        p, sign = A.shape[0], -1 if self.is_laplacian else 1
        if acts_on == "weights":
            seen = sign * A[np.triu_indices(p, 1)]
        else:
            seen = sign * (cp.sum(A, axis=1) - A[np.diag_indices(p)])
        return nonneg_wrap(seen) if self.is_laplacian else seen

    def _key(self, A: Array) -> int:
        parts = self.objective, *self.coupling
        values = [self.parameters.get(p.id, p.value) for part in parts for p in part.parameters()]
        own = np.triu(A, int(self.is_laplacian)) + 0.0  # a degree's rounding depends on the order
        return hash(
            (own.tobytes(), *(np.asarray(value, dtype=float).tobytes() for value in values))
        )

    def remember(self, A: Array, values: Mapping[int, Array]) -> None:
        """Keep the auxiliary variables that a back end has found with a matrix."""
        self.solved[self._key(A)] = dict(values)
        if len(self.solved) > REMEMBERED:
            del self.solved[next(iter(self.solved))]

    def recalled(self, A: Array) -> dict[int, Array] | None:
        """The auxiliary variables at a matrix, if they are known without a solve."""
        return (
            self.solved.get(self._key(A)) if auxiliaries([self.objective, *self.coupling]) else {}
        )

    def best_auxiliaries(self, A: Array) -> dict[int, Array] | None:
        """The auxiliary variables' best values at a matrix; None if it allows them none."""
        if (known := self.recalled(A)) is not None:
            return known
        return minimise_out(self.at(self.objective, A), [self.at(c, A) for c in self.coupling])

    def value(self, part: Any, A: Array) -> Any:
        """An expression's value at a matrix."""
        known = self.best_auxiliaries(A) if auxiliaries([part]) else {}
        with np.errstate(all="ignore"):
            return np.inf if known is None else self.at(part, A, known).value


class CvxTerm(Term):
    """A term that is written in a graph's own CVXPY variables."""

    acts_on = "matrix"
    is_plain_cvxpy = True
    context: Context

    def within(self, context: Context) -> Self:
        """The term in another context."""
        return replace(self, context=context)  # type: ignore[type-var]


@dataclass(frozen=True, eq=False)
class CvxPenalty(CvxTerm, Penalty):
    """The sum of the expressions in a problem's objective."""

    context: Context
    weight: float = 1.0

    def __repr__(self) -> str:
        return self.formula()

    def formula(self) -> str:
        return ("" if self.weight == 1 else f"{self.weight:g} ") + shortened(self.context.objective)

    def scaled(self, factor: float) -> Self:
        return replace(self, weight=self.weight * factor)

    def cvx(self, A: Any) -> Any:
        return self.weight * self.context.at(self.context.objective, A)

    def value(self, A: Array) -> float:
        value = self.context.value(self.context.objective, A)
        return np.inf if np.isnan(value) else self.weight * float(np.sum(value))


@dataclass(frozen=True, eq=False)
class CvxConstraint(CvxTerm, Constraint):
    """One constraint, or all those that hold auxiliary variables."""

    context: Context
    parts: tuple[Any, ...]

    def __repr__(self) -> str:
        return self.formula()

    def formula(self) -> str:
        return ", ".join(map(shortened, self.parts))

    def cvx(self, A: Any) -> list[Any]:
        # Where a back end has found the auxiliary variables, they show that the matrix is feasible.
        is_point = isinstance(A, cp.Variable) and A.value is not None
        known = self.context.recalled(A.value) if is_point else None
        return [self.context.at(part, A, known) for part in self.parts]

    def violation(self, space: Space, x: Array) -> float:
        return cvx_violation(self, space.view("matrix", x))


def _check_owner(part: Any, graphs: Sequence[Any]) -> None:
    for leaf in part.variables():
        count = sum(getattr(leaf, "owner", None) is graph.identity for graph in graphs)
        if isinstance(leaf, View) and not count:
            raise InputError(
                f"{shortened(part)} holds another graph's {leaf.name()}. Build it from the "
                "variable that is the problem's first argument."
            )
        if count > 1:
            raise InputError(
                f"{shortened(part)} holds the {leaf.name()} of a variable that {count} problems "
                "share, so it could mean any of them. Give each problem a variable of its own."
            )


def _owners(graphs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(graph.identity for graph in graphs) if len(graphs) > 1 else ()


def check_apart(groups: Iterable[Sequence[Any]]) -> None:
    """Each problem minimises its auxiliary variables out alone, so two cannot share one."""
    seen: set[int] = set()
    for context in (terms[0].context for terms in groups if terms):
        for variable in auxiliaries([context.objective, *context.coupling]):
            if variable.id in seen:
                raise UnsupportedError(
                    f"The variable {variable.name()} is in more than one problem, or in a problem "
                    "and the coupling. Move every term that holds it to the Joint's own coupling "
                    "and constraints."
                )
            seen.add(variable.id)


def _check(part: Any, graphs: Sequence[Any]) -> None:
    _check_owner(part, graphs)
    if isinstance(part, cp.Expression) and part.size != 1:
        raise InputError(
            f"{shortened(part)} has shape {part.shape}, but an objective is a number. "
            "Wrap it in cp.sum."
        )
    check_convex(part)


def cvx_terms(
    graphs: Sequence[Any],
    is_laplacian: bool,
    expressions: Sequence[Any],
    constraints: Sequence[Any],
) -> list[Term]:
    """Check what a caller has written in the variables of `graphs`, and make terms of it."""
    for part in (*expressions, *constraints):
        _check(part, graphs)
    summands = [cp.sum(part) if part.shape else part for part in expressions] or [cp.Constant(0.0)]
    objective = sum(summands[1:], summands[0])
    coupling = tuple(part for part in constraints if auxiliaries([part]))
    leaves = [leaf for part in (objective, *constraints) for leaf in part.variables()]
    if leaves and not any(isinstance(leaf, View) for leaf in leaves):
        raise UnsupportedError(
            "The CVXPY terms hold a cp.Variable, but none of the graph's own. Give the variable "
            "nodes=, and write them in its matrix, weights or degrees."
        )
    context = Context(is_laplacian, objective, coupling, _owners(graphs))
    groups = [(part,) for part in constraints if not auxiliaries([part])] + [coupling] * bool(
        coupling
    )
    terms: list[Term] = [CvxPenalty(context)] * bool(expressions)
    return terms + [CvxConstraint(context, group) for group in groups]


def parameters_of(terms: Sequence[Term]) -> list[Any]:
    """The parameters in a problem's CVXPY terms."""
    own = [term for term in terms if isinstance(term, CvxTerm)]
    parts = [part for t in own for part in getattr(t, "parts", [t.context.objective])]
    return [parameter for part in parts for parameter in part.parameters()]


def with_fixed_parameters(terms: Sequence[Term]) -> tuple[Term, ...]:
    """The terms with a copy of each parameter's present value."""
    contexts: dict[int, Context] = {}
    values = {p.id: copy(p.value) for p in parameters_of(terms)}
    for term in terms:
        if isinstance(term, CvxTerm):
            fixed = replace(term.context, parameters=values | dict(term.context.parameters))
            contexts.setdefault(id(term.context), fixed)
    return tuple(t.within(contexts[id(t.context)]) if isinstance(t, CvxTerm) else t for t in terms)


def value_at(expression: Any, graphs: Sequence[Any], terms: Sequence[Term], A: Array) -> Any:
    """Any expression's value at a solution of the problem that has these terms."""
    if not isinstance(expression, cp.Expression):
        raise InputError(f"Expected a CVXPY expression, not {type(expression).__name__}.")
    _check_owner(expression, graphs)
    contexts = (term.context for term in terms if isinstance(term, CvxTerm))
    context = next(
        contexts, Context(graphs[0].symbol == "L", cp.Constant(0.0), (), _owners(graphs))
    )
    known = {variable.id for variable in auxiliaries([context.objective, *context.coupling])}
    for variable in auxiliaries([expression]):
        if variable.id not in known:
            raise InputError(f"The variable {variable.name()} is not in the problem.")
    return np.array(context.value(expression, A))[()]
