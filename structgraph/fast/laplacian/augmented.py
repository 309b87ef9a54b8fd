"""Linear constraints as the smooth term of an augmented Lagrangian, for Newton's method."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.fast.laplacian.metric import Metric
from structgraph.linalg.conjugate_gradients import Product


class Affine(NamedTuple):
    """``low <= matrix @ w <= high``."""

    matrix: sparse.csr_array
    low: Array
    high: Array

    @classmethod
    def stacked(cls, parts: list["Affine"]) -> "Affine":
        """All the rows together."""
        rows, low, high = zip(*parts, strict=True)
        return cls(sparse.vstack(rows, format="csr"), np.concatenate(low), np.concatenate(high))


class AugmentedTerm:
    """``sum(penalties * distance(A w + multipliers / penalties, [low, high])^2) / 2``."""

    def __init__(self, rows: Affine, multipliers: Array, penalties: Array) -> None:
        self.rows = rows.matrix
        self.penalties = penalties
        self.low = rows.low - multipliers / penalties
        self.high = rows.high - multipliers / penalties
        self.products = 0

    def _violation(self, index: Array | slice, w: Array) -> Array:
        x = np.zeros(self.rows.shape[1])
        x[index] = w
        values = self.rows @ x
        return np.asarray(values - np.minimum(np.maximum(values, self.low), self.high))

    def value(self, index: Array, w: Array) -> float:
        """The term at weights on the edges at `index`. All others are zero."""
        return float(self.penalties @ self._violation(index, w) ** 2) / 2

    def multipliers(self, index: Array | slice, w: Array) -> Array:
        """The derivative in each row, which is the next estimate of its multiplier."""
        return np.asarray(self.penalties * self._violation(index, w))

    def add_to(
        self, hessian: Product, metric: Metric, index: Array, w: Array
    ) -> tuple[Product, Metric]:
        """Add the violated rows' curvature to the Hessian, and its diagonal to the metric."""
        violated = np.flatnonzero(self._violation(index, w) != 0)
        if not len(violated):
            return hessian, metric
        penalties = self.penalties[violated]
        rows = self.rows[violated][:, index]
        columns = rows.T
        inverse_h = 1 / (1 / metric.inverse_h + columns.power(2) @ penalties)

        def product(v: Array) -> Array:
            self.products += 1
            return np.asarray(hessian(v) + columns @ (penalties * (rows @ v)))

        return product, metric._replace(inverse_h=inverse_h)
