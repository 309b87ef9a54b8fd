"""The density of a fitted model, in the caller's units.

A Laplacian's is that of the samples' projection on its range, since it says nothing about each
component's common level.
"""

import numpy as np
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_size
from structgraph.api.result import Result
from structgraph.linalg.conditioning import conditional
from structgraph.modeling.spaces import FactorSpace, LaplacianSpace
from structgraph.outer.tails import log_density


class Density:
    """The law of samples x for which ``(x - location) / scale`` has the result's matrix."""

    def __init__(self, result: Result, location: Array, scale: Array) -> None:
        self.result, self.location, self.scale = result, location, scale
        space, x = result._space, result._solution.x
        self.space, index = space.restrict(space.weights(x) != 0)
        self.x = x[index]
        self.components = result.labels if isinstance(space, LaplacianSpace) else None
        if self.components is not None:
            self.members = sparse.eye_array(self.components.max() + 1, format="csr")[
                self.components
            ]
        if isinstance(space, FactorSpace):
            self.log_gdet = float(np.linalg.slogdet(space.precision(x))[1])
        else:
            self.log_gdet = self.space.log_gdet(self.x)

    def _in_units(self, energies: Array, log_gdet: Array | float, seen: Array) -> Array:
        """The log density on each row of flagged nodes, given their log-det when scaled."""
        log_gdet = log_gdet - 2 * seen @ np.log(self.scale)
        if self.components is not None:  # by the matrix-tree theorem
            squares = (seen * self.scale**2) @ self.members
            log_gdet = log_gdet + np.log(squares / np.bincount(self.components)).sum(axis=1)
        ranks = seen.sum(axis=1) - self.space.nullity
        return np.asarray(log_density(energies, ranks, self.result.nu) + log_gdet / 2)

    def of_covariance(self, S: Array) -> float:
        """The mean log density of any samples whose scaled values have this covariance."""
        energy = np.array([self.space.trace(S, self.x)])
        return float(self._in_units(energy, self.log_gdet, np.ones((1, len(S)), dtype=bool))[0])

    def energies(self, rows: Array) -> tuple[Array, Array | float, Array]:
        """Each row's ``x' A x`` and A's log-det, on the nodes that the row has, and those nodes."""
        Z = (rows - self.location) / self.scale
        if not (gaps := np.isnan(Z)).any():
            return self.space.energies(Z, self.x), self.log_gdet, ~gaps[:1]
        if self.components is not None:  # one node of an unseen component only fixes its level
            firsts = np.unique(self.components, return_index=True)[1]
            gaps[:, firsts] &= ~gaps @ self.members > 0
        check_size(Z.shape[1], advice="Rows with gaps need a dense matrix: drop them.")
        Z, log_det, _ = conditional(self.result.matrix, np.nan_to_num(Z), gaps, np.zeros(len(Z)))
        return self.space.energies(Z, self.x), self.log_gdet - log_det, ~gaps

    def of_rows(self, rows: Array) -> Array:
        """The log density of each row. One with NaN gets the marginal density of what it has."""
        return self._in_units(*self.energies(rows))
