"""Cheap tests that a problem has no minimum. Solvers detect the cases that these miss."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import FALLS, UnboundedError
from structgraph.canonical.atoms import Box, FactorLikelihood, Norm1
from structgraph.canonical.couplings import Coupled
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, OnMember, named
from structgraph.linalg.dense import cholesky

SINGULAR = 1e-14  # times p: an eigenvalue of a correlation matrix that rounding can explain
WEAK_LASSO = 1e-6  # of the largest variance: a penalty that may not bound a singular covariance
INDEFINITE = 1e-8  # of the largest variance: a negative eigenvalue that rounding cannot explain
NO_PRECISION = "The problem has no solution: the covariance is singular or indefinite."


def _refuse_pair(form: Form, edge: int, way_out: str) -> None:
    space = form.space
    ends = sorted((space.edges.head[edge], space.edges.tail[edge]), key=space.positions.item)
    first, second = (space.nodes[end] for end in ends)
    error = UnboundedError(
        f"The problem has no solution: columns {first!r} and {second!r} are copies "
        f"(or the covariance is indefinite there), so their edge grows without limit. "
        f"Drop one, or {way_out}."
    )
    error.copies = first, second
    raise error


def _check_precision(form: Form, cost: Array) -> None:
    """`cost` is that of ``tr(S A)``."""
    edges = form.space.edges
    variances = form.space.diagonal(cost)
    if form.l1.min(initial=np.inf) > WEAK_LASSO * variances.max():
        return  # only an indefinite covariance could outweigh that, which the solver finds
    is_attractive = np.all(form.edge_bounds.high == 0)
    scale = np.sqrt(variances)
    units = scale[edges.head] * scale[edges.tail]
    correlations = form.space.weights(cost) / 2 / units
    strength = correlations if is_attractive else np.abs(correlations)
    copies = strength - form.l1 / units >= 1 - SINGULAR
    if copies.any():
        _refuse_pair(form, int(copies.argmax()), "add an L1 penalty")
    is_free = edges.is_complete and not is_attractive and not form.l1.any()
    if is_free and cholesky(edges.symmetric(correlations, 1 - SINGULAR * len(scale))) is None:
        raise UnboundedError(NO_PRECISION)


def _check_weights(form: Form) -> None:
    """An edge gains by growing for ever if it costs nothing, and neither end has a bound."""
    cost = form.space.weights(form.cost)
    rewarded = cost <= 0 if form.log_det or form.log_degree else cost < 0
    if rewarded.any():
        edges = form.space.edges
        is_free = np.isinf(form.high)
        runaway = rewarded & is_free[edges.head] & is_free[edges.tail]
        if runaway.any():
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
    if smallest < -INDEFINITE * S.diagonal().max():
        advice += (
            " No samples have such a covariance: if it comes from pairwise-complete rows, use "
            'missing="em", drop the columns with the most gaps, or fit sg.project_psd(S).'
        )
    return advice


def _check_graph(form: Form) -> None:
    is_curved = not all(isinstance(atom, Box | Norm1) for atom in form.on(EDGES))
    is_bounded = np.ndim(form.edge_bounds.high) > 0 or form.budget < np.inf
    on_diagonal = named(form.space.diagonal_map)
    if (
        form.has_rows
        or is_curved
        or is_bounded
        or form.curvature(DEGREES)
        or form.curvature(on_diagonal)
    ):
        return
    space = form.space
    likelihood = form.find(FactorLikelihood, MATRIX)
    if space.has_nonnegative_weights() and space.is_semidefinite and not space.domain.semidefinite:
        _check_weights(form)
    if likelihood is not None:
        _check_precision(
            form, space.trace_cost(likelihood.S.diagonal(), space.edges.entries(likelihood.S))
        )
    elif form.log_det is not None and space.entries_per_node:
        if not (form.cost[space.part("nodes")] > 0).all():
            raise UnboundedError(FALLS)
        if space.diagonal_map == "nodes" and not space.domain.nonnegative:
            _check_precision(form, form.cost)


def _check_joint(form: Form) -> None:
    """One graph may grow alone if nothing ties it, and fused graphs may all grow together."""
    ties = [atom for atom, map_ in form.parts if not isinstance(map_, OnMember)]
    coupled = [atom for atom in ties if isinstance(atom, Coupled)]
    if len(ties) > len(coupled):
        return
    if not coupled or not coupled[0].norm.weights.any():
        for member in form.members:
            _check_graph(member)
        return
    first = form.members[0]
    are_alike = all(
        type(member.space) is type(first.space)
        and member.space.nodes == first.space.nodes
        and member.space.size == first.space.size
        for member in form.members
    )
    if not (coupled[0].fused and are_alike):
        return
    for member in form.members:
        with suppress(UnboundedError):
            _check_graph(member)
            return
    _check_graph(replace(first, cost=np.mean([member.cost for member in form.members], axis=0)))


def check_bounded(form: Form) -> None:
    """Raise `UnboundedError` if the objective plainly falls without limit."""
    if len(form.members) > 1:
        _check_joint(form)
    else:
        _check_graph(form)
