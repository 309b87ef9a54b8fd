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
from structgraph._util.errors import UnsupportedError
from structgraph.modeling.constraints import DegreeBounds
from structgraph.modeling.expressions import cvx_constraints
from structgraph.modeling.latent import LatentSpace
from structgraph.modeling.model import Model
from structgraph.modeling.spaces import LaplacianSpace, Space
from structgraph.modeling.terms import Constraint, Term
from structgraph.reference.units import Units, natural_units


class Program(NamedTuple):
    """A CVXPY problem in a `variable` of about unit size, with ``x = units.of_x * variable``.

    Its objective is the model's over ``units.objective``, up to a constant.
    """

    problem: Any
    variable: Any
    units: Units
    link: Any  # the constraint whose duals are those of the degree bounds, if there are any
    copy: Any  # of the variable, from which the sizes in users' terms are traced; or None


def users_terms(model: Model) -> list[Term]:
    """The terms that are not built in."""
    return [term for term in model.terms if not hasattr(term, "rescaled")]


def check_cvx(model: Model) -> None:
    """Refuse a model that has a convex term without `cvx`."""
    for term in model.terms:
        if term.is_convex and not hasattr(term, "cvx"):
            name = type(term).__name__
            raise UnsupportedError(f"The reference back end needs {name} to define cvx().")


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


def _check_auxiliaries(stated: list[tuple[Term, list[Any]]], shared: list[Any]) -> None:
    """Each term is evaluated alone, so a variable that two of them share would have two values."""
    owners: dict[int, Term] = {}
    for term, parts in stated:
        for id_ in {v.id for part in parts for v in part.variables()} - {v.id for v in shared}:
            first = owners.setdefault(id_, term)
            if first is not term and not all(hasattr(t, "is_plain_cvxpy") for t in (first, term)):
                raise UnsupportedError(
                    f"{type(owners[id_]).__name__} and {type(term).__name__} share a "
                    "cp.Variable. Make each auxiliary variable inside its term's cvx()."
                )


def program(model: Model, literal: bool = False) -> Program:
    """State a convex model. If `literal`, it keeps the caller's units and adds no variable."""
    space = model.space
    units = (
        Units(np.ones(space.size), np.ones(len(space.nodes))) if literal else natural_units(model)
    )
    variable = cp.Variable(space.size, nonneg=isinstance(space, LaplacianSpace))
    x = cp.multiply(units.of_x, variable)
    objective, constraints, link = cp.Constant(0.0), [], None
    stated, users = [], users_terms(model)

    for term in (model.loss, *model.terms):
        # A loss has been put in the order of the space, and the other terms have not.
        seen, size = view(space, term.acts_on, x, term is not model.loss), units.objective
        if hasattr(term, "rescaled"):
            term, seen, size = term.rescaled(units.typical, size), seen / units.typical, 1.0
        if isinstance(term, DegreeBounds):
            if link is None and not literal:
                link = seen == cp.Variable(seen.shape)
            seen = seen if link is None else link.args[1]
        if isinstance(term, Constraint):
            constraints += (parts := cvx_constraints(term, seen))
        else:
            objective += (parts := [term.cvx(seen) / size])[0]
        stated.append((term, parts))
    _check_auxiliaries(stated, [variable, *([] if link is None else link.variables())])

    matrix = balanced_matrix(model, units, view(space, "matrix", x, declared=False))
    if isinstance(space, LatentSpace):
        Z = cp.reshape(space.own_operator("low_rank") @ x, matrix.shape, order="C")
        objective += cp.sum(cp.multiply(space.trace_weights, Z))
        constraints.append(balanced_matrix(model, units, Z) >> 0)
    if model.has_log_det:
        objective -= cp.log_det(matrix)
    elif not isinstance(space, LaplacianSpace):
        constraints.append(matrix >> 0 if len(space.edges) else variable >= 0)
    copy = cp.Variable(space.size) if users and not literal else None
    constraints += [] if copy is None else [copy == variable]
    problem = cp.Problem(cp.Minimize(objective), constraints + ([] if link is None else [link]))
    return Program(problem, variable, units, link, copy)
