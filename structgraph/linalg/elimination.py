"""The symbolic part of a sparse Cholesky factorisation: the order, the fill-in and the fronts.

The nodes are eliminated in groups, called supernodes. A supernode's *front* is the dense matrix on
its own nodes and on the later ones that they touch. Its *panel* is its own rows of that front.
"""

from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel

WIDEST = 96  # nodes in a supernode
PADDING, PADDED_SHARE = 12, 0.15  # the zeros that a column may gain by joining one
MAX_BYTES = 4e9


@kernel
def _tree(starts: Array, others: Array, limit: float) -> tuple[Array, Array]:
    """Each node's parent in the elimination tree, and the length of its column of the factor.

    It gives up once the factor has more entries than the limit, and the lengths then exceed that.
    """
    p = len(starts) - 1
    parent, seen, counts, total = np.full(p, -1), np.full(p, -1), np.ones(p, np.intp), 0
    for j in range(p):
        seen[j] = j
        for i in others[starts[j] : starts[j + 1]]:
            while i < j and seen[i] != j:
                parent[i] = j if parent[i] < 0 else parent[i]
                seen[i], counts[i], total = j, counts[i] + 1, total + 1
                i = parent[i]
        if total > limit:
            break
    return parent, counts


@kernel
def _postorder(parent: Array, counts: Array) -> Array:
    """A new number for each node, so that every subtree is a run and the fullest child is last."""
    p = len(parent)
    sizes, fullest = np.ones(p + 1, np.intp), np.full(p + 1, -1)
    for j in range(p):
        sizes[parent[j]] += sizes[j]
        if fullest[parent[j]] < 0 or counts[j] >= counts[fullest[parent[j]]]:
            fullest[parent[j]] = j
    number, free = np.empty(p + 1, np.intp), np.empty(p + 1, np.intp)
    number[p], free[p] = p, 0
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
    firsts, last = [len(parent)], len(parent) - 1
    while last >= 0:
        j, size = last - 1, counts[last]
        while j >= 0 and j < parent[j] <= last and last - j < WIDEST:
            if size - counts[j] > max(PADDING, PADDED_SHARE * size):
                break
            j, size = j - 1, size + 1
        firsts.append(j + 1)
        last = j
    return np.array(firsts[::-1])


@kernel
def _fronts(
    starts: Array, others: Array, firsts: Array, ups: Array, ends: Array
) -> tuple[Array, Array]:
    """Each front's nodes in order, and where those that are not its own stand in its parent's."""
    count = len(ups)
    nodes, relative = np.empty(ends[-1], np.intp), np.zeros(ends[-1], np.intp)
    child, sibling = np.full(count + 1, -1), np.full(count, -1)
    seen, place = np.full(firsts[-1], -1), np.empty(firsts[-1], np.intp)
    for s in range(count):
        end, c = ends[s], child[s]
        for j in range(firsts[s], firsts[s + 1]):
            nodes[end], seen[j], end = j, s, end + 1
        touched = others[starts[firsts[s]] : starts[firsts[s + 1]]]
        while True:
            for i in touched:
                if i >= firsts[s] and seen[i] != s:
                    nodes[end], seen[i], end = i, s, end + 1
            if c < 0:
                break
            touched, c = nodes[ends[c] : ends[c + 1]], sibling[c]
        for a in range(ends[s] + 1, end):  # the runs are sorted already, so insertion is quick
            i, b = nodes[a], a
            while b > ends[s] and nodes[b - 1] > i:
                nodes[b], b = nodes[b - 1], b - 1
            nodes[b] = i
        for a in range(ends[s], end):
            place[nodes[a]] = a - ends[s]
        c = child[s]
        while c >= 0:
            for a in range(ends[c] + firsts[c + 1] - firsts[c], ends[c + 1]):
                relative[a] = place[nodes[a]]
            c = sibling[c]
        sibling[s], child[ups[s]] = child[ups[s]], s
    return nodes, relative


def _pattern(head: Array, tail: Array, p: int) -> sparse.csr_array:
    ends = np.concatenate([head, tail]), np.concatenate([tail, head])
    return sparse.csr_array((np.ones(2 * len(head)), ends), shape=(p, p))


def _minimum_degree(pattern: sparse.csr_array) -> Array:
    """SuperLU's ordering. SciPy gives it only with a factor, so ask for an empty one."""
    A = sparse.csc_array(1e-9 * pattern + sparse.eye_array(pattern.shape[0]))
    options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}, "panel_size": 1}
    return np.asarray(spilu(A, 1.0, 1, permc_spec="MMD_AT_PLUS_A", **options).perm_c, dtype=np.intp)


class Elimination:
    """The plan for every symmetric matrix on some edges. It allocates nothing of the factor's size.

    Attributes
    ----------
    seconds, bytes
        About what a factorisation and its selected inverse take. Only their ratios to those of a
        dense one matter. They are infinite if the factor would be past the limit.
    """

    def __init__(self, head: Array, tail: Array, p: int) -> None:
        self.head, self.tail, self.p, self.seconds, self.bytes = head, tail, p, np.inf, np.inf
        number = _minimum_degree(_pattern(head, tail, p))
        pattern = _pattern(number[head], number[tail], p)
        parent, counts = _tree(
            pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp), MAX_BYTES / 32
        )
        if counts.sum() > MAX_BYTES / 32:
            return
        again = _postorder(parent, counts)
        order, self.number = np.argsort(again), again[number]
        parent, counts = np.where(parent < 0, -1, again[parent])[order], counts[order]
        self.firsts = _supernodes(parent, counts)
        self.widths, lasts = np.diff(self.firsts), self.firsts[1:] - 1
        self.owner = np.repeat(np.arange(len(lasts)), self.widths)
        self.ups = np.where(parent[lasts] < 0, -1, self.owner[parent[lasts]])
        self.sizes = self.widths + counts[lasts] - 1
        squares = self.sizes.astype(float) ** 2
        self.seconds = float(3e-6 * len(lasts) + squares @ (3e-9 + 1e-10 * self.widths))
        self.bytes = float(32 * self.widths @ self.sizes + 40 * squares.max())

    @property
    def fits(self) -> bool:
        """Whether the factor is within the limit on memory."""
        return self.bytes <= MAX_BYTES

    @cached_property
    def fronts(self) -> tuple[Array, Array, Array, Array, Array, Array]:
        """What the numerical kernels take."""
        pattern = _pattern(self.number[self.head], self.number[self.tail], self.p)
        ends, panels = (
            np.r_[0, np.cumsum(self.sizes)],
            np.r_[0, np.cumsum(self.widths * self.sizes)],
        )
        rows = pattern.indptr.astype(np.intp), pattern.indices.astype(np.intp)
        return self.firsts, self.ups, ends, panels, *_fronts(*rows, self.firsts, self.ups, ends)

    @cached_property
    def _keys(self) -> Array:
        return np.asarray(
            np.repeat(np.arange(len(self.sizes)), self.sizes) * self.p + self.fronts[4]
        )

    def places(self, head: Array, tail: Array) -> Array:
        """Where some of the edges stand in the panels, and then where the diagonal does."""
        firsts, _, ends, panels, _, _ = self.fronts
        a, b = np.append(self.number[head], self.number), np.append(self.number[tail], self.number)
        low, s = np.minimum(a, b), self.owner[np.minimum(a, b)]
        column = np.searchsorted(self._keys, s * self.p + np.maximum(a, b)) - ends[s]
        return np.asarray(panels[s] + (low - firsts[s]) * self.sizes[s] + column)
