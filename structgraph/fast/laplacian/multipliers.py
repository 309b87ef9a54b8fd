"""A Laplacian under linear constraints, by the method of multipliers around Newton's method."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph.canonical.atoms import Box, L1Ball, Quadratic
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import EDGES, Rows
from structgraph.fast.active_rows import onto_rows
from structgraph.fast.engine import Engine
from structgraph.fast.laplacian import newton
from structgraph.fast.laplacian.augmented import Affine, AugmentedTerm
from structgraph.linalg import storage
from structgraph.modeling.solution import Solution
from structgraph.variables.laplacian import LaplacianSpace

MAX_ROUNDS = 25  # what takes more is usually infeasible or unbounded, which ADMM can tell
NEWTON_STEPS = 40
PRODUCTS_PER_NODE = 15  # many overlapping rows defeat the metric; by then ADMM is the cheaper way
FEWEST_PRODUCTS = 1500  # on a small graph, ADMM's overhead is worth this many

# Penalties, over the objective's own curvature along a row
FIRST_PENALTY = 20.0
MAX_PENALTY = 1e5  # more would leave Newton's systems too ill-conditioned
GROWTH = 5.0
# A row's penalty grows unless its violation falls to this share in a round, or is within this share
# of the worst violation or of Newton's own residual.
PROGRESS = 0.1

# Only a log-det makes a loose residual mean a small error, so without one all is solved closer.
ROUGHEST = 3e-2  # the first round's tolerance
CLOSER = 0.1  # times tol: the same without a log-det
LEAD = 0.01  # a later round's tolerance over the last violation
MARGIN = 0.2  # times tol: the violation to end at, and its cube without a log-det

# Rows are taken to conflict if this much of their violation is left by the last of a few rounds.
CONFLICT_ROUNDS = 4
STAGNANT = 0.9


class _Memory(NamedTuple):
    multipliers: Array
    penalties: Array


def _rows(form: Form) -> Affine:
    """Users' rows, then the budget, which is linear on these weights, then the bounds on edges."""
    parts = [
        Affine(map_.matrix, atom.low, atom.high)
        for atom, map_ in form.parts
        if isinstance(map_, Rows) and isinstance(atom, Box)
    ]
    if form.budget < np.inf:
        total = sparse.csr_array(np.ones((1, form.space.size)))
        parts.append(Affine(total, np.array([-np.inf]), np.array([form.budget / 2])))
    bounds = form.edge_bounds
    if np.ndim(bounds.high):
        bounded = (bounds.low > 0) | (bounds.high < np.inf)
        low = np.where(bounds.low > 0, bounds.low, -np.inf)
        parts.append(
            Affine(EDGES.operator(form.space)[bounded], low[bounded], bounds.high[bounded])
        )
    return Affine.stacked(parts)


def _row_scales(form: Form, squares: sparse.csr_array, x: Array | None) -> Array:
    """How far each row moves when its edges change by about their own size."""
    edges = form.space.edges
    lengths = np.maximum(np.diff(squares.indptr), 1)
    scales = form.weight_scale(form.cost)
    if x is not None and x.any():
        degrees = edges.degrees(x)
        degrees[degrees == 0] = degrees.max()
        scales = np.minimum(degrees[edges.head], degrees[edges.tail]) / 2
    used = squares @ (scales**2 if x is None else np.where(x > 0, scales**2, 0.0))
    rows = np.sqrt(np.maximum(used, squares @ scales**2 / lengths))
    return np.asarray(np.where(rows > 0, rows, 1.0))


def _objective_scale(form: Form) -> float:
    """About how much the objective changes when one edge does. For a log-det that is 1."""
    if form.log_det is not None:
        return 1.0
    w = float(np.median(form.weight_scale(form.cost)))
    cost = float(np.median(np.abs(form.cost)))
    return form.curvature(EDGES) * w**2 + cost * w + form.log_degree or 1.0


def _first_memory(start: Solution | None, n_rows: int) -> _Memory:
    """A start's multipliers, with its penalties brought halfway back on a log scale."""
    if start and isinstance(start.memory, _Memory) and len(start.memory.penalties) == n_rows:
        return _Memory(start.memory.multipliers, np.sqrt(FIRST_PENALTY * start.memory.penalties))
    return _Memory(np.zeros(n_rows), np.full(n_rows, FIRST_PENALTY))


def _by_name(form: Form, multipliers: Array) -> dict[str, Array]:
    """The users' terms' own among the multipliers of `_rows`."""
    named = {}
    first = 0
    for _, map_ in form.parts:
        if isinstance(map_, Rows):
            end = first + map_.matrix.shape[0]
            named[map_.name] = multipliers[first:end]
            first = end
    return named


def _on_active_rows(
    form: Form, rows: Affine, multipliers: Array, x: Array, residual: float
) -> Array:
    """The weights on the rows that have a multiplier, which makes the zeros there exact."""
    active = np.flatnonzero(multipliers)
    if not (form.has_user_terms and len(active) and x.any()):
        return x
    unit = float(x.max())
    lengths = np.sqrt(rows.matrix[active].power(2).sum(axis=1))
    A = sparse.csr_array(sparse.diags_array(1 / lengths) @ rows.matrix[active])
    bounds = np.where(multipliers > 0, rows.high, rows.low)[active]
    return unit * onto_rows(x / unit, A, bounds / lengths / unit, x > 0, residual)


def _unmet(form: Form, monitor: Monitor) -> Solution | None:
    """Look for feasible weights near equal ones, and return the attempt if it gets no closer.

    Rows that conflict make a log-det's rounds very slow. This takes no factorisation, and its
    multipliers can prove the conflict where the graph is too large for ADMM.
    """
    w = float(np.median(form.weight_scale(form.cost)))
    sets = [part for part in form.parts if part.atom.is_set]
    parts = (*sets, Part(Quadratic(1 / w**2), EDGES))
    inner = monitor.inner(ROUGHEST, CONFLICT_ROUNDS)
    attempt = solve(replace(form, cost=np.full(len(form.cost), -1 / w), parts=parts), None, inner)
    if attempt.status is not Status.MAX_ITER:
        return None
    if attempt.residual < max(1.0, STAGNANT * inner.history[-2][1]):
        return None
    return Solution(form.space.definite(attempt.x, w), Status.STALLED, np.inf, attempt.duals)


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Bounds on single weights, and the budget, hold exactly."""
    is_large = form.log_det is not None and not storage.fits_densely(form.space.width)
    if is_large and start is None and (unmet := _unmet(form, monitor)) is not None:
        return unmet
    rows = _rows(form)
    squares = rows.matrix.power(2)
    smooth = [part for part in form.parts if (type(part.atom), part.map) in newton.TAKES]
    free = replace(form, parts=tuple(smooth), remainders=())
    multipliers, penalties = _first_memory(start, len(rows.low))
    found = start

    def rounds() -> Iterator[Progress]:
        nonlocal found, multipliers, penalties
        tol = max(ROUGHEST, monitor.tol) if form.log_det else CLOSER * monitor.tol
        margin = MARGIN if form.log_det else MARGIN**3
        steps = NEWTON_STEPS if form.log_det else None
        products_left = max(PRODUCTS_PER_NODE * len(form.low), FEWEST_PRODUCTS)
        size = _objective_scale(form)
        scales = _row_scales(form, squares, None if start is None else start.x)
        previous = np.full(len(multipliers), np.inf)
        for _ in range(MAX_ROUNDS):
            term = AugmentedTerm(rows, multipliers, size * penalties / scales**2)
            found = newton.iterate(free, found, monitor.inner(tol, steps), term)
            scales = _row_scales(form, squares, found.x)
            updated = term.multipliers(slice(None), found.x)
            violations = np.abs(updated - multipliers) / term.penalties / scales
            multipliers = updated
            worst = float(violations.max(initial=0))
            yield Progress(max(found.residual, worst / margin))

            products_left -= term.products
            is_close = found.status.solved or found.residual <= monitor.tol
            if not is_close or (form.log_det and products_left < 0):
                return
            is_slow = violations > PROGRESS * np.maximum(previous, max(worst, found.residual))
            penalties = np.minimum(penalties * np.where(is_slow, GROWTH, 1.0), MAX_PENALTY)
            tol = min(max(LEAD * worst, monitor.tol / 2), tol)
            previous = violations

    # The rounds run out first, which counts as stalling and so hands over to ADMM.
    status, residual = monitor.run(rounds(), MAX_ROUNDS + 1)
    assert found is not None
    x = found.x
    if status.solved:
        x = form.edge_bounds.prox(_on_active_rows(form, rows, multipliers, x, residual), 1.0)
    x = x * min(form.budget / (2 * x.sum() or 1.0), 1.0)
    memory = _Memory(multipliers, penalties)
    return Solution(x, status, residual, {**found.duals, **_by_name(form, multipliers)}, memory)


ENGINE = Engine(
    "an augmented Lagrangian around Newton's method, and ADMM if that does not settle. "
    "The other constraints are linear, and the objective suits Newton's method.",
    solve,
    (LaplacianSpace,),
    newton.TAKES | {(Box, Rows), (L1Ball, EDGES)},
    hands_over=lambda _: True,
)
