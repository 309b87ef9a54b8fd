"""A form's atoms as Newton's method takes them: on single entries, as they are, or by envelopes."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph.canonical import jacobians
from structgraph.canonical.atoms import Box, Norm1
from structgraph.canonical.form import Form, Part
from structgraph.canonical.maps import EDGES, NODES, on_graph
from structgraph.linalg.curvature import Curvature, LowRank
from structgraph.linalg.operators import Factored, Operator, on_columns
from structgraph.linalg.projections import soft_threshold


def is_kink(part: Part, form: Form) -> bool:
    """Whether a part is a bound or a lasso on single entries."""
    return type(part.atom) in (Box, Norm1) and part.map.entries(form.space) is not None


class Kinks:
    """The bounds and the lasso weights on single entries of x. Every iterate meets the bounds."""

    def __init__(self, length: int) -> None:
        self.low = np.full(length, -np.inf)
        self.high = np.full(length, np.inf)
        self.l1 = np.zeros(length)

    @classmethod
    def of(cls, form: Form) -> "Kinks":
        """Those of a form."""
        kinks = cls(len(form.full_cost))
        for part in form.parts:
            if is_kink(part, form):
                kinks._add(part, form)
        return kinks

    def _add(self, part: Part, form: Form) -> None:
        atom, map_ = part
        entries = map_.entries(form.space)
        assert entries is not None
        columns = np.arange(len(self.l1))[entries.columns]
        if isinstance(atom, Box):
            ends = (atom.low / entries.factors, atom.high / entries.factors)
            np.maximum.at(self.low, columns, np.where(entries.factors > 0, *ends))
            np.minimum.at(self.high, columns, np.where(entries.factors < 0, *ends))
        elif isinstance(atom, Norm1):
            np.add.at(self.l1, columns, atom.weights * np.abs(entries.factors))

    def value(self, x: Array) -> float:
        """Their value, within the bounds."""
        return float(self.l1 @ np.abs(x))

    def clipped(self, x: Array) -> Array:
        """The nearest x within the bounds."""
        return np.asarray(np.minimum(np.maximum(x, self.low), self.high))

    def slopes(self, x: Array, gradient: Array) -> Array:
        """The slope on the side to which each entry would move, or zero if it would stay."""
        slopes = gradient
        if self.l1.any():
            at_zero = -np.minimum(np.maximum(gradient, -self.l1), self.l1)
            slopes = gradient + np.where(x == 0, at_zero, self.l1 * np.sign(x))
        return np.asarray(slopes * np.where(slopes > 0, x > self.low, x < self.high))

    def are_met(self, x: Array) -> Array:
        """Flag the entries that lie at a bound or at a kink."""
        return np.asarray((x == self.low) | (x == self.high) | ((x == 0) & (self.l1 > 0)))

    def prox(self, v: Array, steps: Array) -> Array:
        """The prox, with a step for each entry."""
        return self.clipped(soft_threshold(v, steps * self.l1))

    def piece(self, index: Array, x: Array, slopes: Array) -> tuple[Array, Array]:
        """For some entries, the bounds within which the lasso is linear on the side they take."""
        signs = np.sign(np.where(x != 0, x, -slopes)) * self.l1[index]
        low = np.where(signs > 0, np.maximum(self.low[index], 0.0), self.low[index])
        return low, np.where(signs < 0, np.minimum(self.high[index], 0.0), self.high[index])


def _degree_rows(matrix: Operator, form: Form) -> tuple[int, Array, Array] | None:
    """If each row is a multiple of a degree in one graph: its member, nodes and squared factors."""
    for k, graph in enumerate(form.space.members):
        p = len(graph.nodes)
        if isinstance(matrix, Factored) or graph.entries_per_node or matrix.shape[0] > 2 * p:
            continue
        own = sparse.csr_array(matrix[:, form.space.columns(k)])
        counts = np.diff(own.indptr)
        if not counts.all() or matrix[:, : form.space.size].nnz > own.nnz:
            continue
        first = own.indices[own.indptr[:-1]]
        last = own.indices[own.indptr[1:] - 1]
        head = graph.edges.head
        tail = graph.edges.tail
        is_head = (head[first] == head[last]) | (head[first] == tail[last])
        nodes = np.where(is_head, head[first], tail[first])
        factors = own.data[own.indptr[:-1]]
        expected = sparse.diags_array(factors) @ graph.degree_operator()[nodes]
        if not (expected != own).nnz:
            return k, nodes, factors**2
    return None


class TermAt(NamedTuple):
    """A term's value at a point, its slope in its rows, and a function for its Hessian there."""

    value: float
    slope: Array
    hessian: Callable[[], Curvature]


class Term:
    """A smooth atom on its rows.

    Attributes
    ----------
    columns
        If the rows are a run of x's own entries, that run; and otherwise None.
    squares
        The matrix with each entry squared.
    degrees
        What `_degree_rows` finds.
    """

    def __init__(self, part: Part, form: Form) -> None:
        self.atom, self.map = part
        self.length = form.space.size + form.tail.size
        self.columns = None
        entries = self.map.entries(form.space)
        if entries is not None and on_graph(self.map)[0] in (EDGES, NODES):
            self.columns = entries.columns
        self.matrix = on_columns(self.map.padded(form.space, self.length), sparse.csc_array)
        self.squares = self.matrix**2
        self.adjoint = self.matrix.T
        self.squares_adjoint = self.squares.T
        self.has_single_entries = entries is not None
        self.degrees = _degree_rows(self.matrix, form)
        self.n_rows = self.matrix.shape[0]
        # Several atoms can share the edges or the degrees, whose own dual is that of their bounds.
        self.name = self.map.name
        if self.columns is not None or (self.map.degree_rows(form.space) and self.atom.is_smooth):
            self.name += f" {type(self.atom).__name__}"

    @cached_property
    def lengths(self) -> Array:
        """About how many entries each row holds."""
        if isinstance(self.matrix, Factored):
            return np.full(self.n_rows, np.sqrt(self.length))
        return np.maximum(np.bincount(self.matrix.indices, minlength=self.n_rows), 1)

    def image(self, x: Array) -> Array:
        """The rows at x."""
        return np.asarray(self.matrix @ x if self.columns is None else x[self.columns])

    def add_adjoint(self, y: Array, total: Array, squared: bool = False) -> None:
        """Add the adjoint's image of y, or that of its squared entries."""
        if self.columns is None:
            total += (self.squares_adjoint if squared else self.adjoint) @ y
        else:
            total[self.columns] += y

    def at(self, x: Array) -> TermAt:
        """Evaluate the term."""
        z = self.image(x)
        value = self.atom.value(z)
        slope = self.atom.gradient(z) if np.isfinite(value) else z
        return TermAt(value, slope, cache(lambda: jacobians.hessian(self.atom, z)))


class Envelope(Term):
    """The augmented Lagrangian of any atom, ``min_z g(z) + weights |A x + y / weights - z|^2 / 2``.

    Its slope is the next estimate of the multipliers y. Only a separable atom has a weight for each
    row.
    """

    def __init__(self, part: Part, form: Form) -> None:
        super().__init__(part, form)
        self.multipliers = np.zeros(self.n_rows)
        self.weights: Any = None

    def weigh(self, penalty: float, sizes: Array) -> None:
        """Set the weights, so that a row which is off by its size costs about the penalty."""
        squares = sizes**2
        self.weights = penalty / (squares if self.atom.separable else squares.mean())

    def input_at(self, x: Array) -> Array:
        """The input of the atom's prox."""
        return np.asarray(self.image(x) + self.multipliers / self.weights)

    def prox(self, v: Array) -> Array:
        """The atom's prox, with the step that its weights give."""
        return self.atom.prox(v, 1 / self.weights)

    def at(self, x: Array) -> TermAt:
        weights = self.weights
        if weights is None:  # they are set from the other terms' curvature at the first point
            return TermAt(0.0, self.multipliers, lambda: LowRank(np.zeros(self.n_rows)))
        v = self.input_at(x)
        z, value, complement = jacobians.prox_of(self.atom, v, 1 / weights)
        slope = weights * (v - z)
        value += float(slope @ (v - z)) / 2
        return TermAt(value, slope, lambda: complement().times(weights))
