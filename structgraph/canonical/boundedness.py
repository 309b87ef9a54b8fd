"""Cheap tests that a problem has no minimum. Solvers detect the cases that these miss."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import FALLS, UnboundedError
from structgraph.canonical.atoms import Box, FactorLikelihood, Norm1
from structgraph.canonical.canonicalize import trace_cost
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX
from structgraph.linalg.dense import cholesky

SINGULAR = 1e-14  # times p: an eigenvalue of a correlation matrix that rounding can explain
NO_PRECISION = "The problem has no solution: the covariance is singular or indefinite."


def _refuse_pair(form: Form, edge: int, way_out: str) -> None:
    nodes, edges = form.space.nodes, form.space.edges
    first, second = sorted((edges.head[edge], edges.tail[edge]), key=form.space.positions.item)
    error = UnboundedError(
        f"The problem has no solution: columns {nodes[first]!r} and {nodes[second]!r} are copies "
        f"(or the covariance is indefinite there), so their edge grows without limit. "
        f"Drop one, or {way_out}."
    )
    error.copies = nodes[first], nodes[second]
    raise error


def _check_precision(form: Form, cost: Array) -> None:
    """`cost` is that of ``tr(S A)``."""
    edges, variances = form.space.edges, form.space.diagonal(cost)
    if form.l1.min(initial=np.inf) > 1e-6 * variances.max():
        return  # only an indefinite covariance could outweigh that, which the solver finds
    attractive, scale = np.all(form.edge_bounds.high == 0), np.sqrt(variances)
    entries = form.space.weights(cost) / 2 / (scale[edges.head] * scale[edges.tail])
    strength = entries if attractive else np.abs(entries)
    copies = strength - form.l1 / (scale[edges.head] * scale[edges.tail]) >= 1 - SINGULAR
    if copies.any():
        _refuse_pair(form, int(copies.argmax()), "add an L1 penalty")
    is_free = edges.is_complete and not attractive and not form.l1.any()
    if is_free and cholesky(edges.symmetric(entries, 1 - SINGULAR * len(scale))) is None:
        raise UnboundedError(NO_PRECISION)


def _check_laplacian(form: Form) -> None:
    """An edge gains by growing for ever if it costs nothing, and neither end has a bound."""
    rewarded = form.cost <= 0 if form.log_det or form.log_degree else form.cost < 0
    if rewarded.any():
        edges, free = form.space.edges, np.isinf(form.high)
        if (runaway := rewarded & free[edges.head] & free[edges.tail]).any():
            _refuse_pair(form, int(runaway.argmax()), "bound the weights with Degree or L1")


def precision_advice(form: Form, S: Array) -> str:
    """Say what would keep the precision finite, given the terms that are there already."""
    smallest = float(np.linalg.eigvalsh(S)[0])
    ways = [f"{'raise the' if form.l1.any() else 'add an'} L1 penalty"]
    if form.budget < np.inf:
        ways.append(f"lower the budget from {form.budget:g}")
    else:
        ways.append("add an OffDiagonalBudget")
    advice = f"The smallest eigenvalue of S is {smallest:.3g}. To keep the precision finite, "
    advice += f"{' or '.join(ways)}."
    if smallest < -1e-8 * S.diagonal().max():
        advice += (
            " No samples have such a covariance: if it comes from pairwise-complete rows, use "
            'missing="em", drop the columns with the most gaps, or fit sg.project_psd(S).'
        )
    return advice


def check_bounded(form: Form) -> None:
    """Raise `UnboundedError` if the objective plainly falls without limit."""
    bounded_edges = np.ndim(form.edge_bounds.high) or form.budget < np.inf
    is_curved = not all(isinstance(atom, Box | Norm1) for atom in form.on(EDGES))
    if form.has_user_terms or is_curved or form.curvature(DEGREES) or bounded_edges:
        return
    if form.is_laplacian:
        _check_laplacian(form)
    elif form.log_det is not None and not (form.space.diagonal(form.cost) > 0).all():
        raise UnboundedError(FALLS)
    elif form.log_det is not None:
        _check_precision(form, form.cost)
    elif (likelihood := form.find(FactorLikelihood, MATRIX)) is not None:
        _check_precision(form, trace_cost(form.space, likelihood.S))
