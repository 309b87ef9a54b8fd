"""Evaluate a user's `cvx` at numbers. Its auxiliary variables take their best values."""

from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.cones import columns_of, equilibrate

SOLVER_ERROR = 1e-8


def cvx_constraints(term: Any, expression: Any) -> list[Any]:
    """Call a constraint's `cvx`, which may return one constraint or several."""
    given = term.cvx(expression)
    return list(given) if isinstance(given, list | tuple) else [given]


def _holding(values: Array) -> Any:
    import cvxpy as cp

    variable = cp.Variable(values.shape, nonneg=bool(values.min(initial=0) >= 0))
    variable.value = values
    return variable


def _has_auxiliaries(parts: list[Any], own: Any) -> bool:
    return any(variable.id != own.id for part in parts for variable in part.variables())


def _minimum(objective: Any, constraints: list[Any], own: Any) -> float:
    """The minimum, where the variable `own` is of about unit size."""
    import cvxpy as cp

    value = cp.Variable()  # so that CVXPY keeps no constant apart from the data
    copy = cp.Variable(own.shape)
    program = cp.Problem(cp.Minimize(value), [objective <= value, copy == own, *constraints])
    data, chain, inverse = program.get_problem_data(
        cp.CLARABEL, solver_opts={"use_quad_obj": False}
    )
    equilibrate(data, columns_of(data, copy))
    size = float(np.abs(data["c"]).max()) or 1.0
    data["c"] = data["c"] / size
    options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-10)
    found = chain.invert(chain.solve_via_data(program, data, solver_opts=options), inverse)
    return np.inf if found.opt_val is None else size * float(found.opt_val)


def cvx_value(term: Any, seen: Array) -> float:
    """A penalty's value. It is infinite outside its domain."""
    import cvxpy as cp

    expression = term.cvx(variable := _holding(seen))
    if _has_auxiliaries([expression], variable):
        size = float(np.abs(seen).max()) or 1.0
        own = cp.Variable(seen.shape, nonneg=variable.is_nonneg())
        return _minimum(term.cvx(size * own), [own == seen / size], own)
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(expression.value, nan=np.inf, posinf=np.inf, neginf=-np.inf))


def cvx_violation(term: Any, seen: Array) -> float:
    """The largest violation of a constraint's `cvx`; with auxiliaries, the distance to its set."""
    parts = cvx_constraints(term, variable := _holding(seen))
    if _has_auxiliaries(parts, variable):
        size = float(np.abs(seen).max()) or 1.0
        distance = distance_to_set(term, seen, size, 0.0)
        return size * distance if distance > SOLVER_ERROR else 0.0
    return max((float(np.max(part.violation())) for part in parts), default=0.0)


def distance_to_set(term: Any, seen: Array, unit: Array | float, tol: float) -> float:
    """The Euclidean distance to the set of `cvx`, with each entry in its own `unit`.

    That takes a solver, so 0 is returned where each constraint misses by under `tol` of its sides.
    """
    import cvxpy as cp

    def holds(part: Any) -> bool:
        sides = [np.abs(side.value) for side in part.args]
        is_entrywise = isinstance(part, cp.constraints.Equality | cp.constraints.Inequality)
        size = np.maximum(*sides) if is_entrywise else max(side.max() for side in sides)
        return bool(np.all((part.violation() == 0) | (part.violation() <= tol * size)))

    parts = cvx_constraints(term, variable := _holding(seen))
    with np.errstate(all="ignore"):
        if not _has_auxiliaries(parts, variable) and all(map(holds, parts)):
            return 0.0
    moved = cp.Variable(seen.shape, nonneg=variable.is_nonneg())
    constraints = cvx_constraints(term, cp.multiply(unit, moved))
    if not all(part.is_dcp() for part in constraints):
        return np.inf
    return _minimum(cp.norm(cp.vec(moved - seen / unit, order="C")), constraints, moved)
