"""How often each edge survives resampling."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending
from structgraph._util.errors import InputError, UnboundedError
from structgraph._util.inputs import check_count, check_number
from structgraph._util.parallel import run_chains
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.table import TooFewColumnsError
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


def edge_stability(
    estimator: GraphEstimator,
    X: Any,
    n_resamples: int = 100,
    *,
    block_length: int = 1,
    min_weight: float = 0.0,
    seed: int = 0,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> pd.DataFrame:
    """The edge table of the fit on X, with the share of bootstrap fits that keep each edge.

    Parameters that are chosen from the data are chosen once, on all of X. Each resample is fitted
    from scratch, since a warm start would favour the edges under test. A column that is constant
    in a resample is left out of that fit, so its edges count as not kept.

    Parameters
    ----------
    estimator
        Any of the six. It is not changed.
    X
        Samples in rows.
    n_resamples
        The number of bootstrap fits.
    block_length
        Resample runs of this many rows. For a time series, make it longer than the series' memory.
    min_weight
        An edge counts only at this size or above.
    seed
        For the resamples.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.

    Returns
    -------
    DataFrame
        With columns source, target, weight and stability.
    """
    check_count(n_resamples, "n_resamples")
    check_count(block_length, "block_length")
    check_number(min_weight, "min_weight")
    frame = as_frame(estimator, X)
    if block_length >= len(frame):
        raise InputError(f"block_length = {block_length} must be below the {len(frame)} rows.")
    whole = clone(estimator).set_params(progress=False).fit(frame)
    chosen = {name: getattr(whole, f"{name}_") for name in whole.selection_}
    tuned = clone(estimator).set_params(mean_degree=None, **chosen)
    frame = frame.dropna() if estimator.missing == "drop" else frame
    i, j, _ = whole.result_._edge_list(min_weight)

    def resample(number: int, _: Any) -> tuple[Array, list[Ending]]:
        rows = bootstrap_rows(len(frame), block_length, np.random.default_rng([seed, number]))
        sizes = np.zeros(len(i))
        try:
            fit, kept = _refit_without_copies(tuned, frame.iloc[rows])
        except TooFewColumnsError:
            return sizes > 0, []
        position, both = np.cumsum(kept) - 1, kept[i] & kept[j]
        if both.any():
            sizes[both] = np.abs(fit.adjacency_[position[i[both]], position[j[both]]])
        return (sizes > 0) & (sizes >= min_weight), fit._endings

    kept, endings = zip(*run_chains(resample, range(n_resamples), 1, n_jobs, progress), strict=True)
    warn_if_early([ending for part in endings for ending in part], estimator.tol)
    return whole.result_.edges(min_weight).assign(stability=np.mean(kept, axis=0))
