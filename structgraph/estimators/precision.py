"""What the estimators of a precision matrix share."""

from functools import cached_property

import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_size
from structgraph.estimators.base import GraphEstimator
from structgraph.fitting.levels import with_level
from structgraph.fitting.tails import covariance_ratio
from structgraph.linalg.dense import cholesky, inverse
from structgraph.preparing.closure import lost_level
from structgraph.preparing.data import Data
from structgraph.preparing.table import Table


class PrecisionEstimator(GraphEstimator):
    """These add `covariance_`, its inverse `precision_`, and `scatter_`, in the caller's units.

    With `nu`, `scatter_` is the shape matrix of the Student-t law, and `covariance_` is
    ``nu / (nu - 2)`` times that. At ``nu <= 2`` there is no covariance, and both hold
    the scatter.
    """

    usual_criterion = "cv"

    def _adapted(self, data: Data, table: Table, deadline: float) -> Data:
        direction = lost_level(table, data)
        if direction is None:
            return data
        return with_level(data, direction, self._fitter.settings, deadline)

    @cached_property
    def precision_(self) -> Array | sparse.csr_array:
        """The inverse of `covariance_`, which is sparse past 10,000 nodes."""
        return self.get_precision()

    @cached_property
    def scatter_(self) -> Array:
        """The shape matrix of the fitted law. It is dense, and is computed on first use."""
        check_is_fitted(self)
        check_size(len(self.scale_), advice="The covariance is dense: read precision_ instead.")
        factor = cholesky(self.result_.matrix.copy())
        assert factor is not None
        return np.asarray(inverse(factor) * np.outer(self.scale_, self.scale_))

    @cached_property
    def covariance_(self) -> Array:
        """The covariance of the fitted law."""
        return self.scatter_ * covariance_ratio(self.nu_)
