"""Turn what a caller has written for one graph into a declaration."""

import operator
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Nodes
from structgraph._util.errors import InputError, SizeError, UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.declaration import Declaration, Given
from structgraph.canonical.solvable import check_solvable
from structgraph.linalg import storage
from structgraph.linalg.edges import FILLS_IN
from structgraph.modeling.constraints import DegreeBounds, Support
from structgraph.modeling.couplings import Coupling
from structgraph.modeling.discrete import Components, Tree
from structgraph.modeling.losses import Smoothness, StudentT
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import EdgePenalty
from structgraph.modeling.spaces import Space
from structgraph.modeling.spectral import Spectral
from structgraph.modeling.terms import (
    Constraint,
    DataLoss,
    Objective,
    Summand,
    Term,
    as_defined,
    check_protocol,
    is_cvxpy,
    likelihood_weight,
    losses_in,
    unweighted,
    weighted,
)
from structgraph.outer.screening.widening import screened_space
from structgraph.variables.base import Variable
from structgraph.variables.checks import check_variable


def summands_of(objective: object) -> tuple[Any, ...]:
    """The terms and the CVXPY expressions in an objective."""
    if isinstance(objective, Objective):
        return objective.terms
    if not (isinstance(objective, Summand) or is_cvxpy(objective, "Expression")):
        raise InputError(
            "The objective is a loss such as Gaussian, a CVXPY expression, or a sum of such terms "
            f"and penalties, not {objective!r}."
        )
    return (objective,)


def constraints_of(constraints: object) -> list[Any]:
    """The constraints in a list, or a single one."""
    is_list = isinstance(constraints, Iterable) and not is_cvxpy(constraints, "Expression")
    found = list(constraints) if is_list else [constraints]  # type: ignore[call-overload]
    for term in found:
        if not (isinstance(term, Constraint) or is_cvxpy(term, "Constraint")):
            is_summand = isinstance(term, Summand | Objective) or is_cvxpy(term, "Expression")
            hint = " Add it to the objective with +." if is_summand else ""
            raise InputError(f"{term!r} is not an instance of a Constraint.{hint}")
    return found


def as_terms(variables: Sequence[Variable], parts: Sequence[Any]) -> list[Term]:
    """The terms among some summands and constraints, and then terms for those in CVXPY."""
    terms = [part for part in parts if isinstance(part, Term)]
    if len(terms) == len(parts):
        return terms
    from structgraph.modeling.cvx_terms import cvx_terms

    expressions = [part for part in parts if is_cvxpy(part, "Expression")]
    constraints = [part for part in parts if is_cvxpy(part, "Constraint")]
    return terms + cvx_terms(
        [variable.identity for variable in variables], expressions, constraints
    )


def _nodes(variable: Variable, terms: Sequence[Term]) -> Nodes:
    """The variable's names, or else the first that a loss has, or else a count."""
    p = variable.n_nodes
    names = variable.names
    for loss, _ in losses_in(terms):
        given = getattr(loss, "nodes", None)
        if given is None:
            continue
        own = tuple(range(given) if isinstance(given, int) else given)
        if p is not None and len(own) != p:
            whose = "The variable" if variable.n_nodes else "The first loss"
            raise InputError(f"{whose} has {p} nodes, but the data has {len(own)}.")
        p = len(own)
        if own == tuple(range(p)):
            continue
        if names not in (None, own) and type(loss).bind is Term.bind:
            raise InputError(
                f"{loss.display_name}.nodes and the problem's must be the same, in one order, "
                "unless it has a bind() that aligns it."
            )
        names = names or own
    if p is None:
        losses = losses_in(terms)
        way = f"Set {losses[0][0].display_name}.nodes" if losses else "Add a loss such as Gaussian"
        raise InputError(f"Nothing says what the nodes are. {way}, or give the variable nodes=.")
    return names or tuple(range(p))


def _holds_data(given: Term) -> bool:
    return bool(losses_in([given]) or unweighted(given)[0].cvx_statements)


def _weight(terms: Sequence[Term]) -> float:
    """The log-det's weight, or else the first loss's. Engines take the objective over it."""
    losses = losses_in(terms)
    return likelihood_weight(terms) or (losses[0][1] if losses else 1.0)


def _objection(term: Term, variable: Variable, terms: Sequence[Term]) -> str:
    """Why a term means nothing beside the others, or an empty string."""
    has_spectral = any(isinstance(other, Spectral) for other in terms)
    if isinstance(term, Coupling):
        return "it ties several graphs together, in a Joint"
    if reason := variable.objection(term):
        return reason
    if isinstance(term, Tree) and (has_spectral or not likelihood_weight(terms)):
        return "only a likelihood keeps a tree's edges alive; without one the optimum is a forest"
    if isinstance(term, Spectral) and sum(isinstance(t, Spectral | Components) for t in terms) > 1:
        return "it declares the zero eigenvalues itself, so no other term may"
    return ""


def _check_meaning(variable: Variable, terms: Sequence[Term]) -> None:
    """Raise `UnsupportedError`, with the reason, for a combination that means nothing."""
    losses = [loss.display_name for loss, _ in losses_in(terms)]
    if not variable.space_type.is_linear and len(losses) != 1:
        raise UnsupportedError(f"{variable!r} needs exactly one loss, Gaussian or StudentT.")
    if sum(getattr(loss, "nu", None) == "auto" for loss, _ in losses_in(terms)) > 1:
        raise UnsupportedError('Only one loss may have nu="auto": give the others a number.')
    for term, _ in map(unweighted, terms):
        if reason := _objection(term, variable, terms):
            others = ", ".join([repr(variable), *losses])
            raise UnsupportedError(
                f"{term.display_name} has no meaning with {others} and these terms: {reason}."
            )


def _bound(term: Term, variable: Variable, nodes: Nodes) -> Term:
    """Check a term, and align it to the nodes."""
    check_protocol(term)
    if isinstance(term, DegreeBounds):
        return as_defined(term.bind(nodes, variable.left_side()))
    bound = term.bind(nodes)
    if not isinstance(bound, Term):
        raise InputError(f"{term.display_name}.bind() must return the aligned term.")
    inner, weight = unweighted(bound)
    if type(inner) is Smoothness and variable.space_type.counts_components:
        return weighted(inner.without_offsets(), weight)
    if isinstance(inner, EdgePenalty) and np.ndim(inner.alpha) and inner.alpha.diagonal().any():
        raise InputError(
            f"{inner.display_name} acts only off the diagonal, but its alpha is not zero there. "
            "Use np.fill_diagonal(alpha, 0). To penalise the diagonal, add "
            "weights @ cp.diag(G.matrix) to the objective."
        )
    return as_defined(bound)


def _may_stay_sparse(term: Term) -> bool:
    """What is stated in CVXPY is refused later, if it cannot be restated on the support."""
    has_prox = hasattr(term, "project") or hasattr(term, "prox")
    is_stated = term.is_convex and hasattr(term, "cvx") and not (term.has_atoms or has_prox)
    return term.is_entrywise or is_stated or bool(term.cvx_statements)


def _check_dense_size(variable: Variable, nodes: Nodes, terms: Sequence[Term]) -> None:
    """Refuse a large problem, unless it has a sparse support and no term needs a dense matrix."""
    dense = [term.display_name for term, _ in map(unweighted, terms) if not _may_stay_sparse(term)]
    if not variable.stays_sparse or variable.constraints():
        dense.append(type(variable).__name__)
    has_support = any(isinstance(term, Support) and sparse.issparse(term.mask) for term in terms)
    if dense:
        advice = f"{dense[0]} needs them." + ("" if has_support else f" {inputs.TRANSPOSE}")
    elif not has_support:
        advice = (
            f"{inputs.TRANSPOSE} Larger problems need a sparse Support "
            "(n_neighbors, in an estimator), a lasso, or Smoothness with terms of the degrees."
        )
    else:
        return
    samples = [loss.X for loss, _ in losses_in(terms) if isinstance(loss, DataLoss)]
    count = next((len(X) for X in samples if X is not None), None)
    left = variable.left_side()
    width = None if left is None else int(min(left.sum(), (~left).sum()))
    inputs.check_size(len(nodes), count, width, advice)


def _check_fill_in(space: Space, terms: Sequence[Term]) -> None:
    """Refuse a large problem whose factor would not fit. A Laplacian has one only for a log-det."""
    if space.counts_components and not likelihood_weight(terms):
        return
    if not (storage.fits_densely(len(space.nodes), space.width) or space.edges.is_sparse):
        raise SizeError(FILLS_IN)


def space_within(variable: Variable, nodes: Nodes, terms: Iterable[Term]) -> Space:
    """The variable's matrices whose edges lie within every `Support` among some bound terms."""
    masks = [term.mask for term in terms if isinstance(term, Support)]
    masks.sort(key=lambda mask: not sparse.issparse(mask))
    return variable.space(nodes, reduce(operator.mul, masks) if masks else None)


def _in_context(given: Term, space: Space, terms: Sequence[Term]) -> Term:
    """Tell a term what it needs to know of the others."""
    term, weight = unweighted(given)
    if isinstance(term, StudentT):
        counts = [other.k for other in terms if isinstance(other, Components | Spectral)]
        return weighted(term.evolve(nullity=max([space.nullity, *counts])), weight)
    if isinstance(term, Spectral):
        return replace(term, has_logs=likelihood_weight(terms) > 0)
    return given


def declared(variable: Variable, objective: object, constraints: object) -> Declaration:
    """Check one graph's problem, and bind its terms to its nodes."""
    if not isinstance(variable, Variable):
        raise InputError(f"The variable must be like sg.Laplacian(), not {variable!r}.")
    check_variable(variable)
    summands = summands_of(objective)
    if not any(not isinstance(part, Term) or _holds_data(part) for part in summands):
        raise InputError(
            "The objective needs a loss (such as Gaussian, StudentT, Nearest or Smoothness) or a "
            "CVXPY expression, beside any penalties."
        )
    given = as_terms([variable], [*summands, *constraints_of(constraints)])
    _check_meaning(variable, given)
    nodes = _nodes(variable, given)
    variable = variable.bind(nodes)
    weight = _weight(given)
    terms = tuple(_over(_bound(term, variable, nodes), weight) for term in given)

    screened = screened_space(variable, nodes, terms)
    if screened is None:
        _check_dense_size(variable, nodes, terms)
    space = (screened or space_within(variable, nodes, terms)).over_weight(weight)
    _check_fill_in(space, terms)
    in_context = [_in_context(term, space, terms) for term in terms]
    model = Model(space, (*in_context, *variable.constraints()), is_screened=screened is not None)
    with threads_for(space.width):
        check_solvable(model)
    pairs = zip(given, terms, strict=True)
    sets = tuple(Given(*pair) for pair in pairs if isinstance(pair[0], Constraint))
    return Declaration((variable,), model, weight, sets)


def _over(given: Term, weight: float) -> Term:
    """A summand over a weight. The quotient is exact where the weight is the summand's own."""
    term, factor = unweighted(given)
    return given if weight == 1 else weighted(term, factor / weight)
