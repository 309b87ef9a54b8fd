"""Sort what a caller has written into a loss and terms, over one list of nodes."""

import operator
from collections.abc import Iterable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Nodes
from structgraph._util.errors import InputError, UnsupportedError
from structgraph.modeling.constraints import DegreeBounds, Support
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.losses import NoData
from structgraph.modeling.penalties import EdgePenalty
from structgraph.modeling.spaces import Space
from structgraph.modeling.terms import (
    Constraint,
    DataLoss,
    Loss,
    Objective,
    Penalty,
    Scaled,
    Summand,
    Term,
    check_protocol,
    is_cvxpy,
)
from structgraph.modeling.variables import (
    FactorPrecision,
    Laplacian,
    LatentPrecision,
    Precision,
    Variable,
)


def _on_nodes_of(variable: Variable, loss: DataLoss) -> DataLoss:
    """Put the data in the order of the variable's nodes. Data without names takes theirs."""
    names, p = variable.names, len(loss.nodes)
    if (
        variable.nodes is not None
        and (count := variable.nodes if names is None else len(names)) != p
    ):
        raise InputError(f"The variable has {count} nodes, but the data has {p}.")
    if names is None or names == loss.nodes:
        return loss
    if loss.nodes == tuple(range(p)) and set(names) != set(loss.nodes):
        return loss.evolve(nodes=names)  # type: ignore[no-any-return]
    return loss.reordered(inputs.positions(loss.nodes, names, "The data"))


def _without_data(variable: Variable, loss: Any) -> DataLoss:
    name, nodes = type(loss).__name__, getattr(loss, "nodes", None)
    if isinstance(variable, FactorPrecision | LatentPrecision) or hasattr(loss, "surrogate"):
        raise UnsupportedError(
            f"{name}: a loss of your own must be convex, and on a Laplacian or a plain Precision."
        )
    if nodes is None and variable.nodes is None:
        raise InputError(f"Set {name}.nodes, or give the variable nodes=.")
    nodes = (variable.names or range(variable.nodes)) if nodes is None else nodes
    blank = NoData(tuple(range(nodes) if isinstance(nodes, int) else nodes), loss.is_likelihood)
    if variable.names not in (None, blank.nodes) and blank.nodes != tuple(range(len(blank.nodes))):
        raise InputError(f"{name}.nodes and the variable's nodes must be the same, in one order.")
    return blank


def sorted_terms(
    variable: Variable, objective: Any, constraints: Any
) -> tuple[DataLoss, list[Term], float]:
    """The loss, the other terms over the loss's weight, and that weight."""
    whole = objective if isinstance(objective, Objective) else Objective((objective,))
    losses = [term for term in whole.terms if isinstance(term, Loss)]
    if len(losses) != 1:
        raise InputError(
            "The objective needs exactly one loss (Gaussian, StudentT, Nearest or Smoothness), "
            f"plus any penalties, but it has {len(losses)}."
        )
    sets = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    for term in sets:
        if not (isinstance(term, Constraint) or is_cvxpy(term, "Constraint")):
            is_summand = isinstance(term, Summand | Objective) or is_cvxpy(term, "Expression")
            hint = " Add it to the objective with +." if is_summand else ""
            raise InputError(f"{term!r} is not an instance of a Constraint.{hint}")
    every = [term for term in whole.terms if term is not losses[0]] + sets
    terms = [term for term in every if isinstance(term, Term)]
    if len(terms) < len(every):
        from structgraph.modeling.cvx_terms import cvx_terms

        written = ([t for t in every if is_cvxpy(t, kind)] for kind in ("Expression", "Constraint"))
        terms += cvx_terms([variable], variable.symbol == "L", *written)
    if whole.weight != 1:
        terms = [t.scaled(1 / whole.weight) if isinstance(t, Penalty) else t for t in terms]
    if isinstance(loss := losses[0], DataLoss):
        return _on_nodes_of(variable, loss), terms, whole.weight
    blank = _on_nodes_of(variable, _without_data(variable, loss))
    return blank, [Scaled(loss, 1.0), *terms], whole.weight


def space_of(variable: Variable, nodes: Nodes, terms: Iterable[Term], weight: float) -> Space:
    """The variable's matrices whose edges lie within every `Support` among bound terms."""
    masks = [term.mask for term in terms if isinstance(term, Support)]
    masks.sort(key=lambda mask: not sparse.issparse(mask))
    space = variable.space(nodes, reduce(operator.mul, masks) if masks else None)
    return replace(space, beta=space.beta / weight) if isinstance(space, LatentSpace) else space


def check_dense_size(variable: Variable, loss: DataLoss, terms: Iterable[Term]) -> None:
    """Refuse a large problem, unless it has a sparse support and no term needs a dense matrix."""
    left, p = getattr(variable, "left", None), len(loss.nodes)
    terms, count = [loss, *terms], None if loss.X is None else len(loss.X)
    dense = [type(term).__name__ for term in terms if not term.is_entrywise]
    dense += [type(variable).__name__] * (
        left is None and type(variable) not in (Laplacian, Precision)
    )
    if dense:
        advice = f"{dense[0]} needs them. {inputs.TRANSPOSE}"
    elif not any(isinstance(term, Support) and sparse.issparse(term.mask) for term in terms):
        advice = (
            f"{inputs.TRANSPOSE} Larger problems need a sparse Support "
            "(n_neighbors, in an estimator), or a lasso."
        )
    else:
        return
    inputs.check_size(
        p, count, None if left is None else int(min(left.sum(), (~left).sum())), advice
    )


def bound_term(term: Term, variable: Variable, nodes: Nodes) -> Term:
    """Check a term, and align it to the nodes."""
    check_protocol(term)
    if isinstance(term, DegreeBounds):
        return term.bind(nodes, getattr(variable, "left", None))
    if not isinstance(bound := term.bind(nodes), Term):
        raise InputError(f"{type(term).__name__}.bind() must return the aligned term.")
    inner = bound.term if isinstance(bound, Scaled) else bound
    if isinstance(inner, EdgePenalty) and np.ndim(inner.alpha) and inner.alpha.diagonal().any():
        raise InputError(
            f"{type(inner).__name__} acts only off the diagonal, but its alpha is not zero there. "
            "Use np.fill_diagonal(alpha, 0). To penalise the diagonal, add "
            "weights @ cp.diag(G.matrix) to the objective."
        )
    return bound
