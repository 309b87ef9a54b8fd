"""Read a constraint's matrices from CVXPY, if its `cvx` is affine."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph.arrays import Array
from structgraph.errors import InfeasibleError
from structgraph.step import GraphStep, Step
from structgraph.terms.base import Constraint, Term, cvx_constraints

CONFLICT = "No matrix meets all the constraints together."


class Affine(NamedTuple):
    """``low <= matrix @ v <= high``, where v is what the term sees, flattened."""

    matrix: sparse.csr_array
    low: Array
    high: Array


def affine_form(term: Term, shape: tuple[int, ...]) -> Affine | None:
    """Return None unless every constraint is a linear equality or inequality in the argument."""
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
        if any(variable.id != v.id for variable in constraint.variables()):
            return None
    if not constraints:
        return Affine(sparse.csr_array((0, v.size)), np.zeros(0), np.zeros(0))
    # SCS's form is A v + s = b, with the equalities first and s >= 0 after them.
    data = cp.Problem(cp.Minimize(0 * cp.sum(v)), constraints).get_problem_data(cp.SCS)[0]
    low = np.where(np.arange(len(data["b"])) < data["dims"].zero, data["b"], -np.inf)
    return Affine(sparse.csr_array(data["A"]), low, data["b"])


class AffineForms(dict[tuple[int, tuple[int, ...]], tuple[Term, Affine | None]]):
    """The matrices taken from CVXPY so far, so that one solve asks only once per term."""

    def of(self, term: Term, step: Step) -> Affine | None:
        """The term's affine form, if it has one."""
        shape = step.space.shape(term.acts_on)
        if (id(term), shape) not in self:  # holding the term keeps its id from being reused
            self[id(term), shape] = term, affine_form(term, shape)
        return self[id(term), shape][1]

    def on_space(self, term: Term, step: Step) -> Affine:
        """An affine term's form in the step's own x."""
        form = self.of(term, step)
        assert form is not None
        rows = form.matrix @ step.space.operator(term.acts_on)
        rows.eliminate_zeros()
        return form._replace(matrix=rows)


def check_ordered(floor: Array, ceiling: Array) -> None:
    """Refuse bounds that cross by more than rounding."""
    if (floor > ceiling + 1e-12 * np.abs(ceiling)).any():
        raise InfeasibleError(CONFLICT)


def weight_bounds(form: Affine, step: Step) -> tuple[Array, Array, Array]:
    """The bounds on each weight, from its sign and the rows that hold it alone; and those rows."""
    rows, m = form.matrix, len(step.space.edges)
    flags = np.diff(rows.indptr) == 1
    flags[flags] = rows.indices[rows.indptr[:-1][flags]] < m
    edge, factor = rows.indices[rows.indptr[:-1][flags]], rows.data[rows.indptr[:-1][flags]]
    ends = form.low[flags] / factor, form.high[flags] / factor
    floor = np.full(m, 0.0 if isinstance(step, GraphStep) else -np.inf)
    ceiling = np.full(m, 0.0 if getattr(step, "attractive", False) else np.inf)
    np.maximum.at(floor, edge, np.minimum(*ends))
    np.minimum.at(ceiling, edge, np.maximum(*ends))
    check_ordered(floor, ceiling)
    return floor, ceiling, flags
