"""Find what is likely to mislead a fit, in samples that can be fitted."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import ndtri

from structgraph._util import inputs
from structgraph._util.arrays import Array, Nodes
from structgraph._util.floats import TINY
from structgraph._util.wild_values import wild_cells
from structgraph.preparing.data import Data
from structgraph.preparing.reading import TableLike
from structgraph.preparing.scales import are_answers
from structgraph.preparing.signs import orientation
from structgraph.preparing.table import Table

FALSE_ALARMS = 1e-4  # the chance that a table of Gaussian noise draws a warning
MISSED_ALARMS = 0.1  # the chance that noise passes for a negative correlation, and holds one back
FEWEST_ITEMS = 5  # fewer columns hold no two scales to confuse
PLAINLY_NEGATIVE = 0.2  # a weaker correlation is no sign of a reversed item, however certain
ZERO_SUM = 1e-6  # relative; what rounding leaves of the sum of a row
MOST_NAMED = 3  # in one message


def _looks_like_a_covariance(values: Array) -> bool:
    """Samples are never square and symmetric by chance."""
    n, p = values.shape
    if n != p or p <= 2:
        return False
    is_symmetric = np.allclose(values, values.T, rtol=inputs.ASYMMETRY, atol=0)
    return is_symmetric and bool(values.diagonal().min() > 0)


def _lost_rows(gaps: Array, nodes: Nodes) -> Iterator[str]:
    n_complete = (~gaps.any(axis=1)).sum()
    n_given = (~gaps.all(axis=1)).sum()
    if 2 * n_complete < n_given:
        counts = gaps.sum(axis=0)
        worst = [nodes[i] for i in np.argsort(-counts)[:MOST_NAMED] if counts[i]]
        yield (
            f'missing="drop" keeps only {n_complete} of the {n_given} rows. The columns with the '
            f'most gaps are {inputs.listing(worst)}: drop them, or use missing="em".'
        )


def _unpaired_columns(data: Data) -> Iterator[str]:
    if data.unpaired is not None:
        pairs = [(data.nodes[i], data.nodes[j]) for i, j in np.argwhere(np.triu(data.unpaired))]
        yield (
            f"The columns {inputs.listing(pairs)} vary together in too few rows to have a "
            "correlation, so they get no edge."
        )


def _wild_cells(X: TableLike, values: Array, nodes: Nodes) -> Iterator[str]:
    labels = X.index if isinstance(X, pd.DataFrame) else range(len(values))
    cells = [f"row {labels[row]} of column {nodes[column]!r}" for row, column in wild_cells(values)]
    if cells:
        named = ", ".join(cells[:MOST_NAMED])
        if len(cells) > MOST_NAMED:
            named += f" and {len(cells) - MOST_NAMED} more"
        yield (
            f"One value holds most of its column's variance: {named}. That weakens the node's "
            "edges, and several in one row give false ones or hide them all. Correct it, or make "
            "it NaN if it stands for a gap. Otherwise use ranks, or heavy tails, as in nu=4."
        )


def informative_gaps(table: Table) -> Iterator[str]:
    """Whether a column's gaps go with another's values, which biases pairwise correlations."""
    assert table.rows is not None
    gaps = np.isnan(table.rows)
    if not gaps.any() or table.evidence.has_memory:
        return
    Z = np.nan_to_num(table.rows - np.nanmean(table.rows, axis=0))
    indicators = gaps - gaps.mean(axis=0)
    errors = np.sqrt(np.outer((indicators**2).mean(axis=0), (Z**2).sum(axis=0)))
    scores = np.abs(indicators.T @ Z) / np.maximum(errors, TINY)
    if scores.max() > -ndtri(FALSE_ALARMS / scores.size):
        gapped, cause = np.unravel_index(scores.argmax(), scores.shape)
        yield (
            f"The gaps in {table.nodes[gapped]!r} depend on the answer to {table.nodes[cause]!r}, "
            "which biases polychoric correlations and gives false edges. Leave out that column, "
            'or test the scores with correlation="pearson", which allows for such gaps.'
        )


def suspicions(
    X: TableLike, values: Array, data: Data, missing: str, is_robust: bool
) -> Iterator[str]:
    """The messages for the caller's table X, which holds `values` and was prepared as `data`."""
    if _looks_like_a_covariance(values):
        yield (
            "X is square and symmetric, but is being read as samples. If it is a covariance or a "
            'correlation matrix, set covariance="precomputed".'
        )
        return
    if missing == "drop":
        gaps = np.isnan(values)
        yield from _lost_rows(gaps, data.nodes)
        values = np.where(gaps.any(axis=1, keepdims=True), np.nan, values)
    yield from _unpaired_columns(data)
    if not is_robust:
        yield from _wild_cells(X, values, data.nodes)


def _count_distinct_rows(values: Array) -> int:
    """Rows that differ all but never have the same sum under irrational weights."""
    weights = np.sqrt(np.arange(2, values.shape[1] + 2))
    return len(np.unique(np.nan_to_num(values) @ weights))


def _beyond_chance(n_samples: int, n_nodes: int, false_alarms: float) -> float:
    """The correlation that no pair of independent columns passes, but for the false alarms."""
    return float(np.tanh(-ndtri(false_alarms / n_nodes**2) / np.sqrt(n_samples)))


def reversed_columns(values: Array, data: Data) -> Iterator[str]:
    """A Laplacian has no negative edge, so it parts a reverse-keyed item from its own scale.

    The direction of an answer is only a matter of wording. Measurements, as of genes or of brain
    regions, oppose each other in earnest, so they are suspect only if a reversal ends all of that.
    """
    p = values.shape[1]
    if not FEWEST_ITEMS <= p <= inputs.LARGE or _looks_like_a_covariance(values):
        return
    if np.abs(data.covariance @ data.scale).max() < ZERO_SUM * data.scale.max():
        return  # rows that sum to zero force negative correlations
    n = min(data.assumed_samples, _count_distinct_rows(values))  # copies add no evidence
    weakest = max(PLAINLY_NEGATIVE, _beyond_chance(n, p, FALSE_ALARMS))
    if (orientation(data.covariance, n, weakest) > 0).all():
        return
    # Ranks keep a few wild rows from raising the alarm.
    ranked = np.nan_to_num(pd.DataFrame(values).corr("spearman").to_numpy())
    signs = orientation(ranked, n, weakest)
    still_oppose = (ranked * np.outer(signs, signs)).min() < -_beyond_chance(n, p, MISSED_ALARMS)
    if (signs < 0).any() and (are_answers(values) or not still_oppose):
        yield (
            f"Columns {inputs.flagged(data.nodes, signs < 0)} correlate negatively with the "
            "columns that they resemble most. A Laplacian has no negative edge, so it will put "
            'them apart. If they are reverse-keyed items, pass signs="learn". If their direction '
            'has a meaning, pass signs="keep".'
        )
