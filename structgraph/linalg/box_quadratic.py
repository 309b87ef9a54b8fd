"""Minimise a convex quadratic between bounds, by conjugate gradients on one face after another."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.linalg.conjugate_gradients import (
    Face,
    Goal,
    Product,
    conjugate_gradients,
    weighted_squares,
)

# A new face may be wrong, so it gets a modest goal. One that holds is solved through.
MAX_ROUNDS = 20
FACE_REDUCTION = 0.25
MAX_STEPS = 100  # of conjugate gradients on one face
MAX_CLIPS = 10
SHARES = 0.3 ** np.arange(1, 12)  # of a step, to try until its projection descends

Preconditioner = Callable[[Array], Product]
"""Given the index of the free entries, about the inverse of the Hessian on them."""


def block_of(inverse: Product, size: int) -> Preconditioner:
    """Precondition a face by its block of an inverse on all the entries."""

    def on_face(free: Array) -> Product:
        padded = np.zeros(size)

        def precondition(residual: Array) -> Array:
            padded[free] = residual
            return np.asarray(inverse(padded)[free], dtype=float)

        return precondition

    return on_face


class _Point(NamedTuple):
    """A point, with the quadratic's gradient and value there."""

    x: Array
    gradient: Array
    value: float

    def moved(self, x: Array, change: Array) -> "_Point":
        """Another point, given the change in the gradient."""
        rise = float((x - self.x) @ (self.gradient + change / 2))
        return _Point(x, self.gradient + change, self.value + rise)


@dataclass(frozen=True)
class BoxQuadratic:
    """A Hessian, with a preconditioner for its faces, and the bounds.

    Attributes
    ----------
    sizes
        What the gradient is measured in, unless the entries are all of one size.
    is_spent
        Whether the work that the caller allows has been done.
    """

    hessian: Product
    preconditioner: Preconditioner
    low: Array
    high: Array
    sizes: Array | None = None
    is_spent: Callable[[], bool] = lambda: False

    def _weights(self, free: Array) -> Array | None:
        return None if self.sizes is None else self.sizes[free]

    def _clipped(self, point: _Point, move: Array) -> _Point:
        inside = np.clip(point.x + move, self.low, self.high)
        return point.moved(inside, self.hessian(inside - point.x))

    def _descend(self, start: _Point, free: Array, squares: float) -> tuple[_Point, bool]:
        """A lower point if one is found, and whether the face has held.

        Along a stiff direction, clipping costs more than the step gained. So the entries that were
        clipped stay at their bounds, and the others move again to make that good.
        """
        point = start
        moves = []
        for _ in range(MAX_CLIPS):
            face = Face(len(point.x), free, self.preconditioner(free))
            goal = Goal(MAX_STEPS, squares=squares, weights=self._weights(free))
            step = conjugate_gradients(self.hessian, face, point.gradient[free], goal)
            moves.append(step.move)
            trial = point.x + step.move
            is_inside = (self.low <= trial) & (trial <= self.high)
            if is_inside.all():
                point = point.moved(trial, step.change)
                break
            point = self._clipped(point, step.move)
            free = free[is_inside[free]]
            if point.value < start.value or not len(free):
                break
        if point.value < start.value:
            return point, len(moves) == 1 and bool(is_inside.all())
        shorter = (self._clipped(start, share * moves[0]) for share in SHARES)
        return next((p for p in shorter if p.value < start.value), start), False

    def minimise(self, x: Array, gradient: Array, reduction: float) -> Array:
        """Minimise ``gradient'd + d'Hd/2`` over the ``x + d`` within the bounds.

        It stops once the gradient on the free entries has fallen by the factor `reduction`.
        """
        point = _Point(x, gradient, 0.0)
        face_holds = False
        for round_ in range(MAX_ROUNDS):
            x, gradient, _ = point
            may_fall = (x > self.low) | (gradient <= 0)
            may_rise = (x < self.high) | (gradient >= 0)
            free = np.flatnonzero(may_fall & may_rise & (self.low < self.high))
            squares = weighted_squares(gradient[free], self._weights(free))
            if round_ == 0:
                enough = reduction**2 * squares
            if squares <= enough or self.is_spent():
                break
            goal = enough if face_holds else max(enough, FACE_REDUCTION**2 * squares)
            lower, face_holds = self._descend(point, free, goal)
            if lower is point:
                break
            point = lower
        return point.x
