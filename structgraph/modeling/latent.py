"""The space of a precision with hidden nodes: a sparse matrix less one of low rank."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.linalg.dense import cholesky, log_determinant
from structgraph.linalg.edges import Edges
from structgraph.modeling.spaces import PrecisionSpace


@dataclass(frozen=True, eq=False)
class LatentSpace(PrecisionSpace):
    """x holds the sparse part A as a `PrecisionSpace` does, and then the semidefinite part Z.

    Penalties and constraints see A. The loss sees ``A - Z``, and ``beta tr Z`` is added to it.
    """

    beta: Any

    @property
    def trace_weights(self) -> Array:
        """The B for which ``tr(B Z)`` is added. `beta` is a number, or B as it was declared."""
        if np.ndim(self.beta):
            return np.asarray(self.beta[np.ix_(self.positions, self.positions)])
        return np.asarray(self.beta * np.eye(len(self.nodes)))

    @cached_property
    def low_rank_space(self) -> PrecisionSpace:
        """The space of Z alone."""
        return PrecisionSpace(self.nodes, Edges.complete(len(self.nodes)))

    @property
    def sparse_size(self) -> int:
        """The number of entries of x that hold A."""
        return len(self.edges) + len(self.nodes)

    @property
    def size(self) -> int:
        return self.sparse_size + len(self.nodes) * (len(self.nodes) + 1) // 2

    def _order_after_edges(self, order: Array) -> list[Array]:
        return [len(self.edges) + order, self.sparse_size + self.low_rank_space.reordered(order)[1]]

    def low_rank(self, x: Array) -> Array:
        """The matrix Z."""
        return self.low_rank_space.matrix(x[self.sparse_size : self.size])

    def precision(self, x: Array) -> Array:
        return np.asarray(self.matrix(x) - self.low_rank(x))

    def pack(self, A: Array, Z: Array) -> Array:
        """Build x."""
        return np.append(super().vector(A), self.low_rank_space.vector(Z))

    def vector(self, matrix: Array) -> Array:
        return self.pack(matrix, np.zeros_like(matrix))

    def units(self, scale: Array) -> Array:
        return np.append(super().units(scale), self.low_rank_space.units(scale))

    def own_operator(self, acts_on: str) -> sparse.csr_array:
        """The loss's ``"matrix"`` is ``A - Z``, and ``"low_rank"`` is Z."""
        if acts_on not in ("matrix", "low_rank"):
            return super().own_operator(acts_on)
        own = self.low_rank_space.operator("matrix")
        Z = own @ sparse.eye_array(own.shape[1], self.size, k=self.sparse_size, format="csr")
        return Z if acts_on == "low_rank" else replace(self, order=None).operator("matrix") - Z

    def own_penalty(self, x: Array) -> float:
        return self.low_rank_space.trace(self.trace_weights, x[self.sparse_size : self.size])

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        factor = cholesky(self.precision(x))
        return -np.inf if factor is None else log_determinant(factor)

    def trace(self, S: Array, x: Array) -> float:
        return float(np.vdot(S, self.precision(x)))
