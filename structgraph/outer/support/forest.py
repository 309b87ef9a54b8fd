"""Greedy choices of edges: spanning trees, capped neighbourhoods and coarse partitions."""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph.linalg.edges import Edges

CHUNK = 256  # edges screened at once, before the loop in Python looks at them
EXCHANGES = 50  # per node; they are a random walk, which may never find a tree


class Forest:
    """Kruskal's algorithm over edges in a fixed order of preference."""

    def __init__(self, edges: Edges, order: Array) -> None:
        self.edges = edges
        self.order = order
        self.labels = np.arange(edges.n_nodes)
        self.n_groups = edges.n_nodes
        self.neighbours = np.zeros(edges.n_nodes, dtype=np.intp)
        self.chosen = np.zeros(len(edges), dtype=bool)

    def _open_edges(
        self, cap: float, joining: bool, lonely: Array | None = None
    ) -> Iterator[tuple[int, int, int]]:
        labels = self.labels
        neighbours = self.neighbours
        for first in range(0, len(self.order), CHUNK):
            index = self.order[first : first + CHUNK]
            head = self.edges.head[index]
            tail = self.edges.tail[index]
            keep = (neighbours[head] < cap) & (neighbours[tail] < cap) & ~self.chosen[index]
            if joining:
                keep &= labels[head] != labels[tail]
            if lonely is not None:
                waiting = lonely & (neighbours == 0)
                keep &= waiting[head] | waiting[tail]
            for e, i, j in zip(*(part[keep].tolist() for part in (index, head, tail)), strict=True):
                if neighbours[i] < cap and neighbours[j] < cap:
                    yield e, i, j

    def _add(self, e: int, i: int, j: int) -> None:
        self.chosen[e] = True
        self.neighbours[i] += 1
        self.neighbours[j] += 1
        if self.labels[i] != self.labels[j]:
            self.labels[self.labels == self.labels[i]] = self.labels[j]
            self.n_groups -= 1

    def join(self, n_groups: int, cap: float = np.inf, lonely: Array | None = None) -> None:
        """Merge groups down to a number, giving no node more than `cap` neighbours.

        With `lonely`, take only edges that are the first of a node flagged there.
        """
        if self.n_groups <= n_groups:
            return
        for e, i, j in self._open_edges(cap, joining=True, lonely=lonely):
            wanted = lonely is None or any(lonely[n] and not self.neighbours[n] for n in (i, j))
            if wanted and self.labels[i] != self.labels[j]:
                self._add(e, i, j)
                if self.n_groups <= n_groups:
                    return

    def exchange(self, n_groups: int, cap: float) -> None:
        """Go on where `join` is blocked by nodes at the cap, with Posa's rotations.

        A node with room takes an edge to a full node, which gives up one of its own. That passes
        the room on, until it reaches an edge between two groups.
        """
        edges = self.edges
        rng = np.random.default_rng(0)
        for _ in range(EXCHANGES * edges.n_nodes):
            if self.n_groups <= n_groups:
                return
            room = self.neighbours < cap
            options = np.flatnonzero(~self.chosen & (room[edges.head] != room[edges.tail]))
            if not len(options):
                return
            new = rng.choice(options)
            full = edges.tail[new] if room[edges.head[new]] else edges.head[new]
            at_full = np.flatnonzero(self.chosen & ((edges.head == full) | (edges.tail == full)))
            self.chosen[new] = True
            for old in rng.permutation(at_full):
                self.chosen[old] = False
                forest = edges.select(self.chosen)
                if forest.n_components == self.n_groups:  # no cycle was closed
                    break
                self.chosen[old] = True
            self.labels = forest.components.copy()
            self.neighbours = forest.degrees(np.ones(len(forest))).astype(np.intp)
            self.join(n_groups, cap)

    def fill(self, cap: int) -> None:
        """Add every edge that leaves both ends with at most `cap` neighbours."""
        for e, i, j in self._open_edges(cap, joining=False):
            self._add(e, i, j)


def greedy_partition(edges: Edges, order: Array, k: int, needs_edges: Array) -> Array:
    """Label k groups by single linkage, pairing up the flagged nodes first."""
    forest = Forest(edges, order)
    if needs_edges.any():
        forest.join(k, cap=1, lonely=needs_edges)
        forest.join(k, lonely=needs_edges)
    forest.join(k)
    return np.asarray(np.unique(forest.labels, return_inverse=True)[1])
