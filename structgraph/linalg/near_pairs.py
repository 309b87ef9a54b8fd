"""The pairs of points whose squared distance is less than their ends gain, with no p x p array.

Each point has a price, and a pair's *reduced cost* is ``|a_i - a_j|^2 + price_i + price_j``. That
is one inner product of rows that are two entries longer, so BLAS computes it a block at a time.
"""

from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import inlined, kernel
from structgraph.linalg.edges import Edges

ROWS = 256  # and the columns of a block, which then stays in the cache
COLUMNS = 512
WORD = 8  # flags that are tested at once
SPARE_ROUNDINGS = 8  # of the rows' entries, beside one for each product that is added up
# Single precision halves the time. It serves if its error is this share of most points' prices.
FINE = 1e-2
MOST = 0.9


class NearPairs(NamedTuple):
    """Some pairs, perhaps twice. At the `floors`, no other that was searched gains anything."""

    edges: Edges
    floors: Array


class _Heaps(NamedTuple):
    """Each point's lowest reduced costs with the largest first, their other ends, and that bar."""

    costs: Array
    others: Array
    bars: Array


@inlined
def _push(heaps: _Heaps, i: int, j: int, cost: float) -> None:
    """Put the pair in place of the worst that point i holds."""
    costs, others, bars = heaps
    count = costs.shape[1]
    place = 0
    while 2 * place + 1 < count:
        child = 2 * place + 1
        if child + 1 < count and costs[i, child + 1] > costs[i, child]:
            child += 1
        if costs[i, child] <= cost:
            break
        costs[i, place] = costs[i, child]
        others[i, place] = others[i, child]
        place = child
    costs[i, place] = cost
    others[i, place] = j
    bars[i] = costs[i, 0]


@kernel
def _offer(
    block: Array, top: int, left: int, known: Array, cursors: Array, heaps: _Heaps, flags: Array
) -> None:
    """Offer each pair of a block above the diagonal to both its ends, unless it is `known`.

    The known pairs are sorted keys, among which `cursors` holds each row's next.
    """
    p = len(heaps.bars)
    height, width = block.shape
    column_bars = heaps.bars[left : left + width]
    words = flags.view(np.uint64)
    flags[:] = 0
    for a in range(height):
        i = top + a
        row = block[a]
        row[: max(i + 1 - left, 0)] = np.inf
        while known[cursors[i]] < i * p + left + width:
            row[known[cursors[i]] - i * p - left] = np.inf
            cursors[i] += 1
        bar = heaps.bars[i]
        for b in range(width):  # with no branch, so that it vectorises
            flags[b] = (row[b] < bar) | (row[b] < column_bars[b])
        for word in range(len(words)):
            if not words[word]:
                continue
            for b in range(WORD * word, WORD * (word + 1)):
                if not flags[b]:
                    continue
                if row[b] < heaps.bars[i]:
                    _push(heaps, i, left + b, row[b])
                if row[b] < column_bars[b]:
                    _push(heaps, left + b, i, row[b])


class Points:
    """Points in rows, which are centred so that rounding is small beside their distances."""

    def __init__(self, points: Array) -> None:
        self.points = points - np.median(points, axis=0)
        self.squares = np.einsum("it,it->i", self.points, self.points)

    def _errors(self, prices: Array, dtype: type) -> Array:
        """Each point's share of the most that rounding can add to a reduced cost.

        The terms of that sum are at most ``2 |a_i|^2 + |price_i|`` for each end, in any order.
        """
        limits: np.finfo = np.finfo(dtype)
        sizes = 2 * self.squares + np.abs(prices)
        count = self.points.shape[1] + SPARE_ROUNDINGS
        return np.asarray(count * (float(limits.eps) * sizes + float(limits.tiny) * sizes.max()))

    def _is_single_enough(self, prices: Array) -> bool:
        return bool(np.mean(self._errors(prices, np.float32) <= FINE * np.abs(prices)) >= MOST)

    def _factors(self, prices: Array, order: Array, dtype: type) -> tuple[Array, Array, float]:
        """Rows whose products, even as rounded, are not above the reduced costs over a unit."""
        offsets = self.squares + prices - self._errors(prices, dtype)
        unit = float((self.squares + np.abs(prices)).max()) or 1.0
        first: Array = np.ones((len(order), self.points.shape[1] + 2), dtype)
        second = np.ones_like(first)
        first[:, :-2] = self.points[order] / np.sqrt(unit)
        second[:, :-2] = -2 * first[:, :-2]
        first[:, -2] = second[:, -1] = offsets[order] / unit
        return first, second, unit

    def _search(
        self, prices: Array, searched: Array, known: Edges, count: int, bar: float, dtype: type
    ) -> NearPairs:
        p = len(prices)
        # In a random order few pairs enter a heap only to leave it, even if the points are sorted.
        order = np.random.default_rng(0).permutation(p)
        order = order[np.argsort(~searched[order], kind="stable")]
        number = np.argsort(order)
        first, second, unit = self._factors(prices, order, dtype)
        keys = np.append(np.sort(known.renumbered(number).keys()), p * p)
        cursors = np.searchsorted(keys, p * np.arange(p))
        heaps = _Heaps(
            np.full((p, count), bar, dtype),
            np.full((p, count), -1, np.int32),
            np.full(p, bar, dtype),
        )
        flags = np.zeros(COLUMNS, np.uint8)
        n_rows = int(searched.sum())
        for top in range(0, n_rows, ROWS):
            rows = first[top : min(top + ROWS, n_rows)]
            for left in range(top, p, COLUMNS):
                block = rows @ second[left : left + COLUMNS].T
                _offer(block, top, left, keys, cursors, heaps, flags)

        is_held = heaps.others >= 0
        found = Edges(p, np.repeat(order, is_held.sum(axis=1)), order[heaps.others[is_held]])
        # A pair that neither end has kept is at or above both bars, and so above their mean.
        return NearPairs(found, prices - unit * heaps.bars[number].astype(float) / 2)

    def neighbours(self, count: int) -> Edges:
        """About the `count` nearest neighbours of each point."""
        p = len(self.points)
        arguments = (np.zeros(p), np.ones(p, dtype=bool), Edges.none(p), count, np.inf)
        found = self._search(*arguments, np.float32)
        if not self._is_single_enough(found.floors):
            found = self._search(*arguments, np.float64)
        return found.edges

    def gainful_pairs(self, prices: Array, searched: Array, known: Edges, count: int) -> NearPairs:
        """For each point, the `count` further pairs of most negative reduced cost, or all of them.

        Only pairs with an end among those that are flagged as `searched` are looked at. A floor is
        the point's price, unless it has more such pairs than were kept. Then it is higher.
        """
        dtype = np.float32 if self._is_single_enough(prices) else np.float64
        return self._search(prices, searched, known, count, 0.0, dtype)
