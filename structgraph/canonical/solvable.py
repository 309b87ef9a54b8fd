"""Refuse, when a problem is built, the terms that plainly leave no solution on its nodes."""

from typing import Any

import numpy as np

from structgraph._util.errors import InfeasibleError, UnboundedError, UnsupportedError
from structgraph._util.inputs import flagged
from structgraph.canonical.canonicalize import convex_part
from structgraph.canonical.feasibility import check_degrees
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.modeling.constraints import Support
from structgraph.modeling.discrete import Components, MaxNeighbors, Tree
from structgraph.modeling.losses import Nearest, Smoothness, StudentT
from structgraph.modeling.model import Model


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
    edges, attached = form.space.edges, form.needs_edges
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
    lifted = form.needs_edges.any() or (model.spectral is not None and model.spectral.low > 0)
    built_in = not form.has_user_terms and all(
        type(term).__module__.startswith("structgraph.") for term in model.terms
    )
    if built_in and not lifted:
        raise UnsupportedError(
            "Smoothness has no meaning with these terms alone: the empty graph minimises it. "
            "Add Degree, a DegreeRange with a positive low, or LogDegree."
        )


def _check_tails(model: Model, loss: StudentT, form: Form) -> None:
    """Refuse a Student-t loss that falls without limit as the matrix is scaled up by t.

    It changes by ``((rank + nu)(1 - z) - rank - p alpha) log t``, where z is the share of rows
    that have no energy, and alpha is that of `LogDegree`.
    """
    held: Any = form.has_user_terms or form.curvature(EDGES)
    if form.is_laplacian:
        bounded = np.isfinite(form.high).any() or form.budget < np.inf
        held = held or bounded or form.cost.any() or model.spectral is not None
        zero = (loss.X[:, :1] == loss.X).all(axis=1)
    else:  # nothing else that is built in holds a precision's diagonal
        zero = ~loss.X.any(axis=1)
    most = (loss.nu - form.log_degree * len(loss.nodes)) / (loss.nu + loss.rank)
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
    """Raise `InfeasibleError`, `UnboundedError` or `UnsupportedError`, with the reason."""
    form, loss = convex_part(model), model.loss
    counts = {term.k for term in model.terms if isinstance(term, Components)}
    if len(counts) > 1:
        raise InfeasibleError(f"A graph cannot have {' and '.join(map(str, counts))} components.")
    if isinstance(loss, Nearest):
        loss.check_laplacian(model.space)
    if isinstance(loss, StudentT) and loss.nu != "auto":
        _check_tails(model, loss, form)
    if not form.is_laplacian:
        return
    k = max(counts, default=model.space.nullity)
    _check_isolated_nodes(model)
    if any(isinstance(term, Tree) for term in model.terms):
        _check_tree(form, k)
    check_degrees(form, stays_connected=loss.is_likelihood and not counts)
    if counts:
        _check_components(form, k)
    _check_neighbours(model, k)
    if isinstance(loss, Smoothness):
        _check_smoothness(model, form)
