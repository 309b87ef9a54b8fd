"""The sources' way to the nearest matrix: Dykstra's algorithm between two sets."""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph.canonical.atoms import Box, L1Ball, Quadratic, SemidefiniteCone
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX, NODES, named
from structgraph.fast.engine import Engine
from structgraph.linalg.projections import (
    Projection,
    dykstra_rounds,
    project_off_diagonal_l1,
    project_psd,
)
from structgraph.modeling.solution import Solution
from structgraph.variables.laplacian import LaplacianSpace
from structgraph.variables.precision import PrecisionSpace

MAX_ITER = 500_000  # a nearly degenerate projection can need over 200,000 rounds at p = 10
MARGIN = 0.005  # the corrections settle slowly, so their change understates the error


def _is_projection(form: Form) -> bool:
    """Whether the quadratics add up to a multiple of the squared Frobenius norm."""
    on_diagonal = form.curvature(named(form.space.diagonal_map))
    spends = form.space.has_nonnegative_weights() and form.budget < np.inf
    if spends or np.ndim(form.edge_bounds.high):
        return False
    return 0 < form.curvature(EDGES) == 2 * on_diagonal


def _laplacian_sets(form: Form) -> list[Projection]:
    """Zero row sums; then the signs, the support and the degrees, which form a box."""
    floor = form.space.edges.symmetric(np.full(form.space.size, -np.inf), form.low)
    ceiling = np.diag(form.high)

    def centre(A: Array) -> Array:
        means = A.mean(axis=1)
        return np.asarray(A - (means[:, None] + means) + means.mean())

    return [centre, lambda A: np.clip(A, floor, ceiling)]


def _precision_sets(form: Form) -> list[Projection]:
    """The cone, then the budget: the GFA paper's Algorithm 1."""
    allowed = form.space.edges.symmetric(np.ones(len(form.space.edges)), 1.0)
    ceiling = np.where(np.eye(len(allowed)), np.inf, form.edge_bounds.high)

    def within_budget(A: Array) -> Array:
        A = np.minimum(A * allowed, ceiling)
        return A if form.budget == np.inf else project_off_diagonal_l1(A, form.budget)

    return [project_psd, within_budget]


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Project the target. An earlier solution's corrections are the warm start."""
    space = form.space
    scaled = form.cost / form.curvature(EDGES)
    is_laplacian = isinstance(space, LaplacianSpace)
    if is_laplacian:  # completing the square gives a target with the same nearest Laplacian
        sets = _laplacian_sets(form)
        A = space.edges.symmetric(scaled)
    else:
        sets = _precision_sets(form)
        A = -space.edges.symmetric(space.weights(scaled), 2 * space.diagonal(scaled))
    if start is not None and isinstance(start.memory, list):
        corrections = list(start.memory)
    else:
        corrections = [np.zeros_like(A) for _ in sets]
    size = float(np.abs(A).max())

    def rounds() -> Iterator[Progress]:
        nonlocal A
        for A, change in dykstra_rounds(A, sets, corrections):  # noqa: B020
            yield Progress(change / (max(size, float(np.abs(A).max())) or 1.0) / MARGIN)

    ending = monitor.run(rounds(), MAX_ITER)
    # A set's correction is its multiplier, for a distance of unit weight.
    duals = {} if is_laplacian else {MATRIX.name: form.curvature(NODES) * corrections[0].ravel()}
    return Solution(space.vector(A), *ending, duals, corrections)


ENGINE = Engine(
    'Dykstra\'s alternating projections. method="bcd" asks for it, and the step is a projection.',
    solve,
    (LaplacianSpace, PrecisionSpace),
    frozenset(
        {(Quadratic, m) for m in (EDGES, DEGREES, NODES)}
        | {(Box, EDGES), (Box, DEGREES), (L1Ball, EDGES), (SemidefiniteCone, MATRIX)}
    ),
    _is_projection,
)
