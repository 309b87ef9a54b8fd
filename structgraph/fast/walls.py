"""Linear constraints as the smooth terms of an augmented Lagrangian, for Newton's method."""

from collections.abc import Callable

import numpy as np

from structgraph.arrays import Array
from structgraph.fast.affine import Affine
from structgraph.fast.metric import Metric


class Walls:
    """``sum(stiffness * distance(A w + multipliers / stiffness, [low, high])^2) / 2``."""

    def __init__(self, form: Affine, multipliers: Array, stiffness: Array) -> None:
        self.rows, self.stiffness, self.products = form.matrix, stiffness, 0
        self.low, self.high = (
            form.low - multipliers / stiffness,
            form.high - multipliers / stiffness,
        )

    def _overshoot(self, index: Array | slice, w: Array) -> Array:
        x = np.zeros(self.rows.shape[1])
        x[index] = w
        seen = self.rows @ x
        return np.asarray(seen - np.minimum(np.maximum(seen, self.low), self.high))

    def value(self, index: Array, w: Array) -> float:
        """The term at weights on the edges at `index`. All others are zero."""
        return float(self.stiffness @ self._overshoot(index, w) ** 2) / 2

    def forces(self, index: Array | slice, w: Array) -> Array:
        """How hard each row pushes, which is the next estimate of its multiplier."""
        return np.asarray(self.stiffness * self._overshoot(index, w))

    def stiffen(
        self, hessian: Callable[[Array], Array], metric: Metric, index: Array, w: Array
    ) -> tuple[Callable[[Array], Array], Metric]:
        """Add the pushing rows' curvature to the Hessian, and its diagonal to the metric."""
        pushing = np.flatnonzero(self._overshoot(index, w) != 0)
        if not len(pushing):
            return hessian, metric
        rows, stiffness = self.rows[pushing][:, index], self.stiffness[pushing]
        columns = rows.T
        ease = 1 / (1 / metric.ease + columns.power(2) @ stiffness)

        def product(v: Array) -> Array:
            self.products += 1
            return np.asarray(hessian(v) + columns @ (stiffness * (rows @ v)))

        return product, metric._replace(ease=ease)
