"""Which terms have a meaning together. Every refusal gives its mathematical reason."""

from dataclasses import replace

import numpy as np

from structgraph.errors import InfeasibleError, UnboundedError, UnsupportedError
from structgraph.feasibility import check_degrees
from structgraph.inputs import flagged
from structgraph.model import Model
from structgraph.step import GraphStep
from structgraph.terms.base import Loss, Term
from structgraph.terms.constraints import DegreeBounds, Support
from structgraph.terms.discrete import Components, MaxNeighbors, Tree
from structgraph.terms.losses import Nearest, Smoothness, StudentT
from structgraph.terms.penalties import LogDegree
from structgraph.terms.spectral import KyFan, Spectral
from structgraph.variables import Bipartite, FactorPrecision, Laplacian, Variable


def _refusal(variable: Variable, loss: Loss, term: Term, terms: tuple[Term, ...]) -> str | None:
    if not isinstance(variable, Laplacian | Bipartite):
        if isinstance(term, DegreeBounds | LogDegree):
            return "a precision's entries have both signs, so their sum at a node is no degree"
        if isinstance(term, Components | KyFan | Spectral):
            return "only a Laplacian's zero eigenvalues count components, and a precision has none"
        if isinstance(term, Smoothness):
            return "without a log-det, the zero matrix minimises it"
    if isinstance(variable, FactorPrecision):
        if isinstance(term, Nearest):
            return (
                "the factor model is a form of the likelihood, whose log-det sets its eigenvalues"
            )
        if isinstance(term, Tree | MaxNeighbors):
            return "a factor joins all of its nodes to each other, so it cannot limit neighbours"
    if isinstance(variable, Bipartite) and variable.left is None and isinstance(term, DegreeBounds):
        return "degrees apply to the left side, which is not known while the sides are learned"
    replaced = any(isinstance(other, Spectral) for other in terms)
    if isinstance(term, Tree) and (replaced or not loss.is_likelihood):
        return "only a log-det keeps a tree's edges alive; without one the optimum is a forest"
    if isinstance(term, Spectral) and sum(isinstance(t, Spectral | Components) for t in terms) > 1:
        return "it declares the zero eigenvalues itself, so no other term may"
    return None


def check_meaning(variable: Variable, loss: Loss, terms: tuple[Term, ...]) -> None:
    """Raise `UnsupportedError` for a combination that means nothing, whatever the data."""
    for term in (loss, *terms):
        if reason := _refusal(variable, loss, term, terms):
            raise UnsupportedError(
                f"{type(term).__name__} has no meaning with {variable!r}, "
                f"{type(loss).__name__} and these terms: {reason}."
            )


def _check_components(model: Model, step: GraphStep, k: int) -> None:
    edges, needy = model.space.edges, step.needs_edges
    most = int((~needy).sum() + needy.sum() // 2)
    if edges.heads is not None and needy.all():
        most = edges.width
    if k > most:
        raise InfeasibleError(
            f"k = {k} is too many components: positive degrees leave no node isolated, "
            f"so these {edges.n_nodes} nodes form at most {most}."
        )
    if k < edges.n_pieces:
        raise InfeasibleError(
            f"The Support already splits the graph into {edges.n_pieces} pieces, more than k = {k}."
        )


def _check_tree(model: Model, step: GraphStep, k: int) -> None:
    edges = model.space.edges
    if k > 1 or edges.n_pieces > 1:
        raise InfeasibleError(
            f"A Tree is connected, so it cannot have {max(k, edges.n_pieces)} components."
        )
    if step.low.min() == step.high.max() and edges.n_nodes > 2:
        raise InfeasibleError(
            "A Tree cannot have equal degrees: a leaf's neighbour always has the higher degree."
        )


def _check_tails(model: Model) -> None:
    """Zero rows and LogDegree reward an ever larger matrix, unless something holds its scale."""
    loss, step = model.loss, model.fixed_step
    if not isinstance(loss, StudentT) or loss.nu == "auto":
        return
    if step.general or step.ridge or (step.budget < np.inf and isinstance(step, GraphStep)):
        return
    if isinstance(step, GraphStep):
        held = np.isfinite(step.high).any() or step.cost.any() or model.spectral is not None
        zero = (loss.X[:, :1] == loss.X).all(axis=1)
    else:  # nothing built in holds a precision's diagonal
        held, zero = False, ~loss.X.any(axis=1)
    reward = getattr(step, "log_degree", 0.0) * len(loss.nodes)
    most = (loss.nu - reward) / (loss.nu + loss.rank)
    if held or zero.mean() < most:
        return
    if most <= 0:
        raise UnboundedError(
            "The problem has no solution: LogDegree gains more from a larger scale than StudentT "
            f"loses, unless alpha is below nu / p = {loss.nu / len(loss.nodes):.3g}."
        )
    raise UnboundedError(
        f"The problem has no solution: {zero.sum()} of the {len(zero)} rows are zero (or, for a "
        f"Laplacian, equal in every column), and StudentT bears less than {most:.1%} when the "
        "scale is free. Drop those rows, or fix the degrees."
    )


def check_solvable(model: Model) -> None:
    """Raise if the terms plainly leave no solution on these nodes."""
    step, edges = model.fixed_step, model.space.edges
    counts = {term.k for term in model.terms if isinstance(term, Components)}
    if len(counts) > 1:
        raise InfeasibleError(f"A graph cannot have {' and '.join(map(str, counts))} components.")
    k = max(counts, default=model.space.nullity)
    cap = min((term.m for term in model.terms if isinstance(term, MaxNeighbors)), default=np.inf)
    is_tree = any(isinstance(term, Tree) for term in model.terms)
    if isinstance(model.loss, Nearest):
        model.loss.check_laplacian(model.space)
    _check_tails(model)
    if not isinstance(step, GraphStep):
        return
    masks = [term for term in model.terms if isinstance(term, Support)]
    if masks and not any(term.allow_isolated for term in masks):
        alone = np.bincount(edges.pieces)[edges.pieces] == 1
        if alone.any():
            raise InfeasibleError(
                f"The Support leaves nodes {flagged(model.space.nodes, alone)} with no edge. "
                "Allow them one, drop them, or pass allow_isolated=True."
            )
    if is_tree:
        _check_tree(model, step, max(counts, default=1))
    check_degrees(replace(step, log_det=model.loss.is_likelihood and not counts))
    if counts:
        _check_components(model, step, k)
    ends = edges.n_nodes / 2 if edges.heads is None else edges.width
    if model.has_log_det and cap * ends < edges.n_nodes - k:
        raise InfeasibleError(
            f"With at most {cap} neighbour(s) each, there are too few edges to join "
            f"{edges.n_nodes} nodes into {k} component(s)."
        )
    lifted = step.needs_edges.any() or (model.spectral is not None and model.spectral.low > 0)
    built_in = all(type(term).__module__.startswith("structgraph.") for term in model.terms)
    if isinstance(model.loss, Smoothness) and built_in and not lifted:
        raise UnsupportedError(
            "Smoothness has no meaning with these terms alone: the empty graph minimises it. "
            "Add Degree, a DegreeRange with a positive low, or LogDegree."
        )
