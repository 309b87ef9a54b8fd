"""A precision with hidden nodes: a sparse matrix less one of low rank."""

from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, symmetrise
from structgraph._util.errors import InputError
from structgraph._util.floats import TINY
from structgraph.linalg.dense import cholesky
from structgraph.linalg.edges import Edges
from structgraph.modeling.losses import Nearest
from structgraph.modeling.spaces import Domain, Fields, Space, View
from structgraph.modeling.terms import Term
from structgraph.variables.base import Variable, allowed_edges
from structgraph.variables.precision import PrecisionSpace

ROUNDING = 1e-12  # of the trace: a negative eigenvalue that a semidefinite matrix may show


@dataclass(frozen=True, eq=False)
class LatentSpace(PrecisionSpace):
    """x holds the sparse part A as a `PrecisionSpace` does, and then the semidefinite part Z.

    Penalties and constraints see A. The loss sees ``A - Z``, and ``beta tr Z`` is added to it.
    """

    beta: Any

    domain = Domain(semidefinite=("matrix", "low_rank"))

    @property
    def trace_weights(self) -> Array:
        """The B for which ``tr(B Z)`` is added. `beta` is a number, or B as it was declared."""
        if np.ndim(self.beta):
            return np.asarray(self.beta[np.ix_(self.positions, self.positions)])
        return np.asarray(self.beta * np.eye(len(self.nodes)))

    @cached_property
    def low_rank_space(self) -> PrecisionSpace:
        """The space of Z alone."""
        return PrecisionSpace(self.nodes, Edges.complete(len(self.nodes)), order=self.order)

    @property
    def sparse_size(self) -> int:
        """The number of entries of x that hold A."""
        return len(self.edges) + len(self.nodes)

    @property
    def size(self) -> int:
        return self.sparse_size + len(self.nodes) * (len(self.nodes) + 1) // 2

    @property
    def is_on_edges(self) -> bool:
        return False

    def _order_after_edges(self, order: Array) -> list[Array]:
        of_low_rank = self.low_rank_space.reordered(order)[1]
        return [len(self.edges) + order, self.sparse_size + of_low_rank]

    def low_rank(self, x: Array) -> Array:
        """The matrix Z."""
        return self.low_rank_space.matrix(x[self.sparse_size : self.size])

    def loss_matrix(self, x: Array) -> Array:
        return np.asarray(self.matrix(x) - self.low_rank(x))

    def sparse_matrix(self, x: Array) -> sparse.csr_array:
        return sparse.csr_array(self.loss_matrix(x))

    def pack(self, A: Array, Z: Array) -> Array:
        """Build x."""
        x = self.vector(A)
        x[self.sparse_size :] = self.low_rank_space.vector(Z)
        return x

    def units(self, scale: Array) -> Array:
        return np.append(super().units(scale), self.low_rank_space.units(scale))

    def matrix_cost(self, S: Array) -> Array:
        return np.append(super().matrix_cost(S), -self.low_rank_space.matrix_cost(S))

    def own_cost(self) -> Array:
        of_trace = self.low_rank_space.matrix_cost(self.trace_weights)
        return np.append(np.zeros(self.sparse_size), of_trace)

    def over_weight(self, weight: float) -> Self:
        return replace(self, beta=self.beta / weight)

    def _on_low_rank(self, operator: sparse.csr_array) -> sparse.csr_array:
        """A map of Z's entries, as a map of x."""
        picks = sparse.eye_array(operator.shape[1], self.size, k=self.sparse_size, format="csr")
        return operator @ picks

    def operator(self, view: View) -> sparse.csr_array:
        if view != "loss_matrix":
            return super().operator(view)
        return super().operator(view) - self._on_low_rank(self.low_rank_space.operator(view))

    def own_operator(self, name: str) -> sparse.csr_array:
        if name != "low_rank":
            return super().own_operator(name)
        return self._on_low_rank(self.low_rank_space.own_operator("matrix"))

    def image(self, name: str, x: Array) -> Array:
        return self.low_rank(x).ravel() if name == "low_rank" else super().image(name, x)

    def read(self, answer: Any) -> tuple[Array, Array]:
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise InputError("A LatentPrecision's answer is a Result, or the pair (A, Z).")
        A, Z = map(self.read_matrix, answer)
        return A, self.pack(symmetrise(A), symmetrise(Z))

    def fields(self) -> Fields:
        return super().fields() | {"sparse_part": self.matrix, "low_rank": self.low_rank}


@dataclass(frozen=True, eq=False)
class LatentPrecision(Variable):
    """A precision with hidden nodes, ``A - Z``, where A is sparse and Z is semidefinite.

    The loss sees ``A - Z``, and every other term sees A (Chandrasekaran, Parrilo and Willsky).
    A common factor, such as the market, adds to Z and leaves A sparse.

    Parameters
    ----------
    beta
        The weight of ``tr Z``, which is added to the objective. A higher one leaves fewer factors.
        A positive semidefinite matrix B adds ``tr(B Z)`` instead.
    """

    beta: Any

    space_type = LatentSpace

    def __post_init__(self) -> None:
        if np.ndim(self.beta) == 0:
            inputs.check_number(self.beta, "LatentPrecision's beta", strict=True)

    def __repr__(self) -> str:
        return f"LatentPrecision({'B' if np.ndim(self.beta) else self.beta})"

    def space(self, nodes: Nodes, mask: Any) -> Space:
        beta = self.beta
        if np.ndim(beta):
            beta = inputs.aligned_matrix(beta, nodes, "LatentPrecision's beta")
            if cholesky(beta + (ROUNDING * beta.trace() + TINY) * np.eye(len(beta))) is None:
                raise InputError("LatentPrecision's beta must be positive semidefinite.")
        return LatentSpace(nodes, allowed_edges(len(nodes), mask), beta)

    def times(self, factor: float) -> Self:
        scaled = copy(self)  # it keeps its identity
        vars(scaled)["beta"] = factor * self.beta
        return scaled

    def objection(self, term: Term) -> str:
        if isinstance(term, Nearest):
            return "hidden nodes are integrated out of a likelihood"
        return super().objection(term)

    def formula(self) -> str:
        return "Theta = A - Z, A = A', Z is positive semidefinite"

    def implied_summands(self, space: Space) -> list[str]:
        assert isinstance(space, LatentSpace)
        return ["-log det Theta", "tr(B Z)" if np.ndim(space.beta) else f"{space.beta:g} tr Z"]
