"""Each step as a CVXPY program, in variables of about unit size."""

from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np

from structgraph.arrays import Array
from structgraph.step import DiagonalStep, EigenvalueStep, GraphStep, PrecisionStep, Step
from structgraph.terms.base import Constraint, cvx_constraints


class Program(NamedTuple):
    """Minimise ``objective / size``. The step's x is ``unit * variable``."""

    variable: Any
    unit: Array
    objective: Any
    constraints: list[Any]
    size: float = 1.0
    degree_bounds: tuple[tuple[Array, float, Any], ...] = ()  # nodes, factor to prices, constraint


def _view(step: Step, acts_on: str, x: Any, declared: bool = False) -> Any:
    operator = step.space.operator if declared else step.space.own_operator
    return cp.reshape(operator(acts_on) @ x, step.space.shape(acts_on), order="C")


def _shared_terms(step: Step, x: Any, typical: float) -> tuple[Any, list[Any]]:
    """The terms of every step. Squares are taken at unit size."""
    objective, constraints = cp.Constant(0.0), []
    w = x[: len(step.space.edges)] if len(step.space.edges) else cp.Constant(np.zeros(1))
    if step.target is not None:
        distance = (_view(step, "matrix", x) - step.target) / typical
        objective += step.closeness * typical**2 * cp.sum_squares(distance)
    if step.ridge:
        size = step.ridge**-0.5 if step.log_det else typical  # a log-det's terms are of size 1
        objective += step.ridge * size**2 * cp.sum_squares(w / size)
    if step.budget < np.inf:
        constraints.append(2 * cp.norm1(w / typical) <= step.budget / typical)
    for term in step.general:
        seen = _view(step, term.acts_on, x, declared=True)
        if isinstance(term, Constraint):
            constraints += cvx_constraints(term, seen)
        else:
            objective += term.cvx(seen)
    return objective, constraints


def _null_space(step: GraphStep, degrees: Array) -> Array:
    """The matrix that is added to L to make it definite."""
    edges = step.space.edges
    if step.anchor is None:
        same = edges.pieces[:, None] == edges.pieces
        # Any vector with a non-zero sum over each piece changes the log-det by a constant.
        return np.asarray(same * np.outer(degrees, degrees) / (same @ degrees))
    F = np.zeros((edges.n_nodes, step.anchor.shape[1]))
    F[slice(None) if edges.heads is None else ~edges.heads] = step.anchor
    return F @ F.T


def _graph(step: GraphStep) -> Program:
    edges, unit = step.space.edges, step.weight_scale(step.linear_cost())
    typical = float(np.median(unit))
    if step.bounds_degrees or not step.log_det:
        typical = float(np.clip(typical, step.low.max(), step.high.max()))
        unit = np.full(len(edges), typical)
    v = cp.Variable(len(edges), nonneg=True)
    w = cp.multiply(unit, v)
    objective, constraints = _shared_terms(step, w, typical)
    objective += step.cost @ w
    degrees = edges.incidence() @ w / typical
    if step.log_det:
        sizes = edges.symmetric(unit).max(axis=1)
        sizes[sizes == 0] = typical
        definite = _view(step, "matrix", w) + _null_space(step, sizes)
        objective -= cp.log_det(cp.multiply(definite, np.outer(sizes, sizes) ** -0.5))
    if step.log_degree:
        objective -= step.log_degree * cp.sum(cp.log(degrees))
    size = 1.0
    if not step.log_det:
        size = (step.closeness + step.ridge) * typical**2 + step.log_degree
        size = size + float(np.median(np.abs(step.cost))) * typical or 1.0
    fixed, low, high = step.low == step.high, step.low / typical, step.high / typical
    bounds = []
    if len(nodes := np.flatnonzero(fixed)):
        bounds.append((nodes, size / typical, degrees[nodes] == low[nodes]))
    if len(nodes := np.flatnonzero(~fixed & (low > 0))):
        bounds.append((nodes, -size / typical, degrees[nodes] >= low[nodes]))
    if len(nodes := np.flatnonzero(~fixed & (high < np.inf))):
        bounds.append((nodes, size / typical, degrees[nodes] <= high[nodes]))
    constraints += [bound for _, _, bound in bounds]
    return Program(v, unit, objective, constraints, size, tuple(bounds))


def _precision(step: PrecisionStep) -> Program:
    space, m = step.space, len(step.space.edges)
    if step.covariance is None:
        assert step.target is not None
        unit = np.full(space.size, np.abs(step.target).max() or 1.0)
    else:
        unit = space.vector(
            np.outer(step.covariance.diagonal(), step.covariance.diagonal()) ** -0.5
        )
    typical = float(np.median(unit))
    v = cp.Variable(space.size)
    x = cp.multiply(unit, v)
    objective, constraints = _shared_terms(step, x, typical)
    if step.l1.any():
        objective += 2 * (step.l1 * unit[:m]) @ cp.abs(v[:m])
    if step.attractive and m:
        constraints.append(v[:m] <= 0)
    if step.covariance is None:
        constraints.append(_view(step, "matrix", v) >> 0)
        return Program(v, unit, objective, constraints, step.closeness * typical**2)
    trace = cp.sum(cp.multiply(step.covariance, _view(step, "matrix", x)))
    return Program(v, unit, objective + trace - cp.log_det(_view(step, "matrix", v)), constraints)


def _eigenvalues(step: EigenvalueStep) -> Program:
    x = cp.Variable(len(step.b), nonneg=True)
    objective = step.tau / 2 * cp.sum_squares(x - step.b) - cp.sum(cp.log(1 + x))
    return Program(x, np.ones(len(step.b)), objective, [])


def _diagonal(step: DiagonalStep) -> Program:
    unit = step.gamma.diagonal() ** -0.5
    v = cp.Variable(len(unit))
    quadratic = cp.quad_form(v, cp.psd_wrap(step.gamma * np.outer(unit, unit)))
    return Program(v, unit, quadratic - 2 * cp.sum(cp.log(v)), [])


def program(step: Step) -> Program:
    """State a step."""
    if isinstance(step, GraphStep):
        return _graph(step)
    if isinstance(step, PrecisionStep):
        return _precision(step)
    if isinstance(step, EigenvalueStep):
        return _eigenvalues(step)
    assert isinstance(step, DiagonalStep)
    return _diagonal(step)
