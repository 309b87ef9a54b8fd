"""Newton's method for a sparse precision, one orthant at a time.

Each iteration takes the non-zero entries and the zeros that most break optimality, fixes the sign
of each, and minimises the quadratic model there. The lasso is linear within such an orthant.
Everything is scaled to unit variances.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Progress
from structgraph._util.errors import UnboundedError
from structgraph.canonical.boundedness import NO_PRECISION
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES
from structgraph.linalg.edges import Edges
from structgraph.linalg.line_search import line_search

MAX_ITER = 200
PATIENCE = 8
LOOSEST = 0.1  # the reduction asked of the model's residual, far from the solution
FACE_REDUCTION = 0.25  # a face may be wrong, so it is not worth solving further than this
MAX_FACES, FIRST_CG_STEPS = 20, 25
GROWTH = 2  # new entries per non-zero one, or per node
RUNAWAY = 1e12
FIRST_DAMPING = 0.2

Product = Callable[[Array], Array]


class LogDet(Protocol):
    """``-log det`` at one matrix. Vectors hold entries on some edges, and then the diagonal."""

    value: float

    def covariance(self, edges: Edges) -> Array:
        """The inverse."""

    def hessian(self, edges: Edges) -> tuple[Product, Product]:
        """Minus the derivative of `covariance` along a direction, and about its inverse."""


def _conjugate_gradients(
    hessian: Product, inverse: Product, free: Array, gradient: Array, goal: float, steps: int
) -> tuple[Array, Array]:
    """A step on the free entries, and the change in the gradient."""
    step, change = np.zeros((2, len(gradient)))
    direction, previous = np.zeros(len(gradient)), np.inf
    for _ in range(steps):
        if (residual := free * (gradient + change)) @ residual <= goal:
            break
        size = float((scaled := free * inverse(residual)) @ residual)
        direction = size / previous * direction - scaled
        product = hessian(direction)
        if not (curvature := float(direction @ product)) > 0:
            break
        step += size / curvature * direction
        change += size / curvature * product
        previous = size
    return step, change


def minimise_in_orthant(
    hessian: Product, inverse: Product, x: Array, gradient: Array, signs: Array, reduction: float
) -> Array:
    """Minimise ``gradient'd + d'Hd/2`` inexactly, where ``signs * (x + d)`` is not negative."""
    goal, steps = -1.0, FIRST_CG_STEPS
    for _ in range(MAX_FACES):
        free = (x != 0) | (signs * gradient <= 0)
        size = float(free @ gradient**2)
        goal = reduction**2 * size if goal < 0 else goal
        if size <= goal:
            break
        step, change = _conjugate_gradients(
            hessian,
            inverse,
            free,
            gradient,
            max(goal, FACE_REDUCTION**2 * size if steps == FIRST_CG_STEPS else 0.0),
            steps,
        )
        for share in 0.3 ** np.arange(12):  # search along the step's projection
            crossing = signs * (x + share * step) < 0
            move = np.where(crossing, -x, share * step)
            moved = hessian(move) if crossing.any() else share * change
            if move @ (gradient + moved / 2) < 0:
                x, gradient = x + move, gradient + moved
                # A face that holds is worth solving to the end, without restarts.
                steps = FIRST_CG_STEPS * (1 if crossing.any() else 8)
                break
        else:
            break
    return x


class Newton:
    """The entries x and the log-det there. Costs are those of one entry, not of its two copies."""

    def __init__(
        self,
        form: Form,
        log_det: Callable[[Edges, Array], Any],
        starts: list[Array],
        tol: float,
        flatness: float = 1.0,
    ) -> None:
        """`flatness` multiplies the residual, where a small slope can leave a large error."""
        self.flatness = flatness
        self.edges, self.log_det, self.tol = form.space.edges, log_det, tol
        m, p = len(self.edges), self.edges.n_nodes
        self.scale = np.sqrt(form.cost[m : m + p])
        self.unit = np.append(
            self.scale[self.edges.head] * self.scale[self.edges.tail], self.scale**2
        )
        self.copies, zeros = np.append(np.full(m, 2.0), np.ones(p)), np.zeros(p)
        self.cost = form.cost[: m + p] / self.copies / self.unit
        self.l1 = np.append(form.l1, zeros) / self.unit
        self.ridge = np.append(np.full(m, form.curvature(EDGES) / 2), zeros) / self.unit**2
        self.attractive, self.damping = bool(form.edge_bounds.high == 0), FIRST_DAMPING
        self.products = 0
        for start in starts:
            self.x = start[: m + p] * self.unit
            if self.attractive:
                self.x[:m] = np.minimum(self.x[:m], 0.0)
            index = self._with_diagonal(np.flatnonzero(self.x[:m]))
            self._evaluate(index, self.edges.select(index[:-p]), self.x[index])
            if np.isfinite(self.value):
                break

    def _with_diagonal(self, index: Array) -> Array:
        return np.append(index, np.arange(len(self.edges), len(self.unit)))

    def _evaluate(self, index: Array, edges: Edges, x: Array) -> None:
        self.point = self.log_det(edges, x)
        own = self.cost[index] * x + self.l1[index] * np.abs(x) + self.ridge[index] * x**2 / 2
        self.value = float(self.copies[index] @ own) + self.point.value
        self.size = float(self.copies[index] @ np.abs(own)) + edges.n_nodes

    def _slopes(self) -> tuple[Array, Array]:
        """The sign that each entry has or would take, and the slope on that side."""
        m, x = len(self.edges), self.x
        gradient = self.cost + self.ridge * x - self.point.covariance(self.edges)
        signs = np.sign(np.where(x != 0, x, -gradient))
        if self.attractive:
            signs[:m] = -1.0
        slopes = gradient + self.l1 * signs
        return signs, slopes * ((x != 0) | (signs * slopes < 0))

    def _working_set(self, slopes: Array) -> Array:
        used = np.flatnonzero(self.x[: len(self.edges)])
        wanted = np.flatnonzero((slopes != 0) & (self.x == 0))
        if len(wanted) > (count := GROWTH * max(len(used), self.edges.n_nodes)):
            wanted = wanted[np.argpartition(-np.abs(slopes[wanted]), count)[:count]]
        return self._with_diagonal(np.sort(np.append(used, wanted)))

    def _step(self, signs: Array, slopes: Array, residual: float) -> None:
        index = self._working_set(slopes)
        edges = self.edges.select(index[: -self.edges.n_nodes])
        x, copies, ridge = self.x[index], self.copies[index], self.ridge[index]
        # Hidden nodes leave flat directions, along which a plain step would have no end.
        sizes = x[len(edges) :]
        damping = self.damping * min(residual, 1.0)
        ridge = ridge + damping / np.append(sizes[edges.head] * sizes[edges.tail], sizes**2)
        product, inverse = self.point.hessian(edges)
        has_kink = (copies == 2) & ((self.l1[index] > 0) | self.attractive)
        gradient = copies * slopes[index]

        def hessian(v: Array) -> Array:
            self.products += 1
            return np.asarray(copies * (product(v) + ridge * v))

        target = minimise_in_orthant(
            hessian,
            lambda r: inverse(r / copies),
            x,
            gradient,
            signs[index] * has_kink,
            min(LOOSEST, max(residual, 0.2 * self.tol / residual)),
        )
        before = self.value

        def move(t: float) -> float:
            self.x[index] = target if t == 1 else x + t * (target - x)
            self._evaluate(index, edges, self.x[index])
            return float(self.value - before)

        t = line_search(move, float(gradient @ (target - x)), 1e-13 * self.size, sufficient=1e-4)
        self.damping = self.damping / 3 if t == 1 else max(4 * self.damping, FIRST_DAMPING)

    def iterations(self) -> Iterator[Progress]:
        """Report on the start, and then after each step."""
        count, before = 0, np.inf
        while True:
            if self.x.max() > RUNAWAY:
                raise UnboundedError(NO_PRECISION)
            signs, slopes = self._slopes()
            # A large entry makes a small slope count, as when the precision grows without limit.
            size = np.sqrt(self.x[len(self.edges) :].max())
            residual = float(np.abs(slopes).max() * max(size**2 / 9, self.flatness))
            yield Progress(residual, self.value, count > 0, before - self.value > 1e-11 * self.size)
            count, before = count + 1, self.value
            self._step(signs, slopes, residual)
