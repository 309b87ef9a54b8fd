"""Positive semidefinite matrices, read as precisions."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import TINY
from structgraph.linalg import storage
from structgraph.modeling.spaces import Domain, Fields, LogDetSlope
from structgraph.variables.base import Variable
from structgraph.variables.symmetric import SymmetricSpace


class PrecisionSpace(SymmetricSpace):
    """The positive semidefinite matrices. A result's weights are the partial correlations."""

    domain = Domain(semidefinite=("matrix",))
    is_semidefinite = True
    weight_name = "partial correlation"

    def edge_weights(self, x: Array) -> Array:
        scale = np.sqrt(np.maximum(self.node_sizes(x), TINY))
        return np.asarray(0.0 - self.weights(x) / scale[self.edges.head] / scale[self.edges.tail])

    def units(self, scale: Array) -> Array:
        return np.append(scale[self.edges.head] * scale[self.edges.tail], scale**2)

    def trace_cost(self, diagonal: Array, entries: Array) -> Array:
        return np.append(2 * entries, diagonal)

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        # On fewer nodes, one dense factor costs less than the plan of a sparse one.
        if not (self.is_on_edges and storage.is_large(len(self.nodes))):
            return super().log_gdet(x)
        edges = self.edges
        w = self.weights(x)
        if not edges.is_sparse:  # the point itself may be sparse
            edges = edges.select(np.flatnonzero(w != 0))
            w = w[w != 0]
        if not edges.is_sparse:
            return super().log_gdet(x)
        log_det = edges.sparse_factor(edges, np.append(w, self.diagonal(x))).log_det
        return -np.inf if np.isnan(log_det) else float(log_det)

    def log_det_slope(self, x: Array) -> LogDetSlope | None:
        if not (self.is_on_edges and self.edges.is_sparse):
            return super().log_det_slope(x)
        factor = self.edges.sparse_factor(self.edges, x)
        if np.isnan(factor.log_det):
            return None
        covariance = factor.selected_inverse()[factor.places]
        variances = self.diagonal(covariance)
        gradient = -self.trace_cost(variances, self.weights(covariance))
        return LogDetSlope(gradient, gradient**2 + self.units(np.sqrt(variances)) ** 2)

    def fields(self) -> Fields:
        return {"precision": self.loss_matrix}


@dataclass(frozen=True)
class Precision(Variable):
    """A positive definite precision matrix, whose zeros are conditional independences."""

    space_type = PrecisionSpace
    symbol = "Theta"
    stays_sparse = True

    def formula(self) -> str:
        return f"{self.symbol} = {self.symbol}' is positive semidefinite"
