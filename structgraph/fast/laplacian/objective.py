"""A Laplacian's objective, and its derivatives at a point."""

from typing import NamedTuple, TypeAlias

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph._util.jit import kernel
from structgraph.canonical.atoms import NegativeLog, Quadratic
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES
from structgraph.fast.laplacian.augmented import AugmentedTerm
from structgraph.fast.laplacian.concave import ConcaveTerms
from structgraph.fast.laplacian.log_det import (
    LogDetDerivatives,
    log_det_derivatives,
    metric_parts,
    unsigned,
)
from structgraph.fast.laplacian.metric import Metric
from structgraph.fast.laplacian.spectral import SpectralDerivatives, Spectrum
from structgraph.fast.laplacian.start import bound_violation, solver_bounds
from structgraph.linalg.conjugate_gradients import Product
from structgraph.linalg.determinant import LaplacianFactor, SparseLaplacianFactor, factor_laplacian
from structgraph.linalg.edges import Edges

COST_FLOOR = 1e-9  # of a cost that counts: a size for the slope of an edge whose terms all vanish
LEAST_PROXIMAL = 1e-5  # of the curvature at an edge's ends, or of a typical cost over a degree
NODE_FLOOR = 1e-3  # of the curvature on the edges: the metric needs some on every degree too

Factor: TypeAlias = LaplacianFactor | SparseLaplacianFactor | Spectrum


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
    violations: Array,
) -> float:
    """Return the residual. Where a zero weight's gradient is negative, put that in `violations`.

    Both are gradients over the size of their own terms: ``(c_e - R_e) / R_e`` for the likelihood.
    """
    residual = 0.0
    for e in range(len(x)):
        i = head[e]
        j = tail[e]
        slope = cost[e] - resistances[e] + ridge * x[e] + node_slope[i] + node_slope[j]
        if slope < 0 or x[e] > 0:
            size = resistances[e] + ridge * x[e] + node_size[i] + node_size[j]
            relative = abs(slope) / (size + cost_share * abs(cost[e]) + TINY)
            residual = max(residual, relative)
            violations[e] = relative if x[e] == 0 else 0.0
    return residual


def typical(sizes: Array) -> float:
    """The median of those that are not zero, if any are."""
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0


def _bound_residual(form: Form, degrees: Array, duals: Array) -> float:
    """Errors in the degree bounds, and multipliers on bounds that are not reached."""
    residual = bound_violation(form, degrees)
    active = (duals != 0) & (form.low < form.high)
    if active.any():
        bound = np.where(duals > 0, form.high, form.low)[active]
        gap = np.abs(np.minimum(bound, 2 * degrees[active]) - degrees[active])
        residual = max(residual, float((gap / (degrees[active] + TINY)).max()))
    return residual


class Point(NamedTuple):
    """The objective at some weights, and what its derivatives there need."""

    value: float
    size: float  # of the objective's terms, which sets its rounding error
    degrees: Array
    factor: Factor | None  # of the Laplacian, if there is a log-det


class SmoothObjective:
    """``cost'w + ridge |w|^2 / 2 + sum g(degrees) - log gdet L``, for any smooth separable g.

    Concave remainders and an augmented Lagrangian term may be added.
    """

    def __init__(self, form: Form, augmented: AugmentedTerm | None = None) -> None:
        self.form = form
        self.edges = form.space.edges
        self.augmented = augmented
        self.ridge = form.curvature(EDGES)
        self.on_degrees = [a for a in form.on(DEGREES) if isinstance(a, Quadratic | NegativeLog)]
        self.concave = ConcaveTerms(form.remainders if form.log_det else ())
        self.penalised_cost = form.cost.copy() if self.concave.remainders else form.cost
        self.slopes = self.penalised_cost

    def typical_cost(self, x: Array) -> float:
        """That of an edge in use. A mean would be set by an outlier, or by far clusters."""
        return typical(np.abs(self.form.cost[x > 0])) or float(np.abs(self.form.cost).mean())

    def at(self, index: Array, edges: Edges, w: Array) -> Point:
        """Evaluate weights on the edges at `index`. All others are zero."""
        cost = self.form.cost[index]
        size = float(np.abs(cost) @ w)
        terms = [remainder.value(w) for remainder in self.concave.on(index)]
        log_det = self.form.log_det
        factor: Factor | None = None
        if log_det is not None:
            if log_det.softened is None:
                factor = factor_laplacian(self.edges, edges, w, log_det.shift)
            else:
                factor = Spectrum(log_det.softened, edges, w)
            terms.append(-factor.log_gdet)
            size += edges.n_nodes
        degrees = edges.degrees(w) if factor is None else factor.degrees
        terms += [atom.value(degrees) for atom in self.on_degrees]
        if self.augmented:
            terms.append(self.augmented.value(index, w))
        value = float(cost @ w) + sum(terms)
        if self.ridge:
            value += self.ridge / 2 * float(w @ w)
        return Point(value, size + sum(map(abs, terms)), degrees, factor)

    def update_slopes(self, index: Array | slice, w: Array) -> None:
        """Set `slopes`: each edge's cost, plus the gradient at w of the terms that were added."""
        if self.concave.remainders:
            gradients = (remainder.gradient(w) for remainder in self.concave.on(index))
            self.penalised_cost[index] = sum(gradients, self.form.cost[index])
        if self.augmented:
            of_rows = self.augmented.multipliers(index, w) @ self.augmented.rows
            self.slopes = self.penalised_cost + of_rows

    def node_terms(self, degrees: Array) -> tuple[Array, Array, Array]:
        """The slope in each degree, the size of its terms, and its derivative."""
        slope, size, curvature = np.zeros((3, len(degrees)))
        for atom in self.on_degrees:
            gradient = atom.gradient(degrees)
            slope += gradient
            size += abs(gradient)
            curvature += atom.curvature(degrees)
        return slope, size, curvature


class Derivatives:
    """The objective's derivatives at one point.

    Where edges have next to no curvature, a `share` of the `flat` one is added as a proximal term.
    """

    def __init__(
        self, objective: SmoothObjective, point: Point, flat: float = 0.0, share: float = 0.0
    ) -> None:
        self.objective = objective
        self.degrees = point.degrees
        self.share = share
        self.proximal = share * flat
        self.log_det: LogDetDerivatives | None = None
        self.slopes = objective.slopes
        if point.factor is None:
            self.resistances = np.zeros(len(objective.edges))
        elif isinstance(point.factor, Spectrum):
            spectral = SpectralDerivatives(point.factor, objective.edges, objective.concave.trust)
            self.log_det = spectral
            self.resistances = spectral.resistances
            self.slopes = self.slopes + spectral.pull
        else:
            self.log_det = log_det_derivatives(point.factor, objective.edges)
            self.resistances = self.log_det.resistances
        self.slope, self.size, self.curvature = objective.node_terms(point.degrees)

    @property
    def is_in_metric(self) -> bool:
        """Whether the metric is the Hessian of the convex terms itself, on any feasible move."""
        form = self.objective.form
        return self.log_det is None and bool(((self.curvature > 0) | (form.low == form.high)).all())

    def scan(self, x: Array, duals: Array) -> tuple[Array, float]:
        """How negative the gradient is at each zero weight, and the residual."""
        objective = self.objective
        size = self.size
        cost_share = 0.0
        if self.log_det is None:  # with no resistance to measure a slope by, every term counts
            largest_gain = -float(objective.form.cost.min())
            floor = COST_FLOOR * max(objective.typical_cost(x), largest_gain)
            size = size + np.abs(duals) + floor
            cost_share = 1.0
        violations = np.zeros(len(x))
        residual = _scan(
            *unsigned(objective.edges), x, self.slopes, self.resistances,
            objective.ridge, self.slope + duals, size, cost_share, violations,
        )  # fmt: skip
        if objective.form.bounds_degrees:
            residual = max(residual, _bound_residual(objective.form, self.degrees, duals))
        return violations, residual

    def gradient(self, index: Array, edges: Edges, w: Array, duals: Array) -> Array:
        """The gradient of the Lagrangian on the edges at `index`."""
        on_edges = self.slopes[index] - self.resistances[index]
        return np.asarray(on_edges + self.objective.ridge * w + edges.end_sums(self.slope + duals))

    def _on_edges(self, edges: Edges) -> Array:
        """The curvature of single edges, which the proximal term keeps from being negligible."""
        at_ends = edges.end_sums(self.curvature)
        proximal: Array | float = self.proximal
        if self.objective.form.log_degree:  # copies have far larger degrees than a typical node
            proximal = np.minimum(proximal, self.share * at_ends)
        return np.asarray(np.maximum(self.objective.ridge + proximal, LEAST_PROXIMAL * at_ends))

    def metric(self, index: Array, edges: Edges) -> Metric:
        """The metric that stands for the Hessian on those edges."""
        on_edges = self.objective.ridge + self.proximal
        if self.log_det is None:
            h = self._on_edges(edges)
            s = np.where(self.curvature > 0, self.curvature, NODE_FLOOR * on_edges)
        else:
            h, s = metric_parts(edges, self.degrees, self.resistances[index])
            h += on_edges
            s += self.curvature
        return Metric(*unsigned(edges), 1 / h, 1 / s, *solver_bounds(self.objective.form))

    def hessian(self, index: Array, edges: Edges) -> Product:
        """The Hessian of the convex terms on those edges."""
        ridge = self.objective.ridge
        on_edges = self._on_edges(edges) if self.log_det is None else ridge
        on_nodes = self.curvature

        def separable(v: Array) -> Array:
            return on_edges * v + edges.end_sums(on_nodes * edges.degrees(v))

        if self.log_det is None:
            return separable
        of_log_det = self.log_det.hessian(edges, self.resistances[index])
        if ridge or on_nodes.any():
            return lambda v: of_log_det(v) + separable(v)
        return of_log_det
