"""The cones of CVXPY's conic form, as atoms. A cone's slope is minus a point of its dual."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from structgraph._util.arrays import Array
from structgraph.canonical.atoms import (
    SLOPE_ROUNDING,
    Homogeneous,
    Numbers,
    is_semidefinite,
    zero_if,
)
from structgraph.linalg.projections import project_psd


class Cones(Homogeneous):
    """Several cones side by side. Each may be scaled by a number of its own."""

    is_set = True

    def lengths(self, n_rows: int) -> Array:
        """The number of rows of each cone."""
        return np.full(n_rows // 3, 3)

    def rescaled(self, unit: Numbers, size: float) -> "Cones":
        return self


@dataclass(frozen=True, eq=False)
class SecondOrderCones(Cones):
    """Runs of these `sizes`, in each of which the first entry is at least the norm of the rest."""

    sizes: Array

    def lengths(self, n_rows: int) -> Array:
        return self.sizes

    @cached_property
    def first(self) -> Array:
        """Where each cone begins."""
        return np.asarray(np.cumsum(self.sizes) - self.sizes)

    def norms(self, v: Array) -> Array:
        """The norm of each cone's entries after the first."""
        squares = v * v
        squares[self.first] = 0.0
        return np.asarray(np.sqrt(np.add.reduceat(squares, self.first)))

    def prox(self, v: Array, step: Numbers) -> Array:
        t = v[self.first]
        norms = self.norms(v)
        top = np.maximum(np.maximum((t + norms) / 2, t), 0.0)
        z = v * np.repeat(np.minimum(top, norms) / np.where(norms > 0, norms, 1.0), self.sizes)
        z[self.first] = top
        return np.asarray(z)

    def conjugate(self, y: Array) -> float:
        return zero_if(self.norms(y) <= -(1 + SLOPE_ROUNDING) * y[self.first])

    def nearest_slope(self, y: Array) -> Array:
        """The cone is its own dual."""
        return -self.prox(-y, 1.0)


@dataclass(frozen=True, eq=False)
class PackedSemidefiniteCone(Cones):
    """The semidefinite matrices, as one triangle with the entries off the diagonal times root 2."""

    order: int

    def lengths(self, n_rows: int) -> Array:
        return np.array([n_rows])

    @cached_property
    def pairs(self) -> tuple[Array, Array]:
        """The row and the column of each entry."""
        return np.triu_indices(self.order)

    @cached_property
    def _factors(self) -> Array:
        return np.where(self.pairs[0] == self.pairs[1], 1.0, np.sqrt(2))

    @cached_property
    def _places(self) -> Array:
        i, j = self.pairs
        places = np.empty((self.order, self.order), dtype=np.intp)
        places[i, j] = places[j, i] = np.arange(len(i))
        return places

    def unpack(self, v: Array) -> Array:
        """The matrix of a vector, or of each in a stack."""
        return np.asarray((v / self._factors)[..., self._places])

    def pack(self, matrix: Array) -> Array:
        """Undo `unpack`."""
        i, j = self.pairs
        return np.asarray(matrix[..., i, j] * self._factors)

    def prox(self, v: Array, step: Numbers) -> Array:
        return self.pack(project_psd(self.unpack(v)))

    def conjugate(self, y: Array) -> float:
        return zero_if(is_semidefinite(-self.unpack(y)))

    def nearest_slope(self, y: Array) -> Array:
        """The cone is its own dual."""
        return -self.prox(-y, 1.0)


def _with_slack(y: Array, inward: tuple[int, int, int]) -> Array:
    """Minus each triple, moved by its rounding along a direction inside the dual cone."""
    triples = -y.reshape(-1, 3)
    slack = SLOPE_ROUNDING * np.abs(triples).max(axis=1, keepdims=True)
    return np.asarray((triples + slack * inward)[triples.any(axis=1)].T)


class ExponentialCones(Cones):
    """Triples with ``y exp(x / y) <= z``."""

    def prox(self, v: Array, step: Numbers) -> Array:
        from structgraph.linalg.cones import project_exponential  # Numba is slow to import

        return project_exponential(v.reshape(-1, 3)).ravel()

    def conjugate(self, y: Array) -> float:
        """The dual cone has ``-a exp(b / a - 1) <= c``, with a below zero."""
        a, b, c = _with_slack(y, (-1, 1, 1))
        with np.errstate(all="ignore"):
            return zero_if((a < 0) & (-a * np.exp(b / a - 1) <= c))

    def nearest_slope(self, y: Array) -> Array:
        """The projection is found by iterating, so its error is then taken out of b or c."""
        a, b, c = -super().nearest_slope(y).reshape(-1, 3).T
        a = np.minimum(a, 0.0)
        c = np.maximum(c, 0.0)
        with np.errstate(all="ignore"):
            more_b = np.maximum(np.where(a < 0, a * (1 + np.log(c / -a)), 0.0) - b, 0.0)
            more_c = np.maximum(np.where(a < 0, -a * np.exp(b / a - 1), np.inf) - c, 0.0)
        by_b = more_b <= more_c
        b = np.where(by_b, b + more_b, b)
        c = np.where(by_b, c, c + more_c)
        return -np.column_stack([a, b, c]).ravel()


@dataclass(frozen=True, eq=False)
class PowerCones(Cones):
    """Triples with ``x^power y^(1 - power) >= |z|``."""

    powers: Array

    def prox(self, v: Array, step: Numbers) -> Array:
        from structgraph.linalg.cones import project_power

        return project_power(v.reshape(-1, 3), self.powers).ravel()

    @staticmethod
    def _dual_limit(a: Array, b: Array, powers: Array) -> Array:
        """The dual cone has ``|c|`` at most this."""
        return np.asarray((a / powers) ** powers * (b / (1 - powers)) ** (1 - powers))

    def conjugate(self, y: Array) -> float:
        a, b, c = _with_slack(y, (1, 1, 0))
        powers = self.powers[y.reshape(-1, 3).any(axis=1)]
        with np.errstate(all="ignore"):
            return zero_if(np.abs(c) <= self._dual_limit(a, b, powers))

    def nearest_slope(self, y: Array) -> Array:
        """The projection is found by iterating, so its error is then taken out of c."""
        a, b, c = -super().nearest_slope(y).reshape(-1, 3).T
        a = np.maximum(a, 0.0)
        b = np.maximum(b, 0.0)
        limit = self._dual_limit(a, b, self.powers)
        return -np.column_stack([a, b, np.clip(c, -limit, limit)]).ravel()
