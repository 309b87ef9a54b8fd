"""Units in which a form's variables and rows are numbers near 1."""

from collections.abc import Sequence
from math import isqrt

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.floats import CLEAR_CHANGE
from structgraph.canonical.atoms import Atom, LogDet, Numbers, SemidefiniteCone, Shifted
from structgraph.canonical.cones import Cones, PackedSemidefiniteCone
from structgraph.canonical.eigenvalues import MatrixInequality
from structgraph.canonical.form import Part, Tail
from structgraph.canonical.jacobians import has_hessian, hessian
from structgraph.canonical.maps import Products, Rows, on_graph
from structgraph.modeling.product import AnySpace

DEPTH = 6  # of functions within functions, through which a size is passed on


def _constants(atom: Atom, n_rows: int) -> Array:
    """How far the constants push each row from zero. A bound that zero meets may be loose."""
    offsets = np.abs(atom.offset) if isinstance(atom, Shifted) else np.zeros(n_rows)
    if not atom.is_set:
        return offsets
    pushes = np.abs(atom.prox(np.zeros(n_rows), 1.0))
    return np.where(pushes > CLEAR_CHANGE * _by_cone(atom, offsets), pushes, 0.0)


def _inner(atom: Atom) -> Atom:
    return atom.atom if isinstance(atom, Shifted) else atom


def _by_cone(atom: Atom, sizes: Array) -> Array:
    """The largest size among the rows that a row shares a cone with."""
    cones = _inner(atom)
    if not isinstance(cones, Cones):
        return sizes
    lengths = cones.lengths(len(sizes))
    return np.repeat(np.maximum.reduceat(sizes, np.cumsum(lengths) - lengths), lengths)


def _row_maxima(matrix: sparse.csr_array, units: Array) -> Array:
    return np.asarray(matrix.multiply(units).max(axis=1).toarray()).ravel()


def with_tail(parts: Sequence[Part], space: AnySpace, tail: Tail, known: Array) -> Array:
    """Complete the units of x. An auxiliary variable is as large as the rest of its rows.

    `known` has the units of the space, and may go on with those of the tail, with 0 for unknown.
    """
    units = np.zeros(space.size + tail.size)
    units[: len(known)] = known
    if not tail.size:
        return units
    reaching = [
        (atom, abs(map_.padded(space, len(units))), _constants(atom, map_.matrix.shape[0]))
        for atom, map_ in parts
        if isinstance(map_, Rows) and map_.matrix[:, space.size :].nnz
    ]
    for _ in range(DEPTH):
        is_unknown = units == 0
        products = np.zeros(len(units))
        squares = np.zeros(len(units))
        for atom, matrix, constants in reaching:
            sizes = np.maximum(_row_maxima(matrix, units), _by_cone(atom, constants))
            sizes = np.where(sizes > 0, sizes, _by_cone(atom, sizes))
            products += matrix.T @ sizes
            squares += matrix.power(2).T @ (sizes > 0)
        is_found = is_unknown & (squares > 0)
        units[is_found] = products[is_found] / squares[is_found]
        if not is_found.any() or units.all():
            break
    units[units == 0] = np.median(units[: space.size])
    return units


def size_of_constants(parts: Sequence[Part], space: AnySpace) -> float:
    """How large the graphs' entries must be to meet the constants in some rows, or else zero."""
    products = 0.0
    squares = 0.0
    for atom, map_ in parts:
        rows, member = on_graph(map_)
        if isinstance(rows, Rows | Products):
            width = space.size if rows is map_ else space.members[member].size
            is_of_graph = np.arange(rows.matrix.shape[1]) < width
            lengths = np.sqrt(rows.matrix**2 @ is_of_graph.astype(float))
            constants = _constants(atom, len(lengths))
            products += float(constants @ lengths)
            squares += float((constants > 0) @ lengths**2)
    return products / squares if squares else 0.0


def size_against_cost(parts: Sequence[Part], space: AnySpace, cost: Array) -> float:
    """How far the entries go against their cost until the smooth rows curve back, or else zero."""
    if not cost.any():
        return 0.0
    direction = -cost / np.abs(cost).max()
    curvature = 0.0
    for atom, map_ in parts:
        if isinstance(on_graph(map_)[0], Rows | Products) and has_hessian(atom):
            z = map_.apply(space, direction)
            with np.errstate(all="ignore"):
                own = float(z @ hessian(atom, np.zeros(len(z)))(z))
            curvature += own if np.isfinite(own) else 0.0
    return -float(cost @ direction) / curvature if curvature > 0 else 0.0


def size_of_bounds(parts: Sequence[Part], space: AnySpace, length: int) -> float:
    """How far the sets let the entries go from zero, if only they can stop them; or else zero."""
    if any(atom.is_smooth for atom, _ in parts):
        return 0.0
    zero = np.zeros(length)
    sets = (part for part in parts if part.atom.is_set)
    room = -np.concatenate([[], *(atom.excess(map_.apply(space, zero)) for atom, map_ in sets)])
    room = room[(room > 0) & (room < np.inf)]
    return float(np.median(room)) if len(room) else 0.0


def _by_congruence(atom: Atom, sizes: Array) -> Array:
    """Units of the form ``outer(d, d)`` for a semidefinite matrix, from its diagonal's sizes."""
    cone = _inner(atom)
    if isinstance(cone, PackedSemidefiniteCone):
        row, column = cone.pairs
    else:
        row, column = np.divmod(np.arange(len(sizes)), isqrt(len(sizes)))
    offsets = np.abs(atom.offset) if isinstance(atom, Shifted) else np.zeros(len(sizes))
    diagonal = np.where(sizes > 0, np.maximum(sizes, _constants(atom, len(sizes))), offsets)
    d = np.sqrt(diagonal[row == column])
    d[d == 0] = d.max() or 1.0
    return np.asarray(d[row] * d[column])


def row_units(part: Part, operator: sparse.csr_array, space: AnySpace, units: Array) -> Numbers:
    """The size of a part's rows, as finely as its atom can be rescaled.

    `operator` is that of its map, on x in these `units`.
    """
    atom = part.atom
    map_, member = on_graph(part.map)
    if isinstance(atom, LogDet | SemidefiniteCone):
        graph = space.members[member]
        of_graph = units[space.columns(member)]
        if not graph.entries_per_node:
            return float(np.median(of_graph))
        scale = np.sqrt(of_graph[graph.part("nodes")])
        return np.outer(scale, scale).ravel()
    if not isinstance(map_, Rows):
        return float(np.median(units[space.columns(member)]))
    sizes = np.sqrt(operator.multiply(operator).sum(axis=1))
    usual = float(np.median(sizes[sizes > 0])) if sizes.any() else 1.0
    if isinstance(_inner(atom), MatrixInequality | PackedSemidefiniteCone):
        return _by_congruence(atom, sizes)
    if atom.separable or isinstance(_inner(atom), Cones):
        if not atom.separable:
            sizes = _by_cone(atom, np.maximum(sizes, _constants(atom, len(sizes))))
        return np.where(sizes > 0, sizes, usual)
    return usual
