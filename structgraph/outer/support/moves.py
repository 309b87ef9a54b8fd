"""Improve a partition by moving nodes, and by merging two components while splitting one."""

from collections.abc import Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.linalg.dense import leading_eigenpairs
from structgraph.outer.support.attachment import Attachments, attachments, splitting_floor
from structgraph.outer.support.partition import Partition
from structgraph.outer.support.search import CLOSE, ROUGH, Search

TRIES = 4  # moves of one kind that may fail before that kind is given up on
NEAR_MISS = 0.02  # a surrogate favours the partition that it was majorized at by about this much
WEAK_JOIN = 1.0  # if a merge must cost more than this, the join is its own best cut
SURROGATE_SLACK = 1.0  # a merge can cost this much less than its surrogate says
MANY = 100  # nodes, above which a merge is slow to solve
LARGE_MERGES = 3  # such merges that are tried at a time
LOPSIDED = 6  # a ratio of sizes, above which a new cut through both would only cut the larger
EXHAUSTIVE_NODES = 10  # in graphs this small the estimates are poor, and solves are cheap


def _with(labels: Array, nodes: Array | list[int], targets: Array | int) -> Array:
    changed = labels.copy()
    changed[nodes] = targets
    return changed


def _node_moves(labels: Array, estimate: Attachments, bar: float) -> Iterator[Array]:
    """All the moves that promise a gain at once, then fewer, then the best one at a time."""
    order = np.argsort(-estimate.gain)[: np.count_nonzero(estimate.gain > bar)]
    count = np.count_nonzero(estimate.gain > 0)
    while count > 1:
        yield _with(labels, estimate.movers[order[:count]], estimate.destination[order[:count]])
        count //= 3
    for move in order[:TRIES]:
        yield _with(labels, estimate.movers[move], estimate.destination[move])


def _every_small_move(labels: Array) -> Iterator[Array]:
    """Move any node, or exchange any two, or move any two together."""
    others = [[label for label in range(labels.max() + 1) if label != home] for home in labels]
    for node, targets in enumerate(others):
        yield from (_with(labels, [node], label) for label in targets)
    for i, j in combinations(range(len(labels)), 2):
        if labels[i] != labels[j]:
            yield _with(labels, [i, j], labels[[j, i]])
        else:
            yield from (_with(labels, [i, j], label) for label in others[i])


def _fiedler_half(current: Partition, label: int) -> list[Array]:
    """The sparsest cut of a component along its Fiedler vector, with two nodes on each side."""
    members = current.labels == label
    nodes = np.flatnonzero(members)
    if len(nodes) < 4:
        return []
    edges, index = current.step.space.edges.within(members)
    L = edges.laplacian(current.x[index])
    order = np.argsort(leading_eigenpairs(-L, 2)[1][:, 1])
    cuts = np.cumsum(np.cumsum(L[np.ix_(order, order)], axis=0), axis=1).diagonal()
    sizes = np.arange(2, len(nodes) - 1)
    size = sizes[(cuts[sizes - 1] / (sizes * (len(nodes) - sizes))).argmin()]
    return [nodes[order[:size] if 2 * size <= len(nodes) else order[size:]]]


def _halves(current: Partition, label: int, estimate: Attachments) -> list[Array]:
    """Nodes that could leave a component as one: across a cut, or its worst node if it may."""
    members = current.labels == label
    free = members[estimate.movers] & ~current.step.form.needs_edges[estimate.movers]
    halves = _fiedler_half(current, label)
    if free.any() and members.sum() > 1:
        halves.append(estimate.movers[free][[estimate.cost[free].argmax()]])
    return halves


def _merges(labels: Array, estimate: Attachments) -> list[tuple[int, int]]:
    """Each component with the one that its nodes would most like to join."""
    pairs = set()
    for label in range(labels.max() + 1):
        inside = labels[estimate.movers] == label
        if inside.any():
            pairs.add(frozenset((label, int(np.bincount(estimate.destination[inside]).argmax()))))
    return sorted((min(pair), max(pair)) for pair in pairs if len(pair) == 2)


def _likely(current: Partition, merges: list[tuple[int, int]]) -> list[tuple[int, int]]:
    """Large merges are slow to solve, so keep those that the connected fit ties most closely."""
    if current.connected is None:
        return merges
    labels = current.labels
    sizes = np.bincount(labels)
    used = np.flatnonzero(current.connected)
    edges = current.step.space.edges.select(used)
    cuts = np.zeros((len(sizes), len(sizes)))
    np.add.at(cuts, (labels[edges.head], labels[edges.tail]), current.connected[used])
    ties = (cuts + cuts.T) * (1 / sizes[:, None] + 1 / sizes)
    ranked = sorted(merges, key=lambda pair: -ties[pair])
    return [
        (a, b) for n, (a, b) in enumerate(ranked) if n < LARGE_MERGES or sizes[a] + sizes[b] <= MANY
    ]


class _Change(NamedTuple):
    """New labels, how much the objective rises under them, and the solution if it is fresh."""

    labels: Array
    rise: float
    solved: Partition | None


class _Regrouping:
    """Values splits and merges separately, and remembers them while their components last."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.rises: dict[bytes, float] = {}

    def proposals(self, current: Partition, estimate: Attachments) -> Iterator[Array]:
        """New cuts through two merged components; then merges and splits that gain together."""
        labels = current.labels
        sizes = np.bincount(labels)
        slack = SURROGATE_SLACK if self.search.objective else 0.0
        merges = _likely(current, _merges(labels, estimate))
        floors = {pair: estimate.merging[pair] - slack for pair in merges}
        for a, b in merges:
            is_lopsided = max(sizes[a], sizes[b]) > max(MANY, LOPSIDED * min(sizes[a], sizes[b]))
            if estimate.merging[a, b] <= WEAK_JOIN and not is_lopsided:
                merge = self._merge(current, a, b)
                floors[a, b] = merge.rise
                for half in _fiedler_half(merge.solved, a) if merge.solved else []:
                    if not any(np.array_equal(half, np.flatnonzero(labels == c)) for c in (a, b)):
                        yield _with(merge.labels, half, b)
        yield from self._exchanges(current, estimate, floors)

    def _splits(
        self, current: Partition, estimate: Attachments, least_gain: float
    ) -> list[tuple[Array, float]]:
        """The nodes that might gain that much by leaving their component, each with its rise."""
        k = current.labels.max() + 1
        # A concave penalty gains more from a split than its tangent does, so it has no bound.
        is_unbounded = self.search.objective is not None
        splits = []
        for label in range(k):
            members = current.labels == label
            for half in _halves(current, label, estimate):
                if (
                    is_unbounded
                    or -splitting_floor(current.step, current.x, members, half) > least_gain
                ):
                    split = self._change(current, members, half, _with(current.labels, half, k))
                    splits.append((half, split.rise))
        return splits

    def _exchanges(
        self, current: Partition, estimate: Attachments, floors: dict[tuple[int, int], float]
    ) -> Iterator[Array]:
        """The best pairs of a merge and a split. `floors` has the least that each merge costs."""
        splits = self._splits(current, estimate, min(floors.values(), default=np.inf))
        offers = []
        for (a, b), floor in floors.items():
            if any(rise < -floor for _, rise in splits):
                merge = self._merge(current, a, b)
                offers += [(merge.rise + rise, merge.labels, half, b) for half, rise in splits]
        offers.sort(key=lambda offer: offer[0])
        for total, merged, half, free_label in offers[:TRIES]:
            if total < 0:
                yield _with(merged, half, free_label)

    def _merge(self, current: Partition, a: int, b: int) -> _Change:
        leaving = current.labels == b
        merged = np.where(leaving, a, current.labels)
        return self._change(current, merged == a, leaving, merged)

    def _change(self, current: Partition, members: Array, leaving: Array, labels: Array) -> _Change:
        key = members.tobytes() + leaving.tobytes()
        solved = None
        if key not in self.rises and not self.search.exhausted:
            # A surrogate's value is only a guide, and steep slopes make it slow to refine.
            tol = ROUGH if self.search.objective else CLOSE
            solved = current.relabelled(labels, self.search, tol)
            self.rises[key] = np.inf if solved is None else solved.value - current.value
        return _Change(labels, self.rises.get(key, np.inf), solved)


def _proposals(current: Partition, regrouping: _Regrouping, search: Search) -> Iterator[Array]:
    """Labels to try, the cheapest kinds first."""
    estimate = attachments(current.step, current.labels, current.x, current.duals)
    if estimate is None:
        return
    edges = current.step.space.edges
    yield from _node_moves(current.labels, estimate, -NEAR_MISS if search.objective else 0.0)
    if edges.heads is None or edges.width > current.labels.max() + 1:
        yield from regrouping.proposals(current, estimate)
    if edges.n_nodes <= EXHAUSTIVE_NODES:
        yield from _every_small_move(current.labels)


def _first_better(
    current: Partition, proposals: Iterator[Array], search: Search
) -> Partition | None:
    for labels in proposals:
        if search.exhausted:
            break
        if len(np.unique(labels)) == current.labels.max() + 1:
            trial = current.relabelled(labels, search)
            if trial is not None and trial.beats(current):
                return trial
    return None


def improve(current: Partition, search: Search) -> Partition:
    """Accept moves that lower the objective, until none of those tried does."""
    regrouping = _Regrouping(search)
    while True:
        better = _first_better(current, _proposals(current, regrouping, search), search)
        if better is None:
            return current
        current = better
        search.monitor.record(current.value, current.residual)
