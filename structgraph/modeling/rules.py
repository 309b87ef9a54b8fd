"""Which terms have a meaning together, whatever the data is."""

from typing import NamedTuple

from structgraph._util.errors import UnsupportedError
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.discrete import Components, MaxNeighbors, Tree
from structgraph.modeling.losses import Nearest, Smoothness
from structgraph.modeling.penalties import LogDegree
from structgraph.modeling.spectral import KyFan, Spectral
from structgraph.modeling.terms import DataLoss, Term
from structgraph.modeling.variables import (
    Bipartite,
    FactorPrecision,
    LatentPrecision,
    Precision,
    Variable,
)


class _Rule(NamedTuple):
    """Terms of these `kinds` mean nothing on these `variables`, for a mathematical `reason`."""

    variables: tuple[type, ...]
    kinds: tuple[type, ...]
    reason: str


_PRECISIONS = (Precision, FactorPrecision, LatentPrecision)
_RULES = (
    _Rule(
        _PRECISIONS,
        (DegreeBounds, LogDegree),
        "a precision's entries have both signs, so their sum at a node is no degree",
    ),
    _Rule(
        _PRECISIONS,
        (Components, KyFan, Spectral),
        "only a Laplacian's zero eigenvalues count components, and a precision has none",
    ),
    _Rule(_PRECISIONS, (Smoothness,), "without a log-det, the zero matrix minimises it"),
    _Rule(
        (FactorPrecision,),
        (Nearest,),
        "the factor model is a form of the likelihood, whose log-det sets its eigenvalues",
    ),
    _Rule((LatentPrecision,), (Nearest,), "hidden nodes are integrated out of a likelihood"),
    _Rule(
        (FactorPrecision,),
        (Tree, MaxNeighbors),
        "a factor joins all of its nodes to each other, so it cannot limit neighbours",
    ),
)


def _reason_against(term: Term, variable: Variable, loss: DataLoss, terms: tuple[Term, ...]) -> str:
    """Why a term means nothing beside the others, or an empty string."""
    for rule in _RULES:
        if isinstance(variable, rule.variables) and isinstance(term, rule.kinds):
            return rule.reason
    learns_sides = isinstance(variable, Bipartite) and variable.left is None
    if isinstance(term, DegreeBounds) and learns_sides:
        return "degrees apply to the left side, which is not known while the sides are learned"
    has_log_det = loss.is_likelihood and not any(isinstance(other, Spectral) for other in terms)
    if isinstance(term, Tree) and not has_log_det:
        return "only a log-det keeps a tree's edges alive; without one the optimum is a forest"
    if isinstance(term, Spectral) and sum(isinstance(t, Spectral | Components) for t in terms) > 1:
        return "it declares the zero eigenvalues itself, so no other term may"
    return ""


def check_meaning(variable: Variable, loss: DataLoss, terms: tuple[Term, ...]) -> None:
    """Raise `UnsupportedError`, with the reason, for a combination that means nothing."""
    for term in (loss, *terms):
        if reason := _reason_against(term, variable, loss, terms):
            raise UnsupportedError(
                f"{type(term).__name__} has no meaning with {variable!r}, "
                f"{type(loss).__name__} and these terms: {reason}."
            )
