"""Linear constraints as boxes on sparse rows."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import CONFLICT, InfeasibleError
from structgraph.canonical.atoms import Box
from structgraph.canonical.form import Part
from structgraph.canonical.maps import EDGES, Rows
from structgraph.modeling.expressions import cvx_constraints
from structgraph.modeling.terms import Constraint, Term

LONG = 8  # times the median row's entries


class Affine(NamedTuple):
    """``low <= matrix @ v <= high``."""

    matrix: sparse.csr_array
    low: Array
    high: Array

    @classmethod
    def stacked(cls, parts: list["Affine"]) -> "Affine":
        """All the rows together."""
        rows, low, high = zip(*parts, strict=True)
        return cls(sparse.vstack(rows, format="csr"), np.concatenate(low), np.concatenate(high))


def _linear_constraints(term: Term, shape: tuple[int, ...]) -> tuple[Any, list[Any]] | None:
    """A flat variable and the constraints on it, if each is a linear equality or inequality."""
    if not (isinstance(term, Constraint) and hasattr(term, "cvx")):
        return None
    import cvxpy as cp
    from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

    v = cp.Variable(int(np.prod(shape)))
    constraints = cvx_constraints(term, cp.reshape(v, shape, order="C"))
    for constraint in constraints:
        linear = isinstance(constraint, Equality | Inequality | NonNeg | Zero)
        if not (linear and all(argument.is_affine() for argument in constraint.args)):
            return None
        if [variable.id for variable in constraint.variables()] != [v.id]:
            return None
    return v, constraints


def is_affine(term: Term, shape: tuple[int, ...]) -> bool:
    """Whether a term's `cvx` is linear constraints on its argument alone."""
    return _linear_constraints(term, shape) is not None


def affine_rows(term: Term, shape: tuple[int, ...]) -> Affine | None:
    """The rows of such a term, or None for any other."""
    if (found := _linear_constraints(term, shape)) is None:
        return None
    import cvxpy as cp

    v, constraints = found
    if not constraints:
        return Affine(sparse.csr_array((0, v.size)), np.zeros(0), np.zeros(0))
    # SCS's form is A v + s = b, with the equalities first and s >= 0 after them.
    data = cp.Problem(cp.Minimize(0 * cp.sum(v)), constraints).get_problem_data(cp.SCS)[0]
    low = np.where(np.arange(len(data["b"])) < data["dims"].zero, data["b"], -np.inf)
    return Affine(sparse.csr_array(data["A"]), low, data["b"])


def as_parts(affine: Affine, m: int, is_laplacian: bool) -> list[Part]:
    """A row that holds one edge alone becomes a bound on it, which then holds exactly."""
    rows, low, high = affine
    rows.eliminate_zeros()
    lengths = np.diff(rows.indptr)
    if ((lengths == 0) & ((low > 0) | (high < 0))).any():
        raise InfeasibleError(CONFLICT)
    single = lengths == 1
    single[single] = rows.indices[rows.indptr[:-1][single]] < m
    edge, factor = rows.indices[rows.indptr[:-1][single]], rows.data[rows.indptr[:-1][single]]
    ends = low[single] / factor, high[single] / factor
    floor, ceiling = np.full(m, -np.inf), np.full(m, np.inf)
    np.maximum.at(floor, edge, np.minimum(*ends))
    np.minimum.at(ceiling, edge, np.maximum(*ends))
    rest = ~single & (lengths > 0) & (np.isfinite(low) | np.isfinite(high))
    bounds = [Part(Box(floor, ceiling), EDGES)]
    if np.isinf(ceiling).all() and (floor <= (0 if is_laplacian else -np.inf)).all():
        bounds = []
    elif not (is_laplacian or ceiling.any() or np.isfinite(floor).any()):  # as `Attractive`
        bounds = [Part(Box(-np.inf, 0.0), EDGES)]
    # A long row's multiplier is of another size, so it gets a part, and ADMM's weight, of its own.
    long = lengths > LONG * np.median(lengths[rest]) if rest.any() else rest
    groups = {"rows": rest & ~long, "long rows": rest & long}
    return bounds + [
        Part(Box(low[some], high[some]), Rows(name, rows[some]))
        for name, some in groups.items()
        if some.any()
    ]
