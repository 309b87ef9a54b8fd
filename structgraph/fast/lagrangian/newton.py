"""One step of Newton's method, on a working set of entries.

The step takes the entries that lie at no bound or kink, and those of the others that most break
optimality. Each is kept to the piece on which the lasso is linear, and the quadratic model is
minimised in that box. Under a coupling, the model is minimised together with the kinks instead.
"""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING
from structgraph._util.threads import single_threaded
from structgraph.fast.lagrangian.coupled import CoupledKinks
from structgraph.fast.lagrangian.model import Model, with_diagonals
from structgraph.fast.lagrangian.objective import Point
from structgraph.linalg.box_quadratic import BoxQuadratic
from structgraph.linalg.conjugate_gradients import forcing_term
from structgraph.linalg.line_search import ANY_GAIN, line_search

MOST_PRODUCTS = 300  # with the Hessian in one step; by then the model is too far from the objective
LOOSEST = 0.1  # the reduction asked of the model's residual, far from the solution
FEW_PER_NODE = 4  # new entries that may always join; otherwise the working set at most doubles

# Levenberg and Marquardt's damping, which falls after a full step and rises after any other
FIRST_DAMPING = 0.2
DAMPING_FALL = 3
DAMPING_RISE = 4


def _working_set(point: Point) -> Array:
    objective = point.objective
    is_free = with_diagonals(objective, ~objective.kinks.are_met(point.x))
    wanted = np.flatnonzero((point.slopes != 0) & ~is_free)
    n_nodes = sum(len(graph.nodes) for graph in objective.form.space.members)
    count = max(int(is_free.sum()), FEW_PER_NODE * n_nodes)
    if len(wanted) > count:
        wanted = wanted[np.argpartition(-point.relative_slopes[wanted], count)[:count]]
    is_free[wanted] = True
    if isinstance(objective.kinks, CoupledKinks):
        is_free = objective.kinks.with_whole_rows(is_free)
    return np.flatnonzero(is_free)


def _in_box(point: Point, index: Array, model: Model, reduction: float) -> tuple[Array, float]:
    """The model's minimum, and the objective's slope towards it."""
    kinks = point.objective.kinks
    x = point.x[index]
    slopes = point.slopes[index]
    low, high = kinks.piece(index, x, slopes)
    is_held = kinks.are_met(point.x)[index] & (slopes == 0)
    quadratic = BoxQuadratic(
        model.hessian,
        model.preconditioner,
        np.where(is_held, x, low),
        np.where(is_held, x, high),
        sizes=point.sizes[index],
        is_spent=lambda: model.n_products > MOST_PRODUCTS,
    )
    target = quadratic.minimise(x, slopes, reduction)
    return target, float(slopes @ (target - x))


def _with_coupling(
    point: Point, index: Array, model: Model, reduction: float
) -> tuple[Array, float]:
    """The same, but the slope is a bound, in which the kinks have their chord."""
    assert isinstance(point.objective.kinks, CoupledKinks)
    kinks = point.objective.kinks.select(index)
    x = point.x[index]
    gradient = point.gradient[index]
    sizes = point.sizes[index]
    target = kinks.minimise(model.hessian, x, gradient, sizes, reduction, MOST_PRODUCTS)
    return target, float(gradient @ (target - x)) + kinks.value(target) - kinks.value(x)


class Newton:
    """The current point, the damping, and the number of products with the Hessian so far."""

    def __init__(self, point: Point) -> None:
        self.point = point
        self.damping = FIRST_DAMPING
        self.n_products = 0

    @property
    def residual(self) -> float:
        """The largest relative slope."""
        return float(self.point.relative_slopes.max())

    def step(self, tol: float) -> bool:
        """Take one step, and say whether it has descended, or had no need to."""
        if not self.residual:
            return True
        before = self.point
        index = _working_set(before)
        x = before.x[index]
        model = Model(before, index, self.damping * min(self.residual, 1.0))
        reduction = forcing_term(self.residual, tol, LOOSEST)
        minimum = _with_coupling if isinstance(before.objective.kinks, CoupledKinks) else _in_box
        with single_threaded():
            target, slope = minimum(before, index, model, reduction)
        self.n_products += model.n_products
        if np.array_equal(target, x) or not np.isfinite(target).all():
            return False

        def move(t: float) -> float:
            moved = before.x.copy()
            moved[index] = target if t == 1 else x + t * (target - x)
            self.point = Point(before.objective, moved)
            return float(self.point.value - before.value)

        rounding = LONG_ROUNDING * before.magnitude
        t = line_search(move, slope, rounding, sufficient=ANY_GAIN)
        if t == 1:
            self.damping /= DAMPING_FALL
        else:
            self.damping = max(DAMPING_RISE * self.damping, FIRST_DAMPING)
        return t > 0
