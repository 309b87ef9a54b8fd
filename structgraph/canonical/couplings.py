"""The atoms of `Fused` and `Group`. They see a product's table of edges, row by row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import SLOPE_ROUNDING, Atom, Numbers, zero_if
from structgraph.modeling.product import ProductSpace


@dataclass(frozen=True, eq=False)
class TableNorm(Atom):
    """The weighted jumps along each row if it is `fused`, and else each row's weighted norm.

    `weights` has a row for each edge, and a column for each jump or a single one.
    """

    fused: bool
    weights: Array
    n_graphs: int

    def table(self, z: Array) -> Array:
        """Undo the flattening."""
        return z.reshape(-1, self.n_graphs)

    def value(self, z: Array) -> float:
        W = self.table(z)
        sizes = np.abs(np.diff(W)) if self.fused else np.linalg.norm(W, axis=1, keepdims=True)
        return float((self.weights * sizes).sum())

    def runs(self, table: Array) -> Array:
        """A table that numbers the runs of entries that are fused, or else the rows."""
        begins = np.zeros(table.shape, dtype=bool)
        begins[:, 0] = True
        if self.fused:
            begins[:, 1:] = (np.diff(table) != 0) | (self.weights == 0)
        return np.asarray(np.cumsum(begins).reshape(table.shape) - 1)

    def alone(self) -> "Coupled":
        """The norm with no other atom on its entries."""
        zeros = np.zeros((len(self.weights), self.n_graphs))
        return Coupled(self, zeros, zeros, zeros)

    def prox(self, v: Array, step: Numbers) -> Array:
        return self.alone().prox(v, step)

    def conjugate(self, y: Array) -> float:
        Y = self.table(y)
        slack = SLOPE_ROUNDING * np.abs(Y).max(axis=1, keepdims=True)
        if not self.fused:
            return zero_if(np.linalg.norm(Y, axis=1, keepdims=True) <= self.weights + slack)
        limits = np.column_stack([self.weights, np.zeros(len(Y))])
        return zero_if(np.abs(np.cumsum(Y, axis=1)) <= limits + slack)

    def nearest_slope(self, y: Array) -> Array:
        Y = self.table(y)
        if self.fused:
            jumps = np.clip(np.cumsum(Y[:, :-1], axis=1), -self.weights, self.weights)
            return np.asarray(np.diff(jumps, prepend=0.0, append=0.0).ravel())
        norms = np.linalg.norm(Y, axis=1, keepdims=True)
        shares = np.divide(self.weights, norms, out=np.ones_like(norms), where=norms > self.weights)
        return np.asarray((Y * shares).ravel())


class EdgeTerms(NamedTuple):
    """One member's lasso, ridge and bounds on its edges. Only a bound at zero counts."""

    l1: Numbers
    low: Numbers
    high: Numbers
    ridge: Numbers = 0.0


@dataclass(frozen=True, eq=False)
class Coupled(Atom):
    """A `TableNorm` with every member's lasso, ridge and signs, which share one prox.

    `up` and `down` are the slopes on each side of zero, and are infinite where that side is
    forbidden. The arrays have a row for each edge and a column for each member.
    """

    norm: TableNorm
    up: Array
    down: Array
    ridge: Array

    @classmethod
    def of(cls, norm: TableNorm, space: ProductSpace, members: Sequence[EdgeTerms]) -> "Coupled":
        """Put the members' own terms in the table, whose entries have comparable signs."""
        rising = space.table([np.where(m.high == 0, np.inf, m.l1) for m in members], np.inf)
        falling = space.table([np.where(m.low == 0, np.inf, m.l1) for m in members], np.inf)
        up = np.where(space.signs > 0, rising, falling)
        down = np.where(space.signs > 0, falling, rising)
        return cls(norm, up, down, space.table([m.ridge for m in members]))

    @property
    def fused(self) -> bool:
        """Whether the norm is of the jumps."""
        return self.norm.fused

    def select(self, rows: Array) -> "Coupled":
        """The same on some edges."""
        norm = replace(self.norm, weights=self.norm.weights[rows])
        return Coupled(norm, self.up[rows], self.down[rows], self.ridge[rows])

    @cached_property
    def beta(self) -> Array:
        """The norm's weights, as wide as the table."""
        beta = np.zeros(self.up.shape)
        beta[:, :-1] = self.norm.weights
        return beta

    def value(self, z: Array) -> float:
        W = self.norm.table(z)
        slopes = np.where(W > 0, self.up, self.down)
        slopes[np.isinf(slopes)] = 0.0  # a set counts as met
        return self.norm.value(z) + float((slopes * np.abs(W) + self.ridge * W**2 / 2).sum())

    def step(self, V: Array, steps: Numbers) -> tuple[Array, Array]:
        """The prox of a table with a step for each entry, and the norm's own slope there."""
        from structgraph.linalg.couplings import couple_all  # it loads Numba

        curvatures = 1 / steps + self.ridge
        return couple_all(self.fused, curvatures, V / steps, self.up, self.down, self.beta)

    def prox(self, v: Array, step: Numbers) -> Array:
        return self.step(self.norm.table(v), step)[0].ravel()
