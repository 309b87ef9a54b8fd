"""The units in which the general engines work. They are fast only on numbers near 1.

They are first guessed from the data. Users' terms can put the solution anywhere, so beside those
the units follow the iterate.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, named
from structgraph.canonical.scaling import (
    size_against_cost,
    size_of_bounds,
    size_of_constants,
    with_tail,
)

RUNAWAY = 1e12  # times the guessed units
SIMILAR = 30.0  # sizes within this factor share one unit


class Units(NamedTuple):
    """The size of each entry of x with its tail, and the objective's size for one node."""

    of_x: Array
    objective: float


def guessed_entries(graph: Form, of_constants: float = 0.0) -> Array:
    """The size that one graph's data suggests for each of its entries.

    `of_constants` is the size that users' terms suggest, which serves if the data has none.
    """
    space = graph.space
    curvature = graph.curvature(named(space.diagonal_map))
    if of_constants and graph.log_det is None and not (curvature or graph.low.any()):
        return np.full(space.size, of_constants)
    if not space.entries_per_node or (graph.log_det is None and space.has_nonnegative_weights()):
        typical = max(float(np.median(graph.weight_scale(graph.cost))), graph.low.max())
        return np.full(space.size, min(typical, graph.budget / len(space.nodes) or 1.0))
    if graph.log_det is not None:  # the diagonal's cost is the variances
        variances = graph.cost[space.part("nodes")] / graph.log_det.weight
        variances = np.where(variances > 0, variances, np.abs(variances).max() or 1.0)
        return space.units(variances**-0.5)
    return np.full(space.size, np.abs(graph.cost).max() / (curvature or 1.0) or 1.0)


def _of_built_in_terms(graph: Form, units: Array) -> float:
    if graph.log_det is not None:
        return graph.log_det.weight
    quadratic = graph.curvature(EDGES) * float(np.median(units)) ** 2 / 4
    return quadratic + float(np.median(np.abs(graph.cost * units)))


def _of_all_terms(form: Form, units: Array) -> float:
    """How much the objective changes for each entry, when all move by about their units."""
    probe = units * np.random.default_rng(0).choice([-1.0, 1.0], len(units))
    total = float(np.abs(form.full_cost) @ units)
    with np.errstate(all="ignore"):
        for atom, map_ in form.parts:
            if not atom.is_set:
                values = [atom.value(map_.apply(form.space, x)) for x in (probe, -probe, 0 * probe)]
                changes = np.abs(np.subtract(values[:2], values[2]))
                total += float(changes[np.isfinite(changes)].sum()) / 2
    return total / len(units)


def _objective(form: Form, of_graphs: list[Array], units: Array) -> float:
    size = float(np.median(list(map(_of_built_in_terms, form.members, of_graphs))))
    if form.has_user_terms and not any(graph.log_det for graph in form.members):
        size = size or _of_all_terms(form, units)
    return size or 1.0


def _completed(form: Form, of_graphs: list[Array], at_least: Array) -> Units:
    """Add the tail's units, which are `at_least` these."""
    units = with_tail(form.parts, form.space, form.tail, np.concatenate(of_graphs))
    typical = float(np.median(units[: form.space.size]))
    tail = units[form.space.size :]
    np.maximum(tail, at_least, out=tail)
    tail[(tail > typical / SIMILAR) & (tail < typical * SIMILAR)] = typical
    return Units(units, _objective(form, of_graphs, units))


def size_of_rows(form: Form) -> float:
    """The size that the rows of users' terms suggest for the graphs' entries, or else zero."""
    if all(graph.log_det for graph in form.members):
        return 0.0
    against_cost = size_against_cost(form.parts, form.space, form.full_cost)
    size = max(size_of_constants(form.parts, form.space), against_cost)
    return size or size_of_bounds(form.parts, form.space, len(form.full_cost))


def guessed(form: Form, of_rows: float | None = None) -> Units:
    """The units that the data suggests. A lifted form needs the `size_of_rows` of its original."""
    of_rows = size_of_rows(form) if of_rows is None else of_rows
    of_graphs = [guessed_entries(graph, of_rows) for graph in form.members]
    return _completed(form, of_graphs, np.zeros(form.tail.size))


def _entries_at(graph: Form, x: Array, old: Array) -> Array:
    space = graph.space
    sizes = space.node_sizes(x)
    if not sizes.any():
        return old
    if graph.log_det is None or not sizes.all():  # most nodes may vanish, and then so does a median
        return np.full(space.size, sizes.mean())
    if space.entries_per_node:
        return space.units(np.sqrt(sizes))
    return np.full(space.size, np.median(sizes))


def at_iterate(form: Form, x: Array, old: Units) -> Units:
    """The units that an iterate suggests, or the old ones if they are about the same."""
    space = form.space
    of_graphs = list(map(_entries_at, form.members, space.split(x), space.split(old.of_x)))
    new = _completed(form, of_graphs, np.abs(x[space.size :]))
    ratios = new.of_x / old.of_x
    return old if ratios.max() < SIMILAR and ratios.min() > 1 / SIMILAR else new
