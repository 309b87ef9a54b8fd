"""Run SCS, and judge its answer rather than take its word."""

from typing import Any

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import InfeasibleError, InputError, UnboundedError, UnsupportedError
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget
from structgraph.modeling.losses import BlockLoss
from structgraph.modeling.model import Model
from structgraph.modeling.solution import Solution
from structgraph.modeling.spaces import LaplacianSpace
from structgraph.modeling.terms import Term
from structgraph.reference.programs import Program, balanced_matrix, program
from structgraph.reference.units import Units

MAX_CONE_NODES = 150  # with a log-det or a semidefinite constraint; p = 80 takes minutes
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
    for term in model.terms:
        if term.is_convex and not hasattr(term, "cvx"):
            name = type(term).__name__
            raise UnsupportedError(f"The reference back end needs {name} to define cvx().")


def _conic_residual(data: dict[str, Any], raw: dict[str, Any]) -> float:
    """The relative primal residual, dual residual and duality gap of the cone program."""
    x, y, s = raw["x"], raw["y"], raw["s"]
    Px = data["P"] @ x if "P" in data else np.zeros_like(x)

    def relative(*parts: Array) -> float:
        return float(np.abs(sum(parts)).max() / max(1.0, *(np.abs(part).max() for part in parts)))

    return max(
        relative(data["A"] @ x, s, -data["b"]),
        relative(Px, data["A"].T @ y, data["c"]),
        relative(x @ Px, data["c"] @ x, data["b"] @ y),
    )


def _users_terms(model: Model) -> list[Term]:
    return [term for term in model.terms if not hasattr(term, "rescaled")]


def _scale_residual(model: Model, stated: Program, v: Array) -> float:
    """Where the scale is free, the slope along it is zero. A diverging answer misses that."""
    bounds = any(isinstance(term, DegreeBounds | OffDiagonalBudget) for term in model.terms)
    if not model.has_log_det or model.shift is not None or bounds or _users_terms(model):
        return 0.0
    values = []
    for t in 1 - SCALE_STEP, 1 + SCALE_STEP:
        stated.variable.value = t * v
        values.append(stated.problem.objective.value)
    return float(abs(values[1] - values[0]) / (2 * SCALE_STEP * len(model.space.nodes)))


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
    inward, size = np.arange(len(v)) >= len(weights) * (not is_laplacian), 1e-9
    while model.has_log_det and size < 1e30:
        eigenvalues = np.linalg.eigvalsh(
            balanced_matrix(model, units, space.matrix(units.of_x * v))
        )
        if eigenvalues[0] > 1e-13 * eigenvalues[-1]:
            break
        v, size = v + size * inward, 10 * size
    return v


def _run_scs(problem: Any, monitor: Monitor) -> tuple[Any, float, int]:
    """Return CVXPY's solution, the residual of the cone program, and SCS's iterations left."""
    eps = min(max(MARGIN * monitor.tol, 1e-12), LOOSEST_EPS)
    options = {"eps_abs": eps, "eps_rel": eps, "max_iters": monitor.max_iter or MAX_ITER}
    if monitor.seconds_left < np.inf:
        options["time_limit_secs"] = max(monitor.seconds_left, 1e-3)
    data, chain, inverse = problem.get_problem_data(cp.SCS, solver_opts=dict(options))
    raw = chain.solve_via_data(problem, data, solver_opts=options)
    if "interrupted" in raw["info"]["status"]:  # SCS catches Ctrl-C itself
        raise KeyboardInterrupt
    answer = chain.invert(raw, inverse)
    solved = answer.status in cp.settings.SOLUTION_PRESENT
    residual = _conic_residual(data, raw) / (10 * MARGIN) if solved else np.inf
    return answer, residual, options["max_iters"] - raw["info"]["iter"]


def solve(model: Model, monitor: Monitor) -> Solution:
    """Solve a convex model from scratch. `max_iter` counts SCS's iterations."""
    check(model)
    stated, space = program(model), model.space
    if not stated.problem.is_dcp():
        names = ", ".join(type(term).__name__ for term in _users_terms(model))
        raise UnsupportedError(f"CVXPY cannot tell that the cvx() of {names} is convex.")
    answer, residual, iterations_left = _run_scs(stated.problem, monitor)
    if answer.status == cp.INFEASIBLE and _users_terms(model):  # the others were checked already
        raise InfeasibleError("No matrix meets all the constraints together.")
    if answer.status == cp.UNBOUNDED and (
        _users_terms(model) or not isinstance(space, LaplacianSpace)
    ):
        raise UnboundedError("The problem has no solution: its objective falls without limit.")

    found = np.isfinite(residual)
    v = np.ravel(answer.primal_vars[stated.variable.id]) if found else np.zeros(space.size)
    v, duals = _rounded(model, stated.units, v), np.zeros(len(space.nodes))
    if found:
        residual = max(residual, _scale_residual(model, stated, v))
        monitor.record(np.nan, residual)
        if stated.degree_link is not None:
            duals = np.ravel(answer.dual_vars[stated.degree_link.id])[space.positions]
            duals = duals * stated.units.objective / stated.units.typical
    if answer.status == cp.OPTIMAL:
        status = Status.OPTIMAL if residual <= monitor.tol else Status.STALLED
    elif monitor.seconds_left <= 0:
        status = Status.TIME_LIMIT
    else:
        status = Status.STALLED if iterations_left > 0 else Status.MAX_ITER
    return Solution(stated.units.of_x * v, status, residual, duals)
