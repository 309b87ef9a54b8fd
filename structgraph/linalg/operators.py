"""Linear maps that multiply a matrix by a dense one, and are never written out.

As a sparse matrix, ``X -> A X`` has p^3 entries. Kept as A, it has p^2. Matrices are flattened in
column-major order, as CVXPY's are.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.linalg import storage


def _picks(index: Array, length: int) -> sparse.csr_array:
    return sparse.csr_array(
        (np.ones(len(index)), index, np.arange(len(index) + 1)), (len(index), length)
    )


def compressed(matrix: sparse.sparray) -> tuple[sparse.csc_array, Array]:
    """A matrix without its empty rows, and the index of the others."""
    columns = sparse.csc_array(matrix)
    is_reached = np.zeros(columns.shape[0], dtype=bool)
    is_reached[columns.indices] = True
    reached = np.flatnonzero(is_reached)
    numbers = np.empty(len(is_reached), columns.indices.dtype)
    numbers[reached] = np.arange(len(reached))
    arrays = (columns.data, numbers[columns.indices], columns.indptr)
    return sparse.csc_array(arrays, shape=(len(reached), columns.shape[1])), reached


class Multiplication(NamedTuple):
    """``X -> factor @ X``, or ``X @ factor.T`` if it is `on_right`.

    `n_vectors` is the number of X's columns, or of its rows, that the factor is applied to.
    """

    factor: Array
    on_right: bool
    n_vectors: int

    @property
    def shape(self) -> tuple[int, int]:
        """The lengths of its output and of its input."""
        rows, columns = self.factor.shape
        return rows * self.n_vectors, columns * self.n_vectors

    def __call__(self, x: Array) -> Array:
        x = x.astype(self.factor.dtype, copy=False)
        if self.on_right:
            return np.asarray(self.factor @ x.reshape(-1, self.n_vectors)).ravel()
        return np.asarray(x.reshape(self.n_vectors, -1) @ self.factor.T).ravel()

    def by(self, factor: Array) -> "Multiplication":
        """The same, by another factor."""
        return self._replace(factor=factor)

    def written_out(
        self, outputs: Array, inputs: Array, if_cheaper: bool
    ) -> sparse.csr_array | None:
        """The sparse matrix between some of its entries. With `if_cheaper`, it may be None."""
        rows, columns = self.factor.shape
        if self.on_right:
            i, of_outputs = np.divmod(outputs, self.n_vectors)
            k, of_inputs = np.divmod(inputs, self.n_vectors)
        else:
            of_outputs, i = np.divmod(outputs, rows)
            of_inputs, k = np.divmod(inputs, columns)
        first, second = (_picks(vectors, self.n_vectors) for vectors in (of_outputs, of_inputs))
        n_entries = first.sum(axis=0) @ second.sum(axis=0)
        if if_cheaper and not storage.writes_out(n_entries, self.factor, self.n_vectors):
            return None
        pairs = sparse.coo_array(first @ second.T)
        entries = (self.factor[i[pairs.row], k[pairs.col]], pairs.coords)
        return sparse.csr_array(entries, shape=pairs.shape)


class Chain(NamedTuple):
    """The map ``outer @ multiplication(inner @ x)``. Both ends are operators."""

    outer: Any
    multiplication: Multiplication
    inner: Any


@dataclass(frozen=True, eq=False)
class Factored:
    """A sparse matrix plus some chains. It has the few methods of a sparse array that are used."""

    rest: Any
    chains: tuple[Chain, ...]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and of columns."""
        return tuple(self.rest.shape)

    def __matmul__(self, x: Array) -> Array:
        image: Array = self.rest @ x
        for outer, multiplication, inner in self.chains:
            image += outer @ multiplication(inner @ x)
        return image

    @cached_property
    def T(self) -> "Factored":
        """The adjoint."""
        chains = (Chain(inner.T, m.by(m.factor.T), outer.T) for outer, m, inner in self.chains)
        return Factored(self.rest.T, tuple(chains))

    def _entrywise(self, function: Callable[[Any], Any]) -> "Factored":
        chains = (
            Chain(function(outer), m.by(function(m.factor)), function(inner))
            for outer, m, inner in self.chains
        )
        return Factored(function(self.rest), tuple(chains))

    def __abs__(self) -> "Factored":
        """The map that adds up the size of every product."""
        return self._entrywise(abs)

    def __pow__(self, exponent: int) -> "Factored":
        """The map that adds up a power of every product."""
        return self._entrywise(lambda part: part**exponent)

    def in_single_precision(self) -> "Factored":
        """The same map, twice as fast and to seven digits."""
        chains = []
        for outer, m, inner in self.chains:
            single = inner.in_single_precision() if isinstance(inner, Factored) else inner
            chains.append(Chain(outer, m.by(m.factor.astype(np.float32)), single))
        return Factored(self.rest, tuple(chains))

    @property
    def is_nested(self) -> bool:
        """Whether a product's operand holds another, so that even one row is dense."""
        return any(isinstance(chain.inner, Factored) for chain in self.chains)

    def written_out(self, rows: Array, if_cheaper: bool = True) -> sparse.sparray | None:
        """Some rows as a sparse matrix, by default only if they are few enough to be cheaper so."""
        if self.is_nested:
            return None
        total = sparse.csr_array(self.rest)[rows]
        for outer, multiplication, inner in self.chains:
            after, outputs = compressed(outer[rows].T)
            before, inputs = compressed(inner)
            middle = multiplication.written_out(outputs, inputs, if_cheaper)
            if middle is None:
                return None
            total = total + after.T @ middle @ before
        return total

    def on_columns(self, function: Callable[[Any], Any]) -> "Factored":
        """The map with a function applied to each of the sparse matrices that see x."""
        chains = (c._replace(inner=on_columns(c.inner, function)) for c in self.chains)
        return Factored(function(self.rest), tuple(chains))


Operator: TypeAlias = sparse.sparray | Factored


def on_columns(operator: Operator, function: Callable[[Any], Any]) -> Any:
    """Pick, scale or add columns, by a function that does so for a sparse matrix."""
    return operator.on_columns(function) if isinstance(operator, Factored) else function(operator)


def block(operator: Operator, rows: Array, columns: Array) -> sparse.csr_array:
    """Some rows and columns of an operator that is not nested, as a sparse matrix."""
    narrow = on_columns(operator, lambda matrix: matrix[:, columns])
    if isinstance(narrow, Factored):
        return sparse.csr_array(narrow.written_out(rows, if_cheaper=False))
    return sparse.csr_array(narrow)[rows]


def widened(matrix: sparse.csr_array, n_columns: int) -> sparse.csr_array:
    """A matrix with zero columns added, up to this number."""
    arrays = (matrix.data, matrix.indices, matrix.indptr)
    return sparse.csr_array(arrays, shape=(matrix.shape[0], n_columns))
