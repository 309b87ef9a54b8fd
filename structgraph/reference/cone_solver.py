"""Run a cone solver on a program, and measure its answer rather than take its word."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.cones import drop_infinite_bounds, equilibrate, run_scs
from structgraph._util.cvxpy_internals import Answer, Compiled
from structgraph._util.driver import Monitor
from structgraph._util.errors import UnsupportedError
from structgraph._util.inputs import check_choice
from structgraph.reference.programs import Program

SCS_ITERATIONS = 100_000
CLARABEL_ITERATIONS = 200
MARGIN = 1e-3  # the solver's eps over tol: its residuals understate the error in the matrix
LOOSEST_EPS = 1e-8  # even for rough steps: SCS's error is not relative to the answer
TIGHTEST_EPS = 1e-12
SHORTEST_TIME = 1e-3  # seconds; the solvers take zero for no limit


class Outcome(NamedTuple):
    """The solver's answer, its residual, and whether the iterations ran out.

    The residual is zero for a solver whose own arrays are not known here.
    """

    answer: Answer
    residual: float
    ran_out: bool


def _conic_residual(program: Compiled, x: Array, y: Array, s: Array) -> float:
    """The relative primal residual, dual residual and duality gap of the cone program."""
    data = program.data
    Px = data["P"] @ x if "P" in data else np.zeros_like(x)

    def relative(*parts: Array) -> float:
        return float(np.abs(sum(parts)).max() / max(1.0, *(np.abs(part).max() for part in parts)))

    return max(
        relative(data["A"] @ x, s, -data["b"]),
        relative(Px, data["A"].T @ y, data["c"]),
        relative(x @ Px, data["c"] @ x, data["b"] @ y),
    )


def _by_scs(program: Compiled, anchor: cp.Variable | None, options: Mapping[str, Any]) -> Outcome:
    factors = None if anchor is None else equilibrate(program, anchor)
    raw = run_scs(program, options)
    point = (raw["x"], raw["y"], raw["s"])
    if factors is not None:
        raw |= {"x": factors.columns * raw["x"], "y": factors.rows * raw["y"]}
    answer = program.read(raw)
    residual = _conic_residual(program, *point) / (10 * MARGIN) if answer.has_point else np.inf
    return Outcome(answer, residual, raw["info"]["iter"] >= options["max_iters"])


def _by_clarabel(program: Compiled, options: Mapping[str, Any]) -> Outcome:
    drop_infinite_bounds(program)
    raw = program.run(options)
    answer = program.read(raw)
    point = (np.array(raw.x), np.array(raw.z), np.array(raw.s))
    residual = _conic_residual(program, *point) if answer.has_point else np.inf
    return Outcome(answer, residual, raw.iterations >= options["max_iter"])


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
        eps = min(max(MARGIN * monitor.tol, TIGHTEST_EPS), LOOSEST_EPS)
        seconds = max(monitor.seconds_left, SHORTEST_TIME)
        if self.name == cp.SCS:
            return {
                "eps_abs": eps,
                "eps_rel": eps,
                "max_iters": monitor.max_iter or SCS_ITERATIONS,
                "time_limit_secs": seconds if seconds < np.inf else 0.0,
            }
        if self.name == cp.CLARABEL:
            tolerances = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), eps)
            max_iter = monitor.max_iter or CLARABEL_ITERATIONS
            return tolerances | {"max_iter": max_iter, "time_limit": seconds}
        return {}

    def run(self, stated: Program, monitor: Monitor) -> Outcome:
        """Solve a program within the monitor's limits."""
        options = self._limits(monitor) | dict(self.options)
        try:
            program = Compiled(stated.problem, self.name, options)
        except cp.SolverError as error:
            raise UnsupportedError(f"{self.name} cannot take this problem. {error}") from None
        if self.name == cp.SCS:
            return _by_scs(program, stated.anchor, options)
        if self.name == cp.CLARABEL:
            return _by_clarabel(program, options)
        answer = program.read(program.run(options))
        return Outcome(answer, 0.0 if answer.has_point else np.inf, False)
