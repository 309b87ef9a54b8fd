"""Projected Newton's method for a Laplacian, on a working set of edges.

Each iteration

1. inverts the matrix, which gives the gradient on every edge and so the residual;
2. admits to the working set each node's zero edges with the most negative gradient;
3. minimises the quadratic model on that set, within the bounds on weights and degrees;
4. searches along the line to that point, every point of which is feasible.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress, Status
from structgraph._util.floats import CLEAR_CHANGE, LONG_ROUNDING, ROUNDING
from structgraph._util.threads import single_threaded
from structgraph.canonical.atoms import Box, LogDet, NegativeLog, Quadratic
from structgraph.canonical.feasibility import is_feasible
from structgraph.canonical.form import Form
from structgraph.canonical.maps import DEGREES, EDGES, MATRIX
from structgraph.fast.engine import Engine
from structgraph.fast.laplacian import hubs
from structgraph.fast.laplacian.augmented import AugmentedTerm
from structgraph.fast.laplacian.concave import typical_residual
from structgraph.fast.laplacian.log_det import unsigned
from structgraph.fast.laplacian.objective import (
    LEAST_PROXIMAL,
    Derivatives,
    SmoothObjective,
    typical,
)
from structgraph.fast.laplacian.quadratic import (
    Descent,
    Effort,
    minimise_in_metric,
    minimise_quadratic,
    staying_duals,
)
from structgraph.fast.laplacian.start import FEASIBLE, best_per_node, starts
from structgraph.linalg.conjugate_gradients import forcing_term
from structgraph.linalg.edges import Edges
from structgraph.linalg.line_search import line_search
from structgraph.modeling.solution import Solution
from structgraph.variables.laplacian import LaplacianSpace

MAX_ITER = 500
PATIENCE = 8  # steps without progress before giving up
LOOSEST = 0.2  # the reduction asked of the quadratic model's residual, far from the solution
SHORT_STEP = 0.1  # the metric underrates the curvature of a log-det, and of a dense row
MIN_ADMITTED = 3  # new edges per node and step
MOST_GROWTH = 8  # times the edges in use: so many new ones may be admitted together
SAFE_CURVATURE = 1e-3  # d'Hd up to which a step on a self-concordant function is sure to descend

# The relative error that a step may leave in the degrees, which must not show in the next residual
DEGREE_ERROR = 1e-5  # times the residual
MAX_DEGREE_ERROR = 1e-6

# With too little curvature on the edges, a proximal term stands in, and shrinks at each step.
PROXIMAL_DECAY = 0.3

# Removing the weights that the tolerance cannot tell from zero
NEGLIGIBLE = 30.0  # times tol, relative to the degrees
BY_CHANCE = 0.01  # the share of such weights that any solution may have
PRUNING_TOL = 1e-4  # a looser solve only steers a search, and would lose true edges
POLISH = 0.01  # times tol: the goal on the other edges, so that the check on all has room
POLISH_STEPS = 5

TAKES = frozenset(
    {(LogDet, MATRIX), (Box, EDGES), (Quadratic, EDGES)}
    | {(kind, DEGREES) for kind in (Box, Quadratic, NegativeLog)}
)


class Newton:
    """The weights x, the objective there, and the multipliers of the degree bounds."""

    def __init__(
        self, form: Form, start: Solution | None, tol: float, augmented: AugmentedTerm | None = None
    ) -> None:
        self.form = form
        self.edges = form.space.edges
        self.tol = tol
        self.objective = objective = SmoothObjective(form, augmented)
        for x in starts(form, None if start is None else start.x):
            used = np.flatnonzero(x)
            self.x = x.copy()
            self.point = objective.at(used, self.edges.select(used), x[used])
            if np.isfinite(self.point.value):
                break
        self.admitted = np.zeros(len(self.edges), dtype=bool)
        self.fixed = form.low == form.high
        self.duals: Array = np.zeros(len(self.fixed))
        if start is not None:
            self.duals = start.degree_duals(len(self.fixed)) * self.fixed

    def _estimate_duals(self, derivatives: Derivatives) -> None:
        """Those of a projected gradient step, without which the first residual means nothing."""
        used = np.flatnonzero(self.x)
        edges = self.edges.select(used)
        w = self.x[used]
        gradient = derivatives.gradient(used, edges, w, self.duals)
        metric = derivatives.metric(used, edges)
        found = metric.project(w, gradient, np.zeros(len(self.duals)), FEASIBLE)
        self.duals = self.duals + found.duals

    def _working_set(self, violations: Array, is_flat: bool) -> Array:
        p = self.edges.n_nodes
        working = self.x > 0
        n_used = int(np.count_nonzero(working))
        is_spread = not (is_flat or self.form.log_det)  # most that are admitted then stay
        if is_spread and np.count_nonzero(violations) <= MOST_GROWTH * n_used:
            working |= violations > 0
        else:
            count = max(MIN_ADMITTED, n_used // (2 * p))
            best_per_node(*unsigned(self.edges), violations, count, p, working)
        if not self.form.log_det and (self.form.bounds_degrees or is_flat):
            # The edges in use may be too few to settle the multipliers, so those that did stay.
            self.admitted |= working & (violations > 0)
            working |= self.admitted
        return np.flatnonzero(working)

    def _minimise_model(
        self, derivatives: Derivatives, index: Array, edges: Edges, gradient: Array, residual: float
    ) -> Descent:
        """The curvature that is returned is that of the convex terms."""
        objective = self.objective
        w = self.x[index]
        hessian = derivatives.hessian(index, edges)
        metric = derivatives.metric(index, edges)
        concavity = np.zeros(len(w))
        if objective.concave.remainders:
            usual = min(residual, typical_residual(w, gradient, derivatives.resistances[index]))
            hessian, metric, concavity = objective.concave.add_to(hessian, metric, index, w, usual)
        exact = None if self.form.log_det else metric
        if objective.augmented is not None:
            hessian, metric = objective.augmented.add_to(hessian, metric, index, w)
        effort = Effort(
            reduction=forcing_term(residual, self.tol, LOOSEST),
            accuracy=min(max(DEGREE_ERROR * residual, LONG_ROUNDING), MAX_DEGREE_ERROR),
            step=1.0 if metric is exact else SHORT_STEP,
            may_vanish=not self.form.log_degree,
        )
        if metric is exact and derivatives.is_in_metric:
            found = minimise_in_metric(metric, w, gradient, self.duals * ~self.fixed, effort)
            if found is not None:
                return found
        with single_threaded():  # idle BLAS threads spin, and would take the products' cores
            found = minimise_quadratic(
                hessian, metric, w, gradient, self.duals * ~self.fixed, effort
            )
        return found._replace(curvature=found.curvature + concavity @ (found.point - w) ** 2)

    def _search(self, index: Array, edges: Edges, gradient: Array, descent: Descent) -> float:
        """Move towards the model's minimum, and return what the objective gains.

        The search is on the Lagrangian, so that the small errors left in the degrees cost nothing.
        """
        objective = self.objective
        before = self.point
        w = self.x[index]
        direction = descent.point - w
        slope = float(gradient @ direction)
        held = self.duals * self.fixed
        self.duals = held + descent.duals
        of_ranges = descent.duals * ~self.fixed
        if of_ranges.any():
            change = edges.degrees(direction)
            staying = staying_duals(of_ranges, change, before.degrees)
            held = held + staying
            slope += float(staying @ change)

        def rise() -> float:
            of_degrees = float(held @ (self.point.degrees - before.degrees))
            return self.point.value - before.value + of_degrees

        def move(t: float) -> float:
            self.x[index] = descent.point if t == 1 else w + t * direction
            self.point = objective.at(index, edges, self.x[index])
            return rise()

        log_det = self.form.log_det
        is_self_concordant = log_det and not (log_det.softened or objective.augmented)
        is_safe = is_self_concordant and descent.curvature < SAFE_CURVATURE
        rounding = ROUNDING * before.size
        t = line_search(move, slope, np.inf if is_safe else rounding)
        objective.update_slopes(index, self.x[index])
        objective.concave.learn(t == 1 and slope < 0 and rise() <= rounding)
        return -rise()

    def _flat_curvature(self) -> float:
        """A typical cost over a typical degree, unless the edges have enough curvature already."""
        if self.form.log_det:
            return 0.0
        cost = self.objective.typical_cost(self.x) or 1.0
        curvature = cost / (typical(self.point.degrees) or 1.0)
        return curvature if self.objective.ridge < LEAST_PROXIMAL * curvature else 0.0

    def iterations(self) -> Iterator[Progress]:
        """Report on the start, and then after each step."""
        if not np.isfinite(self.point.value):
            return
        self.objective.update_slopes(slice(None), self.x)
        count = 0
        gain = np.inf
        while True:
            flat = self._flat_curvature()
            share = max(PROXIMAL_DECAY**count, LEAST_PROXIMAL)
            derivatives = Derivatives(self.objective, self.point, flat, share)
            if self.form.bounds_degrees and not count:
                self._estimate_duals(derivatives)
            violations, residual = derivatives.scan(self.x, self.duals)
            improving = gain > CLEAR_CHANGE * self.point.size
            yield Progress(residual, self.point.value, count > 0, improving)

            index = self._working_set(violations, flat > 0)
            edges = self.edges.select(index)
            gradient = derivatives.gradient(index, edges, self.x[index], self.duals * self.fixed)
            descent = self._minimise_model(derivatives, index, edges, gradient, residual)
            del derivatives  # frees the inverse before the next factorisation
            gain = self._search(index, edges, gradient, descent)
            count += 1


def iterate(
    form: Form, start: Solution | None, monitor: Monitor, augmented: AugmentedTerm | None = None
) -> Solution:
    """Take Newton's steps on a form's objective, with any augmented Lagrangian term added."""
    newton = Newton(form, start, monitor.tol, augmented)
    ending = monitor.run(newton.iterations(), MAX_ITER, PATIENCE)
    exact = bool(newton.objective.concave.remainders)
    return Solution(newton.x, *ending, {DEGREES.name: newton.duals}, has_remainders=exact)


def _without_negligible_edges(form: Form, found: Solution, monitor: Monitor) -> Solution:
    """If the data fits a sparser graph exactly, nothing pushes the other weights quite to 0."""
    used = np.flatnonzero(found.x)
    edges = form.space.edges.select(used)
    w = found.x[used]
    degrees = edges.degrees(w)
    size = np.minimum(degrees[edges.head], degrees[edges.tail]) if form.log_det else degrees.mean()
    negligible = w < NEGLIGIBLE * monitor.tol * size
    if not negligible.sum() > BY_CHANCE * len(w):
        return found
    part, index = form.restrict(form.space.embed(used, ~negligible) > 0)
    if (form.log_det and part.space.nullity > form.space.nullity) or not is_feasible(part):
        return found
    polishing = monitor.inner(POLISH * monitor.tol, POLISH_STEPS)
    sparser = iterate(part, replace(found, x=found.x[index]), polishing)
    embedded = replace(sparser, x=form.space.embed(index, sparser.x))
    checked = iterate(form, embedded, monitor.inner(monitor.tol, 1))
    return checked if checked.status.solved else found


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve to the monitor's tolerance."""
    if not (form.log_det or form.needs_edges.any()) and form.cost.min() >= 0:
        return Solution(np.zeros(form.space.size), Status.OPTIMAL, 0.0)  # no edge gains anything
    if start is None and hubs.suits(form):
        start = Solution(hubs.head_start(form, monitor))
    found = iterate(form, start, monitor)
    if found.status is Status.STALLED and start is not None and not found.has_remainders:
        # A start of the wrong magnitude can stall it.
        found = min(found, iterate(form, None, monitor), key=lambda solution: solution.residual)
    if found.status.solved and monitor.tol <= PRUNING_TOL:
        return _without_negligible_edges(form, found, monitor)
    return found


def suits(form: Form) -> bool:
    """The only bound on single weights is their sign."""
    return not np.ndim(form.edge_bounds.high)


ENGINE = Engine(
    "Newton's method on a working set of edges. "
    "Every term is smooth in the weights, or bounds a degree.",
    solve,
    (LaplacianSpace,),
    TAKES,
    suits,
)
