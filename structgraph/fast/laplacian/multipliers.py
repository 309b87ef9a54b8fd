"""A Laplacian under linear constraints, by the method of multipliers around Newton's method."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph.canonical.affine import Affine
from structgraph.canonical.atoms import Box, L1Ball
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, Rows
from structgraph.fast.engine import Engine
from structgraph.fast.laplacian import newton
from structgraph.fast.laplacian.augmented import AugmentedTerm
from structgraph.modeling.solution import Solution

MAX_ROUNDS = 25  # what takes more is usually infeasible or unbounded, which ADMM can tell
NEWTON_STEPS = 40
PRODUCTS_PER_NODE = 15  # many overlapping rows defeat the metric; by then ADMM is the cheaper way
FIRST_PENALTY, MAX_PENALTY = 20.0, 1e5  # over the objective's own curvature along a row
PROGRESS, GROWTH = 0.1, 5.0  # a row's penalty grows unless its violation falls this far in a round
ROUGHEST, LEAD = 3e-2, 0.01
MARGIN = 0.2


class _Memory(NamedTuple):
    multipliers: Array
    penalties: Array


def _rows(form: Form) -> Affine:
    """Users' rows, then the budget, which is linear on these weights, then the bounds on edges."""
    m, bounds = form.space.size, form.edge_bounds
    parts = [
        Affine(map_.matrix, atom.low, atom.high)
        for atom, map_ in form.parts
        if isinstance(map_, Rows) and isinstance(atom, Box)
    ]
    if form.budget < np.inf:
        parts.append(
            Affine(
                sparse.csr_array(np.ones((1, m))), np.array([-np.inf]), np.array([form.budget / 2])
            )
        )
    if np.ndim(bounds.high):
        bounded = (bounds.low > 0) | (bounds.high < np.inf)
        low = np.where(bounds.low > 0, bounds.low, -np.inf)
        parts.append(
            Affine(EDGES.operator(form.space)[bounded], low[bounded], bounds.high[bounded])
        )
    return Affine.stacked(parts)


def _row_scales(form: Form, squares: sparse.csr_array, x: Array | None) -> Array:
    """How far each row moves when its edges change by about their own size."""
    edges, lengths = form.space.edges, np.maximum(np.diff(squares.indptr), 1)
    scales = form.weight_scale(form.cost)
    if x is not None and x.any():
        degrees = edges.degrees(x)
        degrees[degrees == 0] = degrees.max()
        scales = np.minimum(degrees[edges.head], degrees[edges.tail]) / 2
    used = squares @ (scales**2 * (1 if x is None else x > 0))
    rows = np.sqrt(np.maximum(used, squares @ scales**2 / lengths))
    return np.asarray(np.where(rows > 0, rows, 1.0))


def _objective_scale(form: Form) -> float:
    """About how much the objective changes when one edge does. For a log-det that is 1."""
    if form.log_det is not None:
        return 1.0
    w = float(np.median(form.weight_scale(form.cost)))
    return (
        form.curvature(EDGES) * w**2 + float(np.median(np.abs(form.cost))) * w + form.log_degree
        or 1.0
    )


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Bounds on single weights, and the budget, hold exactly."""
    rows = _rows(form)
    smooth = [part for part in form.parts if (type(part.atom), part.map) in newton.TAKES]
    free = replace(form, parts=tuple(smooth), remainders=())
    squares, count = rows.matrix.power(2), len(rows.low)
    multipliers, penalties = np.zeros(count), np.full(count, FIRST_PENALTY)
    if start and isinstance(start.memory, _Memory) and len(start.memory.penalties) == count:
        multipliers, penalties = (
            start.memory.multipliers,
            np.sqrt(penalties * start.memory.penalties),
        )
    found = start

    def rounds() -> Iterator[Progress]:
        nonlocal found, multipliers, penalties
        # Only a log-det makes a loose residual mean a small error.
        tol = max(ROUGHEST, monitor.tol) if form.log_det else 0.1 * monitor.tol
        previous, size = np.full(count, np.inf), _objective_scale(form)
        scales = _row_scales(form, squares, None if start is None else start.x)
        products_left = PRODUCTS_PER_NODE * max(len(form.low), 100)
        for _ in range(MAX_ROUNDS):
            term = AugmentedTerm(rows, multipliers, size * penalties / scales**2)
            steps = NEWTON_STEPS if form.log_det else None
            found = newton.iterate(free, found, monitor.inner(tol, steps), term)
            updated, scales = (
                term.multipliers(slice(None), found.x),
                _row_scales(form, squares, found.x),
            )
            violations, multipliers = (
                np.abs(updated - multipliers) / term.penalties / scales,
                updated,
            )
            worst = float(violations.max(initial=0))
            yield Progress(max(found.residual, worst / (MARGIN if form.log_det else MARGIN**3)))
            products_left -= term.products
            if not found.status.solved or (form.log_det and products_left < 0):
                return
            slow = violations > np.maximum(
                PROGRESS * previous, max(0.1 * worst, found.residual / 10)
            )
            penalties = np.minimum(penalties * np.where(slow, GROWTH, 1.0), MAX_PENALTY)
            tol, previous = min(max(LEAD * worst, 0.5 * monitor.tol), tol), violations

    status, residual = monitor.run(rounds(), MAX_ROUNDS + 1)
    assert found is not None
    x = form.edge_bounds.prox(found.x, 1.0) if status.solved else found.x
    x = x * min(form.budget / (2 * x.sum() or 1.0), 1.0)
    named, end = {}, 0
    for _, map_ in form.parts:
        if isinstance(map_, Rows):
            named[map_.name], end = (
                multipliers[end : end + map_.matrix.shape[0]],
                end + map_.matrix.shape[0],
            )
    named["budget"] = multipliers[end : end + 1]
    return Solution(
        x, status, residual, found.duals, _Memory(multipliers, penalties), other_duals=named
    )


ENGINE = Engine(
    "an augmented Lagrangian around Newton's method, and ADMM if that does not settle. "
    "The other constraints are linear, and the objective suits Newton's method.",
    solve,
    newton.TAKES | {(Box, Rows), (L1Ball, EDGES)},
    lambda form: form.is_laplacian,
    hands_over=lambda _: True,
)
