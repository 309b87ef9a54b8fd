"""Newton's subproblem: a quadratic over non-negative weights with bounded degrees.

A projected gradient step in the metric picks which weights are zero and which degrees are at a
bound. Conjugate gradients then minimise on that face, ignoring the bounds. These rounds need not
descend, so the best point on the way to each is kept. If a few of them do not settle, every later
step starts from the best point, and is shortened until it descends.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from structgraph.arrays import Array
from structgraph.fast.metric import Metric, Projected, precondition
from structgraph.operators import Edges

USUAL_FACES = 3
CAUTIOUS_FACES = 5
MAX_FACES = 45
MIN_STRIDE = 1e-6
MAX_CG_STEPS = 100
REPAIR = 1e-6  # a relative change in a degree this small only mends a projection's error
DIVERGED = 1e8  # growth of the squared residual, which an inexact preconditioner can cause
FACE_REDUCTION = 0.15  # a face may be wrong, so it is not worth solving further than this


class Effort(NamedTuple):
    """The factor to cut the residual by, the error allowed in degrees, and the gradient step."""

    reduction: float
    accuracy: float
    stride: float


class Descent(NamedTuple):
    """A feasible point with a lower model value, its degree prices, and d'Hd for the way there."""

    point: Array
    prices: Array
    curvature: float


def _along_face(
    hessian: Callable[[Array], Array], metric: Metric, at: Projected, gradient: Array, goal: float
) -> tuple[Array, Array, float]:
    """Return a step on the face of `at`, the Hessian times it, and the squared residual left.

    The prices of `at` are updated to those at the end of the step.
    """
    face = np.flatnonzero(at.point)
    head, tail, ease = metric.head[face], metric.tail[face], metric.ease[face]
    residual = gradient[face] + at.prices[head] + at.prices[tail]
    step, change, direction = np.zeros((3, len(gradient)))
    search, previous, size = np.zeros(len(face)), np.inf, 0.0
    for iteration in range(MAX_CG_STEPS):
        scaled = precondition(head, tail, ease, at.give, residual, at.prices)
        size = float(scaled @ residual)
        if iteration == 0:
            goal, ceiling = max(goal, FACE_REDUCTION**2 * size), DIVERGED * size
        if not goal < size < ceiling:
            break
        search = size / previous * search - scaled
        direction[face] = search
        product = hessian(direction)
        curvature = float(direction @ product)
        if curvature > 0:
            length = -float(search @ residual) / curvature
        elif curvature < 0 and search.min() < 0:  # a concave penalty: on until a weight vanishes
            length, ceiling = -1 / float((search / at.point[face]).min()), 0.0
        else:
            break
        step += length * direction
        product *= length
        change += product
        residual += product[face]
        previous = size
    return step, change, size


def staying_prices(prices: Array, change: Array, degrees: Array) -> Array:
    """The prices of the degrees that a step only mends, and zero for those that it moves."""
    return np.asarray(prices * (np.abs(change) <= REPAIR * degrees))


def _repair_cost(metric: Metric, x: Array, move: Array, prices: Array) -> float:
    """What it costs to mend the small errors in degrees that stay at one end of their range.

    Near the solution that would swamp the true descent. Fixed degrees are priced in the gradient.
    """
    edges = Edges(len(prices), metric.head.view(np.intp), metric.tail.view(np.intp))
    change = edges.degrees(move)
    return float(staying_prices(prices, change, edges.degrees(x)) @ change)


def _shorter(x: Array, step: Array) -> float:
    """A smaller share of a step, but not less than reaches the first bound, which must descend."""
    crossing = x + step < 0
    return max(float((-x[crossing] / step[crossing]).min(initial=1.0)) * (1 + 1e-9), 0.2)


def minimise_quadratic(
    hessian: Callable[[Array], Array],
    metric: Metric,
    start: Array,
    gradient: Array,
    prices: Array,
    effort: Effort,
) -> Descent:
    """Minimise ``gradient'd + d'Hd/2`` over feasible ``start + d``, inexactly."""
    best, best_slope = probe, slope = start, gradient
    t, goal, left = effort.stride, -1.0, 0.0
    bounded = np.isfinite(metric.low) | np.isfinite(metric.high)
    ranged = bool((bounded & (metric.low < metric.high)).any())
    way: tuple[Array, Array] | None = None  # a step from `best`, and the Hessian times it
    for face in range(MAX_FACES):
        found = metric.project(probe, t * slope, t * prices, effort.accuracy)
        x, cautious = found.point, face >= CAUTIOUS_FACES
        if not found.error <= 1e3 * effort.accuracy:
            if t <= MIN_STRIDE:
                break
            probe, slope, t = best, best_slope, max(t / 10, MIN_STRIDE)
            continue
        # Later projections mostly clip, which says nothing about prices: those come from the face.
        prices = found.prices / t if goal < 0 or t == 1 else prices * (found.give == 0)
        move = x - best
        product = hessian(move)
        probe_slope, slope = slope, best_slope + product
        linear, curvature = float(best_slope @ move), float(move @ product)
        if ranged:
            linear += _repair_cost(metric, x, move, prices)
        improved = linear + curvature / 2 <= 0
        if improved:
            best, best_slope = x, slope
        elif linear < 0 and not cautious:
            share = -linear / curvature
            best, best_slope = best + share * move, best_slope + share * product
        missed = float(((x - probe) ** 2 / metric.ease).sum())
        if goal < 0:
            goal = effort.reduction**2 * max(missed / t**2, -linear / t)
        elif (improved and USUAL_FACES <= face <= CAUTIOUS_FACES) or (
            max(missed, left) <= goal and (improved or curvature <= goal)
        ):
            break
        # The stride follows the largest curvature met, or the faces would flip back and forth.
        if t < 1 and (felt := float((x - probe) @ (slope - probe_slope))) > 0:
            t = min(t, max(missed / felt, MIN_STRIDE))

        if cautious and not improved and way is not None:
            share = _shorter(best, way[0])
            way, left = (share * way[0], share * way[1]), np.inf
            probe, slope = best + way[0], best_slope + way[1]
            way = way if share < 1 else None
            continue
        if cautious and not improved:
            x, slope = best, best_slope
        at = found._replace(point=x, prices=prices)
        step, change, left = _along_face(hessian, metric, at, slope, goal)
        probe, slope, way = x + step, slope + change, (step, change) if cautious else None
    return Descent(best, prices, float((best - start) @ (best_slope - gradient)))
