"""What a fitted estimator says about new rows."""

from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.fitting.density import Density
from structgraph.fitting.tails import covariance_ratio
from structgraph.preparing.reading import read_rows, read_weights


class Scoring:
    """The methods of a fitted `GraphEstimator` that take rows."""

    def _density(self: Any) -> Density:
        check_is_fitted(self)
        return Density(self.result_, self._location, self.scale_)

    def _rows(self: Any, X: Any) -> Array:
        """New rows on the fitted nodes, matched by name and recoded as the fitted rows were."""
        (values, names), nodes = read_rows(X, 1, 1), self.result_.nodes
        columns, kept = self._table.columns, self._table.kept  # a window may lack some columns
        if len(names) != len(columns):
            columns, kept = nodes, np.ones(len(nodes), dtype=bool)
        if len(names) != len(columns):
            raise InputError(
                f"X has {len(names)} features, but {type(self).__name__} "
                f"is expecting {len(nodes)} features as input."
            )
        if hasattr(X, "columns") and self._table.columns != tuple(range(len(self._table.kept))):
            values = values[:, inputs.positions(names, columns, "X")]
        inputs.check_finite(rows := values[:, kept], nodes, "X", allow_nan=True)
        return np.asarray(self._table.recoding(rows))

    def score_samples(self, X: Any) -> Array:
        """The log density of each row, in the units of X.

        A row with NaN gets the marginal density of the columns that it has, and one with no value
        gets NaN. With rank correlations it is the density of the row's normal scores.

        A Laplacian's density is that of the row's projection on its range. It has one dimension
        fewer for each component, so it cannot choose the number of components.
        """
        density, rows = self._density(), self._rows(X)
        return np.where(np.isnan(rows).all(axis=1), np.nan, density.of_rows(rows))

    def score(self: Any, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The mean of `score_samples` over the rows that have a value. `y` is ignored.

        With ``covariance="precomputed"``, X is the covariance of held-out rows.
        """
        if self.covariance:
            density, S = self._density(), inputs.aligned_matrix(X, self.result_.nodes, "X")
            scale = self.scale_ * getattr(self, "signs_", 1.0)
            return float(density.of_covariance(S / np.outer(scale, scale)))
        scores = self.score_samples(X)
        weights = (
            np.ones(len(scores))
            if sample_weight is None
            else read_weights(sample_weight, X, len(scores))
        )
        if not weights[seen := ~np.isnan(scores)].any():
            raise InputError("X has no value to score.")
        return float(np.average(scores[seen], weights=weights[seen]))

    def mahalanobis(self: Any, X: Any) -> Array:
        """Each row's squared Mahalanobis distance from `location_`, as in scikit-learn.

        It is under ``get_precision()``. A row with NaN is measured on the columns that it has.
        """
        density, rows = self._density(), self._rows(X)
        energies = density.marginals(rows).energies / covariance_ratio(self.nu_)
        return np.where(np.isnan(rows).all(axis=1), np.nan, energies)

    def get_precision(self: Any) -> Any:
        """The precision in the units of X, which is sparse past 10,000 nodes.

        For a Laplacian it is singular, since it leaves each component's level free.
        """
        check_is_fitted(self)
        factors = getattr(self, "signs_", 1.0) / self.scale_ / np.sqrt(covariance_ratio(self.nu_))
        if len(factors) <= inputs.MAX_NODES:
            return self.result_.matrix * np.outer(factors, factors)
        return (self.result_.to_sparse() * factors * factors[:, None]).tocsr()
