"""Check a user's `cvx`, and evaluate it with its auxiliary variables at their best values."""

import re
from collections.abc import Iterable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.cones import columns_of, equilibrate, run_scs
from structgraph._util.errors import InputError, UnsupportedError
from structgraph.modeling.spaces import Space

SOLVER_ERROR = 1e-8
LARGEST_INTERIOR = 20  # the order of a semidefinite cone, past which SCS is the faster
LONGEST_TEXT = 90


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


def _solved(objective: Any, constraints: list[Any], own: Any) -> tuple[float, dict[int, Array]]:
    """The minimum and the variables there, where the variable `own` is of about unit size."""
    import cvxpy as cp

    value, copy = cp.Variable(), cp.Variable(own.shape)  # so CVXPY keeps no constant apart
    program = cp.Problem(cp.Minimize(value), [objective <= value, copy == own, *constraints])
    data, chain, inverse = program.get_problem_data(cp.SCS)
    is_large = max(data["dims"].psd, default=0) > LARGEST_INTERIOR
    if not is_large:
        data, chain, inverse = program.get_problem_data(cp.CLARABEL, solver_opts={})
    columns = equilibrate(data, columns_of(data, copy))[1]
    size = float(np.abs(data["c"]).max()) or 1.0
    data["c"] = data["c"] / size
    if is_large:
        raw: Any = run_scs(data, {"eps_abs": 1e-9, "eps_rel": 1e-9})
        raw["x"] = columns * raw["x"]
    else:
        options = dict.fromkeys(("tol_gap_abs", "tol_gap_rel", "tol_feas"), 1e-10)
        raw = chain.solve_via_data(program, data, solver_opts=options)
        raw = SimpleNamespace(**{name: getattr(raw, name) for name in dir(raw) if name[0] != "_"})
        raw.x = columns * raw.x
    found = chain.invert(raw, inverse)
    return np.inf if found.opt_val is None else size * float(found.opt_val), found.primal_vars


def minimise_out(objective: Any, constraints: list[Any]) -> dict[int, Array] | None:
    """The variables' best values by their ids, or None if the constraints allow none."""
    import cvxpy as cp

    value, found = _solved(objective, constraints, cp.Variable())
    variables = (v for part in (objective, *constraints) for v in part.variables())
    return values_of(variables, found) if np.isfinite(value) else None


def values_of(variables: Iterable[Any], found: Mapping[int, Any]) -> dict[int, Array]:
    """A CVXPY solution's values, in the variables' shapes."""
    return {v.id: np.reshape(found[v.id], v.shape, order="F") for v in variables if v.id in found}


def remember(terms: Iterable[Any], space: Space, x: Array, values: Mapping[int, Array]) -> None:
    """Tell the terms that are plain CVXPY which auxiliary variables go with a point."""
    for context in {term.context for term in terms if getattr(term, "is_plain_cvxpy", False)}:
        context.remember(space.view("matrix", x), values)


def shortened(part: Any) -> str:
    """An expression as text, with its arrays left out."""
    with np.printoptions(threshold=0, edgeitems=1):
        text = " ".join(str(part).split())
    text = re.sub(r"\[[-+.e\d\s\[\]]*\.\.\.[-+.e\d\s\[\]]*\]", "[...]", text)
    return text if len(text) <= LONGEST_TEXT else text[: LONGEST_TEXT - 3] + "..."


def check_convex(part: Any, where: str = "") -> None:
    """Refuse a summand or a constraint that is not convex by CVXPY's rules, and name the cause."""
    import cvxpy as cp

    for constant in part.constants():
        if np.isnan(
            constant.value.data if sparse.issparse(constant.value) else constant.value
        ).any():
            raise InputError(f"{where}{shortened(part)} holds NaN.")
    for leaf in part.variables():
        for kind in ("integer", "boolean", "complex", "imag", "hermitian", "diag", "sparsity"):
            if np.any(leaf.attributes.get(kind) or False):
                raise UnsupportedError(
                    f"{where}the variable {leaf.name()} has the attribute {kind!r}. Auxiliary "
                    "variables must be real, continuous and dense. For a discrete choice, see "
                    "Components, MaxNeighbors and Tree."
                )
    if part.is_convex() if isinstance(part, cp.Expression) else part.is_dcp():
        return
    while inner := [a for a in part.args if not a.is_dcp()] or [
        a for a in part.args if type(part).__name__ == "AddExpression" and not a.is_convex()
    ]:
        part = inner[0]
    raise UnsupportedError(
        f"{where}{shortened(part)} is not convex by CVXPY's rules. Rewrite it, or make it a class "
        "with a surrogate() that returns convex terms."
    )


def cvx_value(term: Any, seen: Array) -> float:
    """A penalty's value. It is infinite outside its domain."""
    import cvxpy as cp

    expression = term.cvx(variable := _holding(seen))
    if _has_auxiliaries([expression], variable):
        size = float(np.abs(seen).max()) or 1.0
        own = cp.Variable(seen.shape, nonneg=variable.is_nonneg())
        return _solved(term.cvx(size * own), [own == seen / size], own)[0]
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
    return _solved(cp.norm(cp.vec(moved - seen / unit, order="C")), constraints, moved)[0]
