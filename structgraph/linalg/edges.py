"""Edge lists, and the linear maps between edge weights, degrees and matrices."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from structgraph._util.arrays import Array
from structgraph._util.errors import SizeError
from structgraph._util.floats import ROUNDING
from structgraph._util.inputs import check_size
from structgraph.linalg import storage

COPY_TOLERANCE = 2 * ROUNDING  # of two variances: what is left of the distance between copies
CANCELLED = 1e-4  # of the same: a smaller distance has lost four digits to their difference
FILLS_IN = (
    "The factor of a matrix on these edges would fill in to more than the limit of 4 GB. "
    "Allow fewer edges, above all between nodes that are far apart, or raise the penalty."
)

if TYPE_CHECKING:
    from structgraph.linalg.elimination import Elimination
    from structgraph.linalg.sparse_cholesky import SparseFactor


class Sides(NamedTuple):
    """The nodes that index the rows and columns of B, and each edge's row and column."""

    large: Array
    small: Array
    row: Array
    column: Array


@dataclass(frozen=True, eq=False)
class Edges:
    """Undirected edges ``(head[e], tail[e])``, each listed once.

    In a bipartite list, `heads` flags the larger side and every edge starts there, in order.
    """

    n_nodes: int
    head: Array
    tail: Array
    heads: Array | None = None

    @classmethod
    def complete(cls, n_nodes: int) -> "Edges":
        """All pairs, in the order of ``np.triu_indices(n_nodes, 1)``."""
        nodes = np.arange(n_nodes)
        tails = [nodes[i + 1 :] for i in range(n_nodes)]
        return cls(n_nodes, np.repeat(nodes, nodes[::-1]), np.concatenate([nodes[:0], *tails]))

    @classmethod
    def none(cls, n_nodes: int) -> "Edges":
        """No edge at all."""
        return cls(n_nodes, np.zeros(0, dtype=np.intp), np.zeros(0, dtype=np.intp))

    @classmethod
    def of_mask(cls, upper: Array) -> "Edges":
        """The true entries of an upper triangular mask."""
        head = np.repeat(np.arange(len(upper)), upper.sum(axis=1))
        return cls(len(upper), head, np.flatnonzero(upper) - head * len(upper))

    @classmethod
    def across(cls, left: Array, some: "Edges | None" = None) -> "Edges":
        """All pairs with one end on each side, or some of them."""
        heads = left if 2 * left.sum() >= len(left) else ~left
        if some is not None:
            head, tail = np.where(heads[some.head], [some.head, some.tail], [some.tail, some.head])
            order = np.lexsort((tail, head))
            return cls(len(left), head[order], tail[order], heads)
        large = np.flatnonzero(heads)
        small = np.flatnonzero(~heads)
        return cls(len(left), np.repeat(large, len(small)), np.tile(small, len(large)), heads)

    @classmethod
    def of_keys(cls, n_nodes: int, keys: Array) -> "Edges":
        """The edges that have these `keys`."""
        return cls(n_nodes, *np.divmod(keys, n_nodes))

    @classmethod
    def of_matrix(cls, matrix: Array | sparse.sparray) -> "Edges":
        """The non-zero entries off the diagonal of a symmetric matrix, dense or sparse."""
        if not sparse.issparse(matrix):
            return cls.of_mask(np.triu(matrix, 1) != 0)
        head, tail = sparse.triu(matrix, 1, format="csr").sorted_indices().nonzero()
        return cls(matrix.shape[0], head.astype(np.intp), tail.astype(np.intp))

    @staticmethod
    def union(*lists: "Edges") -> "Edges":
        """The sorted edges that are in any of some lists, which may repeat them."""
        keys = np.concatenate([edges.keys() for edges in lists])
        keys.sort()
        is_first = np.ones(len(keys), dtype=bool)
        is_first[1:] = keys[1:] != keys[:-1]
        return Edges.of_keys(lists[0].n_nodes, keys[is_first])

    def __getstate__(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("n_nodes", "head", "tail", "heads")}

    def __len__(self) -> int:
        return len(self.head)

    def select(self, keep: Array) -> "Edges":
        """The edges that a mask or an index picks."""
        return Edges(self.n_nodes, self.head[keep], self.tail[keep], self.heads)

    def within(self, members: Array) -> tuple["Edges", Array]:
        """The edges among the flagged nodes, renumbered, and their index in this list."""
        keep = np.flatnonzero(members[self.head] & members[self.tail])
        number = np.cumsum(members) - 1
        heads = None if self.heads is None else self.heads[members]
        inner = Edges(int(members.sum()), number[self.head[keep]], number[self.tail[keep]], heads)
        return inner, keep

    def renumbered(self, number: Array) -> "Edges":
        """The same list, with node i called ``number[i]``."""
        return Edges(self.n_nodes, number[self.head], number[self.tail])

    def reordered(self, order: Array) -> tuple["Edges", Array]:
        """The sorted edges on the nodes taken in this order, and their index in this list."""
        if self.is_complete and self.heads is None:
            return self, self.renumbered(order).triangle_index()
        moved = self.renumbered(np.argsort(order))
        if self.heads is None:
            head = np.minimum(moved.head, moved.tail)
            tail = np.maximum(moved.head, moved.tail)
            heads = None
        else:
            head = moved.head
            tail = moved.tail
            heads = self.heads[order]
        index = np.argsort(head * self.n_nodes + tail)
        return Edges(self.n_nodes, head[index], tail[index], heads), index

    def joins(self, labels: Array) -> Array:
        """Flag the edges whose ends have the same label."""
        return np.asarray(labels[self.head] == labels[self.tail])

    def joins_nodes(self) -> Array:
        """The p x p mask of the pairs of nodes that lie in the same component."""
        return np.asarray(self.components[:, None] == self.components)

    def on_all_nodes(self, F: Array) -> Array:
        """Give zero rows to a bipartite graph's larger side, which F lacks."""
        full = np.zeros((self.n_nodes, F.shape[1]))
        full[slice(None) if len(F) == self.n_nodes or self.heads is None else ~self.heads] = F
        return full

    @property
    def isolated(self) -> Array:
        """Flag the nodes that have no edge."""
        return np.asarray(np.bincount(self.components)[self.components] == 1)

    @property
    def width(self) -> int:
        """The order of the matrix to factor: p, or the size of a bipartite smaller side."""
        return self.n_nodes if self.heads is None else int((~self.heads).sum())

    @property
    def is_complete(self) -> bool:
        """Whether every pair is an edge."""
        return 2 * len(self) == self.n_nodes * (self.n_nodes - 1)

    @property
    def is_complete_bipartite(self) -> bool:
        """Whether every pair across two non-empty sides is an edge."""
        n_heads = 0 if self.heads is None else int(self.heads.sum())
        return 0 < len(self) == n_heads * (self.n_nodes - n_heads)

    @cached_property
    def components(self) -> Array:
        """The connected component of each node, numbered in order of appearance."""
        if self.is_complete or self.is_complete_bipartite:
            return np.zeros(self.n_nodes, dtype=np.intp)
        order = np.argsort(self.head, kind="stable")
        starts = np.searchsorted(self.head[order], np.arange(self.n_nodes + 1))
        graph = sparse.csr_array(
            (np.ones(len(self)), self.tail[order], starts), shape=(self.n_nodes, self.n_nodes)
        )
        return np.asarray(connected_components(graph, directed=False)[1], dtype=np.intp)

    @property
    def n_components(self) -> int:
        """The number of connected components."""
        return int(self.components.max()) + 1

    @cached_property
    def elimination(self) -> "Elimination":
        """The plan of a sparse factorisation, for any matrix on these edges or on some of them."""
        from structgraph.linalg.elimination import Elimination

        return Elimination(self.head, self.tail, self.n_nodes)

    @cached_property
    def is_sparse(self) -> bool:
        """Whether a sparse factor is the faster, given its fill-in, or the only one that fits."""
        return storage.factors_sparsely(
            self.n_nodes, self.width, len(self), lambda: self.elimination
        )

    @property
    def stays_sparse(self) -> bool:
        """Whether a solve forms no dense matrix, since it is slower or would not fit."""
        return not storage.fits_densely(self.n_nodes, self.width) or self.is_sparse

    def places(self, some: "Edges") -> Array:
        """Where some of these edges, and then the diagonal, stand in a sparse factor."""
        # A line search asks again and again about the same edges, so they keep the last answer.
        plan, places = vars(some).get("_places", (None, None))
        if plan is not self.elimination:
            places = self.elimination.places(some.head, some.tail)
            vars(some)["_places"] = (self.elimination, places)
        return np.asarray(places)

    def sparse_factor(self, some: "Edges", entries: Array, rounding: float = 0.0) -> "SparseFactor":
        """Factor the matrix with these entries on some of the edges, and then on the diagonal."""
        from structgraph.linalg.sparse_cholesky import SparseFactor

        if not self.elimination.fits:
            raise SizeError(FILLS_IN)
        return SparseFactor(self.elimination, self.places(some), entries, rounding)

    @cached_property
    def blocks(self) -> Sides:
        """The layout of a bipartite list's matrix B."""
        assert self.heads is not None
        number = np.where(self.heads, np.cumsum(self.heads), np.cumsum(~self.heads)) - 1
        large = np.flatnonzero(self.heads)
        small = np.flatnonzero(~self.heads)
        return Sides(large, small, number[self.head], number[self.tail])

    def block(self, weights: Array) -> Array:
        """The matrix B of a bipartite list, with the larger side in rows."""
        large, small, row, column = self.blocks
        B = np.zeros((len(large), len(small)))
        B[row, column] = weights
        return B

    def triangle_index(self) -> Array:
        """Where each edge stands in ``np.triu_indices(n_nodes, 1)``."""
        i = np.minimum(self.head, self.tail)
        j = np.maximum(self.head, self.tail)
        return np.asarray(i * (2 * self.n_nodes - i - 1) // 2 + j - i - 1)

    def keys(self) -> Array:
        """A number for each edge that is the same for both directions, and sorts by the ends."""
        keys: Array = np.minimum(self.head, self.tail)  # in place from here, as it may be long
        keys *= self.n_nodes - 1
        keys += self.head
        keys += self.tail
        return keys

    def entries(self, values: ArrayLike | sparse.sparray) -> Array:
        """Read a dense or sparse matrix at the edges. A number stands for a constant matrix."""
        if np.ndim(values) == 0:
            return np.full(len(self), values, dtype=float)
        if not sparse.issparse(values):
            return np.asarray(values)[self.head, self.tail]
        matrix: sparse.sparray = values
        if not len(self):  # SciPy would return an empty sparse array
            return np.zeros(0, matrix.dtype)
        return np.asarray(matrix[self.head, self.tail])

    def degrees(self, weights: Array) -> Array:
        """Sum the weights at each node."""
        total = np.bincount(self.head, weights, self.n_nodes).astype(float, copy=False)
        return np.asarray(total + np.bincount(self.tail, weights, self.n_nodes))

    def end_sums(self, values: Array) -> Array:
        """The adjoint of `degrees`: add the values at each edge's two ends."""
        sums: Array = values.take(self.head, axis=0)
        sums += values.take(self.tail, axis=0)
        return sums

    def symmetric(self, off_diagonal: Array, diagonal: Array | float = 0.0) -> Array:
        """Build a dense symmetric matrix."""
        if not storage.one_matrix_fits(self.n_nodes):
            check_size(self.n_nodes, advice="A result's to_sparse() and edges() work at any size.")
        matrix = np.zeros((self.n_nodes, self.n_nodes))
        edges = self
        if storage.skips_zeros(off_diagonal):
            used = np.flatnonzero(off_diagonal != 0)
            edges = self.select(used)
            off_diagonal = off_diagonal[used]
        matrix[edges.head, edges.tail] = matrix[edges.tail, edges.head] = off_diagonal
        np.fill_diagonal(matrix, diagonal)
        return matrix

    def adjacency(self, weights: Array) -> sparse.csr_array:
        """Build a sparse symmetric matrix that stores no zero."""
        used = np.flatnonzero(weights)
        i = self.head[used].astype(np.int32)
        j = self.tail[used].astype(np.int32)
        entries = (np.tile(weights[used], 2), (np.concatenate([i, j]), np.concatenate([j, i])))
        return sparse.csr_array(entries, shape=(self.n_nodes, self.n_nodes))

    def laplacian(self, weights: Array) -> Array:
        """Build L(w)."""
        return self.symmetric(0.0 - weights, self.degrees(weights))

    def distances(self, matrix: Array) -> Array:
        """The adjoint of `laplacian`: ``S_ii + S_jj - 2 S_ij`` at each edge."""
        return np.asarray(self.end_sums(matrix.diagonal()) - 2 * self.entries(matrix))

    def costs(self, variances: Array, covariances: Array) -> Array:
        """As `distances`, but exactly zero where two columns differ only by rounding."""
        sums = self.end_sums(variances)
        costs: Array = sums - 2 * covariances
        costs[np.abs(costs) <= COPY_TOLERANCE * sums] = 0.0
        return costs

    def sample_products(self, X: Array) -> tuple[Array, Array]:
        """X'X on the diagonal and on the edges, forming only the part of it that they need."""
        is_bipartite = self.heads is not None
        if is_bipartite and storage.forms_bipartite_block(self.n_nodes, self.width, len(self)):
            sides = self.blocks
            products = (X[:, sides.small].T @ X)[sides.column, self.head]
        elif storage.gathers_products(self.n_nodes, len(self), len(X)):
            from structgraph.linalg.gathering import column_products

            products = column_products(np.ascontiguousarray(X), self.head, self.tail)
        else:
            products = self.entries(X.T @ X)
        return np.einsum("ti,ti->i", X, X), products

    def sample_costs(self, X: Array) -> Array:
        """The `costs` of X'X."""
        return self.costs(*self.sample_products(X))

    def sample_distances(self, X: Array) -> Array:
        """As `sample_costs`, but right also for columns that are far nearer than they are long."""
        squares, products = self.sample_products(X)
        sums = self.end_sums(squares)
        distances: Array = sums - 2 * products
        near = np.flatnonzero(distances < CANCELLED * sums)
        if len(near):
            from structgraph.linalg.gathering import column_distances

            exact = column_distances(np.ascontiguousarray(X), self.head[near], self.tail[near])
            distances[near] = np.where(exact > ROUNDING**2 * sums[near], exact, 0.0)
        return distances

    def quadratic_forms(self, off_diagonal: Array, diagonal: Array, X: Array) -> Array:
        """Return ``x' A x`` for each row x of X, where A is as `symmetric` builds it."""
        if not storage.gathers_forms(self.n_nodes, off_diagonal):
            return np.asarray(np.einsum("ti,ti->t", X @ self.symmetric(off_diagonal, diagonal), X))
        from structgraph.linalg.gathering import row_forms

        used = np.flatnonzero(off_diagonal)
        across = row_forms(
            np.ascontiguousarray(X), self.head[used], self.tail[used], off_diagonal[used]
        )
        return np.asarray(np.einsum("ti,ti,i->t", X, X, diagonal) + 2 * across)

    def energies(self, weights: Array, X: Array) -> Array:
        """Return ``x' L(w) x`` for each row x of X."""
        if self.heads is None or self.stays_sparse:
            return self.quadratic_forms(-weights, self.degrees(weights), X)
        large, small, _, _ = self.blocks
        B = np.zeros((self.n_nodes, len(small)))
        B[large] = self.block(weights)
        across = np.einsum("tj,tj->t", X @ B, X[:, small])
        return np.asarray(np.einsum("ti,ti,i->t", X, X, self.degrees(weights)) - 2 * across)

    def signed_incidence(self) -> sparse.csr_array:
        """The B for which ``L(w) = B Diag(w) B'``."""
        return self.incidence(-1.0)

    def incidence(self, at_tail: float = 1.0) -> sparse.csr_array:
        """The matrix of `degrees`."""
        ends = np.concatenate([self.head, self.tail])
        entries = (np.repeat([1.0, at_tail], len(self)), (ends, np.tile(np.arange(len(self)), 2)))
        return sparse.csr_array(entries, shape=(self.n_nodes, len(self)))
