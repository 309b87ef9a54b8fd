"""The units in which ADMM works. It is fast only on numbers near 1.

They are first guessed from the data. Users' terms can put the solution anywhere, so beside those
the units follow the iterate.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.form import Form
from structgraph.canonical.maps import EDGES, named
from structgraph.canonical.scaling import with_tail

SIMILAR = 30.0  # sizes within this factor share one unit


class Units(NamedTuple):
    """The size of each entry of x with its tail, and the objective's size for one node."""

    of_x: Array
    objective: float


def _guessed_entries(graph: Form) -> Array:
    space = graph.space
    if not space.entries_per_node:
        typical = max(float(np.median(graph.weight_scale(graph.cost))), graph.low.max())
        return np.full(space.size, min(typical, graph.budget / len(space.nodes) or 1.0))
    if graph.log_det is not None:  # the diagonal's cost is the variances
        variances = graph.cost[space.part("nodes")] / graph.log_det.weight
        variances = np.where(variances > 0, variances, np.abs(variances).max() or 1.0)
        return space.units(variances**-0.5)
    curvature = graph.curvature(named(space.diagonal_map)) or 1.0
    return np.full(space.size, np.abs(graph.cost).max() / curvature or 1.0)


def _objective(graph: Form, units: Array) -> float:
    if graph.log_det is not None:
        return graph.log_det.weight
    quadratic = graph.curvature(EDGES) * float(np.median(units)) ** 2 / 4
    return quadratic + float(np.median(np.abs(graph.cost * units))) or 1.0


def _completed(form: Form, of_graphs: list[Array], at_least: Array) -> Units:
    """Add the tail's units, which are `at_least` these."""
    units = with_tail(form.parts, form.space, form.tail, np.concatenate(of_graphs))
    typical = float(np.median(units[: form.space.size]))
    tail = units[form.space.size :]
    np.maximum(tail, at_least, out=tail)
    tail[(tail > typical / SIMILAR) & (tail < typical * SIMILAR)] = typical
    return Units(units, float(np.median(list(map(_objective, form.members, of_graphs)))))


def guessed(form: Form) -> Units:
    """The units that the data suggests."""
    of_graphs = [_guessed_entries(graph) for graph in form.members]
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
