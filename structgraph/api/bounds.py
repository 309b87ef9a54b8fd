"""Bound a problem's optimum from below, at a point or at a closer one that a back end finds."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError, InternalError, SizeError, UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.backends import Backend
from structgraph.canonical.canonicalize import expand
from structgraph.canonical.prices import node_prices
from structgraph.canonical.prox_checks import TOL as PROX_ERROR
from structgraph.certificates.bound import Bound, bound_with_slopes, lower_bound
from structgraph.certificates.tree import tree_bound
from structgraph.linalg import storage
from structgraph.modeling.model import BaseModel
from structgraph.modeling.point import Point
from structgraph.modeling.solution import Solution
from structgraph.outer.screening.smooth import widening_at
from structgraph.outer.screening.widening import is_screened_by_prices, moved
from structgraph.outer.steps import ConvexStep
from structgraph.outer.subproblem import Subproblem

# A gap above this share of the objective's scale may be the bound's fault, and not the point's.
LOOSE = 3e-7
CLOSER = (1e-8, 1e-10)  # the tolerances of the solves that are then made
CONDITIONING = 10.0  # how much more than its pressure a broken constraint may gain
MOST_WIDENING = 4  # times the edges: a point that lacks more is too poor for a bound to be of use
BOUNDARY = 1e-7  # a violation that CVXPY's evaluation does not show, at a function's boundary


class Bounds(NamedTuple):
    """An objective, and a number that the optimum is not below."""

    objective: float
    lower: float

    @property
    def gap(self) -> float:
        """Their difference."""
        return self.objective - self.lower if np.isfinite(self).all() else np.inf

    def times(self, weight: float) -> "Bounds":
        """Both, for the objective times a weight."""
        return Bounds(weight * self.objective, weight * self.lower)

    def interval(self, sign: float) -> tuple[float, float]:
        """The two ends between which the optimum lies, for the objective times a sign."""
        return (self.lower, self.objective) if sign > 0 else (-self.objective, -self.lower)


def close_solution(
    model: BaseModel, start: Solution | None, tol: float, time_limit: float | None = None
) -> Solution | None:
    """A convex model's solution, or None if no back end takes it."""
    for name in "fast", "reference":
        backend = Backend(name, "auto")
        try:
            backend.check(model)
        except (InputError, UnsupportedError):
            continue
        return backend(Subproblem.of(model), start, Monitor.checked(tol, None, time_limit))
    return None


def _bound_on_every_pair(model: BaseModel, solution: Solution) -> Bound:
    """A screened smooth graph's bound holds only if its own slopes clear every absent edge."""
    most = MOST_WIDENING * model.space.size
    while is_screened_by_prices(model):
        if model.space.size > most and not storage.fits_densely(len(model.space.nodes)):
            return Bound()
        point = Point(model, solution.x, solution.auxiliaries)
        bound, slopes = bound_with_slopes(point, solution.duals)
        prices = None if slopes is None else node_prices(expand(model), slopes)
        if prices is None:
            return Bound()
        widening = widening_at(model, prices, solution.cleared)
        if widening.edges is model.space.edges:
            return bound
        model, solution = moved(model, solution, widening)
    return lower_bound(Point(model, solution.x, solution.auxiliaries), solution.duals)


def bound_at(model: BaseModel, solution: Solution) -> Bound:
    """The bound that a point and its duals prove. None is known for a term without a method."""
    with threads_for(model.space.width):
        try:
            return _bound_on_every_pair(model, solution)
        except (SizeError, UnsupportedError):
            return Bound()


def closer_solutions(model: BaseModel, start: Solution) -> Iterator[Solution]:
    """Ever closer solutions of a convex model, for as long as a back end reaches them."""
    has_value = np.isfinite(model.objective(start.x, start.auxiliaries))
    found: Solution | None = start if has_value else None
    for tol in CLOSER:
        found = close_solution(model, found, tol)
        if found is None:
            return
        yield found
        if not found.status.solved or found.residual <= CLOSER[-1]:
            return


def _tolerated(model: BaseModel, violation: float) -> float:
    """How far a point may be outside the sets that a bound is for, and be taken as inside."""
    if any(
        not (p.term.has_atoms or p.term.cvx_statements) and p.term.is_convex for p in model.placed
    ):
        return max(violation, PROX_ERROR**2)
    return max(violation, BOUNDARY) if model.has_user_terms else violation


def reconciled(objective: float, bound: Bound, point: Point, violation: float) -> Bounds:
    """A feasible answer's objective with a bound that is not above it.

    An answer that meets its constraints only to a tolerance can lie below the optimum. The bound
    is then lowered until the gap shows by how much. Any more than its violation can gain is a
    fault, since no true bound is above a feasible point.
    """
    excess = bound.value - objective
    if not excess > 0:
        return Bounds(objective, bound.value)
    sensitivity = (bound.pressure + point.scale) * len(point.model.space.nodes)
    if excess > CONDITIONING * sensitivity * _tolerated(point.model, violation):
        raise InternalError(
            f"A lower bound of {bound.value:.12g} lies above a feasible point's objective of "
            f"{objective:.12g}. This is a fault in structgraph, so please report it."
        )
    return Bounds(objective, objective - excess)


def step_bound(step: ConvexStep, point: Point, refine: bool, violation: float = 0.0) -> Bound:
    """The best bound on a convex step. With `refine`, it is solved closely if its own is loose.

    So it is if the point's `violation` could have taken it below the optimum unnoticed.
    """
    best = bound_at(step.model, step.solution)

    def is_tight(objective: float) -> bool:
        return bool(objective - best.value <= LOOSE * point.scale < np.inf)

    if not refine or (is_tight(point.objective) and violation <= LOOSE):
        return best
    for closer in closer_solutions(step.model, step.solution):
        best = max(best, bound_at(step.model, closer))
        if is_tight(step.model.objective(closer.x, closer.auxiliaries)):
            break
    return best


def global_bound(point: Point) -> Bound:
    """A bound on a problem that is not convex. Only a tree has one."""
    with threads_for(point.model.space.width):
        return Bound(tree_bound(point))
