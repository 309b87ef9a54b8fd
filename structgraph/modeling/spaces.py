"""How each kind of matrix is held as a vector x, and what terms can see of it."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from structgraph._util.arrays import Array, Nodes
from structgraph._util.inputs import LARGE
from structgraph.linalg.dense import cholesky, leading_eigenpairs, log_determinant
from structgraph.linalg.determinant import factor_laplacian
from structgraph.linalg.edges import Edges

VIEWS = ("weights", "degrees", "matrix")


@dataclass(frozen=True, eq=False)
class OnEdges:
    """A symmetric matrix that is known only on some edges, so that p x p is not formed for it."""

    edges: Edges
    values: Array
    ndim = 2

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return self.edges.symmetric(self.values)


@dataclass(frozen=True, eq=False)
class Space(ABC):
    """Matrices over `nodes` whose off-diagonal entries lie on `edges`. x starts with those.

    If the nodes have been reordered, `order` holds the position at which each was declared. Terms
    always see the declared order.
    """

    nodes: Nodes
    edges: Edges
    order: Array | None = field(default=None, kw_only=True)
    off_diagonal_sign: ClassVar[float] = 1.0  # of an entry of the matrix, over its entry in x

    @cached_property
    def positions(self) -> Array:
        """The position at which each node was declared."""
        return np.arange(len(self.nodes)) if self.order is None else self.order

    @cached_property
    def declared_edges(self) -> Edges:
        """The edges, with their ends numbered as they were declared."""
        return self.edges if self.order is None else self.edges.renumbered(self.order)

    @property
    def declared_nodes(self) -> Nodes:
        """The nodes, in the order in which they were declared."""
        return tuple(self.nodes[i] for i in np.argsort(self.positions))

    def entries(self, values: Any) -> Array:
        """Read a term's matrix, or number, at the edges."""
        if isinstance(values, OnEdges) and values.edges is self.declared_edges:
            return values.values
        if isinstance(values, OnEdges):
            values = values.edges.adjacency(values.values)
        return (
            self.declared_edges.entries(values) if np.ndim(values) else self.edges.entries(values)
        )

    def reordered(self, order: Array) -> tuple[Self, Array]:
        """The space on the nodes taken in this order, and the index in x of its entries."""
        edges, index = self.edges.reordered(order)
        nodes, positions = tuple(self.nodes[i] for i in order), self.positions[order]
        declared = (np.diff(positions) > 0).all()
        space = replace(self, nodes=nodes, edges=edges, order=None if declared else positions)
        return space, np.concatenate([index, *self._order_after_edges(order)])

    def _order_after_edges(self, order: Array) -> list[Array]:
        return [first + order for first in range(len(self.edges), self.size, len(order))]

    @property
    def size(self) -> int:
        """The length of x."""
        return len(self.edges)

    @property
    def nullity(self) -> int:
        """The declared number of zero eigenvalues."""
        return 0

    def weights(self, x: Array) -> Array:
        """The part of x that lies on the edges."""
        return x[: len(self.edges)]

    def sparse_matrix(self, x: Array) -> sparse.csr_array:
        """`matrix`, as a sparse array."""
        entries = self.edges.adjacency(self.off_diagonal_sign * self.weights(x))
        return sparse.csr_array(entries + sparse.diags_array(self.diagonal(x)))

    def edge_weights(self, x: Array) -> Array:
        """The graph's weights: a Laplacian's own, and a precision's partial correlations."""
        return self.weights(x)

    def restrict(self, allowed: Array) -> tuple[Self, Array]:
        """The space with only the flagged edges, and the index in x of what remains."""
        edges = np.flatnonzero(allowed)
        index = np.concatenate([edges, np.arange(len(self.edges), self.size)])
        return replace(self, edges=self.edges.select(edges)), index

    def within(self, members: Array) -> tuple[Self, Array]:
        """The space on the flagged nodes, and the index in x of its edges."""
        edges, index = self.edges.within(members)
        nodes = tuple(self.nodes[i] for i in np.flatnonzero(members))
        order = None if self.order is None else np.argsort(np.argsort(self.order[members]))
        return replace(self, nodes=nodes, edges=edges, order=order), index

    def embed(self, index: Array, part: Array) -> Array:
        """Undo `restrict` for a vector."""
        x = np.zeros(self.size)
        x[index] = part
        return x

    def transfer(self, source: "Space", x: Array) -> Array:
        """Move x here from a space of the same kind and nodes, dropping edges that are absent."""
        if source.edges is self.edges:
            return x
        used = np.flatnonzero(source.weights(x))
        edges, moved = source.edges.select(used), np.zeros(self.size)
        if self.edges.is_complete:
            moved[edges.triangle_index()] = x[used]
        elif len(self.edges):
            self.weights(moved)[:] = self.edges.entries(edges.adjacency(x[used]))
        moved[len(self.edges) :] = x[len(source.edges) :]
        return moved

    def scaled(self, x: Array, factor: float) -> Array:
        """Multiply the matrix that the likelihood sees by a number."""
        return factor * x

    def own_penalty(self, x: Array) -> float:
        """What the variable itself adds to the objective."""
        return 0.0

    def shape(self, acts_on: str) -> tuple[int, ...]:
        """The shape of what a term sees."""
        p = len(self.nodes)
        return {"weights": (p * (p - 1) // 2,), "degrees": (p,), "matrix": (p, p)}[acts_on]

    def view(self, acts_on: str, x: Array) -> Array:
        """What a term sees of x, as a new array."""
        if acts_on == "matrix":
            if self.order is None:
                return self.matrix(x)
            return self.matrix(x)[np.ix_(*[np.argsort(self.order)] * 2)]
        if acts_on == "degrees":
            return self.declared_edges.degrees(self.weights(x))
        triangle = np.zeros(self.shape(acts_on))
        triangle[self.declared_edges.triangle_index()] = self.weights(x)
        return triangle

    def own_operator(self, acts_on: str) -> sparse.csr_array:
        """As `operator`, but with the nodes in the space's own order."""
        return replace(self, order=None).operator(acts_on)

    def operator(self, acts_on: str) -> sparse.csr_array:
        """The sparse matrix of `view`, flattened."""
        edges, p = self.declared_edges, len(self.nodes)
        every = np.arange(len(edges))
        if acts_on == "weights":
            rows, columns, values = edges.triangle_index(), every, np.ones(len(edges))
        elif acts_on == "degrees":
            ends = edges.incidence().tocoo()
            rows, columns, values = ends.row, ends.col, ends.data
        else:
            (nodes, sources), sign = self._diagonal_sources(), self.off_diagonal_sign
            pairs = [edges.head * p + edges.tail, edges.tail * p + edges.head]
            rows = np.concatenate([*pairs, self.positions[nodes] * (p + 1)])
            columns = np.concatenate([every, every, sources])
            values = np.concatenate([np.full(2 * len(edges), sign), np.ones(len(nodes))])
        shape = (int(np.prod(self.shape(acts_on))), self.size)
        return sparse.csr_array((values, (rows, columns)), shape=shape)

    def movement(self, before: Array, after: Array) -> float:
        """The largest change of an entry, relative to the smaller diagonal entry beside it."""
        size = np.maximum(self.diagonal(before), self.diagonal(after))
        size = np.maximum(size, 1e-3 * np.median(size) + 1e-12 * size.max()) + 1e-300
        moved = np.flatnonzero(self.weights(after) != self.weights(before))
        beside = np.minimum(size[self.edges.head[moved]], size[self.edges.tail[moved]])
        return float((np.abs(after[moved] - before[moved]) / beside).max(initial=0))

    def definite(self, x: Array, unit: Array | float) -> Array:
        """Move an unfinished iterate just far enough for `log_gdet` to be finite, if at all."""
        inward, size = self.inward() * unit, 1e-9
        while not np.isfinite(self.log_gdet(x)) and size < 1e30:
            x, size = x + size * inward, 10 * size
        return x

    @abstractmethod
    def inward(self) -> Array:
        """A direction that makes any matrix of the space definite."""

    @abstractmethod
    def _diagonal_sources(self) -> tuple[Array, Array]:
        """Which entry of x adds to which diagonal entry."""

    @abstractmethod
    def diagonal(self, x: Array) -> Array:
        """The diagonal of the matrix."""

    @abstractmethod
    def matrix(self, x: Array) -> Array:
        """The dense matrix."""

    @abstractmethod
    def vector(self, matrix: Array) -> Array:
        """Undo `matrix`."""

    @abstractmethod
    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        """The logarithm of the product of all but the `nullity` smallest eigenvalues.

        `shift` is that of a Laplacian's `Model`.
        """

    @abstractmethod
    def trace(self, S: Array, x: Array) -> float:
        """Return tr(S A) for the matrix A that the likelihood sees."""

    @abstractmethod
    def energies(self, X: Array, x: Array) -> Array:
        """Return ``v' A v`` for each row v of X, with A as in `trace`."""


class LaplacianSpace(Space):
    """x holds the non-negative edge weights of a Laplacian."""

    off_diagonal_sign = -1.0

    @property
    def nullity(self) -> int:
        return self.edges.n_components

    def inward(self) -> Array:
        return np.ones(self.size)

    def _diagonal_sources(self) -> tuple[Array, Array]:
        ends = np.concatenate([self.edges.head, self.edges.tail])
        return ends, np.tile(np.arange(self.size), 2)

    def diagonal(self, x: Array) -> Array:
        return self.edges.degrees(x)

    def matrix(self, x: Array) -> Array:
        return self.edges.laplacian(x)

    def vector(self, matrix: Array) -> Array:
        return 0.0 - self.edges.entries(matrix)

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        used = np.flatnonzero(x)
        return factor_laplacian(self.edges, self.edges.select(used), x[used], shift).log_gdet

    def trace(self, S: Array, x: Array) -> float:
        used = np.flatnonzero(x)
        return float(self.edges.select(used).distances(S) @ x[used])

    def energies(self, X: Array, x: Array) -> Array:
        return np.maximum(self.edges.energies(x, X), 0.0)


class PrecisionSpace(Space):
    """x holds a symmetric matrix's signed entries on the edges, then its diagonal."""

    @property
    def size(self) -> int:
        return len(self.edges) + len(self.nodes)

    def inward(self) -> Array:
        direction = np.zeros(self.size)
        self.diagonal(direction)[:] = 1.0
        return direction

    def _diagonal_sources(self) -> tuple[Array, Array]:
        nodes = np.arange(len(self.nodes))
        return nodes, nodes + len(self.edges)

    def diagonal(self, x: Array) -> Array:
        return x[len(self.edges) : len(self.edges) + len(self.nodes)]

    def matrix(self, x: Array) -> Array:
        return self.edges.symmetric(self.weights(x), self.diagonal(x))

    def precision(self, x: Array) -> Array:
        """The matrix that the likelihood sees."""
        return self.matrix(x)

    def vector(self, matrix: Array) -> Array:
        return np.concatenate([self.edges.entries(matrix), matrix.diagonal()])

    def _graph_diagonal(self, x: Array) -> Array:
        return self.diagonal(x)

    def edge_weights(self, x: Array) -> Array:
        scale = np.sqrt(np.maximum(self._graph_diagonal(x), 1e-300))
        return np.asarray(0.0 - self.weights(x) / scale[self.edges.head] / scale[self.edges.tail])

    def units(self, scale: Array) -> Array:
        """The size of each entry of x, where that of the diagonal is the square of `scale`."""
        return np.append(scale[self.edges.head] * scale[self.edges.tail], scale**2)

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        edges, w = self.edges, self.weights(x)
        if len(self.nodes) > LARGE and not edges.is_sparse:  # the point itself may be sparse
            edges, w = edges.select(np.flatnonzero(w)), w[w != 0]
        if edges.is_sparse:
            log_det = edges.sparse_factor(edges, np.append(w, self.diagonal(x))).log_det
            return float(np.nan_to_num(log_det, nan=-np.inf))
        factor = cholesky(self.matrix(x))
        return -np.inf if factor is None else log_determinant(factor)

    def movement(self, before: Array, after: Array) -> float:
        """The largest change of an entry, relative to the largest entry."""
        return float(np.abs(after - before).max() / (np.abs(after).max() or 1.0))

    def likelihood_movement(self, before: Array, after: Array) -> float:
        """The change as a likelihood feels it, in which small eigenvalues count in full."""
        if self.edges.is_sparse and type(self) is PrecisionSpace:  # that would take a dense array
            return float((np.abs(after - before) / self.units(np.sqrt(self.diagonal(after)))).max())
        new = self.precision(after)
        change, factor = new - self.precision(before), cholesky(new)
        if factor is None:
            return np.inf
        half = solve_triangular(factor, change, lower=True, check_finite=False)
        return float(np.abs(solve_triangular(factor, half.T, lower=True, check_finite=False)).max())

    def trace(self, S: Array, x: Array) -> float:
        used = np.flatnonzero(self.weights(x))
        return float(
            S.diagonal() @ self.diagonal(x) + 2 * self.edges.select(used).entries(S) @ x[used]
        )

    def energies(self, X: Array, x: Array) -> Array:
        if type(self) is PrecisionSpace:
            return np.maximum(self.edges.quadratic_forms(self.weights(x), self.diagonal(x), X), 0.0)
        return np.asarray(np.maximum(np.einsum("ti,ti->t", X @ self.precision(x), X), 0.0))


def coupled_eigenvalues(b: Array, tau: float) -> Array:
    """Lemma 1 of the GFA paper: minimise ``tau/2 (lambda - b)^2 - log(1 + lambda)``."""
    return np.asarray(np.maximum((b - 1 + np.sqrt((b + 1) ** 2 + 4 / tau)) / 2, 0.0))


@dataclass(frozen=True, eq=False)
class FactorSpace(PrecisionSpace):
    """x holds GFA's M as a `PrecisionSpace` does, then ``alpha = sqrt(psi)``.

    Penalties and constraints see M; the likelihood sees ``Diag(alpha) (M + I) Diag(alpha)``.
    """

    rank: int
    tau: float

    @property
    def size(self) -> int:
        return len(self.edges) + 2 * len(self.nodes)

    @property
    def low_rank_space(self) -> PrecisionSpace:
        """The space of M alone."""
        return PrecisionSpace(self.nodes, self.edges, order=self.order)

    def _graph_diagonal(self, x: Array) -> Array:
        return self.diagonal(x) + 1

    def scales(self, x: Array) -> Array:
        """The vector alpha."""
        return x[-len(self.nodes) :]

    def low_rank(self, x: Array) -> Array:
        """The part of x that holds M."""
        return x[: -len(self.nodes)]

    def scaled(self, x: Array, factor: float) -> Array:
        return np.append(self.low_rank(x), np.sqrt(factor) * self.scales(x))

    def pack(self, M: Array, alpha: Array) -> Array:
        """Build x."""
        return np.concatenate([self.vector(M), alpha])

    def trace(self, S: Array, x: Array) -> float:
        return float(np.vdot(S, self.precision(x)))

    def precision(self, x: Array) -> Array:
        theta = self.edges.symmetric(self.weights(x), self.diagonal(x) + 1)
        theta *= np.outer(self.scales(x), self.scales(x))
        return theta

    def movement(self, before: Array, after: Array) -> float:
        change = np.abs(after - before)
        p = len(self.nodes)
        of_matrix = change[:-p].max() / (1 + self.diagonal(after).max())
        return float(max(of_matrix, (change[-p:] / self.scales(after)).max()))

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        """What stands for log det in problem (4), with U and lambda at their best for M."""
        M = self.matrix(x)
        top = leading_eigenpairs(M, self.rank)[0]
        coupled = coupled_eigenvalues(top, self.tau)
        distance = np.vdot(M, M) - top @ top + ((top - coupled) ** 2).sum()
        logs = 2 * np.log(self.scales(x)).sum() + np.log1p(coupled).sum()
        return float(logs - self.tau / 2 * distance)
