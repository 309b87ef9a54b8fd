"""Read a constraint's matrices from CVXPY, if its `cvx` is affine."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph.arrays import Array
from structgraph.terms.base import Term, cvx_constraints


class Affine(NamedTuple):
    """``low <= matrix @ v <= high``, where v is what the term sees, flattened."""

    matrix: sparse.csr_array
    low: Array
    high: Array


def affine_form(term: Term, shape: tuple[int, ...]) -> Affine | None:
    """Return None unless every constraint is a linear equality or inequality in the argument."""
    import cvxpy as cp
    from cvxpy.constraints import Equality, Inequality, NonNeg, Zero

    v = cp.Variable(int(np.prod(shape)))
    constraints = cvx_constraints(term, cp.reshape(v, shape, order="C"))
    for constraint in constraints:
        linear = isinstance(constraint, Equality | Inequality | NonNeg | Zero)
        if not (linear and all(argument.is_affine() for argument in constraint.args)):
            return None
        if any(variable.id != v.id for variable in constraint.variables()):
            return None
    if not constraints:
        return Affine(sparse.csr_array((0, v.size)), np.zeros(0), np.zeros(0))
    # SCS's form is A v + s = b, with the equalities first and s >= 0 after them.
    data = cp.Problem(cp.Minimize(0 * cp.sum(v)), constraints).get_problem_data(cp.SCS)[0]
    low = np.where(np.arange(len(data["b"])) < data["dims"].zero, data["b"], -np.inf)
    return Affine(sparse.csr_array(data["A"]), low, data["b"])
