"""The linear maps through which atoms see x. x may go on with auxiliary variables."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.linalg.operators import Factored, on_columns, widened
from structgraph.modeling.product import AnySpace, ProductSpace, member_prefix
from structgraph.modeling.spaces import Space


class Entries(NamedTuple):
    """A map whose every row is one entry of x, times a factor. Two rows may share an entry."""

    columns: Array | slice
    factors: Array | float = 1.0


@dataclass(frozen=True, eq=False)
class Map:
    """One of a space's own maps, which engines know by name and need not form."""

    name: str

    def operator(self, space: Any) -> sparse.csr_array:
        """The map as a sparse matrix, on the first entries of x."""
        return space.own_operator(self.name)

    def padded(self, space: AnySpace, length: int) -> sparse.csr_array:
        """The operator on an x of this length."""
        return on_columns(self.operator(space), lambda matrix: widened(matrix, length))

    def apply(self, space: Any, x: Array) -> Array:
        """The image of x."""
        return np.asarray(space.image(self.name, x))

    def add_adjoint(self, space: Any, y: Array, total: Array) -> None:
        """Add the adjoint's image of y to a vector as long as x."""
        if self is EDGES or self is NODES:
            total[space.part(self.name)] += y
        elif self is DEGREES:
            total[space.part("edges")] += space.edges.end_sums(y)
        else:
            image = self.operator(space).T @ y
            total[: len(image)] += image

    def add_magnitudes(self, space: Any, y: Array, total: Array) -> None:
        """As `add_adjoint`, with the size of each product."""
        if self is EDGES or self is NODES or self is DEGREES:
            self.add_adjoint(space, np.abs(y), total)
        else:
            image = abs(self.operator(space)).T @ np.abs(y)
            total[: len(image)] += image

    def entries(self, space: Any) -> Entries | None:
        """The map as single entries of x, if it is that."""
        return Entries(space.part(self.name)) if self is EDGES or self is NODES else None

    def degree_rows(self, space: Any) -> tuple[str, Array] | None:
        """If every row is a degree: the name of those degrees' map, and each row's node."""
        return (self.name, np.arange(len(space.nodes))) if self is DEGREES else None

    def on_columns(self, index: Array) -> "Map":
        """The map on some of the entries of x."""
        return self


EDGES = Map("edges")
NODES = Map("nodes")  # the entries of x for the nodes, which for a precision are its diagonal
DEGREES = Map("degrees")
MATRIX = Map("matrix")  # the loss's
LOW_RANK = Map("low_rank")  # the Z of a precision with hidden nodes, whose MATRIX is A - Z
_NAMED = {map_.name: map_ for map_ in (EDGES, NODES, DEGREES, MATRIX, LOW_RANK)}


def named(name: str) -> Map:
    """The one map of a name."""
    return _NAMED.setdefault(name, Map(name))


@dataclass(frozen=True, eq=False)
class Declared(Map):
    """What a user's term sees: its view, with the nodes as they were declared."""

    view: str

    def operator(self, space: Space) -> sparse.csr_array:
        return space.operator(self.view)

    def apply(self, space: Space, x: Array) -> Array:
        return space.view(self.view, x[: space.size]).ravel()


@dataclass(frozen=True, eq=False)
class Rows(Map):
    """Any sparse matrix. If each row is the degree of a node, `nodes` lists them."""

    matrix: sparse.csr_array
    nodes: Array | None = None

    def operator(self, space: AnySpace) -> sparse.csr_array:
        return self.matrix

    def apply(self, space: AnySpace, x: Array) -> Array:
        return np.asarray(self.matrix @ x[: self.matrix.shape[1]])

    @cached_property
    def _entries(self) -> Entries | None:
        if (np.diff(self.matrix.indptr) != 1).any():
            return None
        return Entries(self.matrix.indices, self.matrix.data)

    def entries(self, space: AnySpace) -> Entries | None:
        return self._entries

    def degree_rows(self, space: AnySpace) -> tuple[str, Array] | None:
        return None if self.nodes is None else (DEGREES.name, self.nodes)

    def on_columns(self, index: Array) -> "Rows":
        return replace(self, matrix=self.matrix[:, index[index < self.matrix.shape[1]]])


@dataclass(frozen=True, eq=False)
class Products(Map):
    """Rows that hold products with dense factors, on x with its tail."""

    matrix: Factored

    def operator(self, space: AnySpace) -> Factored:
        return self.matrix

    def apply(self, space: AnySpace, x: Array) -> Array:
        return self.matrix @ x

    def on_columns(self, index: Array) -> "Products":
        return replace(self, matrix=self.matrix.on_columns(lambda matrix: matrix[:, index]))


@dataclass(frozen=True, eq=False)
class OnMember(Map):
    """A map of one member of a product."""

    inner: Map
    member: int

    @staticmethod
    def of(map_: Map, space: AnySpace, member: int) -> Map:
        """A member's map as one of the whole space, which for a single graph it is already."""
        if len(space.members) == 1:
            return map_
        return OnMember(member_prefix(space, member) + map_.name, map_, member)

    def operator(self, space: ProductSpace) -> sparse.csr_array:
        inner = self.inner.operator(space.members[self.member])
        arrays = (inner.data, inner.indices + space.columns(self.member).start, inner.indptr)
        return sparse.csr_array(arrays, shape=(inner.shape[0], space.size))

    def apply(self, space: ProductSpace, x: Array) -> Array:
        return self.inner.apply(space.members[self.member], x[space.columns(self.member)])

    def add_adjoint(self, space: ProductSpace, y: Array, total: Array) -> None:
        self.inner.add_adjoint(space.members[self.member], y, total[space.columns(self.member)])

    def add_magnitudes(self, space: ProductSpace, y: Array, total: Array) -> None:
        self.inner.add_magnitudes(space.members[self.member], y, total[space.columns(self.member)])

    def entries(self, space: ProductSpace) -> Entries | None:
        inner = self.inner.entries(space.members[self.member])
        if inner is None:
            return None
        start = space.columns(self.member).start
        if isinstance(inner.columns, slice):
            return Entries(slice(start + inner.columns.start, start + inner.columns.stop))
        return Entries(start + inner.columns, inner.factors)

    def degree_rows(self, space: ProductSpace) -> tuple[str, Array] | None:
        inner = self.inner.degree_rows(space.members[self.member])
        return None if inner is None else (member_prefix(space, self.member) + inner[0], inner[1])


def on_graph(map_: Map) -> tuple[Map, int]:
    """Undo `OnMember.of`."""
    return (map_.inner, map_.member) if isinstance(map_, OnMember) else (map_, 0)


class Table(Map):
    """A product's table of edges, row by row. An edge that a member lacks is zero."""

    def operator(self, space: ProductSpace) -> sparse.csr_array:
        columns = space.table_columns()
        edge, member = np.nonzero(columns >= 0)
        places = (edge * len(space.members) + member, columns[edge, member])
        return sparse.csr_array((space.signs[member], places), shape=(columns.size, space.size))

    def apply(self, space: ProductSpace, x: Array) -> Array:
        return space.entries(x).ravel()

    def add_adjoint(self, space: ProductSpace, y: Array, total: Array) -> None:
        table = y.reshape(-1, len(space.members)) * space.signs
        for k, rows in enumerate(space.rows):
            total[space.columns(k)][: len(rows)] += table[rows, k]
