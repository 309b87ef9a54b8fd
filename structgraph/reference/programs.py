"""A convex model as a CVXPY program, stated as the papers state it.

    minimise    the loss + the penalties - log det(A + J)
    subject to  the constraints

Each term gives its own CVXPY expression. J is zero for a precision. For a Laplacian it fills in
the null space, so that the determinant is the generalised one.
"""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from structgraph._util.arrays import Array
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import LaplacianSpace, Space
from structgraph.modeling.terms import Constraint, cvx_constraints
from structgraph.reference.units import Units, natural_units


class Program(NamedTuple):
    """A CVXPY problem in a `variable` of about unit size, with ``x = units.of_x * variable``.

    Its objective is the model's over ``units.objective``, up to a constant.
    """

    problem: Any
    variable: Any
    units: Units
    degree_link: Any  # the constraint whose duals are those of the degree bounds, if there are any


def view(space: Space, acts_on: str, x: Any, declared: bool = True) -> Any:
    """The weights, the degrees or the matrix, as an expression in x."""
    operator = space.operator(acts_on) if declared else space.own_operator(acts_on)
    return cp.reshape(operator @ x, space.shape(acts_on), order="C")


def _null_space(model: Model, units: Units) -> Array | float:
    """J. Any vector with a non-zero sum over each component changes the log-det by a constant."""
    edges, d = model.space.edges, units.of_nodes
    if not isinstance(model.space, LaplacianSpace):
        return 0.0
    if model.shift is not None:
        F = edges.on_all_nodes(model.shift)
        return F @ F.T
    same = edges.joins_nodes()
    return np.asarray(same * np.outer(d, d) / (same @ d))


def balanced_matrix(model: Model, units: Units, A: Any) -> Any:
    """``A + J``, with its rows and columns scaled to a diagonal of about 1."""
    balance = np.outer(units.of_nodes, units.of_nodes) ** -0.5
    total = A + _null_space(model, units)
    return total * balance if isinstance(A, np.ndarray) else cp.multiply(total, balance)


def program(model: Model) -> Program:
    """State a convex model."""
    space, units = model.space, natural_units(model)
    variable = cp.Variable(space.size, nonneg=isinstance(space, LaplacianSpace))
    x = cp.multiply(units.of_x, variable)
    objective, constraints, degree_link = cp.Constant(0.0), [], None

    for term in (model.loss, *model.terms):
        # A loss has been put in the order of the space, and the other terms have not.
        seen, size = view(space, term.acts_on, x, term is not model.loss), units.objective
        if hasattr(term, "rescaled"):
            term, seen, size = term.rescaled(units.typical, size), seen / units.typical, 1.0
        if isinstance(term, DegreeBounds):
            if degree_link is None:
                degree_link = seen == cp.Variable(seen.shape)
            seen = degree_link.args[1]
        if isinstance(term, Constraint):
            constraints += cvx_constraints(term, seen)
        else:
            objective += term.cvx(seen) / size

    matrix = balanced_matrix(model, units, view(space, "matrix", x, declared=False))
    if model.has_log_det:
        objective -= cp.log_det(matrix)
    elif not isinstance(space, LaplacianSpace):
        constraints.append(matrix >> 0 if len(space.edges) else variable >= 0)
    constraints += [] if degree_link is None else [degree_link]
    return Program(cp.Problem(cp.Minimize(objective), constraints), variable, units, degree_link)
