"""Cheap tests that a step has no minimum. Solvers detect the cases that these miss."""

import numpy as np

from structgraph.arrays import Array, cholesky, correlation
from structgraph.errors import UnboundedError
from structgraph.step import GraphStep, PrecisionStep, Step

SINGULAR = 1e-14  # times p: an eigenvalue of a correlation matrix that rounding can explain
NO_PRECISION = "The problem has no solution: the covariance is singular or indefinite."


def _refuse_pair(step: Step, edge: int, way_out: str) -> None:
    nodes, edges = step.space.nodes, step.space.edges
    first, second = sorted((edges.head[edge], edges.tail[edge]), key=step.space.positions.item)
    error = UnboundedError(
        f"The problem has no solution: columns {nodes[first]!r} and {nodes[second]!r} are copies "
        f"(or the covariance is indefinite there), so their edge grows without limit. "
        f"Drop one, or {way_out}."
    )
    error.copies = nodes[first], nodes[second]
    raise error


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
    if step.l1.min(initial=np.inf) > 1e-6 * step.covariance.diagonal().max():
        return  # only an indefinite covariance could outweigh that, which the solver finds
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


def precision_advice(step: PrecisionStep, S: Array) -> str:
    """Say what would keep the precision finite, given the terms that the step already has."""
    smallest = float(np.linalg.eigvalsh(S)[0])
    ways = [f"{'raise the' if step.l1.any() else 'add an'} L1 penalty"]
    if step.budget < np.inf:
        ways.append(f"lower the budget from {step.budget:g}")
    else:
        ways.append("add an OffDiagonalBudget")
    advice = f"The smallest eigenvalue of S is {smallest:.3g}. To keep the precision finite, "
    advice += f"{' or '.join(ways)}."
    if smallest < -1e-8 * S.diagonal().max():
        advice += (
            " No samples have such a covariance: if it comes from pairwise-complete rows, use "
            'missing="drop", drop the columns with the most gaps, or fit sg.project_psd(S).'
        )
    return advice


def check_bounded(step: Step) -> None:
    """Raise `UnboundedError` if the objective plainly falls without limit."""
    if step.general or step.ridge or step.closeness or step.budget < np.inf:
        return
    if isinstance(step, GraphStep) and (runaway := runaway_edges(step)).any():
        _refuse_pair(step, int(runaway.argmax()), "bound the weights with Degree or L1")
    elif isinstance(step, PrecisionStep) and step.log_det:
        _check_precision(step)
