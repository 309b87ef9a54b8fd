"""Run a cone solver, and judge its answer rather than take its word."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.cones import columns_of, drop_infinite_bounds, equilibrate, run_scs
from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import (
    CONFLICT,
    FALLS,
    InfeasibleError,
    InputError,
    UnboundedError,
    UnsupportedError,
)
from structgraph._util.inputs import check_choice
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget
from structgraph.modeling.expressions import distance_to_set, remember, values_of
from structgraph.modeling.leaves import substituted
from structgraph.modeling.losses import BlockLoss
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import LaplacianSpace, PrecisionSpace
from structgraph.modeling.terms import Constraint, Term
from structgraph.reference.programs import Program, balanced_matrix, check_cvx, program, users_terms
from structgraph.reference.units import Units

MAX_CONE_NODES = 150  # with a log-det or a semidefinite constraint
MAX_NODES = 600
MAX_ITER = 100_000
MARGIN = 1e-3  # SCS's eps over tol: its residuals understate the error in the matrix
LOOSEST_EPS = 1e-8  # even for rough steps: SCS's error is not relative to the answer
SCALE_STEP = 1e-4
ZERO = 1e-7  # in rescaled units; SCS returns no exact zeros


def check(model: Model) -> None:
    """Refuse a model that is too large, or that has a convex term without `cvx`."""
    p, is_laplacian = len(model.space.nodes), isinstance(model.space, LaplacianSpace)
    limit = MAX_NODES if is_laplacian and not model.loss.is_likelihood else MAX_CONE_NODES
    if p > limit:
        raise InputError(
            f"The reference back end takes at most {limit} nodes for this kind of problem, and "
            f'p = {p:,} would take hours. Use backend="fast", and check on a subset of the nodes.'
        )
    check_cvx(model)


def _conic_residual(data: dict[str, Any], x: Array, y: Array, s: Array) -> float:
    """The relative primal residual, dual residual and duality gap of the cone program."""
    Px = data["P"] @ x if "P" in data else np.zeros_like(x)

    def relative(*parts: Array) -> float:
        return float(np.abs(sum(parts)).max() / max(1.0, *(np.abs(part).max() for part in parts)))

    return max(
        relative(data["A"] @ x, s, -data["b"]),
        relative(Px, data["A"].T @ y, data["c"]),
        relative(x @ Px, data["c"] @ x, data["b"] @ y),
    )


def _scale_residual(model: Model, stated: Program, v: Array) -> float:
    """Where the scale is free, the slope along it is zero. A diverging answer misses that."""
    bounds = any(isinstance(term, DegreeBounds | OffDiagonalBudget) for term in model.terms)
    if not model.has_log_det or model.shift is not None or bounds or users_terms(model):
        return 0.0
    values = []
    for t in 1 - SCALE_STEP, 1 + SCALE_STEP:
        stated.variable.value = t * v
        values.append(stated.problem.objective.value)
    return float(abs(values[1] - values[0]) / (2 * SCALE_STEP * len(model.space.nodes)))


def _miss(model: Model, x: Array, tol: float) -> float:
    """The relative distance to users' sets, which are in units that the solver may not resolve."""
    sets = (term for term in users_terms(model) if isinstance(term, Constraint))
    seen = [(term, model.space.view(term.acts_on, x)) for term in sets]
    misses = (distance_to_set(term, v, float(np.linalg.norm(v)) or 1.0, tol) for term, v in seen)
    return max(misses, default=0.0)


def _rounded(model: Model, units: Units, v: Array) -> Array:
    """Give the variable exact zeros and signs, and keep the matrix definite."""
    space, v = model.space, np.where(np.isfinite(v), v, 0.0)
    if isinstance(model.loss, BlockLoss):
        return np.maximum(v, 1e-12)
    is_laplacian, weights = isinstance(space, LaplacianSpace), space.weights(v)
    weights[(weights if is_laplacian else np.abs(weights)) < ZERO] = 0.0
    for term in model.terms:
        if isinstance(term, Attractive) and not is_laplacian:
            weights[weights > 0] = 0.0
        if isinstance(term, OffDiagonalBudget):
            weights *= min(term.rho / (2 * np.abs(weights) @ space.weights(units.of_x) or 1.0), 1.0)
    inward, size = space.inward(), 1e-9
    matrix = space.precision if isinstance(space, PrecisionSpace) else space.matrix
    while model.has_log_det and size < 1e30:
        eigenvalues = np.linalg.eigvalsh(balanced_matrix(model, units, matrix(units.of_x * v)))
        if eigenvalues[0] > 1e-13 * eigenvalues[-1]:
            break
        v, size = v + size * inward, 10 * size
    return v


class Solver(NamedTuple):
    """A solver that CVXPY knows, and options that take precedence over ours."""

    name: str
    options: Mapping[str, Any]

    @classmethod
    def checked(cls, name: str | None, options: Mapping[str, Any] | None) -> "Solver":
        """Check a caller's choice. The default is SCS."""
        if name is not None:
            name = str(name).upper()
            check_choice(name, "solver, which must be installed,", tuple(cp.installed_solvers()))
        return cls(name or cp.SCS, options or {})

    def _limits(self, monitor: Monitor) -> dict[str, Any]:
        """The monitor's limits, for the two solvers that come with CVXPY."""
        eps, seconds = min(max(MARGIN * monitor.tol, 1e-12), LOOSEST_EPS), monitor.seconds_left
        options: dict[str, Any] = {}
        if self.name == cp.SCS:
            options = {"eps_abs": eps, "eps_rel": eps, "max_iters": monitor.max_iter or MAX_ITER}
            options["time_limit_secs"] = max(seconds, 1e-3) if seconds < np.inf else 0.0
        elif self.name == cp.CLARABEL:
            options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), eps)
            options |= {"max_iter": monitor.max_iter or 200, "time_limit": max(seconds, 1e-3)}
        return options

    def run(self, stated: Program, monitor: Monitor) -> tuple[Any, float, bool]:
        """Return CVXPY's solution, its residual, and whether the iterations ran out."""
        problem, options = stated.problem, self._limits(monitor) | dict(self.options)
        try:
            data, chain, inverse = problem.get_problem_data(self.name, solver_opts=dict(options))
        except cp.SolverError as error:
            raise UnsupportedError(f"{self.name} cannot take this problem. {error}") from None
        point, ran_out = None, False
        if self.name == cp.SCS:
            rows = columns = np.array(1.0)
            if stated.copy is not None:
                rows, columns = equilibrate(data, columns_of(data, stated.copy))
            raw: Any = run_scs(data, options)
            point = raw["x"], raw["y"], raw["s"]
            raw |= {"x": columns * raw["x"], "y": rows * raw["y"]}
            ran_out = raw["info"]["iter"] >= options["max_iters"]
        else:
            if self.name == cp.CLARABEL:
                drop_infinite_bounds(data)
            verbose = options.pop("verbose", False)
            raw = chain.solve_via_data(problem, data, verbose=verbose, solver_opts=dict(options))
            if self.name == cp.CLARABEL:
                point = np.array(raw.x), np.array(raw.z), np.array(raw.s)
                ran_out = raw.iterations >= options["max_iter"]
        answer = chain.invert(raw, inverse)
        if answer.status not in cp.settings.SOLUTION_PRESENT:
            return answer, np.inf, ran_out
        if point is not None:
            margin = 10 * MARGIN if self.name == cp.SCS else 1.0
            return answer, _conic_residual(data, *point) / margin, ran_out
        # Unpacking the answer would write to the caller's own variables.
        values = {
            k: cp.Constant(v) for k, v in values_of(problem.variables(), answer.primal_vars).items()
        }
        violations = (
            float(np.max(substituted(c, values).violation())) for c in problem.constraints
        )
        return answer, max(violations, default=0.0), ran_out


class Outcome(NamedTuple):
    """CVXPY's solution, its residual, and whether the iterations ran out."""

    answer: Any
    residual: float
    ran_out: bool


def run_checked(
    stated: Program, users: Sequence[Term], is_laplacian: bool, monitor: Monitor, solver: Solver
) -> Outcome:
    """Run the solver, and raise if the terms that are not built in leave no solution."""
    if not stated.problem.is_dcp():
        names = ", ".join(type(term).__name__ for term in users)
        raise UnsupportedError(f"CVXPY cannot tell that the cvx() of {names} is convex.")
    outcome = Outcome(*solver.run(stated, monitor))
    if outcome.answer.status == cp.INFEASIBLE and users:  # the others were checked already
        raise InfeasibleError(CONFLICT)
    if outcome.answer.status == cp.UNBOUNDED and (users or not is_laplacian):
        raise UnboundedError(FALLS)
    return outcome


def solve(model: Model, monitor: Monitor, solver: Solver) -> Solution:
    """Solve a convex model from scratch. `max_iter` counts the cone solver's iterations."""
    check(model)
    stated, is_laplacian = program(model), isinstance(model.space, LaplacianSpace)
    outcome = run_checked(stated, users_terms(model), is_laplacian, monitor, solver)
    found = read_solution(model, stated, outcome, monitor, solver, is_alone=True)
    if np.isfinite(outcome.residual):
        monitor.record(np.nan, found.residual)
    return found


def read_solution(
    model: Model,
    stated: Program,
    outcome: Outcome,
    monitor: Monitor,
    solver: Solver,
    *,
    is_alone: bool,
) -> Solution:
    """A model's point and status. Unless it `is_alone`, it was part of a larger program."""
    space, (answer, residual, ran_out) = model.space, outcome
    found = np.isfinite(residual)
    v = np.ravel(answer.primal_vars[stated.variable.id]) if found else np.zeros(space.size)
    v, duals = _rounded(model, stated.units, v), np.zeros(len(space.nodes))
    if found:
        values = values_of(stated.problem.variables(), answer.primal_vars)
        remember(model.terms, space, stated.units.of_x * v, values)
        # An interior-point solver bounds the objective's error, which is the slope's square.
        power = 1 if solver.name == cp.SCS else 2
        slope = _scale_residual(model, stated, v) ** power if is_alone else 0.0
        residual = max(residual, slope, _miss(model, stated.units.of_x * v, monitor.tol))
        if stated.link is not None:
            duals = np.ravel(answer.dual_vars[stated.link.id])[space.positions]
            duals = duals * stated.units.objective / stated.units.typical
    if answer.status == cp.OPTIMAL or (solver.name == cp.CLARABEL and residual <= monitor.tol):
        status = Status.OPTIMAL if residual <= monitor.tol else Status.STALLED
    elif monitor.seconds_left <= 0:
        status = Status.TIME_LIMIT
    else:
        status = Status.MAX_ITER if ran_out else Status.STALLED
    return Solution(stated.units.of_x * v, status, residual, duals)
