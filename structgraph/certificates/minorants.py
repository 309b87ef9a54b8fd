"""An affine minorant of a user's term, near a point and a suggested slope."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from structgraph._util.arrays import Array
from structgraph._util.cones import columns_of, equilibrate, into_dual_cone, run_scs
from structgraph.canonical.atoms import UserAtom
from structgraph.canonical.prox_checks import checked_prox, natural_step
from structgraph.modeling.expressions import cvx_constraints

MAX_REPAIRS = 300
ROUNDING = 1e-14


def _repaired(y: Array, A: Any, c: Array, dims: Any) -> Array | None:
    """A point of the dual cone near y at which ``c + A'y`` vanishes, if one is found."""
    normal = splu(sparse.csc_array(A.T @ A + 1e-14 * sparse.eye_array(A.shape[1])))
    for _ in range(MAX_REPAIRS):
        y = into_dual_cone(y, dims)
        left = c + A.T @ y
        if np.abs(left).max() <= ROUNDING * (abs(A).T @ np.abs(y)).max():
            return y
        y = y - A @ normal.solve(left)
    return None


def _from_cone_program(atom: UserAtom, z: Array, y: Array) -> tuple[Array, float] | None:
    """The slope and the value at zero of a minorant, from the dual of the term's prox problem.

    With the term as ``min c'u`` over ``b - A (v, u)`` in a cone, any point of the dual cone that
    cancels the cost of u gives a minorant in v.
    """
    import cvxpy as cp

    unit, step = float(np.abs(z).max()) or 1.0, natural_step(z, y)
    size = unit**2 / step
    v, value = cp.Variable(z.size), cp.Variable()
    for seen in v, cp.Variable(z.size, nonneg=True):  # some terms are convex only given the sign
        argument = unit * cp.reshape(seen, atom.shape, order="C")
        if atom.method == "project":
            constraints = [*cvx_constraints(atom.term, argument), value >= 0]
        else:
            constraints = [atom.term.cvx(argument) / size <= value]
        program = cp.Problem(
            cp.Minimize(value + 0 * cp.sum(v)), constraints + [seen == v] * (seen is not v)
        )
        if program.is_dcp():
            break
    data = program.get_problem_data(cp.SCS)[0]
    own = columns_of(data, v)
    equilibrate(data, own)
    c = data["c"].copy()
    c[own] = -(z + step * y) / unit
    data["P"], data["c"] = sparse.diags_array(own.astype(float), format="csc"), c
    dual = run_scs(data, {"eps_abs": 1e-11, "eps_rel": 1e-11, "max_iters": 20_000})["y"]
    A = sparse.csc_array(data["A"])
    if not np.isfinite(dual).all():
        return None
    if (dual := _repaired(dual, A[:, ~own], c[~own], data["dims"])) is None:
        return None
    return A[:, own].T @ dual * size / unit, -float(data["b"] @ dual) * size


def minorant(atom: UserAtom, z: Array, y: Array) -> tuple[Array, float]:
    """The slope of a minorant that is near y, and the atom's height above it at z."""
    if hasattr(atom.term, atom.method):
        touching, slope = checked_prox(atom, z, y)
        return slope, atom.value(z) - atom.value(touching) - float(slope @ (z - touching))
    if found := _from_cone_program(atom, z, y):
        slope, intercept = found
        return slope, atom.value(z) - intercept - float(slope @ z)
    return np.zeros(len(z)), 0.0 if atom.method == "project" else np.inf
