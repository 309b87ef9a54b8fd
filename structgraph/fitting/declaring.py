"""Declare a problem on prepared data, which may lack some of the caller's columns."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

from scipy import sparse

from structgraph._util.arrays import Array, Nodes
from structgraph._util.errors import InputError
from structgraph.api.declaring import as_terms
from structgraph.api.problem import Problem
from structgraph.fitting import core
from structgraph.modeling.constraints import DegreeBounds, Support
from structgraph.modeling.terms import Objective, Term, is_cvxpy
from structgraph.preparing.data import Data
from structgraph.variables.base import Variable

Mask: TypeAlias = Array | sparse.csr_array
Constraints: TypeAlias = (
    Term | Objective | Sequence[Term | Objective] | Callable[[Variable], object] | None
)

FUNCTION_FORM = "constraints=lambda G: [G.weights <= 0.5]"


def has_given_sides(variable: Variable) -> bool:
    """Whether the variable is a bipartite graph whose left nodes are known."""
    return getattr(variable, "left", None) is not None


# From all the caller's columns to the data's nodes


def _bound(term: Term, variable: Variable, nodes: Nodes) -> Term:
    if isinstance(term, DegreeBounds):  # those of a bipartite graph may cover one side only
        return term.bind(nodes, variable.bind(nodes).left_side())
    return term.bind(nodes)


def _term_on(data: Data, variable: Variable, term: Term) -> Term:
    table = data.table
    if table.kept.all():
        return term
    if isinstance(term, DegreeBounds):
        term = _bound(term, variable, table.columns)
    return term.on_subset(table.columns, table.kept)


def _variable_on(data: Data, variable: Variable) -> Variable:
    table = data.table
    if table.kept.all() or variable.names == data.nodes:
        return variable
    return variable.on_subset(table.columns, table.kept)


# An estimator's `constraints`


def _parts(given: object) -> list[Any]:
    """The terms, CVXPY constraints and CVXPY expressions in any nesting of lists and sums."""
    if isinstance(given, Term) or is_cvxpy(given, "Constraint") or is_cvxpy(given, "Expression"):
        return [given]
    if isinstance(given, Objective):
        return list(given.terms)
    if isinstance(given, Iterable) and not isinstance(given, str) and not hasattr(given, "shape"):
        return [part for item in given for part in _parts(item)]
    raise InputError(
        "constraints takes terms such as sg.Attractive() and sg.Support(mask), or one function "
        f"that returns such terms or CVXPY's, as in {FUNCTION_FORM}. It got {given!r}."
    )


def _fixed_terms(constraints: Constraints, variable: Variable, data: Data) -> list[Term]:
    parts = [] if constraints is None else _parts(constraints)
    if not all(isinstance(part, Term) for part in parts):
        raise InputError(
            "An estimator makes a new graph for each fit, so CVXPY constraints and penalties must "
            f"be written as a function of that graph, as in {FUNCTION_FORM}."
        )
    return [_term_on(data, variable, term) for term in parts]


def _is_over_nodes(term: Term, graph: Variable, nodes: Nodes) -> bool:
    try:
        _bound(term, graph, nodes)
    except InputError:
        return False
    return True


def extra_terms(constraints: Constraints, variable: Variable, data: Data) -> list[Term]:
    """An estimator's `constraints`, as terms over the data's own nodes.

    A function is given the variable on those nodes. A mask or a vector that it returns may be over
    them, or over all the caller's columns.
    """
    if not callable(constraints) or isinstance(constraints, type):  # a class lacks its brackets
        return _fixed_terms(constraints, variable, data)
    graph = replace(_variable_on(data, variable), nodes=data.nodes).bind(data.nodes)
    terms = as_terms([graph], _parts(constraints(graph)))
    return [
        term if _is_over_nodes(term, graph, data.nodes) else _term_on(data, variable, term)
        for term in terms
    ]


# The problem


def supports(data: Data, support: Mask | None) -> list[Term]:
    """Keep to any support over the data's nodes, and to the pairs that have a correlation."""
    terms: list[Term] = []
    if support is not None:
        terms.append(Support(support, allow_isolated=True))
    if data.unpaired is not None:
        terms.append(Support(~data.unpaired, allow_isolated=True))
    return terms


def declare_on(
    data: Data,
    variable: Variable,
    terms: Iterable[Term],
    support: Mask | None = None,
    extra: Iterable[Term] = (),
) -> Problem:
    """The Gaussian loss of the data, with terms that are given over all the caller's columns.

    The `support` and the `extra` terms are over the data's own nodes.
    """
    loss = data.loss(keep_samples=has_given_sides(variable))
    terms = [_term_on(data, variable, term) for term in terms]
    terms += extra
    terms += supports(data, support)
    return core.declare(_variable_on(data, variable), loss, terms)
