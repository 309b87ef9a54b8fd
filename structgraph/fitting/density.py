"""The density of a fitted model, in the caller's units.

A Laplacian's is that of the samples' projection on its range, since it says nothing about each
component's common level. So is a precision's, if it was fitted to rows that had lost their level.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_size
from structgraph.api.result import Result
from structgraph.fitting.core import FittedMatrix
from structgraph.linalg.conditioning import conditional
from structgraph.outer.tails import log_density


class IndefiniteError(InputError):
    """A fitted matrix is not positive definite, so it gives the rows no density."""

    @classmethod
    def instead_of(cls, purpose: str, way_out: str) -> "IndefiniteError":
        """The error of a step that needs the density, with what the caller can do without it."""
        return cls(
            f"The fitted matrix is not positive definite, so it has no likelihood to {purpose}. "
            "If it stands for a precision, keep it definite, as with the constraint "
            f"G.matrix >> 0.01 * np.eye(G.n_nodes). Otherwise, {way_out}."
        )


class Marginals(NamedTuple):
    """For each scaled row, ``z' A z`` and A's log-det, on the nodes that are `present` in it.

    If no row has a gap, one log-det and one row of flags stand for all.
    """

    energies: Array
    log_gdet: Array | float
    present: Array


class _WithoutLevel:
    """The precision of what is left of a row, once any multiple of a direction is ignored."""

    def __init__(self, precision: Array, log_det: float, direction: Array) -> None:
        pull = precision @ direction
        self.dense = precision - np.outer(pull, pull) / (direction @ pull)
        self.log_gdet = log_det - float(np.log(direction @ pull))
        self.nullity = 1

    def energies(self, Z: Array) -> Array:
        return np.asarray(np.einsum("ti,ti->t", Z @ self.dense, Z))

    def trace(self, S: Array) -> float:
        return float(np.vdot(S, self.dense))


class Density:
    """The law of samples x for which ``(x - location) / scale`` has the result's matrix.

    It says nothing of x along any `level`. Unless the matrix `is_definite`, no row has any density.
    """

    def __init__(self, result: Result, location: Array, scale: Array, level: Array | None) -> None:
        self.result = result
        self.location = location
        self.scale = scale
        self.level = level
        matrix = FittedMatrix(result)
        self.is_definite = matrix.is_definite
        self.matrix: FittedMatrix | _WithoutLevel = matrix
        if level is not None:
            self.matrix = _WithoutLevel(result.precision, self.matrix.log_gdet, level / scale)

    def _sum_by_component(self, values: Array) -> Array:
        """Add up each row's entries within each component of the graph."""
        labels = self.result.labels
        membership = sparse.eye_array(labels.max() + 1, format="csr")[labels]
        return np.asarray(values @ membership)

    def _in_callers_units(self, marginals: Marginals) -> Array:
        present = marginals.present
        log_gdet = marginals.log_gdet - 2 * present @ np.log(self.scale)
        if self.level is not None:
            log_gdet = log_gdet + np.log(present @ self.level**2)
        elif self.matrix.nullity:  # each component's level is left out, by the matrix-tree theorem
            squares = self._sum_by_component(present * self.scale**2)
            log_gdet = log_gdet + np.log(squares / np.bincount(self.result.labels)).sum(axis=1)
        dimensions = present.sum(axis=1) - self.matrix.nullity
        return np.asarray(
            log_density(marginals.energies, dimensions, self.result.nu) + log_gdet / 2
        )

    def marginals(self, rows: Array) -> Marginals:
        """Measure each row on the nodes that it has."""
        Z = (rows - self.location) / self.scale
        gaps = np.isnan(Z)
        if not gaps.any():
            return Marginals(self.matrix.energies(Z), self.matrix.log_gdet, ~gaps[:1])
        if self.level is not None:
            gaps[:, 0] &= ~gaps.all(axis=1)  # an empty row has a free level, which one node fixes
        elif self.matrix.nullity:
            # A component that is wholly absent has a free level, which one of its nodes fixes.
            _, first_nodes = np.unique(self.result.labels, return_index=True)
            gaps[:, first_nodes] &= self._sum_by_component(~gaps) > 0
        check_size(Z.shape[1], advice="Rows with gaps need a dense matrix: drop them.")
        A = self.matrix.dense if isinstance(self.matrix, _WithoutLevel) else self.result.matrix
        filled, log_det_of_gaps, _ = conditional(A, np.nan_to_num(Z), gaps, np.zeros(len(Z)))
        log_gdet = self.matrix.log_gdet - log_det_of_gaps
        return Marginals(self.matrix.energies(filled), log_gdet, ~gaps)

    def of_rows(self, rows: Array) -> Array:
        """The log density of each row. One with NaN gets the marginal density of what it has."""
        if not self.is_definite:
            return np.full(len(rows), -np.inf)
        return self._in_callers_units(self.marginals(rows))

    def of_covariance(self, S: Array) -> float:
        """The mean log density of any samples whose scaled values have this covariance."""
        if not self.is_definite:
            return -np.inf
        mean_energy = np.array([self.matrix.trace(S)])
        every_node = np.ones((1, len(S)), dtype=bool)
        marginals = Marginals(mean_energy, self.matrix.log_gdet, every_node)
        return float(self._in_callers_units(marginals)[0])
