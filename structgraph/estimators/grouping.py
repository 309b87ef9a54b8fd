"""Whether a data set's columns form groups at all, by the evidence that its rows hold."""

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.errors import DataWarning
from structgraph._util.inputs import LARGE
from structgraph.clustering.factors import (
    correlations_have_groups,
    robust_weights,
    rows_have_groups,
)
from structgraph.estimators.warning import warn_caller
from structgraph.linalg.dense import correlation, leading_eigenpairs
from structgraph.preparing.closure import lost_level
from structgraph.preparing.data import Data
from structgraph.preparing.evidence import Evidence, evidence_of
from structgraph.preparing.scales import are_answers


def _innovations(rows: Array, persistence: float) -> Array:
    """What each row adds to the last. One filter for all the columns keeps one factor as one.

    Counting effective rows fails near a random walk, whose few slow swings look like groups.
    """
    centred = rows - np.nanmean(rows, axis=0)
    innovations = np.empty(rows.shape)
    expected = np.zeros(rows.shape[1])
    for t, row in enumerate(centred):
        innovations[t] = row - expected
        expected = persistence * np.where(np.isnan(row), expected, row)
    return innovations


def _samples_behind_an_eigenvalue(evidence: Evidence, p: int) -> float:
    """Chance makes its largest factor among the columns that have the fewest samples.

    So the largest eigenvalue of the correlations' variances takes the place of their mean.
    """
    if evidence.is_even or p > LARGE:
        return evidence.count()
    first, second = np.indices((p, p)).reshape(2, -1)
    variances = 1 / evidence.of_pairs(first, second).reshape(p, p)
    np.fill_diagonal(variances, 0.0)
    if evidence.overlaps is not None:
        variances[evidence.overlaps == 0] = 0.0  # such a pair's correlation is taken as 0
    largest, _ = leading_eigenpairs(variances, 1)
    return float((p - 1) / largest[0])


def _covariance_has_groups(data: Data, order: Array, level: Array | None) -> bool:
    if data.n_samples is None:
        warn_caller(
            "Without n_samples, the number of clusters is chosen as if the covariance came from "
            f"{data.assumed_samples:,} samples. With fewer, chance may pass for clusters. "
            "Pass n_samples, or a number as n_components.",
            DataWarning,
        )
    C, spreads = correlation(data.covariance[np.ix_(order, order)])
    level = None if level is None else level / (spreads * data.scale[order])
    return correlations_have_groups(C, level, data.assumed_samples)


def has_groups(data: Data, order: Array) -> bool:
    """Test the columns, taken in an `order` that the data sets."""
    table = data.table
    level = lost_level(table, data)
    level = None if level is None else level[order]
    if table.rows is None:
        return _covariance_has_groups(data, order, level)
    rows = table.rows[:, order]
    evidence = table.evidence
    if evidence.has_memory:
        rows = _innovations(rows, float(evidence.order.autocorrelations[0].mean()))
        evidence = evidence_of(rows, table.weights)
    n_samples = _samples_behind_an_eigenvalue(evidence, len(order))
    weights = np.ones(len(rows)) if table.weights is None else table.weights
    if not are_answers(table.rows):  # a scale has no tails, and weights would bend its factor
        weights = robust_weights(rows, weights, level, n_samples)
    return rows_have_groups(rows, weights, level, n_samples)
