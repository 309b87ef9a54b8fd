"""Run SCS, and judge its answer rather than take its word."""

from typing import Any

import cvxpy as cp
import numpy as np

from structgraph.arrays import Array
from structgraph.errors import InfeasibleError, InputError, UnboundedError, UnsupportedError
from structgraph.monitor import Monitor, Status
from structgraph.reference.programs import Program, program
from structgraph.step import GraphStep, PrecisionStep, Solution, Step

MAX_CONE_NODES = 150  # with a log-det or a semidefinite constraint; p = 80 takes minutes
MAX_NODES = 600
MAX_ITER = 100_000
MARGIN = 1e-3  # SCS's eps over tol: its residuals understate the error in the matrix
LOOSEST_EPS = 1e-8  # even for rough steps: SCS's error is not relative to the answer
ZERO = 1e-7  # in rescaled units; SCS returns no exact zeros


def check(step: Step) -> None:
    """Refuse a step that is too large, or that has a term without `cvx`."""
    p = len(step.space.nodes)
    limit = MAX_CONE_NODES if step.log_det or isinstance(step, PrecisionStep) else MAX_NODES
    if p > limit:
        raise InputError(
            f"The reference back end takes at most {limit} nodes for this kind of problem, and "
            f'p = {p:,} would take hours. Use backend="fast", and check on a subset of the nodes.'
        )
    for term in step.general:
        if not hasattr(term, "cvx"):
            name = type(term).__name__
            raise UnsupportedError(f"The reference back end needs {name} to define cvx().")


def takes_factors(step: Step) -> bool:
    """GFA's whole problem is not convex, so it comes block by block."""
    return False


def describe(step: Step) -> str:
    """Name the solver."""
    return "CVXPY with SCS, on the rescaled step."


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


def _scale_residual(step: Step, x: Array) -> float:
    """Where the scale is free, the slope along it is zero. A diverging answer misses that."""
    if not step.log_det or step.general or step.budget < np.inf:
        return 0.0
    rank = float(len(step.space.nodes) - step.space.nullity)
    ridge = step.ridge * float((step.space.weights(x) ** 2).sum())
    if isinstance(step, GraphStep):
        if step.bounds_degrees or step.anchor is not None:
            return 0.0
        linear, rank = float(step.cost @ x), rank + step.log_degree * len(step.low)
    else:
        linear = step.value(x) + step.space.log_gdet(x) - ridge
    return abs(linear + 2 * ridge - rank) / rank


def _tidy(step: Step, stated: Program, v: Array) -> Array:
    """Round to exact zeros and signs, and keep the matrix definite."""
    v = np.where(np.isfinite(v), v, 0.0)
    if not isinstance(step, GraphStep | PrecisionStep):
        return np.asarray(np.maximum(v, 1e-12) * stated.unit)
    if isinstance(step, GraphStep):
        v = np.maximum(v, 0.0)
    elif step.attractive:
        step.space.weights(v)[:] = np.minimum(step.space.weights(v), 0.0)
    x = v * stated.unit
    weights = step.space.weights(x)
    weights[np.abs(step.space.weights(v)) < ZERO] = 0.0
    if (spent := 2 * np.abs(weights).sum()) > step.budget:
        weights *= step.budget / spent
    return step.space.definite(x, stated.unit) if step.log_det else x


def solve_step(step: Step, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve a convex step from scratch. `max_iter` counts SCS's iterations."""
    check(step)
    stated = program(step)
    problem = cp.Problem(cp.Minimize(stated.objective / stated.size), stated.constraints)
    if not problem.is_dcp():
        names = ", ".join(type(term).__name__ for term in step.general)
        raise UnsupportedError(f"CVXPY cannot tell that the cvx() of {names} is convex.")
    eps = min(max(MARGIN * monitor.tol, 1e-12), LOOSEST_EPS)
    options = {"eps_abs": eps, "eps_rel": eps, "max_iters": monitor.max_iter or MAX_ITER}
    if monitor.seconds_left < np.inf:
        options["time_limit_secs"] = max(monitor.seconds_left, 1e-3)
    data, chain, inverse = problem.get_problem_data(cp.SCS, solver_opts=dict(options))
    raw = chain.solve_via_data(problem, data, solver_opts=options)
    if "interrupted" in raw["info"]["status"]:  # SCS catches Ctrl-C itself
        raise KeyboardInterrupt
    answer = chain.invert(raw, inverse)
    if answer.status == cp.INFEASIBLE and step.general:  # built-in terms were checked already
        raise InfeasibleError("No matrix meets all the constraints together.")
    if answer.status == cp.UNBOUNDED and (step.general or isinstance(step, PrecisionStep)):
        raise UnboundedError("The problem has no solution: its objective falls without limit.")

    solved = answer.status in cp.settings.SOLUTION_PRESENT
    v = np.ravel(answer.primal_vars[stated.variable.id]) if solved else np.zeros(step.space.size)
    x = _tidy(step, stated, v)
    residual, prices = np.inf, None
    if solved and np.isfinite(value := step.value(x)):
        residual = max(_conic_residual(data, raw) / (10 * MARGIN), _scale_residual(step, x))
        monitor.record(value, residual)
        prices = np.zeros(len(step.space.nodes))
        for nodes, factor, bound in stated.degree_bounds:
            prices[nodes] += factor * np.ravel(answer.dual_vars[bound.id])
    if answer.status == cp.OPTIMAL:
        status = Status.OPTIMAL if residual <= monitor.tol else Status.STALLED
    elif monitor.seconds_left <= 0:
        status = Status.TIME_LIMIT
    else:
        status = Status.MAX_ITER if raw["info"]["iter"] >= options["max_iters"] else Status.STALLED
    return Solution(x, status, residual, prices)
