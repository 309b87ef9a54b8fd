"""Newton's subproblem: minimise a quadratic over non-negative weights with bounded degrees.

This is gradient projection with conjugate gradients (More and Toraldo). In each round,

1. a projected gradient step in the metric P picks a face: which weights are zero, and which degrees
   are at a bound;
2. conjugate gradients minimise on that face, ignoring the other bounds.

The next projection starts from that *trial* point, which may be infeasible. Such rounds are quick,
but need not descend, so the *best* feasible point is kept too. If a few rounds do not settle, the
later ones are monotone: they start from the best point, and shorten their step until it descends.
See "The quadratic model" in docs/maths/laplacian.md.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.fast.laplacian.metric import NODE_TOLERANCE, Metric, Projected, precondition
from structgraph.linalg.conjugate_gradients import Face, Goal, Product, conjugate_gradients
from structgraph.linalg.edges import Edges

USUAL_ROUNDS = 3  # after these, any descent will do, since Newton's next model will be a better one
FIRST_MONOTONE_ROUND = 5
MAX_ROUNDS = 45

# The gradient step is cut if its projection misses the accuracy asked by a wide factor.
FAILED_PROJECTION = 1e3
STEP_CUT = 10
MIN_STEP = 1e-6

MAX_CG_STEPS = 100
FACE_REDUCTION = 0.15  # a face may be wrong, so it is not worth solving further than this
BACKTRACK = 0.2  # the share of a step on a face to keep, if its projection does not descend
JUST_PAST = 1 + 1e-9  # times the way to a bound, so that the projection makes that weight zero
REPAIR = 1e-6  # a relative change in a degree this small only mends a projection's error


class Effort(NamedTuple):
    """The factor to cut the residual by, the error allowed in degrees, and the gradient step.

    That error is relative to each degree, unless degrees `may_vanish`.
    """

    reduction: float
    accuracy: float
    step: float
    may_vanish: bool = True


class Descent(NamedTuple):
    """A feasible point with a lower model value, its multipliers, and d'Hd for the way there."""

    point: Array
    duals: Array
    curvature: float


class _Point(NamedTuple):
    """Weights and the quadratic's gradient there; or a change in both, which is linear."""

    w: Array
    gradient: Array

    def plus(self, change: "_Point") -> "_Point":
        return _Point(self.w + change.w, self.gradient + change.gradient)

    def times(self, share: float) -> "_Point":
        return _Point(share * self.w, share * self.gradient)


class _Projection(NamedTuple):
    """Where a projected gradient step ends.

    With d the way there from the best point, the quadratic changes by ``slope + curvature / 2``.
    """

    point: _Point
    slope: float  # g'd
    curvature: float  # d'Hd
    descends: bool
    squared_length: float  # of the step from the trial point, in the metric


def staying_duals(duals: Array, change: Array, degrees: Array) -> Array:
    """The multipliers of the degrees that a step only mends, and zero for those that it moves."""
    return np.asarray(duals * (np.abs(change) <= REPAIR * degrees))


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


def _shorter_share(w: Array, step: Array) -> float:
    """A smaller share of a step, but not less than reaches the first bound, which must descend."""
    crossing = w + step < 0
    to_bound = float((-w[crossing] / step[crossing]).min(initial=1.0))
    return max(JUST_PAST * to_bound, BACKTRACK)


class _Rounds:
    """What one round passes to the next.

    Attributes
    ----------
    best, trial
        The lowest feasible point yet, and the point to take the next gradient step from.
    duals
        The multipliers y of the degree bounds.
    t
        The length of the gradient step.
    goal
        The squared residual to reach, which the first projection sets.
    on_face
        The squared residual that conjugate gradients last left.
    last_change
        Their last step, if it may be shortened.
    """

    def __init__(
        self, hessian: Product, metric: Metric, start: _Point, duals: Array, effort: Effort
    ) -> None:
        self.hessian = hessian
        self.metric = metric
        self.effort = effort
        self.best = self.trial = start
        self.duals = duals
        self.t = effort.step
        self.goal: float | None = None
        self.on_face = 0.0
        self.last_change: _Point | None = None

    def project(self) -> Projected | None:
        """Project ``w - t P^-1 g`` from the trial point. None if the step is too long for that."""
        t = self.t
        accuracy = self.effort.accuracy
        face = self.metric.project(
            self.trial.w, t * self.trial.gradient, t * self.duals, accuracy, self.effort.may_vanish
        )
        if not face.error <= FAILED_PROJECTION * accuracy:
            return None
        if self.goal is None or t == 1:
            self.duals = face.duals / t
        else:  # later short steps mostly clip, which says only which bounds are left
            self.duals = self.duals * (face.inverse_s == 0)
        return face

    def retreat(self) -> bool:
        """Go back to the best point with a shorter gradient step, if there is one."""
        if self.t <= MIN_STEP:
            return False
        self.trial = self.best
        self.t = max(self.t / STEP_CUT, MIN_STEP)
        return True

    def visit(self, w: Array, is_monotone: bool) -> _Projection:
        """Make a projected point the best if it is lower; or else the lowest on the way to it."""
        d = w - self.best.w
        Hd = self.hessian(d)
        point = _Point(w, self.best.gradient + Hd)
        slope = _slope(self.metric, self.best, d, self.duals)
        curvature = float(d @ Hd)
        descends = slope + curvature / 2 <= 0
        if descends:
            self.best = point
        elif slope < 0 and not is_monotone:
            self.best = self.best.plus(_Point(d, Hd).times(-slope / curvature))
        squared_length = float(((w - self.trial.w) ** 2 / self.metric.inverse_h).sum())
        return _Projection(point, slope, curvature, descends, squared_length)

    def set_goal(self, first: _Projection) -> None:
        """The first squared residual is about the larger of ``|d|_P^2 / t^2`` and ``-g'd / t``."""
        squared_residual = max(first.squared_length / self.t**2, -first.slope / self.t)
        self.goal = self.effort.reduction**2 * squared_residual

    def is_done(self, projection: _Projection, goal: float, round_: int) -> bool:
        """Whether neither the projection nor the last face has much left to do."""
        if projection.descends and USUAL_ROUNDS <= round_ <= FIRST_MONOTONE_ROUND:
            return True
        is_stationary = max(projection.squared_length, self.on_face) <= goal
        is_at_best = projection.descends or projection.curvature <= goal
        return is_stationary and is_at_best

    def follow_curvature(self, projection: _Projection) -> None:
        """Shorten the gradient step to suit the curvature that it has met.

        Among dense clusters a longer one overshoots, and the faces then flip back and forth.
        """
        point = projection.point
        curvature = float((point.w - self.trial.w) @ (point.gradient - self.trial.gradient))
        if self.t < 1 and curvature > 0:
            self.t = min(self.t, max(projection.squared_length / curvature, MIN_STEP))

    def backtrack(self, change: _Point) -> None:
        """Try a part of the last step on a face."""
        share = _shorter_share(self.best.w, change.w)
        shorter = change.times(share)
        self.trial = self.best.plus(shorter)
        self.on_face = np.inf
        self.last_change = shorter if share < 1 else None

    def minimise_on_face(self, origin: _Point, inverse_s: Array, is_monotone: bool) -> None:
        """Move the positive weights of `origin`, holding the degrees whose `inverse_s` is zero.

        The residual is ``g + D'y``, and the preconditioner keeps the multipliers y up to date.
        """
        assert self.goal is not None
        (free,) = origin.w.nonzero()
        head = self.metric.head[free]
        tail = self.metric.tail[free]
        inverse_h = self.metric.inverse_h[free]
        inverse = partial(
            precondition, head, tail, inverse_h, inverse_s, self.duals, NODE_TOLERANCE
        )
        face = Face(len(origin.w), free, inverse, room=origin.w)
        residual = origin.gradient[free] + self.duals[head] + self.duals[tail]
        goal = Goal(MAX_CG_STEPS, energy=self.goal, reduction=FACE_REDUCTION)
        step = conjugate_gradients(self.hessian, face, residual, goal)
        change = _Point(step.move, step.change)
        self.trial = origin.plus(change)
        self.on_face = step.energy
        self.last_change = change if is_monotone else None


def minimise_in_metric(
    metric: Metric, start: Array, gradient: Array, duals: Array, effort: Effort
) -> Descent | None:
    """Where H is the metric, one projection is the minimum. None if that misses its accuracy."""
    found = metric.project(start, gradient, duals, effort.accuracy, effort.may_vanish)
    return Descent(found.point, found.duals, np.inf) if found.error <= effort.accuracy else None


def minimise_quadratic(
    hessian: Product, metric: Metric, start: Array, gradient: Array, duals: Array, effort: Effort
) -> Descent:
    """Minimise ``gradient'd + d'Hd/2`` over feasible ``start + d``, inexactly."""
    rounds = _Rounds(hessian, metric, _Point(start, gradient), duals, effort)
    for round_ in range(MAX_ROUNDS):
        is_monotone = round_ >= FIRST_MONOTONE_ROUND
        face = rounds.project()
        if face is None:
            if rounds.retreat():
                continue
            break

        projection = rounds.visit(face.point, is_monotone)
        if rounds.goal is None:
            rounds.set_goal(projection)
        elif rounds.is_done(projection, rounds.goal, round_):
            break

        rounds.follow_curvature(projection)
        if projection.descends or not is_monotone:
            rounds.minimise_on_face(projection.point, face.inverse_s, is_monotone)
        elif rounds.last_change is not None:
            rounds.backtrack(rounds.last_change)
        else:
            rounds.minimise_on_face(rounds.best, face.inverse_s, is_monotone)

    best = rounds.best
    return Descent(best.w, rounds.duals, float((best.w - start) @ (best.gradient - gradient)))
