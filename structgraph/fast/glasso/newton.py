"""Newton's method for a sparse precision, one orthant at a time.

Each iteration takes the non-zero entries and the zeros that most break optimality, fixes the sign
of each, and minimises the quadratic model there. The lasso is linear within such an orthant.
Everything is scaled to unit variances.
"""

from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Progress
from structgraph._util.errors import UnboundedError
from structgraph._util.floats import CLEAR_CHANGE, LONG_ROUNDING
from structgraph.canonical.boundedness import NO_PRECISION
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.linalg.box_quadratic import BoxQuadratic, block_of
from structgraph.linalg.conjugate_gradients import Product, forcing_term
from structgraph.linalg.edges import Edges
from structgraph.linalg.line_search import ANY_GAIN, line_search

MAX_ITER = 200
PATIENCE = 8  # steps without progress before giving up
LOOSEST = 0.1  # the reduction asked of the model's residual, far from the solution
GROWTH = 2  # new entries per non-zero one, or per node
RUNAWAY = 1e12  # an entry so large that the covariance is singular to rounding
# A large entry makes a small slope count, as when the precision grows without limit.
USUAL_DIAGONAL = 9.0

# Levenberg and Marquardt's damping, which falls after a full step and rises after any other
FIRST_DAMPING = 0.2
DAMPING_FALL = 3
DAMPING_RISE = 4


class LogDet(Protocol):
    """``-log det`` at one matrix. Vectors hold entries on some edges, and then the diagonal."""

    value: float

    def covariance(self, edges: Edges) -> Array:
        """The inverse."""

    def hessian(self, edges: Edges) -> tuple[Product, Product]:
        """Minus the derivative of `covariance` along a direction, and about its inverse."""


Point = TypeVar("Point", bound=LogDet)


class Newton(Generic[Point]):
    """The entries x, on the edges and then the diagonal, and the log-det at that `point`.

    The objective is ``sum(copies * (cost x + l1 |x| + ridge x^2 / 2)) - log det``, since the matrix
    holds two copies of each edge. x over `unit` is in the data's units.
    """

    def __init__(
        self,
        form: Form,
        log_det: Callable[[Edges, Array], Point],
        starts: list[Array],
        tol: float,
        flatness: float = 1.0,
    ) -> None:
        """`flatness` multiplies the residual, where a small slope can leave a large error."""
        self.edges = edges = form.space.edges
        self.log_det = log_det
        self.tol = tol
        self.flatness = flatness
        self.damping = FIRST_DAMPING
        self.products = 0

        m = len(edges)
        p = edges.n_nodes
        scale = np.sqrt(form.cost[m : m + p])
        self.unit = np.append(scale[edges.head] * scale[edges.tail], scale**2)
        self.copies = np.append(np.full(m, 2.0), np.ones(p))
        self.cost = form.cost[: m + p] / self.copies / self.unit
        self.l1 = np.append(form.l1, np.zeros(p)) / self.unit
        self.ridge = np.append(np.full(m, form.curvature(EDGES) / 2), np.zeros(p)) / self.unit**2
        self.attractive = bool(form.edge_bounds.high == 0)

        for start in starts:  # take the first that is definite
            self.x = start[: m + p] * self.unit
            if self.attractive:
                self.x[:m] = np.minimum(self.x[:m], 0.0)
            index = self._with_diagonal(np.flatnonzero(self.x[:m]))
            self._evaluate(index, edges.select(index[:-p]), self.x[index])
            if np.isfinite(self.value):
                break

    def _with_diagonal(self, index: Array) -> Array:
        return np.append(index, np.arange(len(self.edges), len(self.unit)))

    def _evaluate(self, index: Array, edges: Edges, x: Array) -> None:
        """Set the objective's `value`, and the `size` of its terms, which sets its rounding."""
        self.point = self.log_det(edges, x)
        terms = self.cost[index] * x + self.l1[index] * np.abs(x) + self.ridge[index] * x**2 / 2
        self.value = float(self.copies[index] @ terms) + self.point.value
        self.size = float(self.copies[index] @ np.abs(terms)) + edges.n_nodes

    def _slopes(self) -> tuple[Array, Array]:
        """The sign that each entry has or would take, and the slope on that side."""
        x = self.x
        gradient = self.cost + self.ridge * x - self.point.covariance(self.edges)
        signs = np.sign(np.where(x != 0, x, -gradient))
        if self.attractive:
            signs[: len(self.edges)] = -1.0
        slopes = gradient + self.l1 * signs
        return signs, slopes * ((x != 0) | (signs * slopes < 0))

    def _working_set(self, slopes: Array) -> Array:
        used = np.flatnonzero(self.x[: len(self.edges)])
        wanted = np.flatnonzero((slopes != 0) & (self.x == 0))
        count = GROWTH * max(len(used), self.edges.n_nodes)
        if len(wanted) > count:
            wanted = wanted[np.argpartition(-np.abs(slopes[wanted]), count)[:count]]
        return self._with_diagonal(np.sort(np.append(used, wanted)))

    def _model(self, index: Array, edges: Edges, residual: float) -> tuple[Product, Product]:
        """The damped Hessian on the working set, and about its inverse."""
        copies = self.copies[index]
        diagonal = self.x[len(self.edges) :]
        # Hidden nodes leave flat directions, along which an undamped step would have no end.
        squared_sizes = np.append(diagonal[edges.head] * diagonal[edges.tail], diagonal**2)
        ridge = self.ridge[index] + self.damping * min(residual, 1.0) / squared_sizes
        product, inverse = self.point.hessian(edges)

        def hessian(v: Array) -> Array:
            self.products += 1
            return np.asarray(copies * (product(v) + ridge * v))

        return hessian, lambda r: inverse(r / copies)

    def _step(self, signs: Array, slopes: Array, residual: float) -> None:
        index = self._working_set(slopes)
        edges = self.edges.select(index[: -self.edges.n_nodes])
        x = self.x[index]
        copies = self.copies[index]
        gradient = copies * slopes[index]
        has_kink = (copies == 2) & ((self.l1[index] > 0) | self.attractive)
        hessian, inverse = self._model(index, edges, residual)
        reduction = forcing_term(residual, self.tol, LOOSEST)
        orthant = signs[index] * has_kink
        bounds = (np.where(orthant > 0, 0.0, -np.inf), np.where(orthant < 0, 0.0, np.inf))
        model = BoxQuadratic(hessian, block_of(inverse, len(x)), *bounds)
        target = model.minimise(x, gradient, reduction)
        before = self.value

        def move(t: float) -> float:
            self.x[index] = target if t == 1 else x + t * (target - x)
            self._evaluate(index, edges, self.x[index])
            return float(self.value - before)

        slope = float(gradient @ (target - x))
        if line_search(move, slope, LONG_ROUNDING * self.size, sufficient=ANY_GAIN) == 1:
            self.damping /= DAMPING_FALL
        else:
            self.damping = max(DAMPING_RISE * self.damping, FIRST_DAMPING)

    def iterations(self) -> Iterator[Progress]:
        """Report on the start, and then after each step."""
        has_stepped = False
        before = np.inf
        while True:
            if self.x.max() > RUNAWAY:
                raise UnboundedError(NO_PRECISION)
            signs, slopes = self._slopes()
            size = self.x[len(self.edges) :].max() / USUAL_DIAGONAL
            residual = float(np.abs(slopes).max() * max(size, self.flatness))
            improving = before - self.value > CLEAR_CHANGE * self.size
            yield Progress(residual, self.value, has_stepped, improving)
            before = self.value
            self._step(signs, slopes, residual)
            has_stepped = True
