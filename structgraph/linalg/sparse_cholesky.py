"""A sparse factorisation by fronts, and the entries of the inverse on the factor's pattern.

Each supernode splits its front into ``[[F, G], [G', H]]``, keeps ``P = inv(F)`` and ``M = P G`` as
its panel, and passes ``H - G' M`` to its parent. Takahashi's equations then run back down: with Z
the inverse on the later nodes, the supernode's rows of the inverse are ``[P + M Z M', -M Z]``.
"""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.jit import kernel
from structgraph.linalg.elimination import Elimination

COLUMNS = 128  # of the whole inverse at a time
NUDGE = 1e-6  # the relative step of a difference
NEGLIGIBLE = 1e-13  # of the diagonal: an entry of the inverse that rounding would hide


@kernel
def invert(matrix: Array, floors: Array) -> float:
    """Invert a small symmetric matrix in place. Return its log-det, or NaN unless definite.

    Each pivot must be above its floor.
    """
    q, log_det = len(matrix), 0.0
    row = np.empty(q)
    for k in range(q):
        pivot = matrix[k, k]
        if not pivot > floors[k]:
            return np.nan
        log_det, matrix[k, k] = log_det + np.log(pivot), 1.0
        for j in range(q):
            row[j] = matrix[k, j] / pivot
        for i in range(q):
            factor, matrix[i, k] = matrix[i, k], 0.0
            for j in range(q):
                matrix[i, j] -= factor * row[j]
        for j in range(q):
            matrix[k, j] = row[j]
    return log_det


@kernel
def _halves(panel: Array, width: int) -> tuple[Array, Array]:
    """Copies of a panel's square part, and of the rest."""
    size = len(panel) // width
    square, rest = np.empty((width, width)), np.empty((width, size - width))
    for a in range(width):
        for b in range(width):
            square[a, b] = panel[a * size + b]
        for b in range(size - width):
            rest[a, b] = panel[a * size + width + b]
    return square, rest


@kernel
def _store(panel: Array, square: Array, rest: Array) -> None:
    width, size = len(square), len(panel) // len(square)
    for a in range(width):
        for b in range(width):
            panel[a * size + b] = square[a, b]
        for b in range(size - width):
            panel[a * size + width + b] = rest[a, b]


@kernel
def _factor(
    firsts: Array, ups: Array, ends: Array, panels: Array, nodes: Array, relative: Array,
    values: Array, floors: Array,
) -> float:  # fmt: skip
    """Turn the upper triangle, held in the panels, into P and M. Return the log-det."""
    none, log_det = np.empty((0, 0)), 0.0
    waiting = [none for _ in range(len(ups))]  # what its children have passed to each front
    for s in range(len(ups)):
        width, size, panel = (
            firsts[s + 1] - firsts[s],
            ends[s + 1] - ends[s],
            values[panels[s] : panels[s + 1]],
        )
        front, waiting[s] = waiting[s], none
        for a in range(min(width, len(front))):
            for b in range(a, size):
                panel[a * size + b] += front[a, b]
        P, G = _halves(panel, width)
        for a in range(width):
            for b in range(a):
                P[a, b] = P[b, a]
        log_det += invert(P, floors[firsts[s] : firsts[s + 1]])
        if np.isnan(log_det):
            break
        M = P @ G if size > width else G
        _store(panel, P, M)
        if size > width:
            up, update = ups[s], G.T @ M
            if not len(waiting[up]):
                waiting[up] = np.zeros((ends[up + 1] - ends[up], ends[up + 1] - ends[up]))
            target, where = waiting[up], relative[ends[s] + width : ends[s + 1]].view(np.uintp)
            for a in range(size - width):
                row, own = target[where[a]], update[a, a:]
                if len(front):
                    earlier = front[width + a, width + a :]
                    for b in range(len(own)):
                        own[b] -= earlier[b]
                columns = where[a:]
                for b in range(len(own)):
                    row[columns[b]] -= own[b]
    return log_det


@kernel
def _select(
    firsts: Array, ups: Array, ends: Array, panels: Array, nodes: Array, relative: Array,
    values: Array,
) -> Array:  # fmt: skip
    """The inverse, in the layout of the panels."""
    none, out, children = np.empty((0, 0)), np.empty(len(values)), np.zeros(len(ups) + 1, np.intp)
    inverses = [none for _ in range(len(ups))]
    for up in ups:
        children[up] += 1
    for s in range(len(ups) - 1, -1, -1):
        width, size, up = firsts[s + 1] - firsts[s], ends[s + 1] - ends[s], ups[s]
        own, M = _halves(values[panels[s] : panels[s + 1]], width)
        Z, across = np.empty((size - width, size - width)), M
        if size > width:
            where = relative[ends[s] + width : ends[s + 1]].view(np.uintp)
            for a in range(len(Z)):
                row, target = inverses[up][where[a]], Z[a]
                for b in range(len(Z)):
                    target[b] = row[where[b]]
            children[up] -= 1
            inverses[up] = inverses[up] if children[up] else none
            across = M @ Z
            own += across @ M.T
            across *= -1.0
        _store(out[panels[s] : panels[s + 1]], own, across)
        if children[s]:
            inverses[s] = whole = np.empty((size, size))
            _store(whole[:width].reshape(-1), own, across)
            for a in range(len(Z)):
                target, row = whole[width + a], Z[a]
                for b in range(width):
                    target[b] = across[b, a]
                target = target[width:]
                for b in range(len(Z)):
                    target[b] = row[b]
    return out


@kernel
def _columns(
    firsts: Array, ups: Array, ends: Array, panels: Array, nodes: Array, relative: Array,
    values: Array, first: int, x: Array, floor: float,
) -> Array:  # fmt: skip
    """Fill x with the inverse's columns from `first` on, in the rows from there on.

    Return flags for the rows that are not negligible. x holds anything in the others.
    """
    live = np.zeros(len(x), np.bool_)
    for j in range(first, min(first + x.shape[1], len(x))):
        x[j], live[j] = 0.0, True
        x[j, j - first] = 1.0
    begin = np.searchsorted(firsts, first, side="right") - 1
    for step in range(2 * (len(ups) - begin)):  # up the tree, and then down again
        is_up = step < len(ups) - begin
        s = begin + step if is_up else 2 * len(ups) - begin - 1 - step
        own, later = (
            x[firsts[s] : firsts[s + 1]],
            nodes[ends[s] + firsts[s + 1] - firsts[s] : ends[s + 1]],
        )
        reached = False
        for i in nodes[ends[s] : ends[s] + len(own)] if is_up else later:
            reached |= live[i]
        if not reached:
            continue
        for i in nodes[ends[s] : ends[s + 1]]:
            if not live[i] and (is_up or i < firsts[s + 1]):
                x[i], live[i] = 0.0, True
        P, M = _halves(values[panels[s] : panels[s + 1]], len(own))
        if is_up:
            if len(later):
                passed = M.T @ own
                for a, i in enumerate(later):
                    for b in range(x.shape[1]):
                        x[i, b] -= passed[a, b]
            change = P @ own - own
        else:
            known = np.zeros((len(later), x.shape[1]))
            for a, i in enumerate(later):
                for b in range(x.shape[1] * live[i]):
                    known[a, b] = -x[i, b]
            change = M @ known
        for a in range(len(own)):
            largest = 0.0
            for b in range(x.shape[1]):
                own[a, b] += change[a, b]
                largest += abs(own[a, b])
            live[firsts[s] + a] = is_up or largest > floor
    return live


class SparseFactor:
    """A matrix's entries at `places` of an elimination, factored. `log_det` is NaN unless definite.

    The places end with the diagonal. A pivot must be above `rounding` times its diagonal entry.
    """

    def __init__(
        self,
        plan: Elimination,
        places: Array,
        entries: Array,
        rounding: float = 0.0,
        change: tuple[Array, Array] | None = None,
    ) -> None:
        """A `change` is further places, and what to add there."""
        self.plan, self.places, self.entries = plan, places, entries
        self.values, floors = np.zeros(plan.fronts[3][-1]), np.empty(plan.p)
        self.values[places], floors[plan.number] = entries, rounding * entries[-plan.p :]
        if change is not None:
            self.values[change[0]] += change[1]
        self.log_det = float(_factor(*plan.fronts, self.values, floors))

    def selected_inverse(self) -> Array:
        """The inverse wherever the factor has an entry. Index it with `places`."""
        return _select(*self.plan.fronts, self.values)

    def entries_at(self, places: Array) -> Array:
        """The matrix itself at other places, in which it may be zero."""
        if places is self.places:
            return self.entries
        order = np.argsort(self.places)
        near = order[np.minimum(np.searchsorted(self.places[order], places), len(order) - 1)]
        return np.where(self.places[near] == places, self.entries[near], 0.0)

    def inverse_blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Rows, columns and values, in blocks that cover each pair with an entry of the inverse."""
        node, x = np.argsort(self.plan.number), np.empty((self.plan.p, COLUMNS))
        floor = NEGLIGIBLE / self.entries[-self.plan.p :].max()
        for first in range(0, len(node), COLUMNS):
            live = _columns(*self.plan.fronts, self.values, first, x, floor)
            rows, columns = first + np.flatnonzero(live[first:]), node[first : first + COLUMNS]
            yield node[rows], columns, x[rows, : len(columns)]


def inverse_derivative(
    factor: SparseFactor, inverse: Array, places: Array, direction: Array, size: float
) -> Array:
    """How the selected `inverse` changes at some places as the matrix does there, by a difference.

    `size` is that of the direction, relative to the matrix.
    """
    step = NUDGE / (size or 1.0)
    moved = SparseFactor(
        factor.plan, factor.places, factor.entries, 0.0, (places, step * direction)
    )
    return np.asarray((moved.selected_inverse()[places] - inverse[places]) / step)
