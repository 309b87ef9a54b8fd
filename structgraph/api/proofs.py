"""Bound a problem's optimum from below, at a point or at a closer one that a back end finds."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.answers import objective_scale
from structgraph.api.backends import Backend
from structgraph.api.result import Result
from structgraph.canonical.canonicalize import convex_part
from structgraph.certificates.bound import duality_gap
from structgraph.certificates.joint import joint_gap
from structgraph.modeling.joint import JointModel
from structgraph.modeling.majorize import majorize
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace
from structgraph.outer.screening import widened

if TYPE_CHECKING:
    from structgraph.api.problem import Problem

LOOSE = 1e-6  # of the objective's scale: a wider gap may be the bound's fault, not the point's


def _value_and_bound(model: Model, point: Solution) -> tuple[float, float]:
    with threads_for(model.space.edges.width):
        value, gap = model.objective(point.x), duality_gap(convex_part(model), point)
    return value, value - gap if np.isfinite([value, gap]).all() else -np.inf


def lower_bound(model: Model, point: Solution) -> float:
    """Bound a convex model's optimum from any point, and any multipliers that it has."""
    return _value_and_bound(model, point)[1]


def close_solution(
    problem: "Problem", tol: float, time_limit: float | None = None
) -> Result | None:
    """A convex problem's solution, or None if no back end takes it."""
    for name in "fast", "reference":
        backend = Backend(name, "auto")
        try:
            backend.check(problem._model)
        except (InputError, UnsupportedError):
            continue
        return problem._solve(backend, Monitor.checked(tol, None, time_limit), None)
    return None


def bounds_at(
    problem: "Problem", model: Model, point: Solution, refine: bool
) -> tuple[float, float]:
    """The objective and a lower bound, for the convex step at a point that has the widest gap.

    With `refine`, a step is solved afresh if the point's own bound is loose.
    """
    found = []
    for step, x in problem._steps_at(model, point.x):
        own = Solution(x) if isinstance(model.space, FactorSpace) else replace(point, x=x)
        value, bound = _value_and_bound(step._model, own)
        is_close = abs(value - bound) <= LOOSE * objective_scale(step._model, x) < np.inf
        if refine and not is_close and (close := close_solution(step, 0.1 * LOOSE)):
            bound = max(bound, lower_bound(step._model, close._solution))
        found.append((step.objective.weight * value, step.objective.weight * bound))
    return max(found, key=lambda pair: pair[0] - pair[1])


def joint_bounds(model: JointModel, point: Solution) -> tuple[float, float]:
    """A convex joint model's objective at a point, and a lower bound on its optimum."""
    with threads_for(len(model.nodes)):
        value = model.objective(point.x)
        bound = value - joint_gap(model, point)
        scale = sum(map(objective_scale, model.members, model.space.split(point.x)))
        if not abs(value - bound) <= LOOSE * scale and point.residual <= 100 * LOOSE:
            close = Backend("fast", "auto").together(model, point, Monitor(0.01 * LOOSE))
            bound = max(bound, model.objective(close.x) - joint_gap(model, close))
    return value, bound


def result_gap(problem: "Problem", result: Result) -> float:
    """The gap of one of a problem's own results."""
    if problem._is_screened:  # the pairs that are still left out have their optimal slope
        loss = problem.loss if result.nu is None else problem.loss.evolve(nu=result.nu)
        model, point = widened(Model(result._space, loss, problem._working.terms), result._solution)
        value, bound = _value_and_bound(majorize(model, point.x), point)
        return problem.objective.weight * max(value - bound, 0.0)
    model = problem._model_at(result)
    x = model.space.transfer(result._space, result._solution.x)
    # After an early stop, the caller does not expect to wait for a whole solve.
    refine = result.residual <= 100 * LOOSE or isinstance(model.space, FactorSpace)
    value, bound = bounds_at(problem, model, replace(result._solution, x=x), refine)
    return max(value - bound, 0.0)
