"""Prove how far any answer is from the optimum."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError
from structgraph._util.inputs import check_number
from structgraph.api.answers import objective_at, read_answer
from structgraph.api.joint import Joint
from structgraph.api.problem import Problem
from structgraph.api.proofs import bounds_at
from structgraph.api.result import Result
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import LaplacianSpace
from structgraph.verification.feasibility import feasibility
from structgraph.verification.joint import JointAnswer, close_solution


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
        The objective at the answer.
    lower_bound
        A number that the optimum is not below. It is minus infinity where no bound is found.
    notes
        What the figures speak of, if the problem is not convex.
    """

    feasible: bool
    violations: Mapping[str, float]
    objective: float
    lower_bound: float
    notes: tuple[str, ...] = ()

    @property
    def gap(self) -> float:
        """The most that the objective exceeds the optimum by; infinite unless it is feasible."""
        return max(self.objective - self.lower_bound, 0.0) if self.feasible else np.inf

    def __str__(self) -> str:
        figures = f"objective {self.objective:.10g}, lower bound {self.lower_bound:.10g}"
        verdict = (
            f"feasible, with a gap of at most {self.gap:.1e}" if self.feasible else "infeasible"
        )
        return " ".join([f"{verdict} ({figures}).", *self.notes])


def as_solution(answer: Any, model: Model, x: Array) -> Solution:
    """The answer's point in the space, with the multipliers of a result, which may be of use."""
    x = np.maximum(x, 0.0) if isinstance(model.space, LaplacianSpace) else x
    return replace(answer._solution, x=x) if isinstance(answer, Result) else Solution(x)


def notes_on(problem: Problem) -> tuple[str, ...]:
    """What a check of a non-convex problem does and does not show."""
    if problem.is_convex:
        return ()
    step = "The problem is not convex: this speaks of convex_step(at=answer), so of a fixed point."
    choice = "It does not vouch for a discrete choice, such as the partition or the edges."
    return (step, choice) if problem._model.discrete else (step,)


def certify(problem: Problem | Joint, answer: Any, *, feasibility_tol: float = 1e-5) -> Certificate:
    """Check an answer's feasibility, and prove a lower bound on the optimum by weak duality.

    The bound is valid whoever found the point that it is built from. So if the answer's own bound
    is loose, the problem is solved closely and the bound is taken there. For a problem that is not
    convex, the objective and the bound are those of ``problem.convex_step(at=answer)``.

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
    >>> import structgraph as sg
    >>> problem = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.5], [0.5, 1.0]]))
    >>> round(sg.certify(problem, np.eye(2)).gap, 4)
    0.2877
    """
    check_number(feasibility_tol, "feasibility_tol")
    if isinstance(problem, Joint):
        answers = JointAnswer(problem, answer)
        (violations, broken), (step, value) = answers.feasibility(feasibility_tol), answers.convex()
        best = close_solution(step, "fast", 1e-7)
        return Certificate(not broken, violations, value, best.objective - best.gap, answers.notes)
    model = problem._model_at(answer)
    matrix, x = read_answer(answer, model)
    violations, broken = feasibility(matrix, x, model, feasibility_tol)
    try:
        value, bound = bounds_at(problem, model, as_solution(answer, model, x), refine=True)
    except InfeasibleError:
        if problem.is_convex:
            raise
        broken, value, bound = ["support"], np.inf, -np.inf  # no solution has the answer's support
    if problem.is_convex:
        value = problem.objective.weight * objective_at(model, matrix, x)
    return Certificate(not broken, violations, value, bound, notes_on(problem))
