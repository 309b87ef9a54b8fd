"""Refuse, when a problem is built, the terms that plainly leave no solution on its nodes."""

import numpy as np

from structgraph._util.errors import InfeasibleError, UnboundedError, UnsupportedError
from structgraph._util.inputs import flagged
from structgraph.canonical.canonicalize import built_in_form
from structgraph.canonical.feasibility import check_degrees
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.modeling.concave import Concave
from structgraph.modeling.constraints import Support
from structgraph.modeling.discrete import Components, Discrete, MaxNeighbors, Tree
from structgraph.modeling.losses import Nearest, Smoothness, StudentT
from structgraph.modeling.model import Model
from structgraph.modeling.spectral import KyFan, Spectral
from structgraph.modeling.terms import Term


def _check_isolated_nodes(model: Model) -> None:
    """A mask that cuts a node off is more often a mistake than a wish."""
    masks = [term for term in model.terms if isinstance(term, Support)]
    alone = model.space.edges.isolated
    if masks and not any(term.allow_isolated for term in masks) and alone.any():
        raise InfeasibleError(
            f"The Support leaves nodes {flagged(model.space.nodes, alone)} with no edge. "
            "Allow them one, drop them, or pass allow_isolated=True."
        )


def _check_components(form: Form, k: int) -> None:
    """A node that needs a positive degree shares its component with at least one other."""
    edges = form.space.edges
    attached = form.needs_edges
    most = int((~attached).sum() + attached.sum() // 2)
    if edges.heads is not None and attached.all():
        most = edges.width  # each component has a node of the smaller side
    if k > most:
        raise InfeasibleError(
            f"k = {k} is too many components: positive degrees leave no node isolated, "
            f"so these {edges.n_nodes} nodes form at most {most}."
        )
    if k < edges.n_components:
        raise InfeasibleError(
            f"The Support already splits the graph into {edges.n_components} components, "
            f"more than k = {k}."
        )


def _check_tree(form: Form, k: int) -> None:
    edges = form.space.edges
    if (count := max(k, edges.n_components)) > 1:
        raise InfeasibleError(f"A Tree is connected, so it cannot have {count} components.")
    if form.low.min() == form.high.max() and edges.n_nodes > 2:
        raise InfeasibleError(
            "A Tree cannot have equal degrees: a leaf's neighbour always has the higher degree."
        )


def _check_neighbours(model: Model, k: int) -> None:
    """Joining p nodes into k components takes p - k edges."""
    edges = model.space.edges
    cap = min((term.m for term in model.terms if isinstance(term, MaxNeighbors)), default=np.inf)
    most_edges = cap * (edges.n_nodes / 2 if edges.heads is None else edges.width)
    if model.has_log_det and most_edges < edges.n_nodes - k:
        raise InfeasibleError(
            f"With at most {cap} neighbour(s) each, there are too few edges to join "
            f"{edges.n_nodes} nodes into {k} component(s)."
        )


def _check_smoothness(model: Model, form: Form) -> None:
    """Smoothness only ever asks for less weight, so something else must ask for more."""
    if not (model.losses and all(isinstance(loss, Smoothness) for loss in model.losses)):
        return
    if not (form.space.is_semidefinite and all(_is_known(placed.term) for placed in model.placed)):
        return
    if not form.space.has_nonnegative_weights():
        raise UnsupportedError(
            "Smoothness has no meaning with these terms alone: without a log-det, the zero matrix "
            "minimises it."
        )
    if not (form.needs_edges.any() or (model.spectral is not None and model.spectral.low > 0)):
        raise UnsupportedError(
            "Smoothness has no meaning with these terms alone: the empty graph minimises it. "
            "Add Degree, a DegreeRange with a positive low, or LogDegree."
        )


def _is_known(term: Term) -> bool:
    """Whether a term's effect is known here: it has atoms, or it only ever takes edges away."""
    return term.has_atoms or isinstance(term, Concave | Discrete | KyFan | Spectral)


def _check_tails(model: Model, loss: StudentT, form: Form) -> None:
    """Refuse a Student-t loss that falls without limit as the matrix is scaled up by t.

    It changes by ``((rank + nu)(1 - z) - rank - p alpha) log t``, where z is the share of rows
    that have no energy, and alpha is that of `LogDegree`.
    """
    if model.has_user_terms or form.curvature(EDGES):
        return
    if form.space.counts_components:
        is_bounded = np.isfinite(form.high).any() or form.budget < np.inf
        if is_bounded or form.cost.any() or model.spectral is not None:
            return
        zero = (loss.X[:, :1] == loss.X).all(axis=1)
    else:  # nothing else that is built in holds the diagonal
        zero = ~loss.X.any(axis=1)
    most = (loss.nu - form.log_degree * len(loss.nodes)) / (loss.nu + loss.rank)
    if zero.mean() < most:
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


def _check_connection(model: Model, form: Form, counts: set[int]) -> None:
    """What a graph needs if its components are declared."""
    k = max(counts, default=model.space.nullity)
    _check_isolated_nodes(model)
    if any(isinstance(term, Tree) for term in model.terms):
        _check_tree(form, k)
    check_degrees(form, stays_connected=model.is_likelihood and not counts)
    if counts:
        _check_components(form, k)
    _check_neighbours(model, k)


def _check_log_det(model: Model) -> None:
    space = model.space
    may_be_definite = space.is_semidefinite or space.entries_per_node
    if model.has_log_det and not may_be_definite and space.log_gdet(space.inward()) == -np.inf:
        raise UnsupportedError(
            f"A likelihood needs a definite matrix, but {type(space).__name__} has none with equal "
            "weights on its edges. If other weights give one, have its inward() return them."
        )


def check_solvable(model: Model) -> None:
    """Raise `InfeasibleError`, `UnboundedError` or `UnsupportedError`, with the reason."""
    _check_log_det(model)
    form = built_in_form(model)
    counts = {term.k for term in model.terms if isinstance(term, Components)}
    if len(counts) > 1:
        raise InfeasibleError(f"A graph cannot have {' and '.join(map(str, counts))} components.")
    for loss in model.losses:
        if isinstance(loss, Nearest):
            loss.check_laplacian(model.space)
    if isinstance(model.loss, StudentT) and not model.estimates_nu:
        _check_tails(model, model.loss, form)
    if form.space.counts_components:
        _check_connection(model, form, counts)
    elif form.space.has_nonnegative_weights():
        check_degrees(form, stays_connected=False)
    _check_smoothness(model, form)
