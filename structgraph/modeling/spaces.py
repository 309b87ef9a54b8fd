"""How a kind of matrix is held as a vector x, and what terms can see of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes, symmetrise
from structgraph._util.errors import InputError
from structgraph.linalg.dense import cholesky, inverse, log_determinant
from structgraph.linalg.edges import Edges

VIEWS = ("weights", "degrees", "matrix")
Fields = dict[str, Callable[[Array], Array]]


@dataclass(frozen=True, eq=False)
class OnEdges:
    """A symmetric matrix that is known only on some edges, so that p x p is not formed for it."""

    edges: Edges
    values: Array
    ndim = 2

    def __array__(self, dtype: object = None, copy: bool | None = None) -> Array:
        return self.edges.symmetric(self.values)


@dataclass(frozen=True, eq=False)
class SomeEntries:
    """Some entries of a view, by their ascending flat positions, and then a zero at -1."""

    view: str
    positions: Array


View: TypeAlias = str | SomeEntries


class Domain(NamedTuple):
    """What a space asks of x.

    Attributes
    ----------
    nonnegative
        The parts of x that may not be negative: ``"edges"``, ``"nodes"`` or both.
    semidefinite
        The matrices that must be positive semidefinite, such as ``"matrix"``.
    """

    nonnegative: tuple[str, ...] = ()
    semidefinite: tuple[str, ...] = ()


class LogDetSlope(NamedTuple):
    """The gradient of ``-log gdet`` in x, and about its second derivative in each entry."""

    gradient: Array
    curvature: Array


@dataclass(frozen=True, eq=False)
class Space(ABC):
    """Symmetric matrices over `nodes`, whose entries off the diagonal lie on `edges`.

    x starts with one entry for each edge. It may go on with one for each node, which adds to that
    node's diagonal entry. A new kind of matrix sets the class attributes below, and defines
    `diagonal_operator`. Every other method follows from those, and is overridden only for speed.

    If the nodes have been reordered, `order` holds the position at which each was declared. Terms
    always see the declared order.

    Attributes
    ----------
    off_diagonal_sign
        An entry of the matrix over its edge's entry in x, which is 1 or -1.
    entries_per_node
        The number of entries of x for each node, after the edges.
    domain
        The signs and the cones that x must keep to.
    is_semidefinite
        Whether every matrix of the domain is positive semidefinite.
    counts_components
        Whether the matrix has a zero eigenvalue for each connected component.
    """

    nodes: Nodes
    edges: Edges
    order: Array | None = field(default=None, kw_only=True)

    off_diagonal_sign: ClassVar[float] = 1.0
    entries_per_node: ClassVar[int] = 0
    domain: ClassVar[Domain] = Domain()
    is_semidefinite: ClassVar[bool] = False
    counts_components: ClassVar[bool] = False
    is_linear: ClassVar[bool] = True  # whether the loss's matrix is linear in x
    diagonal_map: ClassVar[str] = "diagonal"  # a name for it that more engines may know
    diagonal_rule: ClassVar[str] = "diagonal"  # what a wrong diagonal is reported as
    weight_name: ClassVar[str] = "edge weight"

    @abstractmethod
    def diagonal_operator(self) -> sparse.csr_array:
        """The sparse matrix that gives the matrix's diagonal from x."""

    # The layout of x

    @property
    def size(self) -> int:
        """The length of x."""
        return len(self.edges) + self.entries_per_node * len(self.nodes)

    @property
    def width(self) -> int:
        """The order of the largest matrix that a solve factors."""
        return self.edges.width

    @property
    def members(self) -> tuple["Space", ...]:
        """A space is a product of one."""
        return (self,)

    def columns(self, member: int) -> slice:
        """Where a member's entries stand in x."""
        return slice(0, self.size)

    def split(self, x: Array) -> list[Array]:
        """Each member's x."""
        return [x[: self.size]]

    def part(self, name: str) -> slice:
        """Where the ``"edges"`` or the ``"nodes"`` stand in x."""
        m = len(self.edges)
        return slice(0, m) if name == "edges" else slice(m, min(m + len(self.nodes), self.size))

    def weights(self, x: Array) -> Array:
        """The part of x that lies on the edges."""
        return x[: len(self.edges)]

    def node_operator(self) -> sparse.csr_array:
        """The sparse matrix that picks the nodes' entries from x."""
        return sparse.eye_array(len(self.nodes), self.size, k=len(self.edges), format="csr")

    def degree_operator(self) -> sparse.csr_array:
        """The sparse matrix that sums the edges' entries at each node."""
        incidence = self.edges.incidence()
        incidence.resize(len(self.nodes), self.size)
        return incidence

    # The domain

    @classmethod
    def has_nonnegative_weights(cls) -> bool:
        """Whether the edges' entries have one sign, so that their sum at a node is a degree."""
        return "edges" in cls.domain.nonnegative

    def nonnegative_entries(self) -> Array:
        """Flag the entries of x that are not negative anywhere in the domain."""
        flags = np.zeros(self.size, dtype=bool)
        for name in self.domain.nonnegative:
            flags[self.part(name)] = True
        if self.is_semidefinite and self.diagonal_map == "nodes":
            flags[self.part("nodes")] = True
        return flags

    def clipped(self, x: Array) -> Array:
        """x with the signs that the domain asks for."""
        if not self.domain.nonnegative:
            return x
        clipped = x.copy()
        for name in self.domain.nonnegative:
            np.maximum(clipped[self.part(name)], 0.0, out=clipped[self.part(name)])
        return clipped

    def admits(self, x: Array) -> bool:
        """Whether terms can be majorized at a clipped point, which may be an extrapolation."""
        return True

    def inward(self) -> Array:
        """A direction that makes any matrix of the space definite."""
        direction = np.zeros(self.size)
        direction[self.part("nodes" if self.entries_per_node else "edges")] = 1.0
        return direction

    def definite(self, x: Array, unit: Array | float) -> Array:
        """Move an unfinished iterate just far enough for `log_gdet` to be finite, if at all."""
        inward = self.inward() * unit
        for step in np.logspace(-9, 30, 40):
            if np.isfinite(self.log_gdet(x)):
                break
            x = x + step * inward
        return x

    def own_cost(self) -> Array | None:
        """The linear cost that the variable itself adds to the objective, if it has one."""
        return None

    def over_weight(self, weight: float) -> Self:
        """The space for an objective that is divided by a weight, `own_cost` included."""
        return self

    # The matrix

    def diagonal(self, x: Array) -> Array:
        """The diagonal of the matrix."""
        return np.asarray(self.diagonal_operator() @ x[: self.size])

    def matrix(self, x: Array) -> Array:
        """The dense matrix that penalties and constraints see."""
        entries = 0.0 + self.off_diagonal_sign * self.weights(x)  # the sum leaves no -0.0
        return self.edges.symmetric(entries, self.diagonal(x))

    def loss_matrix(self, x: Array) -> Array:
        """The dense matrix that a loss sees, and that a result shows."""
        return self.matrix(x)

    def sparse_matrix(self, x: Array) -> sparse.csr_array:
        """`loss_matrix`, as a sparse array."""
        entries = self.edges.adjacency(self.off_diagonal_sign * self.weights(x))
        return sparse.csr_array(entries + sparse.diags_array(self.diagonal(x)))

    def vector(self, matrix: Array) -> Array:
        """Undo `matrix`."""
        x = np.zeros(self.size)
        x[self.part("edges")] += self.off_diagonal_sign * self.edges.entries(matrix)
        if self.entries_per_node:
            x[self.part("nodes")] = matrix.diagonal() - self.diagonal(x)
        return x

    def trace_cost(self, diagonal: Array, entries: Array) -> Array:
        """The c with ``c'x = tr(S A)`` for the loss's matrix A, from S's diagonal and edges."""
        cost = np.asarray(self.diagonal_operator().T @ diagonal)
        cost[self.part("edges")] += 2 * self.off_diagonal_sign * entries
        return cost

    def matrix_cost(self, S: Array) -> Array:
        """`trace_cost`, from the whole of S."""
        return self.trace_cost(S.diagonal(), self.edges.entries(S))

    @property
    def is_on_edges(self) -> bool:
        """Whether x is the loss's matrix on the edges and the diagonal, and nothing more."""
        return True

    def cost_entries(self, cost: Array) -> tuple[Array, Array]:
        """Undo `trace_cost`. Where x has no entry for a node, that diagonal is taken as zero."""
        diagonal = np.zeros(len(self.nodes))
        on_edges = self.weights(cost)
        if self.entries_per_node:
            diagonal = cost[self.part("nodes")]
            on_edges = on_edges - self.weights(self.diagonal_operator().T @ diagonal)
        return diagonal, self.off_diagonal_sign * on_edges / 2

    def trace(self, S: Array, x: Array) -> float:
        """Return tr(S A) for the loss's matrix A."""
        if not self.is_on_edges:
            return float(np.vdot(S, self.loss_matrix(x)))
        used = np.flatnonzero(self.weights(x) != 0)
        off_diagonal = 2 * self.off_diagonal_sign * self.edges.select(used).entries(S) @ x[used]
        return float(S.diagonal() @ self.diagonal(x) + off_diagonal)

    def energies(self, X: Array, x: Array) -> Array:
        """Return ``v' A v`` for each row v of X, where A is the loss's matrix."""
        if self.is_on_edges:
            entries = self.off_diagonal_sign * self.weights(x)
            forms = self.edges.quadratic_forms(entries, self.diagonal(x), X)
        else:
            forms = np.einsum("ti,ti->t", X @ self.loss_matrix(x), X)
        return np.asarray(forms)

    def scaled(self, x: Array, factor: float) -> Array:
        """Multiply the loss's matrix by a number."""
        return factor * x

    # The log-det

    @property
    def nullity(self) -> int:
        """The declared number of zero eigenvalues."""
        return self.edges.n_components if self.counts_components else 0

    def null_space(self, sizes: Array) -> Array | float:
        """A matrix J that makes ``A + J`` definite, for a diagonal of about these sizes.

        It changes the log-det by a constant, which is zero where the sizes are all 1.
        """
        if not self.counts_components:
            return 0.0
        joined = self.edges.joins_nodes()
        return np.asarray(joined * np.outer(sizes, sizes) / (joined @ sizes))

    def _definite_factor(self, x: Array) -> tuple[Array | None, float]:
        """The Cholesky factor of ``A + J``, and what J adds to its log-det."""
        A = self.loss_matrix(x)
        if not self.nullity:
            return cholesky(A), 0.0
        size = float(np.abs(A.diagonal()).mean()) or 1.0
        J = self.null_space(np.full(len(A), size))
        return cholesky(A + J), self.nullity * float(np.log(size))

    def log_gdet(self, x: Array, shift: Array | None = None) -> float:
        """The logarithm of the product of all but the `nullity` smallest eigenvalues.

        `shift` is that of a Laplacian's `Model`.
        """
        factor, added = self._definite_factor(x)
        return -np.inf if factor is None else log_determinant(factor) - added

    def log_det_slope(self, x: Array) -> LogDetSlope | None:
        """The slope of ``-log gdet``, or None where the matrix is singular."""
        factor = self._definite_factor(x)[0]
        if factor is None:
            return None
        covariance = inverse(factor)
        gradient = -self.matrix_cost(covariance)
        return LogDetSlope(gradient, gradient**2 + self.units(np.sqrt(covariance.diagonal())) ** 2)

    # Units

    def pair_sizes(self, first: Array, second: Array) -> Array:
        """The size of an entry, from the sizes of the diagonal entries in its row and column."""
        return np.asarray(np.sqrt(first) * np.sqrt(second))

    def units(self, scale: Array) -> Array:
        """The size of each entry of x, where that of the diagonal is the square of `scale`."""
        sizes = scale**2
        on_edges = self.pair_sizes(sizes[self.edges.head], sizes[self.edges.tail])
        return np.append(on_edges, sizes) if self.entries_per_node else on_edges

    def node_sizes(self, x: Array) -> Array:
        """How large each node's entries are. Only a semidefinite matrix's diagonal tells."""
        diagonal = np.abs(self.diagonal(x))
        if self.is_semidefinite:
            return diagonal
        largest = max(diagonal.max(), np.abs(self.weights(x)).max(initial=0))
        return np.full(len(self.nodes), largest)

    def movement(self, before: Array, after: Array) -> float:
        """The largest change of an entry, relative to the largest entry."""
        return float(np.abs(after - before).max() / (np.abs(after).max() or 1.0))

    def likelihood_movement(self, before: Array, after: Array) -> float:
        """The change as a log-det feels it, so that small eigenvalues count in full."""
        if self.nullity:
            return self.movement(before, after)
        if self.is_on_edges and self.edges.is_sparse:
            return float((np.abs(after - before) / self.units(np.sqrt(self.diagonal(after)))).max())
        new = self.loss_matrix(after)
        change = new - self.loss_matrix(before)
        factor = cholesky(new)
        if factor is None:
            return np.inf
        half = solve_triangular(factor, change, lower=True, check_finite=False)
        return float(np.abs(solve_triangular(factor, half.T, lower=True, check_finite=False)).max())

    # What terms see

    def shape(self, view: View) -> tuple[int, ...]:
        """The shape of a view."""
        if isinstance(view, SomeEntries):
            return view.positions.shape
        p = len(self.nodes)
        if view == "weights":
            return (p * (p - 1) // 2,)
        return (p,) if view == "degrees" else (p, p)

    def view(self, view: View, x: Array) -> Array:
        """One of `VIEWS`, or the ``"loss_matrix"``, as a new array in the declared order."""
        if isinstance(view, SomeEntries):
            return np.asarray(self.operator(view) @ x[: self.size])
        if view == "degrees":
            return self.declared_edges.degrees(self.weights(x))
        if view == "weights":
            triangle = np.zeros(self.shape(view))
            triangle[self.declared_edges.triangle_index()] = self.weights(x)
            return triangle
        matrix = self.matrix(x) if view == "matrix" else self.loss_matrix(x)
        if self.order is None:
            return matrix
        back = np.argsort(self.order)
        return matrix[np.ix_(back, back)]

    def _listed(self, view: str) -> sparse.coo_array:
        """The map from x to the flattened weights or matrix, as a list of its entries."""
        edges = self.declared_edges
        every = np.arange(len(edges))
        p = len(self.nodes)
        if view == "weights":
            rows = edges.triangle_index()
            columns = every
            values = np.ones(len(edges))
        else:
            diagonal = self.diagonal_operator().tocoo()
            upper = edges.head * p + edges.tail
            lower = edges.tail * p + edges.head
            rows = np.concatenate([upper, lower, self.positions[diagonal.row] * (p + 1)])
            columns = np.concatenate([every, every, diagonal.col])
            values = np.append(np.full(2 * len(edges), self.off_diagonal_sign), diagonal.data)
        shape = (int(np.prod(self.shape(view))), self.size)
        return sparse.coo_array((values, (rows, columns)), shape=shape)

    def support(self, view: str) -> Array:
        """The flat positions at which the weights or the matrix may be other than zero."""
        return np.unique(self._listed(view).row).astype(np.intp)

    def operator(self, view: View) -> sparse.csr_array:
        """The sparse matrix of `view`, flattened."""
        if view == "degrees":
            return sparse.csr_array(self.degree_operator()[np.argsort(self.positions)])
        if not isinstance(view, SomeEntries):
            return sparse.csr_array(self._listed(view))
        listed = self._listed(view.view)
        rows = np.searchsorted(view.positions[:-1], listed.row)
        is_seen = view.positions[rows] == listed.row
        entries = (listed.data[is_seen], (rows[is_seen], listed.col[is_seen]))
        return sparse.csr_array(entries, shape=(len(view.positions), self.size))

    def own_operator(self, name: str) -> sparse.csr_array:
        """A linear map of x, with the nodes in the space's order. Its ``"matrix"`` is the loss's.

        The other names are ``"edges"``, ``"nodes"``, ``"degrees"``, ``"diagonal"``, and any that
        the domain uses.
        """
        if name in ("edges", "nodes"):
            return sparse.eye_array(self.size, format="csr")[self.part(name)]
        if name == "degrees":
            return self.degree_operator()
        if name == "diagonal":
            return self.diagonal_operator()
        return replace(self, order=None).operator("loss_matrix")

    def image(self, name: str, x: Array) -> Array:
        """x under `own_operator`, without forming that where it can be helped."""
        if name in ("edges", "nodes"):
            return x[self.part(name)]
        if name == "degrees":
            return self.edges.degrees(self.weights(x))
        if name == "matrix":
            return self.loss_matrix(x[: self.size]).ravel()
        return np.asarray(self.own_operator(name) @ x[: self.size])

    # Answers and results

    def read_matrix(self, given: Any) -> Array:
        """Check a caller's matrix, and put it in the order of the nodes."""
        dense = given.toarray() if sparse.issparse(given) else given
        values, names = inputs.as_table(dense, "the answer")
        shape = self.shape("matrix")
        if values.shape != shape:
            raise InputError(f"The answer's shape is {values.shape}, not {shape}.")
        if not np.isfinite(values).all():
            raise InputError("The answer holds NaN or infinity.")
        if hasattr(given, "columns"):
            order = inputs.positions(names, self.nodes, "the answer")
            values = values[np.ix_(order, order)]
        return values

    def read(self, answer: Any) -> tuple[Array, Array]:
        """Any solver's answer, as the matrix that the terms see and as x."""
        matrix = self.read_matrix(answer)
        return matrix, self.vector(symmetrise(matrix))

    def start_from(self, matrix: Array) -> Array:
        """The x from which a solve starts, given a matrix alone."""
        return self.clipped(self.vector(matrix))

    def edge_weights(self, x: Array) -> Array:
        """The weights that a result lists for its edges."""
        return self.weights(x)

    def fields(self) -> Fields:
        """The attributes that a result has beside `matrix`, each as a function of x."""
        return {}

    # Other spaces of the same kind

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
        if isinstance(values, OnEdges):
            if values.edges is self.declared_edges:
                return values.values
            values = values.edges.adjacency(values.values)
        edges = self.declared_edges if np.ndim(values) else self.edges
        return edges.entries(values)

    def reordered(self, order: Array) -> tuple[Self, Array]:
        """The space on the nodes taken in this order, and the index in x of its entries."""
        edges, index = self.edges.reordered(order)
        nodes = tuple(self.nodes[i] for i in order)
        positions = self.positions[order]
        is_declared = (np.diff(positions) > 0).all()
        space = replace(self, nodes=nodes, edges=edges, order=None if is_declared else positions)
        return space, np.concatenate([index, *self._order_after_edges(order)])

    def _order_after_edges(self, order: Array) -> list[Array]:
        return [first + order for first in range(len(self.edges), self.size, len(order))]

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
        used = np.flatnonzero(source.weights(x) != 0)
        edges = source.edges.select(used)
        moved = np.zeros(self.size)
        if self.edges.is_complete and self.edges.heads is None:
            moved[edges.triangle_index()] = x[used]
        elif len(self.edges):
            self.weights(moved)[:] = self.edges.entries(edges.adjacency(x[used]))
        moved[len(self.edges) :] = x[len(source.edges) :]
        return moved
