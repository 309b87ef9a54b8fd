"""Move nodes off the edges that do not end at them, where one edge would read as a path of two.

It is a random search in ever shorter steps, on an energy like Davidson and Harel's. Lengths are in
cells, and no step lets two cells overlap. The weights of the energy are a matter of taste.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel
from structgraph.plot.shapes import Shape
from structgraph.plot.style import heaviest_of

EDGES_PER_NODE = 6  # the heaviest; the rest are drawn too faintly to mislead
LEAST_COST = 0.1  # of the lightest edge through the middle of a node; the heaviest costs 1 more
ANCHOR = 0.03  # for the square of a node's distance from its place in the layout
PULL = 0.25  # for the length of a heavy edge, beyond the slack
SLACK = 1.4  # times the usual distance between nodes, so that a grid keeps its shape
CROWDING = 1.0  # for two cells that touch, which would hide an edge between them
ELBOW_ROOM = 0.6  # the gap between cells past which they are not crowded
STEPS = (3.0, 0.15)  # the typical length of the first and of the last
MOST_SWEEPS = 600
MOST_COMPARISONS = 2e8  # of an edge with a node, for each sweep's p by m


class _Scene(NamedTuple):
    """The edges that count, with their strengths up to 1, and the nodes' ideal places and size."""

    sources: Array
    targets: Array
    strengths: Array
    ideal: Array
    slack: float
    aspect: float
    half_width: float
    half_height: float


@inlined
def _depth(scene: _Scene, points: Array, edge: int, node: int) -> float:
    """How deep an edge cuts into a node's ellipse: 1 through the middle, and 0 outside."""
    source = scene.sources[edge]
    target = scene.targets[edge]
    x = (points[node, 0] - points[source, 0]) / scene.half_width
    y = (points[node, 1] - points[source, 1]) / scene.half_height
    dx = (points[target, 0] - points[source, 0]) / scene.half_width
    dy = (points[target, 1] - points[source, 1]) / scene.half_height
    along = min(max((x * dx + y * dy) / (dx * dx + dy * dy), 0.0), 1.0)
    depth: float = max(1 - (x - along * dx) ** 2 - (y - along * dy) ** 2, 0.0)
    return depth


@kernel
def _energy(scene: _Scene, points: Array, node: int) -> float:
    """The terms that depend on one node. It is infinite if that node's cell overlaps another."""
    x, y = points[node]
    energy: float = ANCHOR * ((x - scene.ideal[node, 0]) ** 2 + (y - scene.ideal[node, 1]) ** 2)
    for other in range(len(points)):
        gap = max(abs(x - points[other, 0]) - scene.aspect, abs(y - points[other, 1]) - 1)
        if gap < ELBOW_ROOM and other != node:
            if gap < -1e-9:  # cells that just touch may overlap by rounding
                return np.inf
            energy += CROWDING * (1 - gap / ELBOW_ROOM) ** 2
    for edge in range(len(scene.sources)):
        source = scene.sources[edge]
        target = scene.targets[edge]
        strength = scene.strengths[edge]
        if node != source and node != target:
            energy += (LEAST_COST + strength) * _depth(scene, points, edge, node)
            continue
        end = source + target - node
        length = np.hypot(x - points[end, 0], y - points[end, 1])
        energy += PULL * strength**2 * max(length - scene.slack, 0.0)
        for other in range(len(points)):
            if other != source and other != target:
                energy += (LEAST_COST + strength) * _depth(scene, points, edge, other)
    return energy


@kernel
def _search(scene: _Scene, points: Array, leashes: Array, steps: Array) -> None:
    """In each sweep, take each node's step if its leash allows that and the energy falls."""
    for sweep in steps:
        for node, step in enumerate(sweep):
            x, y = points[node]
            ideal_x, ideal_y = scene.ideal[node]
            if np.hypot(x + step[0] - ideal_x, y + step[1] - ideal_y) >= leashes[node]:
                continue
            before = _energy(scene, points, node)
            points[node] += step
            if _energy(scene, points, node) >= before:
                points[node, 0] = x
                points[node, 1] = y


def cleared(
    start: Array, ideal: Array, sizes: sparse.csr_array, shape: Shape, seed: int, leashes: Array
) -> Array:
    """Move nodes from a `start` at which no cells overlap, each on a leash from its `ideal`."""
    p = len(start)
    edges = sparse.triu(sizes, 1, format="coo")
    counted = np.argsort(-edges.data, kind="stable")[: EDGES_PER_NODE * p]
    strengths = np.minimum(edges.data[counted] / heaviest_of(edges.data), 1.0)
    sources = edges.row[counted].astype(np.intp)
    targets = edges.col[counted].astype(np.intp)
    slack = SLACK * float(np.sqrt(shape.room))
    scene = _Scene(sources, targets, strengths, ideal, slack, shape.aspect, *shape.obstacle)

    n_sweeps = min(int(MOST_COMPARISONS / (p * (len(counted) + p))), MOST_SWEEPS)
    directions = np.random.default_rng(seed).standard_normal((n_sweeps, p, 2))
    points = start.copy()
    _search(scene, points, leashes, directions * np.geomspace(*STEPS, n_sweeps)[:, None, None])
    return points
