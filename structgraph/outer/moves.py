"""Improve a partition by moving nodes, and by merging two components while splitting a third."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from structgraph.arrays import Array, leading_eigenpairs
from structgraph.outer.attachment import Attachments, attachments
from structgraph.outer.search import CLOSE, Search, is_feasible, take
from structgraph.step import GraphStep, Solution

SINGLE_TRIES = 4  # moves that may fail in a row before the estimates are given up on
EXHAUSTIVE_NODES = 10  # in components this small the estimates are poor, and solves are cheap


@dataclass(frozen=True, eq=False)
class Partition:
    """Labels, with the step solved on their components."""

    step: GraphStep
    labels: Array
    x: Array
    prices: Array
    value: float

    @classmethod
    def solved(
        cls, step: GraphStep, labels: Array, start: Solution | None, search: Search
    ) -> "Partition":
        """Solve the step on given labels."""
        part, index = step.restrict(step.space.edges.joins(labels))
        found = search.solve(part, take(start, index), CLOSE)
        prices = np.zeros(len(labels)) if found.prices is None else found.prices
        return cls(step, labels, step.space.embed(index, found.x), prices, part.value(found.x))

    def relabelled(self, labels: Array, search: Search) -> "Partition | None":
        """Solve on other labels, if they are feasible. Only components that change are solved."""
        step, moved = self.step, labels != self.labels
        members = np.isin(self.labels, np.r_[self.labels[moved], labels[moved]])
        if step.general or step.budget < np.inf:  # these tie the components together
            members[:] = True
        local, index = step.within(members)
        after, inner = local.restrict(local.space.edges.joins(labels[members]))
        if after.space.edges.n_pieces != len(np.unique(labels[members])) or not is_feasible(after):
            return None
        before, outer = local.restrict(local.space.edges.joins(self.labels[members]))
        start = Solution(self.x[index[inner]], prices=self.prices[members])
        found = search.solve(after, start, CLOSE)
        if not found.status.solved:
            return None
        x, prices = self.x.copy(), self.prices.copy()
        x[index] = local.space.embed(inner, found.x)
        prices[members] = 0.0 if found.prices is None else found.prices
        change = after.value(found.x) - before.value(self.x[index[outer]])
        return replace(self, labels=labels, x=x, prices=prices, value=self.value + change)

    def is_beaten_by(self, other: "Partition | None") -> bool:
        """Whether the other is better by more than a rough solve's error."""
        return other is not None and other.value < self.value - 1e-6 * len(self.labels)


def _with(labels: Array, nodes: Array | list[int], targets: Array | int) -> Array:
    changed = labels.copy()
    changed[nodes] = targets
    return changed


def _node_moves(labels: Array, estimate: Attachments) -> Iterator[Array]:
    """All the moves that promise a gain at once, then fewer, then the best one at a time."""
    order = np.argsort(-estimate.gain)[: np.count_nonzero(estimate.gain > 0)]
    count = len(order)
    while count > 1:
        yield _with(labels, estimate.movers[order[:count]], estimate.destination[order[:count]])
        count //= 3
    for move in order[:SINGLE_TRIES]:
        yield _with(labels, estimate.movers[move], estimate.destination[move])


def _every_small_move(labels: Array) -> Iterator[Array]:
    for node in range(len(labels)):
        for label in set(labels) - {labels[node]}:
            yield _with(labels, [node], label)
    for i, j in combinations(range(len(labels)), 2):
        if labels[i] != labels[j]:
            yield _with(labels, [i, j], labels[[j, i]])


def _halves(current: Partition, label: int, estimate: Attachments) -> Iterator[Array]:
    """Nodes that could leave a component as one: along its Fiedler vector, or its worst node."""
    step, members = current.step, current.labels == label
    nodes = np.flatnonzero(members)
    inside = members[estimate.movers] & ~step.needs_edges[estimate.movers]
    if inside.any() and len(nodes) > 1:
        yield estimate.movers[inside][[estimate.own[inside].argmax()]]
    if len(nodes) < 4:
        return
    edges, index = step.space.edges.within(members)
    L = edges.laplacian(current.x[index])
    order = np.argsort(leading_eigenpairs(-L, 2)[1][:, 1])
    cuts = np.cumsum(np.cumsum(L[np.ix_(order, order)], axis=0), axis=1).diagonal()
    sizes = np.arange(2, len(nodes) - 1)
    yield nodes[order[: sizes[(cuts[sizes - 1] / (sizes * (len(nodes) - sizes))).argmin()]]]


def _merges(labels: Array, estimate: Attachments) -> list[tuple[int, int]]:
    """Each component with the one that its nodes would most like to join."""
    pairs = set()
    for label in range(labels.max() + 1):
        inside = labels[estimate.movers] == label
        if inside.any():
            pairs.add(frozenset((label, int(np.bincount(estimate.destination[inside]).argmax()))))
    return sorted((min(pair), max(pair)) for pair in pairs if len(pair) == 2)


def _merge_and_split(
    current: Partition, estimate: Attachments, search: Search, known: dict[bytes, float]
) -> Iterator[Array]:
    """Price splits and merges apart, and offer the pairs that gain together.

    `known` keeps the prices of those whose components have not changed since.
    """
    labels, k = current.labels, current.labels.max() + 1

    def change(members: Array, leaving: Array, proposal: Array) -> float:
        key = members.tobytes() + leaving.tobytes()
        if key not in known and not search.exhausted:
            trial = current.relabelled(proposal, search)
            known[key] = np.inf if trial is None else trial.value - current.value
        return known.get(key, np.inf)

    splits = [
        (change(labels == label, half, _with(labels, half, k)), label, half)
        for label in range(k)
        for half in _halves(current, label, estimate)
    ]
    if not any(np.isfinite(split[0]) for split in splits):
        return
    offers = []
    for a, b in _merges(labels, estimate):
        merged = np.where(labels == b, a, labels)
        loss = change(merged == a, labels == b, merged)
        offers += [(loss + gain, _with(merged, half, b)) for gain, _, half in splits]
    offers.sort(key=lambda offer: offer[0])
    yield from (proposal for total, proposal in offers[:SINGLE_TRIES] if total < 0)


def improve(current: Partition, search: Search) -> tuple[Array, Solution]:
    """Accept moves that lower the objective, until none of those tried does."""
    k, known = current.labels.max() + 1, dict[bytes, float]()
    edges = current.step.space.edges

    def proposals(estimate: Attachments) -> Iterator[Array]:
        yield from _node_moves(current.labels, estimate)
        if edges.heads is None or (~edges.heads).sum() > k:
            yield from _merge_and_split(current, estimate, search, known)
        if edges.n_nodes <= EXHAUSTIVE_NODES:
            yield from _every_small_move(current.labels)

    while estimate := attachments(current.step, current.labels, current.x, current.prices):
        for labels in proposals(estimate):
            if search.exhausted or len(np.unique(labels)) < k:
                continue
            if current.is_beaten_by(trial := current.relabelled(labels, search)):
                assert trial is not None
                current = trial
                search.monitor.record(current.value, CLOSE)
                break
        else:
            break
    return current.labels, Solution(current.x, prices=current.prices)
