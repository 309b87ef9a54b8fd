"""Where nodes go. One unit is the room that a node's label needs, so labels cannot overlap.

A node's cell is one unit high and `aspect` units wide.
"""

import math
from typing import NamedTuple

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist, pdist

from structgraph._util.arrays import Array
from structgraph.plot.clearance import cleared
from structgraph.plot.shapes import Shape

# Hop counts show the shape of a graph with few edges, but take long to lay out on many nodes.
SPARSE_DEGREE = 6
MOST_NODES_BY_HOPS = 300
TREE_DEGREE = 3  # a graph with a lower mean degree is mostly branches
FEW_NODES = 8  # which cannot tangle
STRONGEST = 4  # edges per node that shape the layout; weak ones only blur it
WEAK_PULL = 0.05  # of its weight, for any other edge, so that the graph holds together
SPRING_STEPS = 200  # four times networkx's default, for clusters to come untangled
NEARLY_CLEAR = 0.7  # cells between the closest nodes, from which zooming in parts them
TREE_ZOOM = 1.5  # branches are unevenly spread, and tangle if they are pressed into a disc
COMPONENT_GAP = 1.0
LONE_NODE_GAP = 0.2
SHELF_WIDTH = 1.35  # over the side of a square of the same area, for a landscape picture
WIDEST_SPREAD = 2.5  # of given coordinates, over the side of a square that has room for every node
ONE_LINE = 12  # nodes of the larger side that need no second line
BLOCK_FLATNESS = 1.8  # the larger side is this much lower than a square
BLOCK_GAP = 0.3
BLOCK_LEASH = 2.0  # how far a node may move to clear an edge, which keeps it with its block
LEAST_DROP = 4.0  # between the two sides; a quarter of the width keeps wide fans legible
TINY = 1e-12  # guards a division by zero


def _by_hops(weights: sparse.csr_array) -> Array:
    found = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(weights), weight=None)
    points = np.array([found[node] for node in range(weights.shape[0])])
    return np.asarray(points / np.hypot(*points.T).max())


def _by_springs(weights: Array, seed: int) -> Array:
    p = len(weights)
    cutoffs = np.sort(weights, axis=1)[:, -min(STRONGEST, p)]
    is_strong = (weights >= np.minimum.outer(cutoffs, cutoffs)) & (weights > 0)
    pulls = np.where(is_strong, weights, WEAK_PULL * weights) / weights[is_strong].mean()
    found = nx.spring_layout(nx.from_numpy_array(pulls), seed=seed, iterations=SPRING_STEPS)
    points = np.array([found[node] for node in range(p)])
    points -= np.median(points, axis=0)
    radii = np.hypot(*points.T) + TINY
    # A few loose nodes would squeeze all the others into the middle, so go halfway to an even disc.
    even_radii = np.sqrt((radii.argsort().argsort() + 0.5) / p)
    new_radii = (even_radii + radii / radii.max()) / 2
    return np.asarray(points / radii[:, None] * new_radii[:, None])


def _in_unit_disc(weights: sparse.csr_array, seed: int) -> Array:
    p = weights.shape[0]
    if weights.nnz < SPARSE_DEGREE * p and p <= MOST_NODES_BY_HOPS:
        return _by_hops(weights)
    return _by_springs(weights.toarray(), seed)


def _spread(weights: sparse.csr_array, shape: Shape, seed: int) -> Array:
    """Lay out a component, with no overlap, and with its nodes clear of each other's edges."""
    p = weights.shape[0]
    radius = np.sqrt(shape.room * p / np.pi)
    if weights.nnz < TREE_DEGREE * p and p > FEW_NODES:
        radius *= TREE_ZOOM
    ideal = _in_unit_disc(weights, seed) * radius
    closest = pdist(ideal / [shape.aspect, 1], "chebyshev").min()
    if closest > NEARLY_CLEAR:
        ideal /= min(closest, 1.0)
        start = ideal
    else:
        start = _in_free_cells(ideal, radius, shape.aspect)
    return cleared(start, ideal, weights, shape, seed, leashes=np.full(p, np.inf))


def _in_free_cells(points: Array, radius: float, aspect: float) -> Array:
    """Give each node the nearest free cell of a brick pattern."""
    rows = np.arange(-np.ceil(radius), np.ceil(radius) + 1)
    columns = np.arange(-np.ceil(radius / aspect), np.ceil(radius / aspect) + 1)
    x, y = np.meshgrid(columns, rows)
    x = (x + y % 2 / 2) * aspect
    cells = np.column_stack([x.ravel(), y.ravel()])
    _, taken = linear_sum_assignment(cdist(points, cells, "sqeuclidean"))
    return np.asarray(cells[taken])


class _Box(NamedTuple):
    """A component's nodes, their places from its corner, and its size with a gap around it."""

    members: Array
    points: Array
    width: float
    height: float


def _box(weights: sparse.csr_array, members: Array, shape: Shape, seed: int) -> _Box:
    aspect = shape.aspect
    if len(members) == 1:
        return _Box(members, np.zeros((1, 2)), aspect + LONE_NODE_GAP, 1 + LONE_NODE_GAP)
    points = _spread(weights[members][:, members], shape, seed)
    points -= points.min(axis=0)
    width, height = points.max(axis=0) + (np.array([aspect, 1.0]) + COMPONENT_GAP)
    return _Box(members, points, width, height)


def packed_layout(weights: sparse.csr_array, shape: Shape, seed: int) -> Array:
    """Lay out each component alone, and put them on shelves, largest first."""
    _, labels = connected_components(weights, directed=False)
    largest_first = np.argsort(-np.bincount(labels), kind="stable")
    boxes = [_box(weights, np.flatnonzero(labels == k), shape, seed) for k in largest_first]
    area = sum(box.width * box.height for box in boxes)
    shelf_width = max(SHELF_WIDTH * np.sqrt(area), boxes[0].width)
    positions = np.zeros((len(labels), 2))
    left = 0.0
    top = 0.0
    shelf_height = 0.0
    for box in boxes:
        if left > 0 and left + box.width / 2 > shelf_width:
            left = 0.0
            top -= shelf_height
            shelf_height = 0.0
        positions[box.members] = box.points * [1, -1] + [left, top]
        left += box.width
        shelf_height = max(shelf_height, box.height)
    return positions


def _in_blocks(B: Array, aspect: float) -> tuple[Array, Array]:
    """The places of B's rows and of its columns.

    The columns stand in a line, each below a block of the rows that lean on it most.
    """
    homes = B.argmax(axis=1)
    counts = np.bincount(homes, minlength=B.shape[1])
    height = 1
    if len(B) > ONE_LINE:
        height = min(math.ceil(np.sqrt(len(B) * aspect) / BLOCK_FLATNESS), counts.max())
    widths = np.maximum(np.ceil(counts / height).astype(int), 1)
    starts = np.cumsum(widths + BLOCK_GAP) - widths - BLOCK_GAP

    row_places = np.zeros((len(B), 2))
    for column, width in enumerate(widths):
        members = np.flatnonzero(homes == column)
        loyalty = B[members, column] / np.maximum(B[members].sum(axis=1), np.finfo(float).tiny)
        members = members[np.argsort(loyalty)]  # those with other ties stand nearest the line
        line, slot = np.divmod(np.arange(len(members)), width)
        row_places[members] = np.column_stack([(starts[column] + slot) * aspect, line])

    drop = max(LEAST_DROP, (starts[-1] + widths[-1]) * aspect / 4)
    centres = (starts + (widths - 1) / 2) * aspect
    return row_places, np.column_stack([centres, np.full(len(widths), -drop)])


def two_sided_layout(weights: sparse.csr_array, is_above: Array, shape: Shape) -> Array:
    """Put the flagged nodes above the others, which stand in a line."""
    above = np.flatnonzero(is_above)
    below = np.flatnonzero(~is_above)
    points = np.zeros((len(is_above), 2))
    points[above], points[below] = _in_blocks(weights[above][:, below].toarray(), shape.aspect)
    if len(above) <= ONE_LINE:  # no edge passes a node
        return points
    return cleared(points, points, weights, shape, seed=0, leashes=BLOCK_LEASH * is_above)


def cell_height(points: Array, shape: Shape) -> float:
    """For the caller's coordinates, that of the largest cells that do not overlap.

    Nodes that all but coincide are let overlap, since the picture would otherwise be huge.
    """
    closest = pdist(points / [shape.aspect, 1], "chebyshev").min()
    longest_side = WIDEST_SPREAD * np.sqrt(shape.room * len(points))
    return float(max(closest, np.ptp(points, axis=0).max() / longest_side)) or 1.0
