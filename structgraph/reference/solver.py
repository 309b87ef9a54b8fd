"""Solve a convex model with a cone solver, and read its answer as a point of the model."""

from collections.abc import Hashable
from typing import Any

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Answer
from structgraph._util.driver import Monitor, Status
from structgraph._util.errors import (
    CONFLICT,
    FALLS,
    InfeasibleError,
    InputError,
    UnboundedError,
    UnsupportedError,
)
from structgraph.modeling.constraints import Attractive, DegreeBounds, OffDiagonalBudget
from structgraph.modeling.methods import times
from structgraph.modeling.model import BaseModel, Model
from structgraph.modeling.point import Point, worst
from structgraph.modeling.product import ProductSpace, member_prefix
from structgraph.modeling.solution import Solution
from structgraph.reference.cone_solver import Outcome, Solver
from structgraph.reference.programs import Program, balanced_matrix, check_cvx
from structgraph.reference.units import Units, natural_units, units_at

MAX_CONE_NODES = 150  # with a log-det or a semidefinite constraint
MAX_NODES = 600
MAX_ENTRIES = 4 * MAX_CONE_NODES**2  # of several graphs' matrices together
SCALE_STEP = 1e-4  # of the central difference along the matrix's scale
ZERO = 1e-7  # in rescaled units; SCS returns no exact zeros
DEFINITE = 1e-13  # the least ratio of a balanced matrix's eigenvalues that rounding leaves positive
ASTRAY = 100.0  # units that are off by more than this factor are worth another solve
MAX_RESCALINGS = 3


def check(model: BaseModel) -> None:
    """Refuse a model that is too large, or that has a convex term without `cvx`."""
    for graph in model.members:
        p = len(graph.space.nodes)
        has_cone = graph.is_likelihood or bool(graph.space.domain.semidefinite)
        limit = MAX_CONE_NODES if has_cone else MAX_NODES
        if p > limit:
            raise InputError(
                f"The reference back end takes at most {limit} nodes for this kind of problem, and "
                f'p = {p:,} would take hours. Use backend="fast", and check on fewer nodes.'
            )
    count = len(model.members)
    if count > 1 and sum(len(graph.space.nodes) ** 2 for graph in model.members) > MAX_ENTRIES:
        raise InputError(
            f"The reference back end takes at most {MAX_ENTRIES:,} matrix entries in all, and "
            f'these {count} graphs would take hours. Use backend="fast", and read the gap.'
        )
    check_cvx(model)


def _scale_residual(program: Program, v: Array) -> float:
    """Where the scale is free, the slope along it is zero. A diverging answer misses that."""
    model = program.model
    if not isinstance(model, Model) or not model.has_log_det:
        return 0.0
    is_bounded = any(isinstance(term, DegreeBounds | OffDiagonalBudget) for term in model.terms)
    if model.shift is not None or is_bounded or model.has_user_terms:
        return 0.0
    values = []
    for t in 1 - SCALE_STEP, 1 + SCALE_STEP:
        program.variables[0].value = t * v
        values.append(program.problem.objective.value)
    return float(abs(values[1] - values[0]) / (2 * SCALE_STEP * len(model.space.nodes)))


def _rounded(model: Model, units: Units, v: Array) -> Array:
    """Give a graph's variable exact zeros and signs, and keep its matrix definite."""
    space = model.space
    v = space.clipped(np.where(np.isfinite(v), v, 0.0))
    weights = space.weights(v)
    weights[np.abs(weights) < ZERO] = 0.0
    for term in model.terms:
        if isinstance(term, Attractive):
            weights[space.off_diagonal_sign * weights > 0] = 0.0
        if isinstance(term, OffDiagonalBudget):
            weights *= min(term.rho / (2 * np.abs(weights) @ space.weights(units.of_x) or 1.0), 1.0)
    if not (model.has_log_det or any(loss.keeps_nodes for loss in model.losses)):
        return v
    for step in np.logspace(-9, 30, 40):
        matrix = balanced_matrix(model, units, space.loss_matrix(units.of_x * v))
        eigenvalues = np.linalg.eigvalsh(matrix)
        if eigenvalues[0] > DEFINITE * eigenvalues[-1]:
            break
        v = v + step * space.inward()
    return v


def _duals(program: Program, answer: Answer) -> dict[Hashable, Any]:
    """The duals of the degrees and of the couplings by name, and those of each constraint."""
    space = program.model.space
    duals: dict[Hashable, Any] = {}
    for member, link in program.links.items():
        declared = np.ravel(answer.dual_of(link)) * program.size / program.units[member].typical
        duals[member_prefix(space, member) + "degrees"] = declared[space.members[member].positions]
    for name, link in program.table_links.items():
        duals[name] = np.ravel(answer.dual_of(link)) * program.size / program.typical
    for key, (constraints, factor) in program.terms.items():
        duals[key] = [times(answer.dual_of(constraint), factor) for constraint in constraints]
    return duals


def _status(outcome: Outcome, residual: float, monitor: Monitor, solver: Solver) -> Status:
    is_met = residual <= monitor.tol
    if outcome.answer.status == cp.OPTIMAL or (solver.name == cp.CLARABEL and is_met):
        return Status.OPTIMAL if is_met else Status.STALLED
    if monitor.seconds_left <= 0:
        return Status.TIME_LIMIT
    return Status.MAX_ITER if outcome.ran_out else Status.STALLED


def _solution(program: Program, outcome: Outcome, monitor: Monitor, solver: Solver) -> Solution:
    model = program.model
    answer = outcome.answer
    vs = []
    for graph, units, variable in zip(model.members, program.units, program.variables, strict=True):
        vs.append(_rounded(graph, units, answer.value_of(variable)))
    x = np.concatenate([units.of_x * v for units, v in zip(program.units, vs, strict=True)])
    if isinstance(model.space, ProductSpace):
        x = model.space.with_ties(x, ZERO * program.typical)
    auxiliaries = program.auxiliaries.values(answer)
    if not answer.has_point:
        return Solution(x, _status(outcome, np.inf, monitor, solver), auxiliaries=auxiliaries)

    for values in auxiliaries.values():
        values[np.abs(values) < ZERO * min(program.typical, 1.0)] = 0.0
    # An interior-point solver bounds the objective's error, which is the slope's square.
    slope = _scale_residual(program, vs[0]) ** (1 if solver.name == cp.SCS else 2)
    residual = max(outcome.residual, slope)
    if model.has_user_terms or not outcome.residual:  # they are in units that it may not resolve
        residual = max(residual, worst(Point(model, x, auxiliaries).violations(monitor.tol)))
    status = _status(outcome, residual, monitor, solver)
    return Solution(x, status, residual, _duals(program, answer), auxiliaries=auxiliaries)


def _solve_in(model: BaseModel, units: list[Units], monitor: Monitor, solver: Solver) -> Solution:
    program = Program(model, units)
    if not program.problem.is_dcp():
        names = ", ".join(
            placed.term.display_name for placed in model.placed if not placed.term.has_atoms
        )
        raise UnsupportedError(f"CVXPY cannot tell that the cvx() of {names} is convex.")
    outcome = solver.run(program, monitor)
    # Built-in terms have been checked already, except that a definite matrix may grow for ever.
    if outcome.answer.status == cp.INFEASIBLE and model.has_user_terms:
        raise InfeasibleError(CONFLICT)
    may_grow = any(graph.space.entries_per_node for graph in model.members)
    if outcome.answer.status == cp.UNBOUNDED and (model.has_user_terms or may_grow):
        raise UnboundedError(FALLS)
    return _solution(program, outcome, monitor, solver)


def _better_units(model: BaseModel, units: list[Units], found: Solution) -> list[Units] | None:
    """Users' terms can put the solution far from where the data would. Its own units then serve."""
    if not (model.has_user_terms and np.isfinite(found.residual)):
        return None
    scale = model.objective_scale(found.x, found.auxiliaries) / len(units)
    points = model.space.split(found.x)
    if not (np.isfinite(scale) and all(x.any() for x in points)):
        return None
    better = [units_at(graph, x, scale) for graph, x in zip(model.members, points, strict=True)]
    pairs = zip(better, units, strict=True)
    ratios = [(new.typical / old.typical, new.objective / old.objective) for new, old in pairs]
    return better if np.abs(np.log(ratios)).max() > np.log(ASTRAY) else None


def solve(model: BaseModel, monitor: Monitor, solver: Solver) -> Solution:
    """Solve a convex model from scratch. `max_iter` counts the cone solver's iterations."""
    check(model)
    units = [natural_units(graph) for graph in model.members]
    found = _solve_in(model, units, monitor, solver)
    for _ in range(MAX_RESCALINGS):
        better = _better_units(model, units, found)
        if better is None or monitor.seconds_left <= 0 or monitor.max_iter is not None:
            break
        again = _solve_in(model, better, monitor, solver)
        if not (again.status.solved or again.residual < found.residual):
            break
        units = better
        found = again
    if np.isfinite(found.residual):
        monitor.record(np.nan, found.residual)
    return found
