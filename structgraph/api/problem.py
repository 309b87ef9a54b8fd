"""A declared problem: it checks the combination, and hands it to the loops and a back end."""

import time
from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np

from structgraph._util.arrays import Array, Nodes, read_only
from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import (
    InfeasibleError,
    InputError,
    SearchError,
    SizeError,
    UnboundedError,
    UnsupportedError,
)
from structgraph._util.inputs import MAX_NODES, check_size
from structgraph._util.threads import threads_for
from structgraph.api.answers import objective_at, read_answer
from structgraph.api.backends import Backend
from structgraph.api.declaring import bound_term, check_dense_size, sorted_terms, space_of
from structgraph.api.duals import dual
from structgraph.api.explanation import explain
from structgraph.api.points import as_point
from structgraph.api.proofs import result_gap
from structgraph.api.result import Result, violations, warn_if_early
from structgraph.api.steps import Step, convex_step, step_point
from structgraph.canonical.boundedness import precision_advice
from structgraph.canonical.solvable import check_solvable
from structgraph.linalg.edges import FILLS_IN
from structgraph.modeling.discrete import Components, TwoSides
from structgraph.modeling.losses import BlockLoss, Gaussian, StudentT
from structgraph.modeling.majorize import FactorBlocks
from structgraph.modeling.model import Model
from structgraph.modeling.rules import check_meaning
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import FactorSpace, PrecisionSpace
from structgraph.modeling.spectral import Spectral
from structgraph.modeling.terms import (
    Constraint,
    DataLoss,
    Objective,
    Penalty,
    Summand,
    Term,
)
from structgraph.modeling.variables import Bipartite, LatentPrecision, Precision, Variable
from structgraph.outer.majorize import reweight
from structgraph.outer.screening import screened_space, solve_screened
from structgraph.outer.structure import Fit, solve_model
from structgraph.outer.subproblem import Subproblem
from structgraph.outer.support.search import ROUGH, Search
from structgraph.outer.tails import solve_with_nu


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Problem:
    """A graph learning problem. It is immutable, and holds no solver setting.

    It is literal: it never centres or standardises the data. The estimators do that.

    Parameters
    ----------
    variable
        `Laplacian`, `Bipartite`, `Precision`, `LatentPrecision` or `FactorPrecision`. With
        ``nodes=``, its `matrix`, `weights` and `degrees` are CVXPY expressions.
    objective
        One loss, and then any penalties and convex CVXPY expressions.
    constraints
        Any constraints, built in or CVXPY's.

    Examples
    --------
    >>> import structgraph as sg
    >>> S = np.kron(np.eye(2), np.full((3, 3), 0.5)) + 0.5 * np.eye(6)
    >>> problem = sg.Problem(sg.Laplacian(), sg.Gaussian(S), [sg.Components(2), sg.Degree(1.0)])
    >>> problem.solve().labels.tolist()
    [0, 0, 0, 1, 1, 1]
    """

    variable: Variable
    objective: Objective
    constraints: tuple[Constraint, ...]
    _working: Model = field(repr=False)  # as `_model`, but a large lasso has only likely edges
    _is_screened: bool
    _given: tuple[tuple[Term, Term], ...]  # each term as it was given, and as it is bound
    _last: list[Result]  # the latest solve, from which a sweep over parameters goes on

    def __init__(
        self,
        variable: Variable,
        objective: Summand | Objective,
        constraints: Iterable[Any] | Constraint = (),
    ) -> None:
        if not isinstance(variable, Variable):
            raise InputError(f"The variable must be like sg.Laplacian(), not {variable!r}.")
        loss, given, weight = sorted_terms(variable, objective, constraints)
        check_meaning(variable, loss, tuple(given))
        variable = variable.bind(loss.nodes)
        terms = tuple(bound_term(term, variable, loss.nodes) for term in given)
        screened = screened_space(loss.nodes, loss, terms) if type(variable) is Precision else None
        if screened is None:
            check_dense_size(variable, loss, terms)
        space = screened or space_of(variable, loss.nodes, terms, weight)
        if space.edges.width * len(loss.nodes) > MAX_NODES**2 and not space.edges.is_sparse:
            raise SizeError(FILLS_IN)
        learned = (TwoSides(),) * (isinstance(variable, Bipartite) and variable.left is None)
        if isinstance(loss, StudentT):
            counts = [term.k for term in terms if isinstance(term, Components | Spectral)]
            loss = loss.evolve(nullity=max([space.nullity, *counts]))
        model = Model(space, loss, terms + learned)
        with threads_for(space.edges.width):
            check_solvable(model)
        summands = Objective((loss, *(term for term in terms if isinstance(term, Penalty))))
        vars(self).update(
            variable=variable,
            objective=summands if weight == 1 else weight * summands,
            constraints=tuple(term for term in terms if isinstance(term, Constraint)),
            _working=model,
            _is_screened=screened is not None,
            _given=tuple(zip(given, terms, strict=True)),
            _last=[],
        )

    def __repr__(self) -> str:
        names = ", ".join(type(term).__name__ for term in self.constraints)
        summands = " + ".join(type(term).__name__ for term in self.objective.terms)
        return f"Problem({self.variable!r}, {summands}, [{names}]) on {len(self.nodes)} nodes"

    @cached_property
    def _model(self) -> Model:
        """The objective over the loss's weight, on every edge that is allowed."""
        if not self._is_screened:
            return self._working
        check_size(
            len(self.nodes), advice="Only solve() and its result work on a lasso this large."
        )
        return replace(self._working, space=self.variable.space(self.nodes, None))

    @property
    def nodes(self) -> Nodes:
        """The node names: the data's columns, or 0 to p - 1."""
        return self._working.space.nodes

    @property
    def loss(self) -> DataLoss:
        """The term that holds the data."""
        return self._working.loss

    @property
    def is_convex(self) -> bool:
        """Whether the problem is a single convex step."""
        is_factored = isinstance(self._working.space, FactorSpace)
        return not (self._working.majorized or self._chooses_support or is_factored)

    @property
    def _chooses_support(self) -> bool:
        model = self._working
        return any(
            not isinstance(t, Components) or t.k > model.space.edges.n_components
            for t in model.discrete
        )

    @property
    def step(self) -> Step:
        """A convex problem as plain arrays, for a solver of your own."""
        if not self.is_convex:
            raise UnsupportedError("The problem is not convex: take convex_step(at).step.")
        return Step.of(self._model)

    def explain(self, backend: str = "fast", *, method: str = "auto") -> str:
        """Describe the formulation, each convex step, and which solver takes it and why."""
        return explain(self.variable, self._working, Backend(backend, method))

    def convex_step(self, at: Any, block: str | None = None) -> "Problem":
        """Majorize the non-convex parts at a result or a matrix, to get an ordinary convex problem.

        Discrete constraints and learned sides become a `Support`, concave penalties and `KyFan`
        a weighted `L1`, `StudentT` a `Gaussian` of weighted samples, and `Spectral` a `Nearest`.

        Parameters
        ----------
        at
            Where to majorize.
        block
            For a `FactorPrecision`: ``"low_rank"``, ``"eigenvalues"`` or ``"diagonal"``, which
            are the GFA paper's steps (5), (7) and (9).
        """
        model = self._model_at(at)
        x = as_point(at, model.space, "at").x
        return declare(*convex_step(self.variable, model, x, block), self.objective.weight)

    def evaluate(self, answer: Any) -> float:
        """The declared objective at a result or any matrix, feasible or not.

        A Laplacian is read from its entries off the diagonal. For a `FactorPrecision`, give a
        result or the pair ``(M, psi)``, and for a `LatentPrecision` a result or the pair
        ``(A, Z)``. The value is infinite where a likelihood's matrix is singular.
        """
        model = self._model_at(answer)
        return self.objective.weight * objective_at(model, *read_answer(answer, model))

    def to_cvxpy(self) -> tuple[Any, Any]:
        """A convex problem as a ``cp.Problem``, and its matrix as a CVXPY expression.

        The program is in the data's own units, and its value is the declared objective.
        """
        from structgraph.reference.programs import check_cvx, program, view

        if not self.is_convex:
            raise UnsupportedError("The problem is not convex: take convex_step(at).to_cvxpy().")
        check_cvx(self._model)
        stated = program(self._model, literal=True)
        objective = self.objective.weight * stated.problem.objective
        return type(stated.problem)(objective, stated.problem.constraints), view(
            self._model.space, "matrix", stated.variable
        )

    def _steps_at(self, model: Model, x: Array) -> list[tuple["Problem", Array]]:
        """The convex problems that a point must solve, each with the point in its own space."""
        if self.is_convex:
            return [(self, x)]
        steps = []
        for block in FactorBlocks.NAMES if isinstance(model.space, FactorSpace) else [None]:
            step = declare(*convex_step(self.variable, model, x, block), self.objective.weight)
            steps.append((step, step_point(model.space, x, block, step._model.space)))
        return steps

    def _model_at(self, at: Any) -> Model:
        """The model with a number for nu, which a result supplies if it was left to estimate."""
        if not _estimates_nu(self._model):
            return self._model
        if getattr(at, "nu", None) is None:
            raise InputError('With nu="auto", give a Result, which holds the estimate of nu.')
        return replace(self._model, loss=self.loss.evolve(nu=at.nu))

    def solve(
        self,
        backend: Literal["fast", "reference"] = "fast",
        *,
        method: Literal["auto", "bcd"] = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        time_limit: float | None = None,
        start: Any = None,
        progress: bool | Literal["auto"] = "auto",
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Result:
        """Solve the problem.

        Parameters
        ----------
        backend
            ``"reference"`` has CVXPY solve every convex step. Neither stands in for the other.
        method
            ``"bcd"`` runs the sources' own block coordinate descent, with Dykstra's algorithm
            for the projections and nothing added. ``"auto"`` is the fastest.
        tol
            The bound on the scale-free optimality residual.
        max_iter, time_limit
            Limits on the outermost loop's iterations, and on seconds. A solve that stops early
            returns a valid matrix, and raises one `ConvergenceWarning`.
        start
            An earlier result over the same nodes, or a matrix. The reference solves each convex
            step from scratch, so there it only chooses where a non-convex problem begins.
        progress
            Whether to show a bar. ``"auto"`` does in a terminal or notebook, after two seconds.
        solver, solver_options
            For the reference: any installed solver of CVXPY's in place of ``"SCS"``, and its own
            options. `tol` and the limits reach SCS and Clarabel; give others theirs as options.
        """
        result = self.solve_quietly(
            backend, method, tol, max_iter, time_limit, start, progress, solver, solver_options
        )
        warn_if_early([result._ending], tol, resumable=backend == "fast")
        return result

    def solve_quietly(
        self,
        backend: str = "fast",
        method: str = "auto",
        tol: float = 1e-6,
        max_iter: int | None = None,
        time_limit: float | None = None,
        start: Any = None,
        progress: bool | str = False,
        solver: str | None = None,
        solver_options: Mapping[str, Any] | None = None,
    ) -> Result:
        """As `solve`, but an early stop shows only in the status."""
        monitor = Monitor.checked(tol, max_iter, time_limit)
        with monitor.showing(progress):
            chosen = Backend(backend, method, solver, solver_options)
            if (fixed := self._with_fixed_parameters()) is self:
                return self._solve(chosen, monitor, start)
            # Only a convex problem's answer is the same from any start.
            if start is None and self.is_convex and self._last:
                start = self._last[0]
            result = fixed._solve(chosen, monitor, start)
            self._last[:] = [result] * result.status.solved
            return result

    def _weighted(self, weight: float) -> "Problem":
        """The problem whose loss has this weight, with the other terms in proportion."""
        weighted = copy(self)
        vars(weighted).update(objective=self.objective * (weight / self.objective.weight), _last=[])
        if isinstance(self.variable, LatentPrecision):
            vars(weighted)["variable"] = variable = copy(self.variable)
            vars(variable)["beta"] = self.variable.beta * (weight / self.objective.weight)
        return weighted

    def _with_fixed_parameters(self) -> "Problem":
        """The problem at the present values of its parameters, which a result keeps."""
        if not any(hasattr(term, "is_plain_cvxpy") for term in self._working.terms):
            return self
        from structgraph.modeling.cvx_terms import parameters_of, with_fixed_parameters

        if not parameters_of(self._model.terms):
            return self
        fixed, terms = copy(self), with_fixed_parameters(self._model.terms)
        model = replace(self._model, terms=terms)
        vars(fixed).update(_model=model, _working=model, _last=[])
        return fixed

    def _solve(
        self,
        solver: Backend,
        monitor: Monitor,
        start: Any,
        *,
        canonical: bool = False,
        keep_support: bool = False,
    ) -> Result:
        """Solve within the monitor's limits.

        A non-convex problem, or any if `canonical`, is solved with its nodes in an order that the
        data sets, so that the caller's order cannot choose among local optima. With
        `keep_support`, the discrete constraints keep the choice of `start`, a result.
        """
        model, began = self._working, time.perf_counter()
        if keep_support and model.discrete:
            model = replace(model, space=start._space)
        point = None if start is None else as_point(start, model.space, "start")
        inherited = (
            start._order if isinstance(start, Result) and start.nodes == self.nodes else None
        )
        order = None
        if canonical or not (self.is_convex or self._is_screened):
            order = np.argsort(model.loss.fingerprints()) if inherited is None else inherited
        if point is not None and order is not inherited:
            point = replace(point, memory=None)
        with threads_for(model.space.edges.width):
            ordered = model
            if order is not None:
                ordered, index = model.reordered(order)
                point = point and point.reordered(index, order)
            solver.check(ordered)
            run = partial(
                _run, search=Search(solver, monitor, solver.bcd), keep_support=keep_support
            )
            fit = solve_screened(run, ordered, point) if self._is_screened else run(ordered, point)
            if order is not None:
                back = np.argsort(order)
                space, index = fit.model.space.reordered(back)
                loss = (
                    model.loss.evolve(nu=fit.model.loss.nu) if _estimates_nu(model) else model.loss
                )
                fit = Fit(Model(space, loss, model.terms), fit.solution.reordered(index, back))
            return self._result(fit, np.array(monitor.history).reshape(-1, 3), order, began)

    def _result(self, fit: Fit, record: Array, order: Array | None, began: float) -> Result:
        model, solution = fit
        status, objective = solution.status, model.objective(solution.x)
        if status.solved and not np.isfinite(objective):  # a residual can miss a tiny node
            status = Status.STALLED
        if status is Status.OPTIMAL and not self.is_convex:
            status = Status.CONVERGED
        history, _, times = record[np.isfinite(record[:, 0])].T
        if len(history) and not (model.majorized or model.discrete):
            history += objective - history[-1]  # solvers drop constants
        return Result(
            status=status,
            objective=self.objective.weight * objective,
            residual=solution.residual,
            n_iter=len(record),
            history=read_only(self.objective.weight * np.append(history[:-1], objective)),
            time_history=read_only(np.append(times[:-1], time.perf_counter()) - began),
            residual_history=read_only(record[:, 1].copy()),
            nu=model.loss.nu if isinstance(model.loss, StudentT) else None,
            _variable=self.variable,
            _space=model.space,
            _solution=solution,
            _violations=violations(model, solution.x),
            _problem=self,
            _prove=result_gap,
            _dual=dual,
            _order=order,
            _block=type(model.loss) if isinstance(model.loss, BlockLoss) else None,
        )


def _run(model: Model, start: Solution | None, search: Search, keep_support: bool) -> Fit:
    """Run the loops, and make sure that an error claims no more than is known."""
    try:
        if keep_support:
            return Fit(model, reweight(model, search.solve_step, start, search.monitor, search.bcd))
        return (solve_with_nu if _estimates_nu(model) else solve_model)(model, start, search)
    except UnboundedError as error:
        loss, is_precision = model.loss, isinstance(model.space, PrecisionSpace)
        if (
            isinstance(loss, Gaussian)
            and model.space.edges.heads is None
            and not loss.keeps_to_samples
        ):
            note = f"The smallest eigenvalue of S is {np.linalg.eigvalsh(loss.S)[0]:.3g}."
            if is_precision and not error.copies:
                note = precision_advice(Subproblem.majorizing(model, None).form, loss.S)
            error.args = (f"{error} {note}",)
        elif is_precision and not error.copies:
            error.args = (f"{error} Add or raise an L1 penalty, or bound the matrix.",)
        raise
    except (InfeasibleError, SearchError) as error:
        if all(term.is_convex for term in model.terms if isinstance(term, Constraint)):
            raise
        message = str(error)
        if isinstance(error, InfeasibleError):  # only a conflict among convex terms is a proof
            convex = tuple(term for term in model.terms if term.is_convex)
            search.solve(Subproblem.majorizing(replace(model, terms=convex), None), None, ROUGH)
            message = "The other constraints cannot be met on the edges that the search chose."
        if search.monitor.limit():
            message += " The search was cut short, so raise time_limit or max_iter first."
        raise SearchError(message) from None


def declare(
    variable: Variable, loss: DataLoss, terms: Iterable[Term], weight: float = 1.0
) -> Problem:
    """Build a problem from penalties and constraints in one list."""
    terms = list(terms)
    objective = Objective((loss, *(term for term in terms if isinstance(term, Penalty))))
    return Problem(
        variable,
        objective * weight if weight != 1 else objective,
        [t for t in terms if not isinstance(t, Penalty)],
    )


def _estimates_nu(model: Model) -> bool:
    return isinstance(model.loss, StudentT) and model.loss.nu == "auto"
