"""A sparse factorisation by fronts, and the entries of the inverse on the factor's pattern.

Each supernode splits its front into ``[[F, G], [G', H]]``, keeps ``P = inv(F)`` and ``M = P G`` as
its panel, and passes ``H - G' M`` to its parent. Takahashi's equations then run back down: with Z
the inverse on the later nodes, the supernode's rows of the inverse are ``[P + M Z M', -M Z]``.
"""

from collections.abc import Iterator

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.floats import LONG_ROUNDING
from structgraph._util.jit import inlined, kernel
from structgraph.linalg.elimination import Elimination, Fronts

COLUMNS = 128  # of the whole inverse at a time: enough for BLAS, and far from p x p
NUDGE = 1e-6  # the relative step of a difference, which keeps both of its errors small


@kernel
def invert(matrix: Array, floors: Array) -> float:
    """Invert a small symmetric matrix in place. Return its log-det, or NaN unless definite.

    Each pivot must be above its floor.
    """
    q = len(matrix)
    log_det = 0.0
    row = np.empty(q)
    for k in range(q):
        pivot = matrix[k, k]
        if not pivot > floors[k]:
            return np.nan
        log_det += np.log(pivot)
        matrix[k, k] = 1.0
        for j in range(q):
            row[j] = matrix[k, j] / pivot
        for i in range(q):
            factor = matrix[i, k]
            matrix[i, k] = 0.0
            for j in range(q):
                matrix[i, j] -= factor * row[j]
        for j in range(q):
            matrix[k, j] = row[j]
    return log_det


@kernel
def _halves(panel: Array, width: int) -> tuple[Array, Array]:
    """Copies of a panel's square part, and of the rest."""
    size = len(panel) // width
    square = np.empty((width, width))
    rest = np.empty((width, size - width))
    for a in range(width):
        for b in range(width):
            square[a, b] = panel[a * size + b]
        for b in range(size - width):
            rest[a, b] = panel[a * size + width + b]
    return square, rest


@inlined
def _store(panel: Array, square: Array, rest: Array) -> None:
    """The reverse of `_halves`."""
    width = len(square)
    size = len(panel) // width
    for a in range(width):
        for b in range(width):
            panel[a * size + b] = square[a, b]
        for b in range(size - width):
            panel[a * size + width + b] = rest[a, b]


@inlined
def _pass_up(target: Array, where: Array, update: Array, front: Array, width: int) -> None:
    """Add ``H - update`` to the upper triangle of the parent's front. An empty front has H = 0."""
    for a in range(len(update)):
        passed = update[a, a:]
        if len(front):
            H = front[width + a, width + a :]
            for b in range(len(passed)):
                passed[b] -= H[b]
        row = target[where[a]]
        columns = where[a:]
        for b in range(len(passed)):
            row[columns[b]] -= passed[b]


@kernel
def _factor(fronts: Fronts, values: Array, floors: Array) -> float:
    """Turn the upper triangle, held in the panels, into P and M. Return the log-det."""
    firsts, parents, ends, panels, _, relative = fronts
    log_det = 0.0
    none = np.empty((0, 0))
    waiting = [none for _ in range(len(parents))]  # what its children have passed to each front
    for s in range(len(parents)):
        width = firsts[s + 1] - firsts[s]
        size = ends[s + 1] - ends[s]
        panel = values[panels[s] : panels[s + 1]]
        front = waiting[s]
        waiting[s] = none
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
            parent = parents[s]
            if not len(waiting[parent]):
                parent_size = ends[parent + 1] - ends[parent]
                waiting[parent] = np.zeros((parent_size, parent_size))
            where = relative[ends[s] + width : ends[s + 1]].view(np.uintp)
            _pass_up(waiting[parent], where, G.T @ M, front, width)
    return log_det


@inlined
def _gather(matrix: Array, where: Array, out: Array) -> None:
    """Copy the rows and columns `where`."""
    for a in range(len(out)):
        row = matrix[where[a]]
        target = out[a]
        for b in range(len(out)):
            target[b] = row[where[b]]


@kernel
def _assembled(square: Array, across: Array, Z: Array) -> Array:
    """``[[square, across], [across', Z]]``."""
    width = len(square)
    matrix = np.empty((width + len(Z), width + len(Z)))
    _store(matrix[:width].reshape(-1), square, across)
    for a in range(len(Z)):
        left = matrix[width + a]
        for b in range(width):
            left[b] = across[b, a]
        right = left[width:]
        row = Z[a]
        for b in range(len(Z)):
            right[b] = row[b]
    return matrix


@kernel
def _select(fronts: Fronts, values: Array) -> Array:
    """The inverse, in the layout of the panels."""
    firsts, parents, ends, panels, _, relative = fronts
    out = np.empty(len(values))
    none = np.empty((0, 0))
    inverses = [none for _ in range(len(parents))]  # on each front, while its children need it
    children = np.zeros(len(parents) + 1, np.intp)
    for parent in parents:
        children[parent] += 1
    for s in range(len(parents) - 1, -1, -1):
        width = firsts[s + 1] - firsts[s]
        size = ends[s + 1] - ends[s]
        square, M = _halves(values[panels[s] : panels[s + 1]], width)
        Z = np.empty((size - width, size - width))
        across = M
        if size > width:
            parent = parents[s]
            _gather(inverses[parent], relative[ends[s] + width : ends[s + 1]].view(np.uintp), Z)
            children[parent] -= 1
            if not children[parent]:
                inverses[parent] = none
            across = M @ Z
            square += across @ M.T
            across *= -1.0
        _store(out[panels[s] : panels[s + 1]], square, across)
        if children[s]:
            inverses[s] = _assembled(square, across, Z)
    return out


@inlined
def _any_live(live: Array, nodes: Array) -> bool:
    found = False
    for i in nodes:
        found |= live[i]
    return found


@inlined
def _bring_to_life(x: Array, live: Array, nodes: Array) -> None:
    for i in nodes:
        if not live[i]:
            x[i] = 0.0
            live[i] = True


@kernel
def _solve_upwards(fronts: Fronts, values: Array, begin: int, x: Array, live: Array) -> None:
    """From supernode `begin` on, turn its rows r of x into P r, and take M' r off later rows."""
    firsts, parents, ends, panels, nodes, _ = fronts
    for s in range(begin, len(parents)):
        width = firsts[s + 1] - firsts[s]
        if not _any_live(live, nodes[ends[s] : ends[s] + width]):
            continue
        _bring_to_life(x, live, nodes[ends[s] : ends[s + 1]])
        P, M = _halves(values[panels[s] : panels[s + 1]], width)
        rows = x[firsts[s] : firsts[s + 1]]
        later = nodes[ends[s] + width : ends[s + 1]]
        if len(later):
            passed = M.T @ rows
            for a, i in enumerate(later):
                for b in range(x.shape[1]):
                    x[i, b] -= passed[a, b]
        solved = P @ rows
        for a in range(width):
            for b in range(x.shape[1]):
                rows[a, b] = solved[a, b]


@kernel
def _solve_downwards(
    fronts: Fronts, values: Array, begin: int, x: Array, live: Array, floor: float
) -> None:
    """Back to supernode `begin`, take M times the later rows off each. Rows under `floor` die."""
    firsts, parents, ends, panels, nodes, _ = fronts
    for s in range(len(parents) - 1, begin - 1, -1):
        width = firsts[s + 1] - firsts[s]
        later = nodes[ends[s] + width : ends[s + 1]]
        if not _any_live(live, later):
            continue
        _bring_to_life(x, live, nodes[ends[s] : ends[s] + width])
        _, M = _halves(values[panels[s] : panels[s + 1]], width)
        known = np.zeros((len(later), x.shape[1]))
        for a, i in enumerate(later):
            if live[i]:
                for b in range(x.shape[1]):
                    known[a, b] = x[i, b]
        change = M @ known
        rows = x[firsts[s] : firsts[s + 1]]
        for a in range(width):
            size = 0.0
            for b in range(x.shape[1]):
                rows[a, b] -= change[a, b]
                size += abs(rows[a, b])
            live[firsts[s] + a] = size > floor


@kernel
def _columns(fronts: Fronts, values: Array, first: int, x: Array, floor: float) -> Array:
    """Fill x with the inverse's columns from `first` on, in the rows from there on.

    Return flags for the *live* rows, which are not negligible. x holds anything in the others.
    """
    live = np.zeros(len(x), np.bool_)
    for j in range(first, min(first + x.shape[1], len(x))):
        x[j] = 0.0
        x[j, j - first] = 1.0
        live[j] = True
    begin = np.searchsorted(fronts.firsts, first, side="right") - 1
    _solve_upwards(fronts, values, int(begin), x, live)
    _solve_downwards(fronts, values, int(begin), x, live, floor)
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
        self.plan = plan
        self.places = places
        self.entries = entries
        self.values = np.zeros(plan.fronts.panels[-1])
        self.values[places] = entries
        if change is not None:
            changed, added = change
            self.values[changed] += added
        floors = np.empty(plan.p)
        floors[plan.number] = rounding * entries[-plan.p :]
        self.log_det = float(_factor(plan.fronts, self.values, floors))

    def selected_inverse(self) -> Array:
        """The inverse wherever the factor has an entry. Index it with `places`."""
        return _select(self.plan.fronts, self.values)

    def entries_at(self, places: Array) -> Array:
        """The matrix itself at other places, in which it may be zero."""
        if places is self.places:
            return self.entries
        order = np.argsort(self.places)
        near = order[np.minimum(np.searchsorted(self.places[order], places), len(order) - 1)]
        return np.where(self.places[near] == places, self.entries[near], 0.0)

    def inverse_blocks(self) -> Iterator[tuple[Array, Array, Array]]:
        """Rows, columns and values, in blocks that cover each pair with an entry of the inverse."""
        node = np.argsort(self.plan.number)
        x = np.empty((self.plan.p, COLUMNS))
        floor = LONG_ROUNDING / self.entries[-self.plan.p :].max()
        for first in range(0, len(node), COLUMNS):
            live = _columns(self.plan.fronts, self.values, first, x, floor)
            rows = first + np.flatnonzero(live[first:])
            columns = node[first : first + COLUMNS]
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
