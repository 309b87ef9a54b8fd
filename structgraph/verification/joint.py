"""Check the answer to a `Joint`, which is a result or a matrix for each problem."""

from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError, UnsupportedError
from structgraph.api.answers import objective_scale, read_answer
from structgraph.api.backends import Backend
from structgraph.api.joint import Joint
from structgraph.api.joint_result import JointResult
from structgraph.modeling.spaces import FactorSpace
from structgraph.modeling.terms import Constraint
from structgraph.verification.feasibility import Feasibility, entry_sizes, feasibility
from structgraph.verification.report import Report

NOT_CONVEX = (
    "A problem is not convex: this speaks of the convex step at the answer, so of a fixed point, "
    "and does not vouch for a discrete choice."
)


class JointAnswer:
    """An answer, and the convex problem that it must solve. A malformed one is refused."""

    def __init__(self, joint: Joint, answers: Any) -> None:
        self.joint, self.pairs = joint, joint._paired(answers)
        self.notes = () if joint.is_convex else (NOT_CONVEX,)
        if any(isinstance(space, FactorSpace) for space in joint._model.space.members):
            raise UnsupportedError("A Joint of FactorPrecisions has no check but its result's gap.")
        self.read = [read_answer(answer, problem._model) for problem, answer in self.pairs]

    def feasibility(self, tol: float) -> Feasibility:
        """Each problem's constraints, under its position, and then those between the graphs."""
        found, broken = dict[str, float](), list[str]()
        for k, ((problem, answer), (matrix, x)) in enumerate(
            zip(self.pairs, self.read, strict=True)
        ):
            own = feasibility(matrix, x, problem._model_at(answer), tol)
            found |= {f"{name} of graph {k}": value for name, value in own.violations.items()}
            broken += [f"{name} of graph {k}" for name in own.broken]
        space: Any = self.joint._model.space
        x, size = np.concatenate([x for _, x in self.read]), max(abs(A).max() for A, _ in self.read)
        for term in self.joint._model.terms:
            if isinstance(term, Constraint):
                found[term.formula()] = term.violation(space, x)
                broken += [term.formula()] * bool(found[term.formula()] > tol * size)
        return Feasibility(found, broken)

    def convex(self) -> tuple[Joint, float]:
        """The convex step at the answer, and the answer's objective in it."""
        step, answers = self.joint, [answer for _, answer in self.pairs]
        if not step.is_convex:
            step, problems = copy(step), tuple(p.convex_step(answer) for p, answer in self.pairs)
            model = replace(step._model, members=tuple(problem._model for problem in problems))
            vars(step).update(problems=problems, _model=model)
        return step, step.evaluate(answers)


def close_solution(
    step: Joint, backend: str, tol: float, time_limit: float | None = None
) -> JointResult:
    """A convex joint problem's solution."""
    return step._solve(Backend(backend, "auto"), Monitor.checked(tol, None, time_limit), None)


def _distance(answer: JointAnswer, best: JointResult) -> float | None:
    def own(matrix: Array, fit: Any) -> float:
        optimum = fit._space.matrix(fit._solution.x)
        return float((np.abs(matrix - optimum) / entry_sizes(optimum, fit._problem._model)).max())

    if not all(fit._problem._model.has_log_det for fit in best):  # it may not be unique
        return None
    return max(own(matrix, fit) for (matrix, _), fit in zip(answer.read, best, strict=True))


def judge_joint(
    joint: Joint, answers: Any, objective_tol: float, matrix_tol: float, feasibility_tol: float,
    time_limit: float | None,
) -> Report:  # fmt: skip
    """The verdict of `verify`: against the reference if it can solve, and else a proven bound."""
    try:
        answer = JointAnswer(joint, answers)
    except InputError as error:
        return Report("disagree", f"the answer is malformed. {str(error).rstrip('.')}")
    violations, broken = answer.feasibility(feasibility_tol)
    report = Report(
        "inconclusive", "the optimum is not known closely enough", violations=violations
    )
    if broken:
        return replace(
            report, verdict="disagree", reason=f"the answer violates {', '.join(broken)}"
        )
    step, value = answer.convex()
    for backend, share in ("reference", 0.1), ("fast", 0.01):
        try:
            best = close_solution(step, backend, share * objective_tol, time_limit)
        except (InputError, UnsupportedError):
            continue
        models = (fit._problem._model for fit in best)
        scale = step._model.weights @ list(
            map(objective_scale, models, (f._solution.x for f in best))
        )
        if not best.status.solved or (backend == "fast" and best.gap > objective_tol * scale):
            continue
        gap, distance = float((value - best.objective) / scale), _distance(answer, best)
        name = "the reference's" if backend == "reference" else "the certified optimum"
        report = replace(report, objective_gap=gap, distance=distance, notes=answer.notes)
        if not gap <= objective_tol:
            return replace(report, verdict="disagree", reason=f"the objective is above {name}")
        if distance is not None and distance > matrix_tol:
            reason = f"the optimum is unique, and a matrix differs from {name}"
            return replace(report, verdict="disagree", reason=reason)
        return replace(
            report, verdict="agree", reason=f"the answer is feasible and as good as {name}"
        )
    return report
