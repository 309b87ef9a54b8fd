"""A Laplacian's likelihood under users' affine constraints, by the method of multipliers."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph.arrays import Array
from structgraph.fast import newton, splitting
from structgraph.fast.affine import Affine, AffineForms, weight_bounds
from structgraph.fast.walls import Walls
from structgraph.monitor import Monitor
from structgraph.step import GraphStep, Solution, Step

DESCRIPTION = "an augmented Lagrangian around Newton's method, and ADMM if that does not settle"
REASON = (
    "Every constraint that is not built in is affine, and the other terms suit Newton's method."
)
MAX_ROUNDS = 25  # what takes more is usually infeasible or unbounded, which ADMM can tell
NEWTON_STEPS = 40
PRODUCTS_PER_NODE = 15  # many overlapping rows defeat the metric; by then ADMM is the cheaper way
FIRST_STIFFNESS, MAX_STIFFNESS = 20.0, 1e5  # over the log-det's own along a row
PROGRESS, GROWTH = 0.1, 5.0
ROUGHEST, LEAD = 3e-2, 0.01
MARGIN = 0.2


def accepts(step: Step, forms: AffineForms) -> bool:
    """A likelihood whose general terms are all affine constraints."""
    suits = isinstance(step, GraphStep) and step.log_det and bool(step.general)
    return suits and all(forms.of(term, step) for term in step.general)


class _Memory(NamedTuple):
    multipliers: Array
    boost: Array


def _stack(step: GraphStep, forms: AffineForms) -> Affine:
    parts = [forms.on_space(term, step) for term in step.general]
    if step.budget < np.inf:
        total = sparse.csr_array(np.full((1, step.space.size), 2.0))
        parts.append(Affine(total, np.array([-np.inf]), np.array([step.budget])))
    rows, low, high = zip(*parts, strict=True)
    return Affine(sparse.vstack(rows, format="csr"), np.concatenate(low), np.concatenate(high))


def _reach(step: GraphStep, squares: sparse.csr_array, x: Array | None) -> Array:
    """How far each row moves in a step that the log-det feels as 1."""
    edges, lengths = step.space.edges, np.maximum(np.diff(squares.indptr), 1)
    play = step.weight_scale(step.cost)
    if x is not None and x.any():
        degrees = edges.degrees(x)
        degrees[degrees == 0] = degrees.max()
        play = np.minimum(degrees[edges.head], degrees[edges.tail]) / 2
    used = squares @ (play**2 * (1 if x is None else x > 0))
    reach = np.sqrt(np.maximum(used, squares @ play**2 / lengths))
    return np.asarray(np.where(reach > 0, reach, 1.0))


def solve(
    step: GraphStep, start: Solution | None, monitor: Monitor, forms: AffineForms
) -> Solution:
    """Solve to the monitor's tolerance. Bounds on single weights hold exactly."""
    form, free = _stack(step, forms), replace(step, general=(), budget=np.inf, bends=())
    floor, ceiling, _ = weight_bounds(form, step)
    squares, count = form.matrix.power(2), len(form.low)
    multipliers, boost = np.zeros(count), np.full(count, FIRST_STIFFNESS)
    if start and isinstance(start.memory, _Memory) and len(start.memory.boost) == count:
        multipliers, boost = start.memory.multipliers, np.sqrt(boost * start.memory.boost)
    found, tol, last = start, max(ROUGHEST, monitor.tol), np.full(count, np.inf)
    reach = _reach(step, squares, None if start is None else start.x)
    products_left = PRODUCTS_PER_NODE * max(len(step.low), 100)
    for _ in range(MAX_ROUNDS):
        walls = Walls(form, multipliers, boost / reach**2)
        found = newton.iterate(free, found, monitor.inner(tol, NEWTON_STEPS), walls)
        forces, reach = walls.forces(slice(None), found.x), _reach(step, squares, found.x)
        misses = np.abs(forces - multipliers) / walls.stiffness / reach
        miss = float(misses.max(initial=0))
        residual, multipliers = max(found.residual, miss / MARGIN), forces
        monitor.record(np.nan, residual)
        if status := monitor.verdict(residual, MAX_ROUNDS + 1):
            x = np.clip(found.x, floor, ceiling) if status.solved else found.x.copy()
            x *= min(step.budget / (2 * x.sum()), 1.0)
            return Solution(x, status, residual, found.prices, _Memory(multipliers, boost))
        products_left -= walls.products
        if not found.status.solved or products_left < 0:
            break
        slow = (misses > PROGRESS * last) & (misses > max(0.1 * miss, found.residual / 10))
        boost, last = np.minimum(boost * np.where(slow, GROWTH, 1.0), MAX_STIFFNESS), misses
        tol = max(min(LEAD * miss, tol), 0.5 * monitor.tol)
    return splitting.solve(step, start, monitor, forms)
