"""Newton's method for a Laplacian's step, on a working set of edges."""

from dataclasses import replace

import numpy as np

from structgraph.arrays import Array
from structgraph.fast import hubs, interior
from structgraph.fast.barrier import unsigned
from structgraph.fast.bending import bulk_residual
from structgraph.fast.graph_objective import Derivatives, Objective, Point, bound_residual
from structgraph.fast.quadratic import Effort, minimise_quadratic, staying_prices
from structgraph.fast.start import best_per_node, starts
from structgraph.fast.walls import Walls
from structgraph.feasibility import is_feasible
from structgraph.monitor import Monitor, Status
from structgraph.step import GraphStep, Solution, Step

DESCRIPTION = "Newton's method on a working set of edges"
REASON = "Every term is smooth in the weights, or bounds a degree."
MAX_ITER = 500
WARM_STEPS = 8
LOOSEST = 0.2  # reduction asked of Newton's subproblem, far from the solution
BARRIER_STRIDE = 0.1  # the metric can underrate the log-det's curvature tenfold
PATIENCE = 8  # steps without progress before giving up
DUST = 30.0  # times tol: a relative weight that the tolerance cannot tell from zero
DUSTY_SHARE = 0.01  # more such weights than chance explains
MIN_ADMITTED = 3  # new edges per node and step


def accepts(step: Step) -> bool:
    """Every term is smooth in the weights, or a bound on degrees."""
    return isinstance(step, GraphStep) and not step.general and step.budget == np.inf


def _first_point(objective: Objective, given: Array | None) -> tuple[Array, Point]:
    for x in starts(objective.step, objective.cost, given):
        used = np.flatnonzero(x)
        point = objective.at(used, objective.edges.select(used), x[used])
        if np.isfinite(point.value):
            break
    return x.copy(), point


def solve(step: GraphStep, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance. Every iterate is feasible."""
    if not (step.log_det or step.needs_edges.any()) and step.linear_cost().min() >= 0:
        return Solution(np.zeros(step.space.size), Status.OPTIMAL, 0.0)  # no edge gains anything
    if start is None and hubs.accepts(step):
        start = Solution(hubs.head_start(step, monitor))
    if interior.accepts(step):
        # Newton's method still finishes quickly from a good start.
        if start is not None:
            found = iterate(step, start, monitor.inner(monitor.tol, WARM_STEPS))
            if found.status.solved:
                return found
        found = interior.solve(replace(step, bends=()), monitor)
        return found if found.status.solved else iterate(step, found, monitor)
    found = iterate(step, start, monitor)
    if found.status is Status.STALLED and start is not None and not found.bent:
        # A start of the wrong magnitude can stall it.
        found = min(found, iterate(step, None, monitor), key=lambda solution: solution.residual)
    if not (found.status.solved and monitor.tol <= 1e-4):
        return found
    # If the data fits a sparser graph exactly, nothing pushes the other weights all the way to 0.
    used = np.flatnonzero(found.x)
    edges, w = step.space.edges.select(used), found.x[used]
    degrees = edges.degrees(w)
    size = np.minimum(degrees[edges.head], degrees[edges.tail]) if step.log_det else degrees.mean()
    dust = w < DUST * monitor.tol * size
    if not dust.sum() > DUSTY_SHARE * len(w):
        return found
    part, index = step.restrict(step.space.embed(used, ~dust) > 0)
    if (step.log_det and part.space.nullity > step.space.nullity) or not is_feasible(part):
        return found
    swept = iterate(part, replace(found, x=found.x[index]), monitor.inner(0.01 * monitor.tol, 5))
    whole = replace(swept, x=step.space.embed(index, swept.x))
    checked = iterate(step, whole, monitor.inner(monitor.tol, 1))
    return checked if checked.status.solved else found


def iterate(
    step: GraphStep, start: Solution | None, monitor: Monitor, walls: Walls | None = None
) -> Solution:
    """Take Newton's steps on the step's objective, with any walls added."""
    objective, edges, p = Objective(step, walls), step.space.edges, len(step.low)
    x, point = _first_point(objective, None if start is None else start.x)
    if not np.isfinite(point.value):
        return Solution(x, Status.STALLED)
    bending = objective.bending
    objective.follow(slice(None), x)
    fixed, bounded = step.low == step.high, step.bounds_degrees
    prices = np.zeros(p) if start is None or start.prices is None else start.prices * fixed
    # With no curvature on the edges, a shrinking proximal term stands in for it.
    flat = not (step.log_det or objective.stiffness)
    damping = flat * float(np.abs(objective.cost).mean() or 1.0) / (point.degrees.mean() or 1.0)
    best, idle, gain = np.inf, 0, np.inf
    while True:
        model = Derivatives(objective, point, damping * max(0.3 ** len(monitor.history), 1e-5))
        if bounded and best == np.inf:
            used = np.flatnonzero(x)
            inner, w = edges.select(used), x[used]
            gradient = model.gradient(used, inner, w, prices)
            prices = (
                prices + model.metric(used, inner).project(w, gradient, 0 * prices, 1e-9).prices
            )
        pull, residual = model.scan(x, prices)
        if bounded:
            residual = max(residual, bound_residual(step, point.degrees, prices))
        if best < np.inf:
            monitor.record(point.value, residual)
        idle = 0 if residual < 0.9 * best or gain > 1e-11 * point.size else idle + 1
        best = min(best, residual)
        status = monitor.verdict(residual, MAX_ITER) or (
            Status.STALLED if idle > PATIENCE else None
        )
        if status:
            return Solution(x, status, residual, prices, bent=bool(bending.bends))

        working = x > 0
        count = max(MIN_ADMITTED, int(np.count_nonzero(working)) // (2 * p))
        best_per_node(*unsigned(edges), pull, count, p, working)
        index = np.flatnonzero(working)
        inner, w, held = edges.select(index), x[index], prices * fixed
        gradient = model.gradient(index, inner, w, held)
        effort = Effort(
            reduction=min(LOOSEST, max(residual, 0.2 * monitor.tol / residual)),
            accuracy=min(max(1e-5 * residual, 1e-13), 1e-6),
            stride=BARRIER_STRIDE if step.log_det else 1.0,
        )
        hessian, metric = model.hessian(index, inner), model.metric(index, inner)
        softening = np.zeros(len(w))
        if bending.bends:
            bulk = min(residual, bulk_residual(w, gradient, model.resistances[index]))
            hessian, metric, softening = bending.soften(hessian, metric, index, w, bulk)
        if walls is not None:
            hessian, metric = walls.stiffen(hessian, metric, index, w)
        descent = minimise_quadratic(hessian, metric, w, gradient, prices - held, effort)
        del model, hessian  # frees the inverse before the next factorisation
        prices = held + descent.prices

        # Search on the Lagrangian, so that the small errors left in the degrees cost nothing.
        direction = descent.point - w
        slope = float(gradient @ direction)
        if (prices != held).any():
            change = inner.degrees(direction)
            stays = staying_prices((prices - held) * ~fixed, change, point.degrees)
            held, slope = held + stays, slope + float(stays @ change)
        # A short step on a self-concordant function descends, whatever rounding says.
        curvature = descent.curvature + direction @ (softening * direction)
        safe = step.log_det and walls is None and curvature < 1e-3
        for t in (*0.5 ** np.arange(30), 0.0):
            x[index] = descent.point if t == 1 else w + t * direction
            trial = objective.at(index, inner, x[index])
            gain = point.value - trial.value - float(held @ (trial.degrees - point.degrees))
            if np.isfinite(gain) and (safe or gain >= -0.1 * t * slope - 1e-14 * point.size):
                break
        point = trial
        objective.follow(index, x[index])
        bending.learn(t == 1 and slope < 0 and gain >= -1e-14 * point.size)
