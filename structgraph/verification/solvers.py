"""Judge a solver's answer against the reference, or against a proven bound."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InfeasibleError, InputError, UnsupportedError
from structgraph._util.inputs import check_number
from structgraph.api.answers import read_answer, with_nus_of
from structgraph.api.backends import Backend
from structgraph.api.base import BaseProblem
from structgraph.api.bounds import bound_at, close_solution
from structgraph.api.declaration import Declaration
from structgraph.modeling.losses import Nearest, Smoothness
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.penalties import SquaredFrobenius
from structgraph.modeling.point import FEASIBLE, Point, overall_size
from structgraph.outer.steps import ConvexStep
from structgraph.outer.subproblem import Subproblem
from structgraph.verification.certificate import notes_on, steps_at
from structgraph.verification.feasibility import feasibility, matrix_sizes
from structgraph.verification.report import Report, Verdict, worst
from structgraph.verification.runs import run_function

SWAMPED = 100  # times a typical node's part in the objective
SMALL = 1e-2  # of the largest entry: without a log-det, a smaller one's error is not resolved
# The optimum is found to these shares of the objective's tolerance, so that its own error is small.
BY_REFERENCE = 0.1
BY_CERTIFICATE = 1e-3
CERTIFIED = "the certified optimum"


class _Optimum(NamedTuple):
    """A close solution, the lowest that the optimum can be, and what to call the two."""

    point: Point
    bound: float
    name: str


def _is_unique(graph: Model) -> bool:
    """Whether the objective is strictly convex in a graph's matrix."""
    has_ridge = any(isinstance(term, SquaredFrobenius) and term.alpha > 0 for term in graph.terms)
    if has_ridge and not graph.space.entries_per_node:
        return True
    return graph.has_log_det or any(loss.is_strictly_convex for loss in graph.losses)


def _distance(graph: Model, x: Array, best: Array) -> float:
    """The largest difference of an entry from the optimum's, over that entry's size."""
    optimum = graph.space.matrix(best)
    sizes = matrix_sizes(graph, best)
    if isinstance(graph.loss, Nearest):  # its error is spread evenly over the entries
        sizes[:] = max(np.abs(optimum).max(), SMALL * np.abs(graph.loss.L0).max()) or 1.0
    elif not (graph.has_log_det or any(loss.keeps_nodes for loss in graph.losses)):
        sizes = np.maximum(sizes, SMALL * overall_size(graph, best))
    return float((np.abs(graph.space.matrix(x) - optimum) / sizes).max())


def _typical_share(graph: Model, x: Array) -> float:
    """The share of the tolerance that a typical node can be judged to, in a smoothness."""
    if _is_unique(graph) or not isinstance(graph.loss, Smoothness):
        return 1.0
    edges = graph.space.edges
    parts = edges.degrees(edges.sample_costs(graph.loss.X) * graph.space.weights(x))
    typical = float(np.quantile(parts, 0.25, method="lower"))
    return min(SWAMPED * typical / float(parts.mean()), 1.0) if typical > 0 else 1.0


@dataclass
class Judge:
    """Gives verdicts on the answers to one problem. A convex one is solved only once."""

    problem: BaseProblem[Any]
    objective_tol: float = 1e-6
    matrix_tol: float = 1e-4
    feasibility_tol: float = FEASIBLE
    time_limit: float | None = None
    _known: dict[tuple[BaseModel, str], _Optimum | None] = field(default_factory=dict)

    @cached_property
    def _declared(self) -> Declaration:
        return self.problem._in_full()

    def _by_reference(self, model: BaseModel) -> _Optimum | None:
        reference = Backend("reference", "auto")
        try:
            reference.check(model)
        except (InputError, UnsupportedError):
            return None
        monitor = Monitor.checked(BY_REFERENCE * self.objective_tol, None, self.time_limit)
        found = reference(Subproblem.of(model), None, monitor)
        point = Point(model, found.x, found.auxiliaries)
        if not (found.status.solved and point.objective < np.inf):
            return None
        return _Optimum(point, point.objective, "the reference's")

    def _by_certificate(self, model: BaseModel) -> _Optimum | None:
        found = close_solution(model, None, BY_CERTIFICATE * self.objective_tol, self.time_limit)
        if found is None or not found.residual <= self.objective_tol:
            return None
        point = Point(model, found.x, found.auxiliaries)
        is_feasible = all(v.relative <= self.feasibility_tol for v in point.violations())
        if not (is_feasible and point.objective < np.inf):
            return None
        return _Optimum(point, bound_at(model, found).value, CERTIFIED)

    def _optima(self, model: BaseModel) -> Iterator[_Optimum]:
        for find in self._by_reference, self._by_certificate:
            key = (model, find.__name__)
            if key not in self._known:
                self._known[key] = find(model)
            if optimum := self._known[key]:
                yield optimum

    def _improvable(self, point: Point, best: Point) -> int | None:
        """A graph that is beaten by the optimum's own, by more than its own scale allows.

        The whole objective cannot show an error in a graph that the others swamp.
        """
        model = point.model
        for k, graph in enumerate(model.members if len(model.members) > 1 else ()):
            columns = model.space.columns(k)
            x = point.x.copy()
            x[columns] = best.x[columns]
            swapped = Point(model, x)
            gain = np.subtract(point.values, swapped.values).sum()
            scale = model.weight_of(k) * graph.objective_scale(x[columns], swapped.auxiliaries)
            is_feasible = all(v.relative <= self.feasibility_tol for v in swapped.violations())
            if is_feasible and gain > max(self.objective_tol, self.feasibility_tol) * scale:
                return k
        return None

    def _against(self, point: Point, optimum: _Optimum) -> Report:
        best, bound, name = optimum
        model = point.model
        gap = (point.objective - best.objective) / best.scale
        at_most = (point.objective - bound) / best.scale
        optima = model.space.split(best.x)
        triples = zip(model.members, model.space.split(point.x), optima, strict=True)
        distances = (_distance(graph, x, own) for graph, x, own in triples if _is_unique(graph))
        distance = max(distances, default=None)
        share = min(map(_typical_share, model.members, optima))
        tol = self.objective_tol
        below = max(tol, self.feasibility_tol)  # what the violation that is allowed can gain

        worse, better = ("above", "below") if self._declared.sign > 0 else ("below", "above")
        verdict: Verdict = "disagree"
        if gap > tol:
            reason = f"the objective is {worse} {name}"
        elif (member := self._improvable(point, best)) is not None:
            reason = f"graph {member} of {name} would lower the objective"
        elif at_most < -below and name is CERTIFIED:
            reason = f"the objective is {better} {name}, which only a broken constraint allows"
        elif distance is not None and distance > self.matrix_tol:
            reason = f"the optimum is unique, and the matrix differs from {name}"
            if gap < 0:
                verdict = "inconclusive"
                reason += ", which has the higher objective"
        elif not -below * share <= at_most <= tol * share:
            verdict = "inconclusive"
            reason = "the optimum is not known closely enough"
            if share < 1:
                reason += ", since a few columns swamp the objective"
        else:
            verdict = "agree"
            reason = f"the answer is feasible and as good as {name}"
        return Report(verdict, reason, float(gap), distance)

    def _on_step(self, step: ConvexStep) -> Report:
        """Ask the reference first, since it shares the least with the fast back end."""
        point = Point(step.model, step.solution.x, step.solution.auxiliaries)
        if not np.isfinite(point.objective):
            return Report("disagree", "the objective is infinite: the matrix is singular")
        report = Report("inconclusive", "neither back end found the optimum closely enough")
        for optimum in self._optima(step.model):
            report = self._against(point, optimum)
            if report.verdict != "inconclusive":
                break
        return report

    def __call__(self, answer: Any) -> Report:
        """The verdict on one answer."""
        declared = with_nus_of(self._declared, answer)
        try:
            read = read_answer(declared, answer)
        except InputError as error:
            return Report("disagree", f"the answer is malformed. {str(error).rstrip('.')}")
        point = Point(declared.model, read.solution.x, read.solution.auxiliaries)
        violations, broken, _ = feasibility(read, point, self.feasibility_tol)
        if broken:
            shown = ", ".join(f"{name} by {violations[name]:.1e}" for name in broken)
            return Report("disagree", f"the answer violates {shown}", violations=violations)
        try:
            steps = steps_at(read, point)
        except InfeasibleError as error:
            reason = f"no solution has its support: {error}"
            return Report("disagree", reason, violations=violations)
        report = worst([self._on_step(step) for step in steps])
        return replace(report, violations=violations, notes=notes_on(declared.model))


def verify(
    solver: Callable[[Any], Any],
    problem: BaseProblem[Any],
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
        Of a generator of such iterates, the last is judged.
    problem
        Any problem that a back end takes.
    objective_tol
        The gap allowed, over the objective's scale, which for a likelihood is at least p.
    matrix_tol, feasibility_tol
        The difference and the violation allowed, over the size of the entries concerned.
    time_limit
        Seconds for each solve that the check makes, after which the verdict is inconclusive.
        A generator is stopped after as many, or by default after a minute.

    Examples
    --------
    >>> import numpy as np, structgraph as sg
    >>> problem = sg.Problem(sg.Precision(), sg.Gaussian([[1.0, 0.5], [0.5, 1.0]]))
    >>> sg.verify(lambda problem: np.linalg.inv(problem.loss.S), problem).verdict
    'agree'
    >>> sg.verify(lambda problem: np.eye(2), problem).verdict
    'disagree'
    """
    check_number(objective_tol, "objective_tol", strict=True)
    check_number(matrix_tol, "matrix_tol")
    check_number(feasibility_tol, "feasibility_tol")
    judge = Judge(problem, objective_tol, matrix_tol, feasibility_tol, time_limit)
    return judge(run_function(solver, problem, time_limit).answer)
