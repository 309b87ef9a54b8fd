"""Where nodes go. One unit is the room that a node's label needs, so labels cannot overlap."""

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist, pdist

from structgraph._util.arrays import Array

STRONGEST = 4  # edges per node that shape the layout; weak ones only blur it
SPARSE_DEGREE = 6
ROOM = 2.2  # cells per node


def _force_directed(weights: sparse.csr_array, seed: int) -> Array:
    """A layout within the unit disc."""
    p = weights.shape[0]
    if weights.nnz < SPARSE_DEGREE * p and p <= 300:  # hop counts show a sparse graph's shape
        found = nx.kamada_kawai_layout(nx.from_scipy_sparse_array(weights), weight=None)
        points = np.array([found[node] for node in range(p)])
        return np.asarray(points / np.hypot(*points.T).max())
    dense = weights.toarray()
    strong = dense >= np.sort(dense, axis=1)[:, -min(STRONGEST, p), None]
    strong = (strong | strong.T) & (dense > 0)
    pulls = np.where(strong, dense, 0.05 * dense) / dense[strong].mean()
    found = nx.spring_layout(nx.from_numpy_array(pulls), seed=seed, iterations=200)
    points = np.array([found[node] for node in range(p)])
    points -= np.median(points, axis=0)
    radii = np.hypot(*points.T) + 1e-12
    # A few loose nodes would otherwise squeeze all the others into the middle.
    even = np.sqrt((radii.argsort().argsort() + 0.5) / p)
    return np.asarray(points / radii[:, None] * (0.5 * even + 0.5 * radii / radii.max())[:, None])


def _spread(points: Array, aspect: float) -> Array:
    """Scale a layout. If nodes then overlap, give each the nearest free cell of a brick pattern."""
    radius = np.sqrt(ROOM * len(points) * aspect / np.pi)
    closest = pdist(points * radius / [aspect, 1], "chebyshev").min()
    if closest > 0.7:
        return np.asarray(points * radius / min(closest, 1.0))
    rows = np.arange(-np.ceil(radius), np.ceil(radius) + 1)
    columns = np.arange(-np.ceil(radius / aspect), np.ceil(radius / aspect) + 1)
    x, y = np.meshgrid(columns, rows)
    cells = np.c_[((x + y % 2 / 2) * aspect).ravel(), y.ravel()]
    return np.asarray(cells[linear_sum_assignment(cdist(points * radius, cells, "sqeuclidean"))[1]])


def packed_layout(weights: sparse.csr_array, labels: Array, aspect: float, seed: int) -> Array:
    """Lay out each component alone, and shelve them, largest first. Cells are `aspect` wide."""
    positions, sizes = np.zeros((len(labels), 2)), np.bincount(labels)
    boxes = []
    for label in np.argsort(-sizes, kind="stable"):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:
            points = _spread(_force_directed(weights[members][:, members], seed), aspect)
            positions[members] = points - points.min(axis=0)
        gap = np.array([aspect, 1.0]) + (1.0 if len(members) > 1 else 0.2)
        boxes.append((members, positions[members].max(axis=0) + gap))
    width = max(1.35 * np.sqrt(sum(box.prod() for _, box in boxes)), boxes[0][1][0])
    x = top = shelf = 0.0
    for members, box in boxes:
        if x > 0 and x + box[0] / 2 > width:
            x, top, shelf = 0.0, top - shelf, 0.0
        positions[members] = positions[members] * [1, -1] + [x, top]
        x, shelf = x + box[0], max(shelf, box[1])
    return positions


def two_sided_layout(B: Array, aspect: float) -> tuple[Array, Array]:
    """Put B's columns in a line, each below a block of the rows that lean on it most."""
    homes, counts = B.argmax(axis=1), np.bincount(B.argmax(axis=1), minlength=B.shape[1])
    height = max(1, int(np.ceil(np.sqrt(len(B) * aspect) / 1.8))) if len(B) > 12 else 1
    height = min(height, counts.max())
    widths = np.maximum(-(-counts // height), 1)
    starts = np.cumsum(widths + 0.3) - widths - 0.3
    rows = np.zeros((len(B), 2))
    for column, width in enumerate(widths):
        members = np.flatnonzero(homes == column)
        members = members[np.argsort(B[members, column] / (B[members].sum(axis=1) + 1e-300))]
        slots = np.arange(len(members))
        rows[members] = np.c_[(starts[column] + slots % width) * aspect, slots // width]
    drop = max(4.0, 0.25 * (starts[-1] + widths[-1]) * aspect)
    return rows, np.c_[(starts + (widths - 1) / 2) * aspect, np.full(len(widths), -drop)]
