"""A Laplacian's objective, and its derivatives at a point."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES
from structgraph.fast.laplacian.augmented import AugmentedTerm
from structgraph.fast.laplacian.concave import ConcaveTerms
from structgraph.fast.laplacian.log_det import (
    log_det_derivatives,
    unsigned,
)
from structgraph.fast.laplacian.metric import Metric
from structgraph.fast.laplacian.spectral import SpectralDerivatives, Spectrum
from structgraph.fast.laplacian.start import bound_violation, solver_bounds
from structgraph.linalg.determinant import factor_laplacian
from structgraph.linalg.edges import Edges


@kernel
def _scan(
    head: Array,
    tail: Array,
    x: Array,
    cost: Array,
    resistances: Array,
    ridge: float,
    node_slope: Array,
    node_size: Array,
    cost_share: float,
) -> tuple[Array, float]:
    """Return how negative the gradient is at each zero weight, and the residual.

    Both are gradients over the size of their own terms: ``(c_e - R_e) / R_e`` for the likelihood.
    """
    violations, residual = np.zeros(len(x)), 0.0
    for e in range(len(x)):
        i, j = head[e], tail[e]
        slope = cost[e] - resistances[e] + ridge * x[e] + node_slope[i] + node_slope[j]
        if slope < 0 or x[e] > 0:
            size = resistances[e] + ridge * x[e] + node_size[i] + node_size[j]
            relative = abs(slope) / (size + cost_share * abs(cost[e]) + 1e-300)
            residual = max(residual, relative)
            violations[e] = relative if x[e] == 0 else 0.0
    return violations, residual


def _bound_residual(form: Form, degrees: Array, duals: Array) -> float:
    """Errors in the degree bounds, and multipliers on bounds that are not reached."""
    residual = bound_violation(form, degrees)
    active = (duals != 0) & (form.low < form.high)
    if active.any():
        bound = np.where(duals > 0, form.high, form.low)[active]
        gap = np.abs(np.minimum(bound, 2 * degrees[active]) - degrees[active])
        residual = max(residual, float((gap / (degrees[active] + 1e-300)).max()))
    return residual


class Point(NamedTuple):
    """The objective at some weights, and what its derivatives there need."""

    value: float
    size: float  # of the objective's terms, which sets its rounding error
    degrees: Array
    factor: Any  # of the Laplacian, if there is a log-det


class SmoothObjective:
    """``cost'w + ridge |w|^2 / 2 + sum g(degrees) - log gdet L``, for any smooth separable g.

    Concave remainders and an augmented Lagrangian term may be added.
    """

    def __init__(self, form: Form, augmented: AugmentedTerm | None = None) -> None:
        self.form, self.edges, self.augmented = form, form.space.edges, augmented
        self.ridge = form.curvature(EDGES)
        self.on_degrees: list[Any] = [a for a in form.on(DEGREES) if hasattr(a, "curvature")]
        self.concave = ConcaveTerms(form.remainders if form.log_det else ())
        self.slopes = self.own_slopes = form.cost.copy() if self.concave.remainders else form.cost
        self.cost_floor = 0.0 if form.log_det else 1e-9 * float(np.abs(form.cost).max())

    def at(self, index: Array, edges: Edges, w: Array) -> Point:
        """Evaluate weights on the edges at `index`. All others are zero."""
        log_det, cost = self.form.log_det, self.form.cost[index]
        factor: Any = None
        terms = [remainder.value(w) for remainder in self.concave.on(index)]
        size = float(np.abs(cost) @ w)
        if log_det is not None:
            if log_det.softened is None:
                factor = factor_laplacian(self.edges, edges, w, log_det.shift)
            else:
                factor = Spectrum(log_det.softened, edges, w)
            terms, size = [*terms, -factor.log_gdet], size + edges.n_nodes
        degrees = edges.degrees(w) if factor is None else factor.degrees
        terms += [atom.value(degrees) for atom in self.on_degrees]
        terms += [self.augmented.value(index, w)] if self.augmented else []
        value = float(cost @ w) + sum(terms) + (self.ridge and self.ridge / 2 * float(w @ w))
        return Point(value, size + sum(map(abs, terms)), degrees, factor)

    def update_slopes(self, index: Array | slice, w: Array) -> None:
        """Set `slopes`: each edge's cost, plus the gradient at w of the terms that were added."""
        if self.concave.remainders:
            gradients = (remainder.gradient(w) for remainder in self.concave.on(index))
            self.own_slopes[index] = sum(gradients, self.form.cost[index])
        if self.augmented:
            self.slopes = (
                self.own_slopes + self.augmented.multipliers(index, w) @ self.augmented.rows
            )

    def node_terms(self, degrees: Array) -> tuple[Array, Array, Array]:
        """The slope in each degree, the size of its terms, and its derivative."""
        slope, size, curvature = np.zeros((3, len(degrees)))
        for atom in self.on_degrees:
            gradient = atom.gradient(degrees)
            slope, size, curvature = (
                slope + gradient,
                size + abs(gradient),
                curvature + atom.curvature(degrees),
            )
        return slope, size, curvature


class Derivatives:
    """The objective's derivatives at one point."""

    def __init__(self, objective: SmoothObjective, point: Point, proximal: float) -> None:
        self.objective, self.degrees, self.proximal = objective, point.degrees, proximal
        self.log_det: Any = None
        self.slopes = objective.slopes
        if point.factor is None:
            self.resistances = np.zeros(len(objective.edges))
        elif isinstance(point.factor, Spectrum):
            self.log_det = SpectralDerivatives(
                point.factor, objective.edges, objective.concave.trust
            )
            self.resistances, self.slopes = (
                self.log_det.resistances,
                self.slopes + self.log_det.pull,
            )
        else:
            self.log_det = log_det_derivatives(point.factor, objective.edges)
            self.resistances = self.log_det.resistances
        self.slope, self.size, self.curvature = objective.node_terms(point.degrees)

    def scan(self, x: Array, duals: Array) -> tuple[Array, float]:
        """How negative the gradient is at each zero weight, and the residual."""
        objective, size = self.objective, self.size
        if self.log_det is None:
            size = size + np.abs(duals) + objective.cost_floor
        violations, residual = _scan(
            *unsigned(objective.edges), x, self.slopes, self.resistances,
            objective.ridge, self.slope + duals, size, float(self.log_det is None),
        )  # fmt: skip
        if objective.form.bounds_degrees:
            residual = max(residual, _bound_residual(objective.form, self.degrees, duals))
        return violations, residual

    def gradient(self, index: Array, edges: Edges, w: Array, duals: Array) -> Array:
        on_edges = self.slopes[index] - self.resistances[index]
        return np.asarray(on_edges + self.objective.ridge * w + edges.end_sums(self.slope + duals))

    def metric(self, index: Array, edges: Edges) -> Metric:
        form, on_edges = self.objective.form, self.objective.ridge + self.proximal
        if self.log_det is None:
            h, s = np.full(len(edges), on_edges), self.curvature + 1e-3 * on_edges
        else:
            # If Sigma were Diag(v), the Hessian would be Diag(2 v_i v_j) + D' Diag(v^2) D.
            v = 1 / np.where(self.degrees > 0, self.degrees, 1.0)
            head, tail, squares = v[edges.head], v[edges.tail], self.resistances[index] ** 2
            own = np.maximum(squares - head**2 - tail**2, np.minimum(head * tail, squares))
            h, s = on_edges + np.maximum(own, 1e-4 * squares), self.curvature + v**2
        return Metric(*unsigned(edges), 1 / h, 1 / s, *solver_bounds(form))

    def hessian(self, index: Array, edges: Edges) -> Callable[[Array], Array]:
        on_edges, on_nodes = self.objective.ridge + self.proximal, self.curvature

        def separable(v: Array) -> Array:
            return on_edges * v + edges.end_sums(on_nodes * edges.degrees(v))

        if self.log_det is None:
            return separable
        of_log_det = self.log_det.hessian(edges, self.resistances[index])
        return (
            (lambda v: of_log_det(v) + separable(v)) if on_edges or on_nodes.any() else of_log_det
        )
