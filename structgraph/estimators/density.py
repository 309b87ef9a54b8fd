"""The density of a fitted model, in the caller's units.

A Laplacian's is that of the samples' projection on its range, since it says nothing about each
component's common level.
"""

import numpy as np
from scipy.linalg import solve_triangular

from structgraph._util.arrays import Array
from structgraph.api.result import Result
from structgraph.linalg.dense import cholesky, log_determinant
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
        if isinstance(space, FactorSpace):
            self.log_gdet = float(np.linalg.slogdet(space.precision(x))[1])
        else:
            self.log_gdet = self.space.log_gdet(self.x)

    def _in_units(self, energies: Array, log_gdet: float, seen: Array) -> Array:
        """The log density on the flagged nodes, given the log-det that their scaled values have."""
        log_gdet -= 2 * np.log(self.scale[seen]).sum()
        if self.components is not None:  # by the matrix-tree theorem
            squares = np.bincount(self.components, self.scale**2 * seen)
            log_gdet += np.log(squares / np.bincount(self.components)).sum()
        rank = int(seen.sum()) - self.space.nullity
        return np.asarray(log_density(energies, rank, self.result.nu) + log_gdet / 2)

    def of_covariance(self, S: Array) -> float:
        """The mean log density of any samples whose scaled values have this covariance."""
        energy = np.array([self.space.trace(S, self.x)])
        return float(self._in_units(energy, self.log_gdet, np.ones(len(S), dtype=bool))[0])

    def of_rows(self, rows: Array) -> Array:
        """The log density of each row. One with NaN gets the marginal density of what it has."""
        Z = (rows - self.location) / self.scale
        gaps = np.isnan(Z)
        Z[gaps] = 0.0
        energies = self.space.energies(Z, self.x)
        found = self._in_units(energies, self.log_gdet, np.ones(Z.shape[1], dtype=bool))
        patterns: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(gaps.any(axis=1)).tolist():
            patterns.setdefault(gaps[row].tobytes(), []).append(row)
        for alike in patterns.values():
            found[alike] = self._marginal(Z[alike], energies[alike], ~gaps[alike[0]])
        return found

    def _marginal(self, Z: Array, energies: Array, seen: Array) -> Array:
        """Eliminate the unseen nodes, at which Z is zero, by a Schur complement."""
        if self.components is not None:  # one node of an unseen component only fixes its level
            firsts = np.unique(self.components, return_index=True)[1]
            seen[firsts[np.bincount(self.components, seen) == 0]] = True
        A = self.result.matrix[~seen]
        factor = cholesky(A[:, ~seen].copy())
        assert factor is not None
        explained = (solve_triangular(factor, A @ Z.T, lower=True) ** 2).sum(axis=0)
        remaining = np.maximum(energies - explained, 0.0)
        return self._in_units(remaining, self.log_gdet - log_determinant(factor), seen)
