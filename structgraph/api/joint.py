"""Several declared problems, solved together under a coupling."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from structgraph._util import inputs
from structgraph._util.arrays import Nodes
from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.threads import threads_for
from structgraph.api.answers import read_answer
from structgraph.api.backends import Backend
from structgraph.api.explanation import formulation
from structgraph.api.joint_result import JointResult, joint_result
from structgraph.api.points import as_point
from structgraph.api.problem import Problem, _estimates_nu
from structgraph.api.proofs import joint_bounds
from structgraph.api.result import warn_if_early
from structgraph.modeling.couplings import Coupling, Group
from structgraph.modeling.joint import JointModel
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace
from structgraph.modeling.terms import Term, is_cvxpy
from structgraph.outer.joint import convex_step, joined, reweight_jointly
from structgraph.outer.joint_supports import choose_supports
from structgraph.outer.support.search import Search

MAX_ENTRIES = inputs.MAX_NODES**2 // 4  # of the graphs' possible edges together


def _checked_problems(problems: Any) -> tuple[Problem, ...]:
    given = tuple(problems) if isinstance(problems, Iterable) else ()
    if len(given) < 2 or not all(isinstance(problem, Problem) for problem in given):
        raise InputError("A Joint needs a list of at least two Problems.")
    for k, problem in enumerate(given):
        inputs.positions(problem.nodes, given[0].nodes, f"Problem {k}, beside problem 0,")
    if len({isinstance(problem._model.space, LaplacianSpace) for problem in given}) > 1:
        raise UnsupportedError(
            "A Joint holds Laplacians or precisions, not both: their entries are not comparable."
        )
    if (count := sum(len(problem._model.space.edges) for problem in given)) > MAX_ENTRIES:
        raise InputError(
            f"These {len(given)} graphs have {count:,} possible edges in all, and the limit is "
            f"{MAX_ENTRIES:,}. Use fewer graphs or nodes, or give each a Support."
        )
    return given


def _ties(problems: Sequence[Problem], expressions: Sequence[Any], constraints: Any) -> list[Term]:
    """The terms in plain CVXPY that lie between the graphs."""
    sets = list(constraints) if isinstance(constraints, Iterable) else [constraints]
    if not all(is_cvxpy(part, "Constraint") for part in sets):
        raise InputError(
            "A Joint's constraints are CVXPY's, over the problems' variables. Give a built-in "
            "constraint to each Problem."
        )
    own = [[t for t in p._model.terms if hasattr(t, "is_plain_cvxpy")] for p in problems]
    if not (expressions or sets or any(own)):
        return []
    from structgraph.modeling.cvx_terms import check_apart, cvx_terms

    is_laplacian = problems[0].variable.symbol == "L"
    terms = cvx_terms([p.variable for p in problems], is_laplacian, expressions, sets)
    check_apart([*own, terms])
    if terms and any(problem.nodes != problems[0].nodes for problem in problems):
        raise InputError(
            "CVXPY terms compare the graphs by position, but the problems hold their nodes in "
            "different orders. Give every variable the same list of names as nodes=."
        )
    return terms


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Joint:
    """Several problems over the same nodes, whose objectives are summed with a coupling.

    Each problem keeps its own loss, penalties and constraints. Nodes are matched by name, and each
    result keeps its problem's order. To weigh a problem, multiply its objective by a number.

    Parameters
    ----------
    problems
        Two or more, which are all for Laplacians or all for precisions.
    coupling
        `Fused` or `Group`, a convex CVXPY expression in the problems' variables, or their sum.
    constraints
        CVXPY constraints in the problems' variables.

    Examples
    --------
    >>> import structgraph as sg
    >>> losses = [sg.Gaussian([[1.0, r], [r, 1.0]]) for r in (0.3, 0.32, 0.7)]
    >>> problems = [sg.Problem(sg.Precision(), loss) for loss in losses]
    >>> fits = sg.Joint(problems, sg.Fused(0.1)).solve()
    >>> [round(float(fit.precision[0, 1]), 3) for fit in fits]
    [-0.414, -0.414, -0.937]
    """

    problems: tuple[Problem, ...]
    _model: JointModel

    def __init__(
        self, problems: Iterable[Problem], coupling: Any = None, constraints: Any = ()
    ) -> None:
        given = _checked_problems(problems)
        if not isinstance(coupling, Coupling):
            if not (coupling is None or is_cvxpy(coupling, "Expression")):
                raise InputError(
                    f"The coupling is like sg.Fused(0.1), or a CVXPY expression, not {coupling!r}."
                )
            coupling = Group(0.0, () if coupling is None else (coupling,))
        model = JointModel(
            given[0].nodes,
            tuple(problem._model for problem in given),
            np.array([problem.objective.weight for problem in given]),
            coupling,
            tuple(_ties(given, coupling.expressions, constraints)),
        )
        vars(self).update(problems=given, _model=model)

    def __repr__(self) -> str:
        count, coupling = len(self.problems), self._model.coupling
        return f"Joint({count} problems, {coupling!r}) on {len(self.nodes)} nodes"

    @property
    def nodes(self) -> Nodes:
        """The node names, in the first problem's order."""
        return self._model.nodes

    @property
    def is_convex(self) -> bool:
        """Whether every problem is convex."""
        return all(problem.is_convex for problem in self.problems)

    def explain(self, backend: str = "fast") -> str:
        """Describe the formulation, and which solver takes it and why."""
        model, solver = self._model, Backend(backend, "auto")
        texts = dict.fromkeys(formulation(p.variable, p._model) for p in self.problems)
        lines = [f"The sum of {len(self.problems)} problems, each of this form:", "", *texts]
        lines += ["tied by     " + model.coupling.formula()] * bool(np.any(model.coupling.beta))
        lines += ["tied by     " + term.formula() for term in model.terms]
        if not self.is_convex:
            return "\n".join([*lines, "", "Not convex. An outer loop solves convex joint steps."])
        return "\n".join(
            [*lines, "", "Convex: one step.", f"Solver: {solver.describe_joint(model)}"]
        )

    def evaluate(self, answers: Sequence[Any]) -> float:
        """The declared objective at one result or matrix for each problem, feasible or not."""
        pairs = self._paired(answers)
        x = np.concatenate([read_answer(answer, problem._model)[1] for problem, answer in pairs])
        return sum(problem.evaluate(answer) for problem, answer in pairs) + self._model.ties(x)

    def _paired(self, answers: Any) -> list[tuple[Problem, Any]]:
        if not hasattr(answers, "__len__") or len(answers) != len(self.problems):
            raise InputError(
                f"Give one result or matrix for each of the {len(self.problems)} problems."
            )
        return list(zip(self.problems, answers, strict=True))

    def solve(
        self,
        backend: Literal["fast", "reference"] = "fast",
        *,
        tol: float = 1e-6,
        max_iter: int | None = None,
        time_limit: float | None = None,
        start: Any = None,
        progress: bool | Literal["auto"] = "auto",
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> JointResult:
        """Solve the problems together. The options are those of `Problem.solve`.

        `start` is an earlier joint result, or a result or a matrix for each problem. A `StudentT`
        with ``nu="auto"`` takes the nu of its own problem's separate fit.
        """
        monitor = Monitor.checked(tol, max_iter, time_limit)
        with monitor.showing(progress):
            fits = self._solve(Backend(backend, "auto", solver, solver_options), monitor, start)
        warn_if_early([fits[0]._ending], tol, resumable=backend == "fast")
        return fits

    def _member(self, problem: Problem, solver: Backend, monitor: Monitor) -> Model:
        """The model with numbers for nu and its parameters, in an order that the data sets."""
        model = problem._model
        if _estimates_nu(model):
            model = problem._model_at(problem._solve(solver, monitor.inner(monitor.tol), None))
        solver.check(model)
        if problem.is_convex or isinstance(model.space, FactorSpace):
            return model
        return model.reordered(np.argsort(model.loss.fingerprints()))[0]

    def _solve(self, solver: Backend, monitor: Monitor, start: Any) -> JointResult:
        began, model = time.perf_counter(), self._model
        problems = [problem._with_fixed_parameters() for problem in self.problems]
        if model.terms:
            from structgraph.modeling.cvx_terms import with_fixed_parameters

            model = replace(model, terms=with_fixed_parameters(model.terms))
        with threads_for(len(self.nodes)):
            model = model.on([self._member(problem, solver, monitor) for problem in problems])
            point = None
            if any(problem._chooses_support for problem in problems):
                model, point = choose_supports(
                    model, solver.together, Search(solver, monitor, False)
                )
            elif start is not None:
                pairs = zip(self._paired(start), model.space.members, strict=True)
                point = joined([as_point(given, space, "start") for (_, given), space in pairs])
                if isinstance(start, JointResult) and len(start._solution.x) == len(point.x):
                    point = replace(point, memory=start._solution.memory)
            solution = reweight_jointly(model, solver, solver.together, point, monitor)
            prove = partial(_gap, model, solution)
            return joint_result(problems, model, solution, monitor, began, prove)


def _gap(model: JointModel, solution: Solution) -> float:
    """The gap of the convex step at a solution, from a closer solve if its own bound is loose."""
    convex, point = convex_step(model, solution.x)
    members = (
        replace(own, x=at.x) for own, at in zip(solution.members, point.members, strict=True)
    )
    value, bound = joint_bounds(convex, replace(solution, x=point.x, members=tuple(members)))
    return max(value - bound, 0.0)
