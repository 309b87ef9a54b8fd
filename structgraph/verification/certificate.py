"""Prove how far any answer is from the optimum."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from structgraph._util.errors import InfeasibleError
from structgraph._util.inputs import check_number
from structgraph.api.answers import Answer, objective_at, read_answer
from structgraph.api.base import BaseProblem
from structgraph.api.bounds import Bounds, global_bound, reconciled, step_bound
from structgraph.canonical.solvable import check_solvable
from structgraph.certificates.bound import Bound
from structgraph.modeling.model import BaseModel
from structgraph.modeling.point import Point
from structgraph.outer.steps import ConvexStep, convex_steps
from structgraph.verification.feasibility import feasibility


@dataclass(frozen=True)
class Certificate:
    """What `certify` proved.

    Attributes
    ----------
    feasible
        Whether the answer has the variable's structure and meets every constraint.
    violations
        How far it is from each of those, in the caller's units.
    objective
        The declared objective at the answer.
    lower_bound
        A number that the declared problem's optimum is not below. It is minus infinity where no
        bound is found, as for most problems that are not convex.
    step_gap
        The gap in ``problem.convex_step(at=answer)``, which is `gap` if the problem is convex.
    upper_bound
        The objective, if the answer is feasible. In a program that maximises, the two bounds
        change roles, and this one is the proof.
    notes
        What `step_gap` speaks of, if the problem is not convex.
    """

    feasible: bool
    violations: Mapping[str, float]
    objective: float
    lower_bound: float
    step_gap: float
    notes: tuple[str, ...] = ()
    upper_bound: float = np.inf

    @property
    def gap(self) -> float:
        """The most that the objective misses the optimum by; infinite unless it is feasible."""
        return Bounds(self.upper_bound, self.lower_bound).gap

    def __str__(self) -> str:
        figures = f"objective {self.objective:.10g}, lower bound {self.lower_bound:.10g}"
        if self.upper_bound not in (self.objective, np.inf):
            figures = f"objective {self.objective:.10g}, upper bound {self.upper_bound:.10g}"
        if not self.feasible:
            verdict = "infeasible"
        elif self.gap < np.inf:
            verdict = f"feasible, with a gap of at most {self.gap:.1e}"
        else:
            verdict = "feasible, with no proven gap"
        step = [f"Its step_gap is {self.step_gap:.1e}."] if self.notes and self.feasible else []
        return " ".join([f"{verdict} ({figures}).", *step, *self.notes])


def steps_at(answer: Answer, point: Point) -> list[ConvexStep]:
    """The convex problems that an answer must solve. `InfeasibleError` if they have no solution."""
    model = point.model
    x = model.space.clipped(point.x)
    auxiliaries = {**answer.solution.auxiliaries, **point.auxiliaries}
    steps = convex_steps(model, replace(answer.solution, x=x, auxiliaries=auxiliaries))
    for declared, graph in zip(model.members, steps[0].model.members, strict=True):
        if declared.discrete:
            check_solvable(graph)
    return steps


def notes_on(model: BaseModel) -> tuple[str, ...]:
    """What a check of a non-convex problem does and does not show."""
    if model.is_convex:
        return ()
    step = "The problem is not convex: this speaks of convex_step(at=answer), so of a fixed point."
    choice = "It does not vouch for a discrete choice, such as the partition or the edges."
    return (step, choice) if model.discrete else (step,)


def certify(
    problem: BaseProblem[Any], answer: Any, *, feasibility_tol: float = 1e-5
) -> Certificate:
    """Check an answer's feasibility, and prove a lower bound on the optimum by weak duality.

    The bound is valid whoever found the point that it is built from. So if the answer's own bound
    is loose, the problem is solved closely and the bound is taken there. A problem that is not
    convex has no such bound, unless it is a `Tree`. Its `step_gap` shows a stationary point.

    Parameters
    ----------
    problem
        A `Problem` or a `Joint` of up to 10,000 nodes.
    answer
        A `Result` or a matrix. For a `FactorPrecision`, a `Result` or the pair ``(M, psi)``; for
        a `LatentPrecision`, the pair ``(A, Z)``; and for a `Joint`, one answer for each problem.
    feasibility_tol
        The relative violation allowed, as in `verify`.

    Examples
    --------
    >>> import numpy as np, structgraph as sg
    >>> problem = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.5], [0.5, 1.0]]))
    >>> round(sg.certify(problem, np.eye(2)).gap, 4)
    0.2877
    """
    check_number(feasibility_tol, "feasibility_tol")
    read = read_answer(problem._in_full(), answer)
    model = read.declared.model
    weight = read.declared.weight
    point = Point(model, read.solution.x, read.solution.auxiliaries)
    violations, broken, violation = feasibility(read, point, feasibility_tol)
    objective = objective_at(read, point.auxiliaries)
    try:
        steps = steps_at(read, point)
    except InfeasibleError:  # no solution has the answer's support
        steps = []
    is_feasible = bool(steps) and not broken

    step_gaps = [0.0 if is_feasible else np.inf]
    bound = Bound() if model.is_convex else global_bound(point)
    for step in steps if is_feasible or model.is_convex else ():
        at = Point(step.model, step.solution.x, step.solution.auxiliaries)
        found = step_bound(step, at, True, violation)
        if model.is_convex:
            bound = found
        elif is_feasible:
            step_gaps.append(
                weight * step.weight * reconciled(at.objective, found, at, violation).gap
            )
    lower = weight * bound.value
    if is_feasible:
        lower = weight * reconciled(objective / weight, bound, point, violation).lower
    if is_feasible and model.is_convex:
        step_gaps.append(Bounds(objective, lower).gap)
    sign = read.declared.sign
    low, high = Bounds(objective if is_feasible else np.inf, lower).interval(sign)
    notes = notes_on(model)
    return Certificate(is_feasible, violations, sign * objective, low, max(step_gaps), notes, high)
