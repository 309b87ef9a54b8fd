"""The density of ordered answers, under a model of the normal values behind them.

Answers correlate less than those values do, so a fit must not be judged as if they were the same.
It is judged by the Gaussian density of the answers' scores, with the covariance that it implies for
them. That is a proper scoring rule (Dawid and Sebastiani): on average the true model does best.
"""

from functools import cached_property

import numpy as np

from structgraph._util.arrays import Array
from structgraph.api.result import Result
from structgraph.fitting.core import nullity
from structgraph.fitting.density import Density, Marginals
from structgraph.linalg.conditioning import conditional
from structgraph.linalg.dense import cholesky, correlation, inverse, log_determinant
from structgraph.preparing.recoding import Recoding
from structgraph.preparing.table import Table


def _definite_factor(matrix: Array) -> Array:
    factor = cholesky(matrix.copy())
    assert factor is not None
    return factor


class OrdinalDensity(Density):
    """The law of standardised scores, where the result is the precision of the values behind."""

    def __init__(self, result: Result, location: Array, scale: Array, recoding: Recoding) -> None:
        super().__init__(result, location, scale, level=None)
        self.coefficients = recoding.hermite_coefficients

    @cached_property
    def latent_correlations(self) -> Array:
        """Those of the normal values."""
        return correlation(inverse(_definite_factor(self.result.matrix)))[0]

    @cached_property
    def _factor(self) -> Array:
        """The scores' covariance is ``sum_k b_ik b_jk rho_ij^k``, by Mehler's formula.

        Every term is semidefinite, and so is the rest of the diagonal.
        """
        R = self.latent_correlations
        covariance = np.zeros(R.shape)
        for b in self.coefficients[::-1]:
            covariance += np.outer(b, b)
            covariance *= R
        np.fill_diagonal(covariance, 1.0)
        return _definite_factor(covariance)

    @cached_property
    def precision_of_scores(self) -> Array:
        """The inverse of the scores' covariance."""
        return inverse(self._factor.copy())

    def marginals(self, rows: Array) -> Marginals:
        gaps = np.isnan(rows)
        A = self.precision_of_scores
        filled, log_det_of_gaps, _ = conditional(A, rows, gaps, np.zeros(len(rows)))
        energies = np.einsum("ti,ti->t", filled @ A, filled)
        return Marginals(energies, -log_determinant(self._factor) - log_det_of_gaps, ~gaps)


def density_of(result: Result, location: Array, scale: Array, table: Table) -> Density:
    """The law of a table's recoded rows.

    A model that leaves a level free implies no correlations, so it takes scores as they are.
    """
    if table.recoding.is_ordinal and table.level is None and not nullity(result):
        return OrdinalDensity(result, location, scale, table.recoding)
    return Density(result, location, scale, table.level)
