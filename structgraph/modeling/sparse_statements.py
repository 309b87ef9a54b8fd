"""Restate a statement on a sparse support, so that nothing in it has an entry for every pair.

A view is zero outside the support. So a function of single entries has one value in all those
places, and is held as its values on the support followed by that one. Sums, norms and products then
reduce it to an ordinary expression.
"""

from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from structgraph._util import cvxpy_internals as internals
from structgraph._util.arrays import Array
from structgraph._util.cvxpy_internals import Node, Slot
from structgraph._util.errors import SizeError
from structgraph._util.inputs import MAX_NODES
from structgraph.linalg import storage
from structgraph.modeling.product import AnySpace
from structgraph.modeling.spaces import SomeEntries
from structgraph.modeling.statements import (
    GraphView,
    Restriction,
    Statement,
    constant_value,
    shortened,
)

MOST_PER_ENTRY = 100  # entries of a sum's or a product's terms, for each one on the support
IGNORE_ZEROS = ("norm1", "norm_inf", "pnorm", "quad_over_lin", "max", "sum_largest")


class _NeedsEveryEntryError(Exception):
    """A node cannot be stated on the support."""


class Sparse(NamedTuple):
    """An array of some `shape`, of which all but a few entries are the same.

    Attributes
    ----------
    index
        The flat positions of those few, in ascending row-major order.
    values
        Their values, and then that of all the others.
    other
        That last value as a number, or NaN if it is no constant.
    """

    shape: tuple[int, ...]
    index: Array  # type: ignore[assignment]
    values: cp.Expression
    other: float

    def at(self, positions: Array) -> cp.Expression:
        """The entries at an array of flat positions. A position of -1 stands for the others."""
        places = np.searchsorted(self.index, positions)
        is_listed = np.append(self.index, -1)[places] == positions
        places = np.where(is_listed, places, len(self.index))
        return self.values[places] if places.ndim else self.values[int(places)]

    def on(self, index: Array) -> cp.Expression:
        """The `values` for another index."""
        return self.values if np.array_equal(index, self.index) else self.at(np.append(index, -1))

    def moved(self, shape: tuple[int, ...], positions: Array) -> "Sparse":
        """The array with each listed entry at a new position, or dropped where that is -1."""
        order = np.argsort(positions)
        order = order[positions[order] >= 0]
        return Sparse(shape, positions[order], self.on(self.index[order]), self.other)

    @property
    def T(self) -> "Sparse":
        """The transpose."""
        coordinates = np.unravel_index(self.index, self.shape)
        shape = self.shape[::-1]
        return self.moved(shape, np.ravel_multi_index(coordinates[::-1], shape))

    def rows_and_columns(self) -> tuple[Array, Array]:
        """Where the listed entries lie. A vector is one row."""
        return np.divmod(self.index, self.shape[-1])

    def check_few(self, count: int) -> None:
        """Refuse a step that would write down this many entries."""
        if count > MOST_PER_ENTRY * len(self.index):
            raise _NeedsEveryEntryError


# Functions of single entries


def _scalar_in(operand: cp.Expression) -> cp.Expression | None:
    if internals.kind(operand) == "promote":
        return operand.args[0]
    return operand if operand.size == 1 else None


def _as_sparse(operand: Sparse | cp.Expression, like: Sparse, is_factor: bool) -> Sparse:
    """An operand beside a sparse one. A factor matters only where that is not zero."""
    if isinstance(operand, Sparse):
        if operand.shape != like.shape:
            raise _NeedsEveryEntryError
        return operand
    scalar = _scalar_in(operand)
    if scalar is not None:
        values = cp.promote(cp.vec(scalar, order="F")[0], (len(like.index) + 1,))
        other = constant_value(scalar).item() if internals.is_constant(scalar) else np.nan
        return Sparse(like.shape, like.index, values, other)
    if not internals.is_constant(operand) or operand.is_complex():
        raise _NeedsEveryEntryError
    constant = operand.value
    if is_factor and like.other == 0 and not sparse.issparse(constant):
        picked = np.broadcast_to(constant, like.shape)[np.unravel_index(like.index, like.shape)]
        return Sparse(like.shape, like.index, cp.Constant(np.append(picked, 0.0)), 0.0)
    if operand.shape != like.shape:
        raise _NeedsEveryEntryError
    like.check_few(constant.nnz if sparse.issparse(constant) else int(np.count_nonzero(constant)))
    listed = sparse.coo_array(constant)
    listed.sum_duplicates()
    index = np.ravel_multi_index(listed.coords, like.shape)
    return Sparse(like.shape, index, cp.Constant(np.append(listed.data, 0.0)), 0.0)


def _aligned(node: Node, operands: list[Sparse | cp.Expression]) -> tuple[Array, list[Sparse]]:
    like = next(operand for operand in operands if isinstance(operand, Sparse))
    if node.shape != like.shape:
        raise _NeedsEveryEntryError
    parts = [_as_sparse(operand, like, internals.kind(node) == "multiply") for operand in operands]
    return np.unique(np.concatenate([part.index for part in parts])), parts


def _entrywise(node: Node, operands: list[Sparse | cp.Expression]) -> Sparse:
    index, parts = _aligned(node, operands)
    values = internals.with_arguments(node, [part.on(index) for part in parts])
    other = np.nan
    if isinstance(node, cp.Expression) and np.isfinite([part.other for part in parts]).all():
        elsewhere = internals.with_arguments(node, [cp.Constant(part.other) for part in parts])
        other = constant_value(elsewhere).item()
    return Sparse(node.shape, index, values, other)


# Rearrangements


def _rearranged(node: cp.Expression, operand: Sparse) -> Sparse | cp.Expression:
    name = internals.class_name(node)
    if name == "transpose":
        return operand.T if internals.reverses_axes(node) else operand
    if name == "reshape":
        order = internals.order(node)
        flat = np.ravel_multi_index(
            np.unravel_index(operand.index, operand.shape), operand.shape, order=order
        )
        coordinates = np.unravel_index(flat, node.shape, order=order)
        return operand.moved(node.shape, np.ravel_multi_index(coordinates, node.shape))
    if name == "upper_tri":
        i, j = operand.rows_and_columns()
        in_triangle = i * operand.shape[0] - i * (i + 1) // 2 + j - i - 1
        return operand.moved(node.shape, np.where(i < j, in_triangle, -1))
    if name == "Trace":
        return cp.sum(operand.at(np.arange(operand.shape[0]) * (operand.shape[0] + 1)))
    if name in ("index", "special_index", "diag_mat"):
        operand.check_few(node.size)
        return operand.at(internals.picked_positions(node))
    raise _NeedsEveryEntryError


# Sums, products and norms


def _times(operand: Sparse, factor: Array | sparse.sparray) -> cp.Expression:
    """The product with a constant matrix, flattened in row-major order."""
    rows, columns = operand.rows_and_columns()
    n_rows = operand.shape[0] if len(operand.shape) == 2 else 1
    width = factor.shape[1]
    used = sparse.csr_array(factor)[columns].tocoo()
    places = (rows[used.row] * width + used.col, used.row)
    of_listed = sparse.csr_array((used.data, places), shape=(n_rows * width, len(rows)))
    of_others = np.zeros(n_rows * width)
    if operand.other != 0:
        of_others = np.tile(factor.sum(axis=0), n_rows) - of_listed.sum(axis=1)
    return sparse.hstack([of_listed, sparse.csr_array(of_others[:, None])]).tocsr() @ operand.values


def _product(node: cp.Expression, operands: list[Sparse | cp.Expression]) -> cp.Expression:
    is_on_right = isinstance(operands[0], Sparse)
    operand, constant = operands if is_on_right else operands[::-1]
    if isinstance(constant, Sparse) or not internals.is_constant(constant) or constant.ndim > 2:
        raise _NeedsEveryEntryError
    assert isinstance(operand, Sparse)
    operand.check_few(node.size)
    factor = constant.value if is_on_right else constant.value.T
    factor = factor.reshape(factor.shape[0], -1)
    flat = _times(operand if is_on_right else operand.T, factor)
    return cp.reshape(flat, node.shape, order="C" if is_on_right else "F")


def _by_rows(node: cp.Expression, operand: Sparse) -> Sparse | None:
    """The operand with a row for each entry of a reduction, or None if that has only one."""
    axes = internals.reduced_axes(node)
    if len(axes) == len(operand.shape):
        return None
    return operand.T if axes == (0,) else operand


def _sum(node: cp.Expression, operand: Sparse) -> cp.Expression:
    by_rows = _by_rows(node, operand)
    if by_rows is not None:
        total = _times(by_rows, np.ones((by_rows.shape[1], 1)))
    else:
        counts = np.ones(len(operand.index) + 1)
        counts[-1] = np.prod(operand.shape) - len(operand.index)
        total = cp.sum(cp.multiply(counts, operand.values))
    return cp.reshape(total, node.shape, order="F") if node.shape else total


def _padded_rows(operand: Sparse) -> cp.Expression:
    """Each row's listed entries, and then the others' value for as long as the longest row is."""
    rows = operand.rows_and_columns()[0]
    places = np.arange(len(rows)) - np.searchsorted(rows, rows)
    width = min(int(places.max()) + 2, operand.shape[1])
    operand.check_few(operand.shape[0] * width)
    positions = np.full((operand.shape[0], width), -1)
    positions[rows, places] = operand.index
    return operand.at(positions)


def _norm(node: cp.Expression, operand: Sparse, others: list[cp.Expression]) -> cp.Expression:
    """A reduction that is the same for one zero as for many."""
    kind = internals.kind(node)
    if operand.other != 0 or (kind == "pnorm" and internals.setting(node) < 1):
        raise _NeedsEveryEntryError
    if kind == "sum_largest":
        if node.shape:
            raise _NeedsEveryEntryError
        n_zeros = min(int(np.ceil(internals.setting(node))), node.args[0].size - len(operand.index))
        entries = operand.at(np.append(operand.index, np.full(n_zeros, -1)))
        return cp.sum_largest(entries, internals.setting(node))
    by_rows = _by_rows(node, operand)
    if by_rows is not None:
        entries = _padded_rows(by_rows) if by_rows is operand else _padded_rows(by_rows).T
    elif len(operand.shape) == 2:
        entries = cp.reshape(operand.values, (-1, 1), order="F")
    else:
        entries = operand.values
    return internals.with_arguments(node, [entries, *others])


def _on_sparse(node: Node, operands: list[Sparse | cp.Expression]) -> Sparse | cp.Expression:
    """One node, of whose operands at least one is sparse."""
    kind = internals.kind(node)
    first = operands[0]
    if internals.is_entrywise(node):
        return _entrywise(node, operands)
    if kind == "matmul":
        return _product(node, operands)
    if not isinstance(first, Sparse) or any(isinstance(other, Sparse) for other in operands[1:]):
        raise _NeedsEveryEntryError
    if isinstance(node, cp.Constraint) or len(first.shape) > 2:
        raise _NeedsEveryEntryError
    if kind == "sum":
        return _sum(node, first)
    if kind in IGNORE_ZEROS:
        return _norm(node, first, operands[1:])
    return _rearranged(node, first)


class _Restatement:
    """Each node of a tree on the supports of a space. `failed` is the one that could not be."""

    def __init__(self, space: AnySpace) -> None:
        self.space = space
        self.done: dict[int, Sparse | Node] = {}
        self.failed: Node | None = None

    def _slot(self, slot: Slot) -> Sparse | Slot:
        key = slot.key
        if not (isinstance(key, GraphView) and key.view in ("weights", "matrix")):
            return slot
        graph = self.space.members[int(key.graph)]
        if not (graph.is_on_edges and graph.edges.stays_sparse):
            return slot
        index = graph.support(str(key.view))
        view = SomeEntries(str(key.view), np.append(index, -1))
        known = slot.known & {"nonneg"}
        values = Slot(GraphView(key.graph, view), (len(index) + 1,), slot.name(), known)
        return Sparse(slot.shape, index, values, 0.0)

    def _restated(self, node: Node) -> Sparse | Node:
        if isinstance(node, Slot):
            return self._slot(node)
        if internals.is_constant(node):
            return node
        operands = [self(argument) for argument in node.args]
        if any(isinstance(operand, Sparse) for operand in operands):
            self.failed = node
            return _on_sparse(node, operands)
        if all(new is old for new, old in zip(operands, node.args, strict=True)):
            return node
        return internals.with_arguments(node, operands)

    def __call__(self, node: Node) -> Sparse | Node:
        if id(node) not in self.done:
            self.done[id(node)] = self._restated(node)
        return self.done[id(node)]


def _restated(statement: Statement, space: AnySpace) -> Statement:
    restatement = _Restatement(space)
    try:
        found = restatement(statement.node)
        node = found.values if isinstance(found, Sparse) else found
        if not node.is_dcp():
            raise _NeedsEveryEntryError
    except _NeedsEveryEntryError:
        p = max(len(graph.nodes) for graph in space.members)
        if storage.fits_densely(p):
            return statement
        assert restatement.failed is not None
        raise SizeError(
            f"{statement.where}{shortened(restatement.failed)} needs a dense matrix, whose limit "
            f"is {MAX_NODES:,} nodes, not {p:,}. On a sparse Support, a term may hold the degrees, "
            "functions of single entries, sums, norms, and products with a few vectors."
        ) from None
    if node is statement.node:
        return statement
    rows = found.index if isinstance(found, Sparse) else None
    return replace(statement, node=node, restriction=Restriction(statement, rows), compiled={})


def on_support(statement: Statement, space: AnySpace) -> Statement:
    """A statement without parameters, on the sparse supports of a space if it can be so stated."""
    if statement.restriction is not None or statement.views <= {"degrees"}:
        return statement
    if not any(graph.edges.stays_sparse for graph in space.members):
        return statement
    known = statement.compiled.get("support")
    if known is None or known[0] is not space:
        known = (space, _restated(statement, space))
        statement.compiled["support"] = known
    restated: Statement = known[1]
    return restated
