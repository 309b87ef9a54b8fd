"""The slopes that a Laplacian's duals give to the edges that its space lacks.

A term of the degrees has the slope ``y_i + y_j`` on every pair, whatever atoms it has become. So y
can be read from the three sides of any triangle, and the space holds one at each node.
"""

from collections.abc import Sequence

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import ROUNDING
from structgraph.canonical.atoms import L1Ball
from structgraph.canonical.maps import DEGREES, EDGES
from structgraph.canonical.translation import Expansion
from structgraph.linalg.edges import Edges
from structgraph.modeling.losses import Smoothness
from structgraph.modeling.spaces import Space


def triangles(ring: Array) -> tuple[Edges, Edges, Edges]:
    """For each node of a ring, the edges to the next two, and the edge between those."""
    second = np.roll(ring, -1)
    third = np.roll(ring, -2)
    p = len(ring)
    return Edges(p, ring, second), Edges(p, ring, third), Edges(p, second, third)


def _from_end_sums(space: Space, sums: Array, magnitudes: Array) -> Array:
    """Undo `Edges.end_sums`, and take off what rounding may have added."""
    ring = np.argsort(space.positions)
    keys = space.edges.keys()
    first, second, opposite = (np.searchsorted(keys, side.keys()) for side in triangles(ring))
    errors = ROUNDING * (magnitudes[first] + magnitudes[second] + magnitudes[opposite])
    return np.asarray((sums[first] + sums[second] - sums[opposite] - errors) / 2)[space.positions]


def node_prices(expansion: Expansion, slopes: Sequence[Array]) -> Array | None:
    """What the terms beside `Smoothness` charge at each end of an absent edge, if it is finite.

    There is a slope for each part. Each term must be of the degrees, or alike on every pair.
    """
    space = expansion.space
    assert isinstance(space, Space)
    prices = np.zeros(len(space.nodes))
    sums = np.zeros(expansion.length)
    magnitudes = np.zeros(expansion.length)
    for translation, own in expansion.by_translation(slopes):
        if any(isinstance(source.term, Smoothness) for source in translation.sources):
            continue
        for cost in translation.costs:
            sums[cost.columns] += cost.slopes
            magnitudes[cost.columns] += np.abs(cost.slopes)
        # Of the atoms on the edges, a square is flat at zero, and the sign takes up what is left.
        for (atom, map_), y in zip(translation.parts, own, strict=True):
            if map_ is DEGREES:
                prices += y
            elif map_ is not EDGES:
                map_.add_adjoint(space, y, sums)
                map_.add_magnitudes(space, y, magnitudes)
            elif isinstance(atom, L1Ball):  # its conjugate depends only on the largest slope
                prices += np.abs(y).max() / 2
    if magnitudes.any():
        prices += _from_end_sums(space, sums, magnitudes)
    return prices if np.isfinite(prices).all() else None
