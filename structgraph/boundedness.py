"""Cheap tests that a step has no minimum. Solvers detect the cases that these miss."""

import numpy as np

from structgraph.arrays import Array, cholesky, correlation
from structgraph.errors import UnboundedError
from structgraph.step import GraphStep, PrecisionStep, Step

SINGULAR = 1e-14  # times p: an eigenvalue of a correlation matrix that rounding can explain
NO_PRECISION = (
    "The problem has no solution: the covariance is singular or indefinite, and nothing keeps the "
    "precision finite. Add or raise an L1 penalty, or add an OffDiagonalBudget."
)


def _refuse_pair(step: Step, edge: int, way_out: str) -> None:
    nodes, edges = step.space.nodes, step.space.edges
    first, second = sorted((edges.head[edge], edges.tail[edge]))
    raise UnboundedError(
        f"The problem has no solution: columns {nodes[first]!r} and {nodes[second]!r} are copies "
        f"(or the covariance is indefinite there), so their edge grows without limit. "
        f"Drop one, or {way_out}."
    )


def runaway_edges(step: GraphStep) -> Array:
    """Flag the edges whose weight gains by growing for ever, if there is no budget."""
    rewarded = step.cost <= 0 if step.log_det or step.log_degree else step.cost < 0
    if step.ridge or step.closeness or not rewarded.any():
        return np.zeros_like(rewarded)
    edges, free = step.space.edges, np.isinf(step.high)
    return np.asarray(rewarded & free[edges.head] & free[edges.tail])


def _check_precision(step: PrecisionStep) -> None:
    assert step.covariance is not None
    edges = step.space.edges
    C, scale = correlation(step.covariance)
    entries = edges.entries(C)
    strength = entries if step.attractive else np.abs(entries)
    if strength.max(initial=0) >= 1 - SINGULAR:
        copies = strength - step.l1 / (scale[edges.head] * scale[edges.tail]) >= 1 - SINGULAR
        if copies.any():
            _refuse_pair(step, int(copies.argmax()), "add an L1 penalty")
    if edges.is_complete and not step.attractive and not step.l1.any():
        np.fill_diagonal(C, 1 - SINGULAR * len(C))
        if cholesky(C) is None:
            raise UnboundedError(NO_PRECISION)


def check_bounded(step: Step) -> None:
    """Raise `UnboundedError` if the objective plainly falls without limit."""
    if step.general or step.ridge or step.closeness or step.budget < np.inf:
        return
    if isinstance(step, GraphStep) and (runaway := runaway_edges(step)).any():
        _refuse_pair(step, int(runaway.argmax()), "bound the weights with Degree or L1")
    elif isinstance(step, PrecisionStep) and step.log_det:
        _check_precision(step)
