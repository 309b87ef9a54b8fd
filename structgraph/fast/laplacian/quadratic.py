"""Newton's subproblem: minimise a quadratic over non-negative weights with bounded degrees.

This is gradient projection with conjugate gradients (More and Toraldo). In each round,

1. a projected gradient step in the metric picks a face: which weights are zero, and which degrees
   are at a bound;
2. conjugate gradients minimise on that face, ignoring the other bounds.

The next projection starts from that point, which may be infeasible. Such rounds are quick, but
need not descend, so the best feasible point is kept apart. If a few rounds do not settle, the
later ones are monotone: they start from the best point, and shorten their step until it descends.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from structgraph._util.arrays import Array
from structgraph.fast.laplacian.metric import Metric, Projected, precondition
from structgraph.linalg.edges import Edges

USUAL_ROUNDS = 3  # after these, any descent will do
FIRST_MONOTONE_ROUND = 5
MAX_ROUNDS = 45
MIN_STEP = 1e-6
MAX_CG_STEPS = 100
REPAIR = 1e-6  # a relative change in a degree this small only mends a projection's error
DIVERGED = 1e8  # growth of the squared residual, which an inexact preconditioner can cause
FACE_REDUCTION = 0.15  # a face may be wrong, so it is not worth solving further than this

Hessian: TypeAlias = Callable[[Array], Array]


class Effort(NamedTuple):
    """The factor to cut the residual by, the error allowed in degrees, and the gradient step."""

    reduction: float
    accuracy: float
    step: float


class Descent(NamedTuple):
    """A feasible point with a lower model value, its multipliers, and d'Hd for the way there."""

    point: Array
    duals: Array
    curvature: float


class _Point(NamedTuple):
    """Weights and the quadratic's gradient there; or a change in both, which is linear."""

    w: Array
    gradient: Array

    def plus(self, change: "_Point", share: float = 1.0) -> "_Point":
        return _Point(self.w + share * change.w, self.gradient + share * change.gradient)


def staying_duals(duals: Array, change: Array, degrees: Array) -> Array:
    """The multipliers of the degrees that a step only mends, and zero for those that it moves."""
    return np.asarray(duals * (np.abs(change) <= REPAIR * degrees))


def _conjugate_gradients(
    hessian: Hessian, metric: Metric, at: _Point, face: Projected, goal: float
) -> tuple[_Point, float]:
    """Return a change along the face of `at`, and the squared residual that is left.

    The multipliers of `face` are updated, in place, to those at the end of the step.
    """
    free = np.flatnonzero(at.w)
    head, tail, inverse_h = metric.head[free], metric.tail[free], metric.inverse_h[free]
    residual = at.gradient[free] + face.duals[head] + face.duals[tail]
    step, change, direction = np.zeros((3, len(at.w)))
    search, previous, size = np.zeros(len(free)), np.inf, 0.0
    for iteration in range(MAX_CG_STEPS):
        scaled = precondition(head, tail, inverse_h, face.inverse_s, residual, face.duals)
        size = float(scaled @ residual)
        if iteration == 0:
            goal, ceiling = max(goal, FACE_REDUCTION**2 * size), DIVERGED * size
        if not goal < size < ceiling:
            break
        search = size / previous * search - scaled
        direction[free] = search
        product = hessian(direction)
        curvature = float(direction @ product)
        if curvature > 0:
            length = -float(search @ residual) / curvature
        elif curvature < 0 and search.min() < 0:  # a concave penalty: on until a weight vanishes
            length, ceiling = -1 / float((search / at.w[free]).min()), 0.0
        else:
            break
        step += length * direction
        product *= length
        change += product
        residual += product[free]
        previous = size
    return _Point(step, change), size


def _slope(metric: Metric, at: _Point, move: Array, duals: Array) -> float:
    """The derivative along a move, less the cost of mending degrees that stay at a bound.

    Near the solution that cost would swamp the true descent. The multipliers of fixed degrees are
    in the gradient already, so this concerns only ranges.
    """
    slope = float(at.gradient @ move)
    if not metric.has_ranges:
        return slope
    edges = Edges(len(duals), metric.head.view(np.intp), metric.tail.view(np.intp))
    change = edges.degrees(move)
    return slope + float(staying_duals(duals, change, edges.degrees(at.w + move)) @ change)


def _shorter(w: Array, step: Array) -> float:
    """A smaller share of a step, but not less than reaches the first bound, which must descend."""
    crossing = w + step < 0
    return max(float((-w[crossing] / step[crossing]).min(initial=1.0)) * (1 + 1e-9), 0.2)


def minimise_quadratic(
    hessian: Hessian, metric: Metric, start: Array, gradient: Array, duals: Array, effort: Effort
) -> Descent:
    """Minimise ``gradient'd + d'Hd/2`` over feasible ``start + d``, inexactly."""
    best = trial = _Point(start, gradient)
    t, goal, on_face = effort.step, -1.0, 0.0  # the last two are squared residuals
    last_change: _Point | None = None  # of conjugate gradients, in a monotone round
    for round_ in range(MAX_ROUNDS):
        monotone = round_ >= FIRST_MONOTONE_ROUND

        # The projected gradient step
        face = metric.project(trial.w, t * trial.gradient, t * duals, effort.accuracy)
        if not face.error <= 1e3 * effort.accuracy:  # the step was too long to project
            if t <= MIN_STEP:
                break
            trial, t = best, max(t / 10, MIN_STEP)
            continue
        # Later projections mostly clip, which says nothing about the multipliers.
        duals = face.duals / t if goal < 0 or t == 1 else duals * (face.inverse_s == 0)

        # Keep the projected point, or the lowest on the way to it.
        move = _Point(face.point - best.w, hessian(face.point - best.w))
        projected = _Point(face.point, best.gradient + move.gradient)
        slope, curvature = _slope(metric, best, move.w, duals), float(move.w @ move.gradient)
        if descends := slope + curvature / 2 <= 0:
            best = projected
        elif slope < 0 and not monotone:
            best = best.plus(move, -slope / curvature)

        # Stop once neither the projection nor the last face has much left to do.
        off_face = float(((projected.w - trial.w) ** 2 / metric.inverse_h).sum())
        if goal < 0:
            goal = effort.reduction**2 * max(off_face / t**2, -slope / t)
        elif (descends and USUAL_ROUNDS <= round_ <= FIRST_MONOTONE_ROUND) or (
            max(off_face, on_face) <= goal and (descends or curvature <= goal)
        ):
            break

        # The step follows the largest curvature met, or the faces would flip back and forth.
        if (
            t < 1
            and (met := float((projected.w - trial.w) @ (projected.gradient - trial.gradient))) > 0
        ):
            t = min(t, max(off_face / met, MIN_STEP))

        if monotone and not descends and last_change is not None:  # backtrack along it
            share = _shorter(best.w, last_change.w)
            shorter = _Point(share * last_change.w, share * last_change.gradient)
            trial, on_face, last_change = best.plus(shorter), np.inf, shorter if share < 1 else None
            continue
        origin = best if monotone and not descends else projected
        change, on_face = _conjugate_gradients(
            hessian, metric, origin, face._replace(duals=duals), goal
        )
        trial, last_change = origin.plus(change), change if monotone else None
    return Descent(best.w, duals, float((best.w - start) @ (best.gradient - gradient)))
