"""What a fitted estimator says about new rows, and about its nodes."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from structgraph._util import inputs
from structgraph._util.arrays import Array
from structgraph._util.errors import InputError
from structgraph.api.result import Result
from structgraph.fitting.density import Density, IndefiniteError
from structgraph.fitting.imputing import conditional_means
from structgraph.fitting.ordinal import density_of
from structgraph.fitting.tails import covariance_ratio
from structgraph.preparing.filling import with_values
from structgraph.preparing.reading import TableLike, categories_of, read_rows, read_weights
from structgraph.preparing.table import Table


class Scoring:
    """The methods of a fitted `GraphEstimator` that take rows or describe the fit."""

    covariance: str | None
    result_: Result
    scale_: Array
    nu_: float | None
    _location: Array  # of the recoded rows
    _table: Table

    def _density(
        self, purpose: str = "score rows by", way_out: str = "score result_.matrix yourself"
    ) -> Density:
        check_is_fitted(self)
        density = density_of(self.result_, self._location, self.scale_, self._table)
        if not density.is_definite:
            raise IndefiniteError.instead_of(purpose, way_out)
        return density

    def _signed_scale(self) -> Array:
        """What each of the caller's columns was divided by, which is negative to reverse it."""
        signs = self._table.recoding.signs
        return self.scale_ if signs is None else self.scale_ * signs

    def _read_new(self, X: TableLike) -> tuple[Array, Array]:
        """The values of X, and where each fitted node stands among its columns."""
        values, names = read_rows(X, min_samples=1, min_features=1)
        table = self._table
        for name, answers in categories_of(X).items():
            fitted = table.categories.get(name, answers)
            if answers != fitted:
                raise InputError(
                    f"Column {name!r} has the categories {inputs.listing(answers)}, but was fitted "
                    f"with {inputs.listing(fitted)}. Give it the fitted categories, in that order."
                )
        # A window may have left out some columns, and X may come with or without them.
        has_every_column = len(names) == len(table.columns)
        if not has_every_column and len(names) != len(table.nodes):
            raise InputError(
                f"X has {len(names)} features, but {type(self).__name__} "
                f"is expecting {len(table.nodes)} features as input."
            )
        positions: Array = np.arange(len(names))
        was_named = table.columns != tuple(range(len(table.columns)))
        if was_named and hasattr(X, "columns"):
            expected = table.columns if has_every_column else table.nodes
            positions = inputs.positions(names, expected, "X")
        if has_every_column:
            positions = positions[table.kept]
        inputs.check_finite(values[:, positions], table.nodes, "X", allow_nan=True)
        return values, positions

    def _rows(self, X: TableLike) -> Array:
        """New rows on the fitted nodes, matched by name and recoded as the fitted rows were."""
        values, positions = self._read_new(X)
        return self._table.recoding(values[:, positions])

    def score_samples(self, X: TableLike) -> Array:
        """The log density of each row, in the units of X.

        A row with NaN gets the marginal density of the columns that it has, and one with no value
        gets NaN. With rank correlations it is the density of the row's normal scores. With
        polychoric ones, those are standardised, and have the covariance that the model implies.

        A Laplacian's density is that of the row's projection on its range. It has one dimension
        fewer for each component, so it cannot choose the number of components.
        """
        density = self._density()
        rows = self._rows(X)
        return np.where(np.isnan(rows).all(axis=1), np.nan, density.of_rows(rows))

    def score(
        self, X: TableLike, y: object = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """The mean of `score_samples` over the rows that have a value. `y` is ignored.

        With ``covariance="precomputed"``, X is the covariance of held-out rows.
        """
        if self.covariance:
            density = self._density()
            S = inputs.aligned_matrix(X, self.result_.nodes, "X")
            scale = self._signed_scale()
            return density.of_covariance(S / np.outer(scale, scale))
        scores = self.score_samples(X)
        weights = read_weights(1.0 if sample_weight is None else sample_weight, X, len(scores))
        has_value = ~np.isnan(scores)
        if not weights[has_value].any():
            raise InputError("X has no value to score.")
        return float(np.average(scores[has_value], weights=weights[has_value]))

    def mahalanobis(self, X: TableLike) -> Array:
        """Each row's squared Mahalanobis distance from `location_`, as in scikit-learn.

        It is under ``get_precision()``. A row with NaN is measured on the columns that it has.
        """
        density = self._density()
        rows = self._rows(X)
        distances = density.marginals(rows).energies / covariance_ratio(self.nu_)
        return np.where(np.isnan(rows).all(axis=1), np.nan, distances)

    def impute(self, X: TableLike) -> TableLike:
        """A copy of X in which each gap holds its mean, given the rest of its row.

        A DataFrame keeps its labels, and its other cells are untouched. A column of whole numbers
        or of yes and no that has gaps becomes one of floats, and an ordered categorical takes the
        answer nearest to the mean. A column that the fit left out keeps its gaps.
        """
        density = self._density("fill gaps by", "use a model of a precision")
        if self.covariance:
            raise InputError(
                "A precomputed covariance has no means to fill gaps from: fit on rows."
            )
        values, positions = self._read_new(X)
        rows = values[:, positions]
        gaps = np.isnan(rows)
        recoding = self._table.recoding
        means = conditional_means(density, recoding, recoding(rows))
        values[:, positions] = np.where(gaps, means, rows)
        return with_values(X, values, positions[gaps.any(axis=0)])

    def node_table(self) -> pd.DataFrame:
        """A row for each node, indexed by its name. See `Result.node_table` for the columns."""
        check_is_fitted(self)
        return self.result_.node_table()

    def get_precision(self) -> Array | sparse.csr_array:
        """The precision in the units of X, which is sparse past 10,000 nodes.

        For a Laplacian it is singular, since it leaves each component's level free.
        """
        check_is_fitted(self)
        factors = 1 / self._signed_scale() / np.sqrt(covariance_ratio(self.nu_))
        if len(factors) <= inputs.MAX_NODES:
            return self.result_.matrix * np.outer(factors, factors)
        return (self.result_.to_sparse() * factors * factors[:, None]).tocsr()
