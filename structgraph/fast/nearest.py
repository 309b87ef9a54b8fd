"""The sources' way to the nearest matrix: Dykstra's algorithm between two sets."""

import numpy as np

from structgraph.arrays import Array
from structgraph.monitor import Monitor
from structgraph.projections import Projection, dykstra_rounds, project_off_diagonal_l1, project_psd
from structgraph.step import GraphStep, PrecisionStep, Solution, Step

DESCRIPTION = "Dykstra's alternating projections"
REASON = 'method="bcd" asks for it, and the step is a projection.'
MAX_ITER = 500_000  # a nearly degenerate projection can need over 200,000 rounds at p = 10
MARGIN = 0.005  # the corrections settle slowly, so their change understates the error


def accepts(step: Step) -> bool:
    """A distance to a target, over sets only."""
    if not step.closeness or step.log_det or step.ridge or step.general:
        return False
    if isinstance(step, GraphStep):
        return not step.log_degree and step.budget == np.inf
    return isinstance(step, PrecisionStep) and not step.l1.any()


def _laplacian_sets(step: GraphStep) -> list[Projection]:
    """Zero row sums; then the signs, the support and the degrees, which form a box."""
    floor = step.space.edges.symmetric(np.full(step.space.size, -np.inf), step.low)
    ceiling = np.diag(step.high)

    def centre(A: Array) -> Array:
        means = A.mean(axis=1)
        return np.asarray(A - (means[:, None] + means) + means.mean())

    return [centre, lambda A: np.clip(A, floor, ceiling)]


def _precision_sets(step: PrecisionStep) -> list[Projection]:
    """The cone, then the budget: the GFA paper's Algorithm 1."""
    allowed = step.space.edges.symmetric(np.ones(len(step.l1)), 1.0)
    ceiling = np.where(np.eye(len(allowed)) + (not step.attractive), np.inf, 0.0)

    def within_budget(A: Array) -> Array:
        A = np.minimum(A * allowed, ceiling)
        return A if step.budget == np.inf else project_off_diagonal_l1(A, step.budget)

    return [project_psd, within_budget]


def solve(step: GraphStep | PrecisionStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Project the target. An earlier solution's corrections are the warm start."""
    assert step.target is not None
    if isinstance(step, GraphStep):  # completing the square takes in the linear cost
        sets = _laplacian_sets(step)
        point = step.target + step.space.edges.symmetric(step.cost / (4 * step.closeness))
    else:
        sets, point = _precision_sets(step), step.target
    warm = start is not None and isinstance(start.memory, list)
    corrections = list(start.memory) if start and warm else [np.zeros_like(point) for _ in sets]
    size = float(np.abs(step.target).max())
    for A, change in dykstra_rounds(point, sets, corrections):
        residual = change / (max(size, float(np.abs(A).max())) or 1.0) / MARGIN
        monitor.record(np.nan, residual)
        if status := monitor.verdict(residual, MAX_ITER):
            break
    assert status is not None
    return Solution(step.space.vector(A), status, residual, memory=corrections)
