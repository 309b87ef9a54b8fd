"""A linear program, such as CLIME, by the simplex method on a working set.

Its solution has few entries other than zero, and as few rows at a bound, so only those are written
out for HiGHS. A round adds the rows that the last answer breaks, or the entries whose reduced cost
is negative. A row may be broken at a price, and no entry may go very far, so that every working
set has a solution.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor, Progress
from structgraph.canonical.atoms import Box, Numbers
from structgraph.canonical.form import Form
from structgraph.canonical.maps import Products
from structgraph.fast import units
from structgraph.fast.engine import Engine
from structgraph.fast.lagrangian.terms import Kinks, Term, is_kink
from structgraph.linalg.operators import block
from structgraph.linalg.simplex import Simplex
from structgraph.modeling.solution import Solution

MAX_ROUNDS = 1000
NEGLIGIBLE = 1e-9  # a violation or a reduced cost, in units near 1
# The price of breaking a row, in units near 1. What needs more is usually infeasible.
FIRST_PRICE = 100.0
MAX_PRICE = 1e6
GROWTH = 10.0
FARTHEST = 1e4  # of an entry, until the rows that stop it have joined


def _largest(scores: Array, held: Array, count: int) -> Array:
    """The positions of up to `count` scores that matter, among those that are not `held`."""
    is_wanted = scores > NEGLIGIBLE
    is_wanted[held] = False
    wanted = np.flatnonzero(is_wanted)
    return np.sort(wanted[np.argsort(-scores[wanted])[:count]])


class _Program:
    """A form as costs, kinks, and rows between bounds.

    Each entry, each row and the objective has a size, over which HiGHS sees it.
    """

    def __init__(self, form: Form) -> None:
        self.cost = form.full_cost
        self.kinks = Kinks.of(form)
        self.terms = [Term(part, form) for part in form.parts if not is_kink(part, form)]
        self.starts = np.cumsum([0, *(term.n_rows for term in self.terms)])
        boxes = [term.atom for term in self.terms if isinstance(term.atom, Box)]
        self.low = self._stacked([box.low for box in boxes])
        self.high = self._stacked([box.high for box in boxes])
        self.sizes = units.guessed(form).of_x
        squares = [term.squares @ self.sizes**2 / term.lengths for term in self.terms]
        self.row_sizes = np.sqrt(self._stacked(squares))
        self.row_sizes[self.row_sizes == 0] = 1.0
        self.unit = float(((np.abs(self.cost) + self.kinks.l1) * self.sizes).max()) or 1.0

    def _stacked(self, values: Sequence[Numbers]) -> Array:
        pairs = zip(values, self.terms, strict=True)
        return np.concatenate([np.broadcast_to(own, term.n_rows) for own, term in pairs])

    def by_term(self, y: Array) -> Iterator[tuple[Term, Array]]:
        """Each term with its own rows' part of a vector."""
        return zip(self.terms, np.split(y, self.starts[1:-1]), strict=True)

    def violations(self, x: Array) -> Array:
        """How far each row is beyond its bounds, over its size."""
        z = self._stacked([term.image(x) for term in self.terms])
        return np.asarray(np.maximum(self.low - z, z - self.high) / self.row_sizes)

    def gains(self, x: Array, y: Array) -> Array:
        """What each entry would gain by moving by its size, at the rows' multipliers y."""
        gradient = self.cost.copy()
        for term, own in self.by_term(y):
            term.add_adjoint(own, gradient)
        return np.asarray(np.abs(self.kinks.slopes(x, gradient)) * self.sizes / self.unit)

    def block(self, rows: Array, entries: Array) -> sparse.csr_array:
        """Some rows on some entries, over their sizes."""
        order = np.argsort(rows)
        pieces = np.split(rows[order], np.searchsorted(rows[order], self.starts[1:-1]))
        triples = zip(self.terms, pieces, self.starts, strict=False)
        blocks = [block(term.matrix, own - first, entries) for term, own, first in triples]
        stacked = sparse.vstack(blocks, format="csr")[np.argsort(order)]
        return sparse.csr_array(stacked * self.sizes[entries] / self.row_sizes[rows, None])


class _Memory(NamedTuple):
    """Flags for the rows that had a multiplier, which a like program starts with."""

    has_row: Array


class _WorkingSet:
    """The rows and entries that HiGHS has, and the last answer x with its multipliers y.

    Each entry has a column for its positive part and one for its negative part, and each row has a
    column for its excess on either side.
    """

    def __init__(self, program: _Program, is_used: Array) -> None:
        self.program = program
        self.simplex = Simplex()
        self.price = FIRST_PRICE
        self.rows = np.zeros(0, dtype=np.intp)
        self.entries = np.zeros(0, dtype=np.intp)
        self.of_entries = np.zeros((2, 0), dtype=np.intp)
        self.of_excesses = np.zeros(0, dtype=np.intp)
        self.x = program.kinks.clipped(np.zeros(len(program.cost)))
        self.y = np.zeros(len(program.low))
        self.add_entries(np.flatnonzero(is_used | (self.x != 0)))

    def add_entries(self, entries: Array) -> None:
        program = self.program
        matrix = program.block(self.rows, entries)
        sizes = program.sizes[entries]
        columns = []
        for sign in 1, -1:
            cost = (program.kinks.l1[entries] + sign * program.cost[entries]) * sizes / program.unit
            ends = sign * np.array([program.kinks.low[entries], program.kinks.high[entries]])
            low, high = np.sort(np.maximum(ends / sizes, 0.0), axis=0)
            high = np.minimum(high, low + FARTHEST)
            columns.append(self.simplex.add_columns(sign * matrix, cost, low, high))
        self.entries = np.append(self.entries, entries)
        self.of_entries = np.hstack([self.of_entries, columns])

    def add_rows(self, rows: Array) -> None:
        program = self.program
        matrix = program.block(rows, self.entries)
        sizes = program.row_sizes[rows]
        both = sparse.hstack([matrix, -matrix])
        low = program.low[rows] / sizes
        high = program.high[rows] / sizes
        self.simplex.add_rows(both, self.of_entries.ravel(), low, high)
        n = len(rows)
        own = sparse.eye_array(len(self.rows) + n, n, k=-len(self.rows))
        for sign in 1, -1:
            columns = self.simplex.add_columns(sign * own, self.price, 0.0, np.inf)
            self.of_excesses = np.append(self.of_excesses, columns)
        self.rows = np.append(self.rows, rows)

    def raise_price(self) -> None:
        self.price *= GROWTH
        self.simplex.set_costs(self.of_excesses, self.price)

    def solve(self, seconds: float) -> bool:
        """Update the answer, unless HiGHS has found none."""
        found = self.simplex.solve(seconds)
        if found is None:
            return False
        program = self.program
        positive, negative = found.columns[self.of_entries]
        self.x[self.entries] = (positive - negative) * program.sizes[self.entries]
        self.x = program.kinks.clipped(self.x)
        self.y[self.rows] = found.multipliers * program.unit / program.row_sizes[self.rows]
        return True


def _rounds(held: _WorkingSet, n_nodes: int, monitor: Monitor) -> Iterator[Progress]:
    """Rows and entries take turns, so that the last basis stays dual or primal feasible."""
    program = held.program
    has_added_rows = False
    while held.price <= MAX_PRICE:
        violations = program.violations(held.x)
        gains = program.gains(held.x, held.y)
        residual = max(violations.max(), gains.max())
        yield Progress(residual if residual > NEGLIGIBLE else 0.0)  # a vertex can be no closer
        count = max(n_nodes, int(np.count_nonzero(held.x)) // 2)
        rows = _largest(violations, held.rows, count)
        entries = _largest(gains, held.entries, count)
        has_added_rows = len(rows) > 0 and not (has_added_rows and len(entries))
        if has_added_rows:
            held.add_rows(rows)
        elif len(entries):
            held.add_entries(entries)
        else:
            held.raise_price()
        if not held.solve(monitor.seconds_left):
            yield Progress(np.inf, counted=False)  # so that a time limit is reported as such
            return


def solve(form: Form, start: Solution | None, monitor: Monitor) -> Solution:
    """Solve from a start's working set. The answer is a vertex, so its zeros are exact."""
    program = _Program(form)
    if start is None:
        held = _WorkingSet(program, np.zeros(len(program.cost), dtype=bool))
    else:
        held = _WorkingSet(program, form.tail.appended(start.x, start.auxiliaries) != 0)
        if isinstance(start.memory, _Memory) and len(start.memory.has_row) == len(held.y):
            held.add_rows(np.flatnonzero(start.memory.has_row))
    if len(held.entries):
        held.solve(monitor.seconds_left)
    ending = monitor.run(_rounds(held, len(form.space.nodes), monitor), MAX_ROUNDS)
    duals = {term.name: own for term, own in program.by_term(held.y)}
    x = held.x[: form.space.size]
    return Solution(x, *ending, duals, _Memory(held.y != 0), form.tail.values(held.x))


def _suits(form: Form) -> bool:
    products = [part.map.matrix for part in form.parts if isinstance(part.map, Products)]
    if not form.has_rows or any(matrix.is_nested for matrix in products):
        return False
    return all(is_kink(part, form) or type(part.atom) is Box for part in form.parts)


ENGINE = Engine(
    "the simplex method of HiGHS, on a working set of rows and entries. "
    "The problem is a linear program.",
    solve,
    spaces=None,
    takes=None,
    suits=_suits,
    hands_over=lambda _: True,
)
