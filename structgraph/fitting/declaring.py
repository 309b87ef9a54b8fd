"""Declare a problem on prepared data, which may lack some of the caller's columns."""

from collections.abc import Iterable
from typing import TypeAlias

from scipy import sparse

from structgraph._util.arrays import Array, Nodes
from structgraph.api.problem import Problem
from structgraph.fitting import core
from structgraph.modeling.constraints import DegreeBounds, Support
from structgraph.modeling.terms import Term
from structgraph.preparing.data import Data
from structgraph.variables.base import Variable

Mask: TypeAlias = Array | sparse.csr_array


def has_given_sides(variable: Variable) -> bool:
    """Whether the variable is a bipartite graph whose left nodes are known."""
    return getattr(variable, "left", None) is not None


def _on_subset(term: Term, variable: Variable, columns: Nodes, kept: Array) -> Term:
    if isinstance(term, DegreeBounds):  # those of a bipartite graph may cover one side only
        term = term.bind(columns, getattr(variable.bind(columns), "left", None))
    return term.on_subset(columns, kept)


def declare_on(
    data: Data, variable: Variable, terms: Iterable[Term], support: Mask | None = None
) -> Problem:
    """The Gaussian loss of the data, with terms that are given over all the caller's columns.

    The `support` is over the data's own nodes.
    """
    loss = data.loss(keep_samples=has_given_sides(variable))
    terms = list(terms)
    columns = data.table.columns
    kept = data.table.kept
    if not kept.all():
        terms = [_on_subset(term, variable, columns, kept) for term in terms]
        variable = variable.on_subset(columns, kept)
    if support is not None:
        terms.append(Support(support, allow_isolated=True))
    if data.unpaired is not None:
        terms.append(Support(~data.unpaired, allow_isolated=True))
    return core.declare(variable, loss, terms)
