"""Judge a solver's answer against the reference, or against a proven bound."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import InfeasibleError, InputError, UnsupportedError
from structgraph._util.inputs import check_number
from structgraph.api.answers import objective_scale, read_answer
from structgraph.api.backends import Backend
from structgraph.api.joint import Joint
from structgraph.api.problem import Problem
from structgraph.api.proofs import close_solution, lower_bound
from structgraph.api.result import Result
from structgraph.modeling.losses import Nearest, NoData, Smoothness
from structgraph.modeling.model import Model
from structgraph.modeling.penalties import SquaredFrobenius
from structgraph.modeling.spaces import LaplacianSpace
from structgraph.verification.certificate import as_solution, notes_on
from structgraph.verification.feasibility import entry_sizes, feasibility, overall_size
from structgraph.verification.joint import judge_joint
from structgraph.verification.report import Report, Verdict, worst

SWAMPED = 100  # times a typical node's part in the objective
CERTIFIED = "the certified optimum"


class _Optimum(NamedTuple):
    """A close solution, the lowest that the optimum can be, and what to call the two."""

    result: Result
    bound: float
    name: str


def _is_unique(problem: Problem) -> bool:
    """Whether the objective is strictly convex."""
    loss, terms = problem.loss, problem.objective.terms
    ridged = any(isinstance(term, SquaredFrobenius) and term.alpha > 0 for term in terms)
    is_flat = isinstance(loss, Smoothness | NoData) and not loss.is_likelihood
    return (ridged and isinstance(problem._model.space, LaplacianSpace)) or not is_flat


def _distance(model: Model, x: Array, best: Array) -> float:
    matrix, optimum = model.space.matrix(x), model.space.matrix(best)
    sizes: Any = entry_sizes(optimum, model)
    if isinstance(model.loss, Nearest):  # its error is spread evenly over the entries
        sizes = max(np.abs(optimum).max(), 1e-2 * np.abs(model.loss.L0).max()) or 1.0
    elif isinstance(model.loss, Smoothness):
        sizes = np.maximum(sizes, 1e-2 * overall_size(optimum, model))
    return float((np.abs(matrix - optimum) / sizes).max())


def _typical_share(model: Model, x: Array) -> float:
    """The share of the tolerance that a typical node can be judged to, in a smoothness."""
    edges = model.space.edges
    parts = edges.degrees(edges.sample_costs(model.loss.X) * x)  # type: ignore[arg-type]
    typical = float(np.quantile(parts, 0.25, method="lower"))
    return min(SWAMPED * typical / float(parts.mean()), 1.0) if typical > 0 else 1.0


@dataclass
class Judge:
    """Gives verdicts on the answers to one problem. A convex one is solved only once."""

    problem: Problem
    objective_tol: float = 1e-6
    matrix_tol: float = 1e-4
    feasibility_tol: float = 1e-5
    time_limit: float | None = None
    _known: dict[tuple[Problem, str], _Optimum | None] = field(default_factory=dict)

    def _by_reference(self, step: Problem) -> _Optimum | None:
        try:
            Backend("reference", "auto").check(step._model)
        except (InputError, UnsupportedError):
            return None
        found = step.solve_quietly(
            "reference", tol=0.1 * self.objective_tol, time_limit=self.time_limit
        )
        return (
            _Optimum(found, found.objective / step.objective.weight, "the reference's")
            if found.status.solved
            else None
        )

    def _by_certificate(self, step: Problem) -> _Optimum | None:
        found = close_solution(step, 1e-3 * self.objective_tol, self.time_limit)
        if found is None or not (found.residual <= self.objective_tol and found.objective < np.inf):
            return None
        return _Optimum(found, lower_bound(step._model, found._solution), CERTIFIED)

    def _optima(self, step: Problem) -> Iterator[_Optimum]:
        for find in self._by_reference, self._by_certificate:
            if (key := (step, find.__name__)) not in self._known:
                self._known[key] = find(step)
            if optimum := self._known[key]:
                yield optimum

    def _against(self, step: Problem, x: Array, value: float, optimum: _Optimum) -> Report:
        model, (best, bound, name) = step._model, optimum
        scale, tol = objective_scale(model, best._solution.x), self.objective_tol
        gap, at_most = (
            (value - best.objective / step.objective.weight) / scale,
            (value - bound) / scale,
        )
        distance = _distance(model, x, best._solution.x) if _is_unique(step) else None
        share = (
            _typical_share(model, best._solution.x)
            if distance is None and model.loss.X is not None
            else 1.0
        )
        below = max(tol, self.feasibility_tol)  # what the violation that is allowed can gain
        verdict: Verdict = "disagree"
        if gap > tol:
            reason = f"the objective is above {name}"
        elif at_most < -below and name is CERTIFIED:
            reason = f"the objective is below {name}, which only a broken constraint allows"
        elif distance is not None and distance > self.matrix_tol:
            reason = f"the optimum is unique, and the matrix differs from {name}"
            if gap < 0:
                verdict, reason = "inconclusive", f"{reason}, which has the higher objective"
        elif not -below * share <= at_most <= tol * share:
            verdict, reason = "inconclusive", "the optimum is not known closely enough"
            if share < 1:
                reason += ", since a few columns swamp the objective"
        else:
            verdict, reason = "agree", f"the answer is feasible and as good as {name}"
        return Report(verdict, reason, float(gap), distance)

    def _on_step(self, step: Problem, x: Array) -> Report:
        """Ask the reference first, since the certificate shares the fast back end's form."""
        if not np.isfinite(value := step._model.objective(x)):
            return Report("disagree", "the objective is infinite: the matrix is singular")
        report = Report("inconclusive", "neither back end found the optimum closely enough")
        for optimum in self._optima(step):
            if (report := self._against(step, x, value, optimum)).verdict != "inconclusive":
                break
        return report

    def __call__(self, answer: Any) -> Report:
        """The verdict on one answer."""
        model = self.problem._model_at(answer)
        try:
            matrix, x = read_answer(answer, model)
        except InputError as error:
            return Report("disagree", f"the answer is malformed. {str(error).rstrip('.')}")
        violations, broken = feasibility(matrix, x, model, self.feasibility_tol)
        if broken:
            shown = ", ".join(f"{name} by {violations[name]:.1e}" for name in broken)
            return Report("disagree", f"the answer violates {shown}", violations=violations)
        try:
            steps = self.problem._steps_at(model, as_solution(answer, model, x).x)
        except InfeasibleError as error:
            reason = f"no solution has its support: {error}"
            return Report("disagree", reason, violations=violations)
        report = worst([self._on_step(step, point) for step, point in steps])
        return replace(report, violations=violations, notes=notes_on(self.problem))


def verify(
    solver: Callable[[Any], Any],
    problem: Problem | Joint,
    *,
    objective_tol: float = 1e-6,
    matrix_tol: float = 1e-4,
    feasibility_tol: float = 1e-5,
    time_limit: float | None = None,
) -> Report:
    """Run a solver, and check its answer against the reference, or against a proven bound.

    The bound judges where the reference cannot, as on a large problem. Feasibility and the
    objective are recomputed from the matrix, and no check depends on the data's units. Matrices are
    compared only where the optimum is unique. The answer to a non-convex problem must be a fixed
    point of the reference's loop: it must solve the convex step that majorizes it there.

    Parameters
    ----------
    solver
        Takes the problem, and returns a `Result` or a matrix. For a `FactorPrecision` that is
        the pair ``(M, psi)``; for its steps (7) and (9), the vector lambda or alpha. For a
        `LatentPrecision` it is the pair ``(A, Z)``, and for a `Joint` one answer for each problem.
    problem
        Any problem that a back end takes.
    objective_tol
        The gap allowed, over the objective's scale, which for a likelihood is at least p.
    matrix_tol, feasibility_tol
        The difference and the violation allowed, over the size of the entries concerned.
    time_limit
        Seconds for each solve that the check makes, after which the verdict is inconclusive.

    Examples
    --------
    >>> import structgraph as sg
    >>> problem = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.5], [0.5, 1.0]]))
    >>> sg.verify(lambda problem: np.linalg.inv(problem.loss.S), problem).verdict
    'agree'
    >>> sg.verify(lambda problem: np.eye(2), problem).verdict
    'disagree'
    """
    check_number(objective_tol, "objective_tol", strict=True)
    check_number(matrix_tol, "matrix_tol")
    check_number(feasibility_tol, "feasibility_tol")
    limits = objective_tol, matrix_tol, feasibility_tol, time_limit
    if isinstance(problem, Joint):
        return judge_joint(problem, solver(problem), *limits)
    return Judge(problem, *limits)(solver(problem))
