"""An order with little fill-in: approximate minimum degree (Amestoy, Davis and Duff).

Eliminating a node joins its neighbours in a clique. That clique is held as one *element*, which
takes the node's number and absorbs the elements beside it, so the graph never grows. Nodes that
come to have the same neighbours merge into one *variable*, whose weight is their number.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel

NONE = -1


class _Graph(NamedTuple):
    """What is left to eliminate. Each array but `lists` has an entry for each node.

    Attributes
    ----------
    lists, starts, middles, ends
        A variable's elements stand from its start to its middle, and its variables from there.
    weights
        The nodes in a variable, or 0 once it has been merged or eliminated.
    degrees
        A bound on the weight of a variable's neighbours.
    sizes
        The weight of an element's variables, or 0 once it has been absorbed.
    outside
        The part of that weight which lies outside the newest element.
    pivots
        The last pivot whose element held this variable, or touched this element.
    followers, lasts
        The chain of the nodes in a variable: the next one, and the last.
    """

    lists: Array
    starts: Array
    middles: Array
    ends: Array
    weights: Array
    degrees: Array
    sizes: Array
    outside: Array
    pivots: Array
    followers: Array
    lasts: Array


class _Buckets(NamedTuple):
    """Doubly linked queues of variables, one for each key."""

    firsts: Array
    lasts: Array
    nexts: Array
    previous: Array


@kernel
def _buckets(p: int) -> _Buckets:
    links = np.full((4, p), NONE, np.int32)
    return _Buckets(links[0], links[1], links[2], links[3])


@inlined
def _link(buckets: _Buckets, key: int, before: int, after: int) -> None:
    if before == NONE:
        buckets.firsts[key] = after
    else:
        buckets.nexts[before] = after
    if after == NONE:
        buckets.lasts[key] = before
    else:
        buckets.previous[after] = before


@inlined
def _insert(buckets: _Buckets, key: int, i: int) -> None:
    _link(buckets, key, buckets.lasts[key], i)
    _link(buckets, key, i, NONE)


@inlined
def _remove(buckets: _Buckets, key: int, i: int) -> None:
    _link(buckets, key, buckets.previous[i], buckets.nexts[i])


@inlined
def _merge(graph: _Graph, i: int, j: int) -> None:
    """Eliminate variable j whenever i is."""
    graph.followers[graph.lasts[i]] = j
    graph.lasts[i] = graph.lasts[j]
    graph.weights[i] += graph.weights[j]
    graph.weights[j] = 0


@inlined
def _gather(graph: _Graph, pivot: int, variables: Array, members: Array, end: int) -> int:
    """Append those that the pivot's element lacks to the `members`, and return their new end."""
    for i in variables:
        if graph.weights[i] and graph.pivots[i] != pivot:
            graph.pivots[i] = pivot
            members[end] = i
            end += 1
    return end


@inlined
def _measure_outside(graph: _Graph, pivot: int, clique: Array) -> None:
    """Set `outside` for each element that shares a variable with the pivot's."""
    for i in clique:
        for element in graph.lists[graph.starts[i] : graph.middles[i]]:
            if graph.pivots[element] != pivot:
                graph.pivots[element] = pivot
                graph.outside[element] = graph.sizes[element]
            graph.outside[element] -= graph.weights[i]


@inlined
def _update(graph: _Graph, pivot: int, i: int) -> tuple[int, int]:
    """Put the pivot's element in a list, in place of all that it covers.

    Return the weight of the variable's other neighbours, or more, and the sum of the list.
    """
    lists = graph.lists
    degree = 0
    total = 0
    end = graph.starts[i]
    for element in lists[graph.starts[i] : graph.middles[i]]:
        if graph.outside[element] <= 0:
            graph.sizes[element] = 0
            continue
        degree += graph.outside[element]
        total += element
        lists[end] = element
        end += 1
    middle = end
    for j in lists[graph.middles[i] : graph.ends[i]]:
        if graph.weights[j] and graph.pivots[j] != pivot:
            degree += graph.weights[j]
            total += j
            lists[end] = j
            end += 1
    lists[end] = lists[middle]  # there is room, since the pivot or an element of it has left
    lists[middle] = pivot
    graph.middles[i] = middle + 1
    graph.ends[i] = end + 1
    return degree, total


@inlined
def _merge_twins(graph: _Graph, alike: _Buckets, key: int, owners: Array) -> None:
    """Merge the variables in a bucket whose lists are the same, and empty it."""
    i = alike.firsts[key]
    _link(alike, key, NONE, NONE)
    while i != NONE and alike.nexts[i] != NONE:
        own = graph.lists[graph.starts[i] : graph.ends[i]]
        for entry in own:
            owners[entry] = i
        j = alike.nexts[i]
        while j != NONE and graph.weights[i]:
            is_twin = graph.weights[j] > 0 and graph.ends[j] - graph.starts[j] == len(own)
            for entry in graph.lists[graph.starts[j] : graph.ends[j] if is_twin else 0]:
                is_twin &= owners[entry] == i
            if is_twin:
                _merge(graph, i, j)
            j = alike.nexts[j]
        for entry in own:
            owners[entry] = NONE
        i = alike.nexts[i]


@kernel
def _graph(starts: Array, others: Array) -> _Graph:
    p = len(starts) - 1
    return _Graph(
        others.astype(np.int32),
        starts[:-1].copy(),
        starts[:-1].copy(),
        starts[1:].copy(),
        np.ones(p, np.int32),
        np.diff(starts).astype(np.int32),
        np.zeros(p, np.int32),
        np.zeros(p, np.int32),
        np.full(p, NONE, np.int32),
        np.full(p, NONE, np.int32),
        np.arange(p).astype(np.int32),
    )


@kernel
def minimum_degree(starts: Array, others: Array, most_entries: float, largest: float) -> Array:
    """The nodes in order, given the rows of a symmetric pattern that has no diagonal.

    It stops short once the factor is sure to have more than `most_entries`, or a column with more
    than the `largest` number. Nearly all the work on a graph that fills in comes after that.
    """
    p = len(starts) - 1
    graph = _graph(starts, others)
    by_degree = _buckets(p)
    alike = _buckets(p)
    for i in range(p):
        _insert(by_degree, graph.degrees[i], i)
    keys = np.empty(p, np.int32)
    owners = np.full(p, NONE, np.int32)
    members = np.empty(2 * p, np.int32)  # of every element in turn
    spans = np.zeros((p, 2), np.intp)  # where each element's are
    order = np.empty(p, np.intp)
    n_done = 0
    n_entries = 0.0
    lowest = 0
    end = 0
    while n_done < p:
        while by_degree.firsts[lowest] == NONE:
            lowest += 1
        pivot = by_degree.firsts[lowest]
        _remove(by_degree, lowest, pivot)
        graph.pivots[pivot] = pivot

        if end + p > len(members):
            members = np.concatenate((members, members))
        begin = end
        for element in graph.lists[graph.starts[pivot] : graph.middles[pivot]]:
            if graph.sizes[element]:
                graph.sizes[element] = 0
                covered = members[spans[element, 0] : spans[element, 1]]
                end = _gather(graph, pivot, covered, members, end)
        adjacent = graph.lists[graph.middles[pivot] : graph.ends[pivot]]
        end = _gather(graph, pivot, adjacent, members, end)
        spans[pivot, 0] = begin
        spans[pivot, 1] = end
        clique = members[begin:end]

        _measure_outside(graph, pivot, clique)
        size = 0
        for i in clique:
            _remove(by_degree, graph.degrees[i], i)
            degree, total = _update(graph, pivot, i)
            keys[i] = total % p
            if degree:
                graph.degrees[i] = min(graph.degrees[i], degree)
                size += graph.weights[i]
                _insert(alike, keys[i], i)
            else:  # it has no neighbour but the pivot's
                _merge(graph, pivot, i)
        for i in clique:
            _merge_twins(graph, alike, keys[i], owners)

        width = graph.weights[pivot]
        graph.weights[pivot] = 0
        graph.sizes[pivot] = size
        n_entries += width * (size + width / 2)
        if n_entries + size**2 / 2 > most_entries or size + width > largest:
            break
        node = pivot
        while node != NONE:
            order[n_done] = node
            n_done += 1
            node = graph.followers[node]
        for i in clique:
            if graph.weights[i]:
                graph.degrees[i] = min(graph.degrees[i] + size, p - n_done) - graph.weights[i]
                _insert(by_degree, graph.degrees[i], i)
                lowest = min(lowest, graph.degrees[i])
    return order[:n_done]
