"""What survives resampling: the edges, their weights and the clusters."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending
from structgraph._util.errors import InputError, UnboundedError
from structgraph._util.inputs import check_count, check_number, check_share, check_size
from structgraph._util.parallel import run_chains
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.warning import ConvergenceWarning
from structgraph.preparing.table import TooFewColumnsError
from structgraph.selection.refit import as_frame, refit


def bootstrap_rows(n: int, block_length: int, rng: np.random.Generator) -> Array:
    """The circular block bootstrap: runs of consecutive rows, from uniform starts."""
    starts = rng.integers(n, size=-(-n // block_length))
    return np.asarray((starts[:, None] + np.arange(block_length)).ravel()[:n] % n)


def _refit_without_copies(estimator: GraphEstimator, rows: pd.DataFrame) -> tuple[Any, Array]:
    """Two rare answers can coincide in a resample. The second is then left out."""
    while True:
        try:
            return refit(estimator, rows)
        except UnboundedError as error:
            if not error.copies:
                raise
            rows = rows.copy()
            rows.iloc[:, list(rows.columns).index(error.copies[1])] = 0.0


def _resample(
    tuned: GraphEstimator, frame: pd.DataFrame, block_length: int, seed: int,
    read: Callable[[Any, Array], Array], number: int, _: Any,
) -> tuple[Array | None, list[Ending]]:  # fmt: skip
    rows = bootstrap_rows(len(frame), block_length, np.random.default_rng([seed, number]))
    try:
        fit, kept = _refit_without_copies(tuned, frame.iloc[rows])
    except TooFewColumnsError:
        return None, []
    return read(fit, kept), fit._endings


class _Bootstrap:
    """The fit on all the rows, and the estimator with the values that it chose."""

    def __init__(
        self, estimator: GraphEstimator, X: Any, n_resamples: int, block_length: int
    ) -> None:
        check_count(n_resamples, "n_resamples")
        check_count(block_length, "block_length")
        frame, self.count, self.block_length = as_frame(estimator, X), n_resamples, block_length
        if block_length >= len(frame):
            raise InputError(f"block_length = {block_length} must be below the {len(frame)} rows.")
        self.whole = whole = clone(estimator).set_params(progress=False).fit(frame)
        chosen = {name: getattr(whole, f"{name}_") for name in whole.selection_}
        self.tuned = clone(estimator).set_params(mean_degree=None, **chosen)
        self.frame = frame.dropna() if estimator.missing == "drop" else frame

    def run(
        self,
        read: Callable[[Any, Array], Array],
        seed: int,
        n_jobs: int | None,
        progress: bool | str,
    ) -> tuple[list[Array | None], list[Ending]]:
        """What `read` takes from each fit and its columns, or None; and how the solves ended."""
        work = partial(_resample, self.tuned, self.frame, self.block_length, seed, read)
        found, endings = zip(*run_chains(work, range(self.count), 1, n_jobs, progress), strict=True)
        return list(found), [ending for part in endings for ending in part]


def _weights(i: Array, j: Array, fit: Any, kept: Array) -> Array:
    weights, position, both = np.zeros(len(i)), np.cumsum(kept) - 1, kept[i] & kept[j]
    if both.any():
        weights[both] = fit.adjacency_[position[i[both]], position[j[both]]]
    return weights


def _labels(fit: Any, kept: Array) -> Array:
    labels = np.full(len(kept), -1)
    labels[kept] = fit.node_labels_
    return labels


def edge_stability(
    estimator: GraphEstimator,
    X: Any,
    n_resamples: int = 100,
    *,
    block_length: int = 1,
    min_weight: float = 0.0,
    confidence: float = 0.95,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """The edge table of the fit on X, with each edge's stability and an interval for its weight.

    Parameters that are chosen from the data are chosen once, on all of X. Each resample is fitted
    from scratch, since a warm start would favour the edges under test. A column that is constant
    in a resample is left out of that fit, so its edges count as not kept.

    Parameters
    ----------
    estimator
        Any estimator of one graph. It is not changed.
    X
        Samples in rows.
    n_resamples
        The number of bootstrap fits.
    block_length
        Resample runs of this many rows. For a time series, make it longer than the series' memory.
    min_weight
        An edge counts only at this size or above.
    confidence
        The level of the intervals.
    seed
        For the resamples.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.

    Returns
    -------
    DataFrame
        With columns source, target, weight, stability, low and high. The stability is the share of
        bootstrap fits that keep the edge. The interval is between percentiles of their weights,
        which count as zero where the edge is lost. It shows the weight's sampling error, and not
        the shrinkage of a penalty, so under a strong one it misses the true weight.
    """
    check_number(min_weight, "min_weight")
    check_share(confidence, "confidence")
    bootstrap = _Bootstrap(estimator, X, n_resamples, block_length)
    i, j, _ = bootstrap.whole.result_._edge_list(min_weight)
    found, endings = bootstrap.run(partial(_weights, i, j), seed, n_jobs, progress)
    warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    weights = np.array([np.zeros(len(i)) if own is None else own for own in found])
    low, high = np.quantile(
        weights, [(1 - confidence) / 2, (1 + confidence) / 2], axis=0, method="weibull"
    )
    stability = ((weights != 0) & (np.abs(weights) >= min_weight)).mean(axis=0)
    return bootstrap.whole.result_.edges(min_weight).assign(stability=stability, low=low, high=high)


def cluster_stability(
    estimator: GraphEstimator,
    X: Any,
    n_resamples: int = 100,
    *,
    block_length: int = 1,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """For each pair of nodes, the share of bootstrap fits in which they are in the same cluster.

    A cluster is a connected component, so the estimator is usually a `KComponentGraph`. The options
    are those of `edge_stability`. A pair counts only in the fits that have both of its columns.

    Examples
    --------
    >>> import structgraph as sg
    >>> returns, _ = sg.datasets.sector_returns(9, 3)
    >>> sg.cluster_stability(sg.KComponentGraph(3), returns, 5).loc["A0", ["A1", "B3"]].tolist()
    [1.0, 0.0]
    """
    bootstrap = _Bootstrap(estimator, X, n_resamples, block_length)
    names = bootstrap.frame.columns
    check_size(len(names))
    found, endings = bootstrap.run(_labels, seed, n_jobs, progress)
    warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    together, present = np.zeros((2, len(names), len(names)))
    for labels in (own for own in found if own is not None):
        present += (both := np.outer(labels >= 0, labels >= 0))
        together += both & (labels[:, None] == labels)
    return pd.DataFrame(together / np.where(present > 0, present, np.nan), names, names)
