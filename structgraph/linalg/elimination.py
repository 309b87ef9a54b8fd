"""The symbolic part of a sparse Cholesky factorisation: the order, the fill-in and the fronts.

The nodes are eliminated in groups, called supernodes. A supernode's *front* is the dense matrix on
its own nodes and on the later ones that they touch. Its *panel* is its own rows of that front.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.linalg.ordering import minimum_degree

WIDEST = 96  # nodes in a supernode, whose square is inverted without BLAS
# The zeros that a column may gain by joining a supernode: a few cost less than a front of its own.
PADDING = 12
PADDED_SHARE = 0.15
HUB = 10  # times the root of the number of nodes: a degree that makes a node a hub

MAX_BYTES = 4e9
BYTES_PER_ENTRY = 32  # of the factor: it, its selected inverse, and both again for a derivative
BYTES_PER_FRONT_ENTRY = 40  # the working copies of the largest front
MOST_ENTRIES = MAX_BYTES / BYTES_PER_ENTRY
# A front is a clique, so the factor also holds half its square.
LARGEST_FRONT = (MAX_BYTES / (BYTES_PER_FRONT_ENTRY + BYTES_PER_ENTRY / 2)) ** 0.5

# The time of a front is that of its calls, of moving its entries, and of its matrix products.
SECONDS_PER_FRONT = 3e-6
SECONDS_PER_ENTRY = 3e-9
SECONDS_PER_PRODUCT = 1e-10


class Fronts(NamedTuple):
    """The supernodes, children first. Supernode s has the range ``[s], [s + 1]`` of each offset.

    Attributes
    ----------
    firsts
        The offsets of their own nodes.
    parents
        The supernode that each passes its update to, or -1.
    ends
        The offsets of their fronts, in `nodes` and `relative`.
    panels
        The offsets of their panels, among the factor's values.
    nodes
        Each front's nodes, in order.
    relative
        Where each of a front's later nodes stands in its parent's front.
    """

    firsts: Array
    parents: Array
    ends: Array
    panels: Array
    nodes: Array
    relative: Array


@kernel
def _tree(starts: Array, others: Array, limit: float, counts: Array) -> Array:
    """Each node's parent in the elimination tree. `counts` gets the factor's column lengths.

    It gives up once the factor has more entries than the limit, and the lengths then exceed that.
    """
    p = len(starts) - 1
    parent = np.full(p, -1)
    last_row = np.full(p, -1)  # in which each column has an entry
    counts[:] = 1
    total = 0
    for j in range(p):
        last_row[j] = j
        for i in others[starts[j] : starts[j + 1]]:
            while i < j and last_row[i] != j:
                if parent[i] < 0:
                    parent[i] = j
                last_row[i] = j
                counts[i] += 1
                total += 1
                i = parent[i]
        if total > limit:
            break
    return parent


@kernel
def _postorder(parent: Array, counts: Array) -> Array:
    """A new number for each node, so that every subtree is a run and the fullest child is last."""
    p = len(parent)
    sizes = np.ones(p + 1, np.intp)  # the last entry, at -1, is a parent for all the roots
    fullest = np.full(p + 1, -1)
    for j in range(p):
        sizes[parent[j]] += sizes[j]
        if fullest[parent[j]] < 0 or counts[j] >= counts[fullest[parent[j]]]:
            fullest[parent[j]] = j
    number = np.empty(p + 1, np.intp)
    free = np.empty(p + 1, np.intp)  # the lowest number that is left in each subtree
    number[p] = p
    free[p] = 0
    for j in range(p - 1, -1, -1):
        up = parent[j]
        if fullest[up] == j:
            number[j] = number[up] - 1
        else:
            free[up] += sizes[j]
            number[j] = free[up] - 1
        free[j] = number[j] + 1 - sizes[j]
    return number[:p]


@kernel
def _supernodes(parent: Array, counts: Array) -> Array:
    """Where each supernode begins, and last where they all end."""
    firsts = [len(parent)]
    last = len(parent) - 1
    while last >= 0:
        j = last - 1
        size = counts[last]
        while j >= 0 and j < parent[j] <= last and last - j < WIDEST:
            if size - counts[j] > max(PADDING, PADDED_SHARE * size):
                break
            j -= 1
            size += 1
        firsts.append(j + 1)
        last = j
    return np.array(firsts[::-1])


@kernel
def _insertion_sort(nodes: Array, begin: int, end: int) -> None:
    """Quick here, since a front is a few runs that are sorted already."""
    for a in range(begin + 1, end):
        node = nodes[a]
        b = a
        while b > begin and nodes[b - 1] > node:
            nodes[b] = nodes[b - 1]
            b -= 1
        nodes[b] = node


@kernel
def _fronts(
    starts: Array, others: Array, firsts: Array, parents: Array, ends: Array, relative: Array
) -> Array:
    """Return the `nodes` of `Fronts`, and fill in its `relative`."""
    count = len(parents)
    nodes = np.empty(ends[-1], np.intp)
    first_child = np.full(count + 1, -1)
    sibling = np.full(count, -1)
    last_front = np.full(firsts[-1], -1)  # that each node was put in
    place = np.empty(firsts[-1], np.intp)
    for s in range(count):
        # A front has the supernode, its neighbours, and what is left of its children's fronts.
        end = ends[s]
        for j in range(firsts[s], firsts[s + 1]):
            nodes[end] = j
            last_front[j] = s
            end += 1
        touched = others[starts[firsts[s]] : starts[firsts[s + 1]]]
        child = first_child[s]
        while True:
            for i in touched:
                if i >= firsts[s] and last_front[i] != s:
                    nodes[end] = i
                    last_front[i] = s
                    end += 1
            if child < 0:
                break
            touched = nodes[ends[child] : ends[child + 1]]
            child = sibling[child]
        _insertion_sort(nodes, ends[s], end)

        for a in range(ends[s], end):
            place[nodes[a]] = a - ends[s]
        child = first_child[s]
        while child >= 0:
            for a in range(ends[child] + firsts[child + 1] - firsts[child], ends[child + 1]):
                relative[a] = place[nodes[a]]
            child = sibling[child]
        sibling[s] = first_child[parents[s]]
        first_child[parents[s]] = s
    return nodes


def _pattern(head: Array, tail: Array, p: int) -> sparse.csr_array:
    ends = np.concatenate([head, tail]), np.concatenate([tail, head])
    return sparse.csr_array((np.ones(2 * len(head)), ends), shape=(p, p))


def _rows(pattern: sparse.csr_array) -> tuple[Array, Array]:
    """Where each node's neighbours begin, and the neighbours."""
    return pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp)


def is_hub(n_neighbours: Array) -> Array:
    """Flag the nodes that have far more neighbours than most nodes of a sparse graph can."""
    return np.asarray(n_neighbours > HUB * np.sqrt(len(n_neighbours)))


def _numbers(pattern: sparse.csr_array) -> Array | None:
    """When to eliminate each node, or None if the factor is sure to be past the limit.

    Hubs go last, where they would end anyway, since each step beside one would read its whole row.
    """
    hubs = is_hub(np.diff(pattern.indptr))
    others = np.flatnonzero(~hubs)
    if hubs.any():
        pattern = pattern[others][:, others]
    order = minimum_degree(*_rows(pattern), MOST_ENTRIES, LARGEST_FRONT)
    if len(order) < len(others):
        return None
    return np.argsort(np.append(others[order], np.flatnonzero(hubs)))


class Elimination:
    """The plan for every symmetric matrix on some edges. It allocates nothing of the factor's size.

    Attributes
    ----------
    seconds, bytes
        About what a factorisation and its selected inverse take. Only their ratios to those of a
        dense one matter. They are infinite if the factor would be past the limit.
    """

    def __init__(self, head: Array, tail: Array, p: int) -> None:
        self.head = head
        self.tail = tail
        self.p = p
        self.seconds = self.bytes = np.inf
        number = _numbers(_pattern(head, tail, p))
        if number is None:
            return
        counts = np.empty(p, np.intp)
        parent = _tree(*_rows(_pattern(number[head], number[tail], p)), MOST_ENTRIES, counts)
        if counts.sum() > MOST_ENTRIES:
            return

        postorder = _postorder(parent, counts)
        order = np.argsort(postorder)
        self.number = postorder[number]
        parent = np.where(parent < 0, -1, postorder[parent])[order]
        counts = counts[order]

        self.firsts = _supernodes(parent, counts)
        self.widths = np.diff(self.firsts)
        lasts = self.firsts[1:] - 1
        self.supernode = np.repeat(np.arange(len(lasts)), self.widths)
        self.parents = np.where(parent[lasts] < 0, -1, self.supernode[parent[lasts]])
        self.sizes = self.widths + counts[lasts] - 1

        squares = self.sizes.astype(float) ** 2
        per_entry = SECONDS_PER_ENTRY + SECONDS_PER_PRODUCT * self.widths
        self.seconds = float(SECONDS_PER_FRONT * len(lasts) + squares @ per_entry)
        entries = self.widths @ self.sizes
        self.bytes = float(BYTES_PER_ENTRY * entries + BYTES_PER_FRONT_ENTRY * squares.max())

    @property
    def fits(self) -> bool:
        """Whether the factor is within the limit on memory."""
        return self.bytes <= MAX_BYTES

    @cached_property
    def fronts(self) -> Fronts:
        """What the numerical kernels take."""
        pattern = _pattern(self.number[self.head], self.number[self.tail], self.p)
        ends = np.r_[0, np.cumsum(self.sizes)]
        panels = np.r_[0, np.cumsum(self.widths * self.sizes)]
        relative = np.zeros(ends[-1], np.intp)
        nodes = _fronts(*_rows(pattern), self.firsts, self.parents, ends, relative)
        return Fronts(self.firsts, self.parents, ends, panels, nodes, relative)

    @cached_property
    def _keys(self) -> Array:
        """A rising number for each node of each front, to search for."""
        supernodes = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.asarray(supernodes * self.p + self.fronts.nodes)

    def places(self, head: Array, tail: Array) -> Array:
        """Where some of the edges stand in the panels, and then where the diagonal does."""
        fronts = self.fronts
        i = np.append(self.number[head], self.number)
        j = np.append(self.number[tail], self.number)
        earlier = np.minimum(i, j)
        s = self.supernode[earlier]
        row = earlier - fronts.firsts[s]
        column = np.searchsorted(self._keys, s * self.p + np.maximum(i, j)) - fronts.ends[s]
        return np.asarray(fronts.panels[s] + row * self.sizes[s] + column)
