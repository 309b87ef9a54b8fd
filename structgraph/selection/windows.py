"""Fits over rolling windows, and a minimum-variance backtest on them."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.inputs import check_count, check_finite
from structgraph._util.parallel import CHAIN, run_chains
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.laplacian import LaplacianEstimator
from structgraph.estimators.warning import ConvergenceWarning, warn_of_grid_edges
from structgraph.preparing.reading import TableLike
from structgraph.preparing.table import TooFewColumnsError
from structgraph.preparing.time_order import check_time_order
from structgraph.selection.refit import Refit, as_frame, refit


def _fit_window(estimator: BaseEstimator, rows: pd.DataFrame, previous: Refit | None) -> Refit:
    start = None
    if previous is not None and isinstance(estimator, GraphEstimator):
        start = previous.estimator.result_
    try:
        return refit(estimator, rows, start)
    except TooFewColumnsError as error:
        raise InputError(f"The window that ends at {rows.index[-1]} is unusable. {error}") from None


def _ends(window: int, step: int, last: int) -> range:
    check_count(window, "window", 2)
    check_count(step, "The step between windows")
    if window > last:
        raise InputError(f"window = {window} is too long: only {last} rows can be fitted on.")
    return range(window, last + 1, step)


def rolling(
    estimator: BaseEstimator,
    X: TableLike,
    window: int,
    step: int = 1,
    *,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> pd.Series:
    """Fit on each window of rows. No fit sees a later row.

    Each equals a fresh fit on the columns that its window has. Those that are constant there are
    left out, and so are those with gaps, unless the estimator's `missing` can do with them.

    Parameters
    ----------
    estimator
        Any estimator. It is not changed.
    X
        Samples in rows, oldest first.
    window, step
        The number of rows in a window, and between one window and the next.
    n_jobs, progress
        Workers, and whether to show a bar. The result does not depend on `n_jobs`.

    Returns
    -------
    Series
        The fitted estimators, by the label of each window's last row.
    """
    frame = as_frame(estimator, X)
    ends = _ends(window, step, len(frame))
    check_time_order(frame.index)
    windows = [frame.iloc[end - window : end] for end in ends]
    fits = run_chains(partial(_fit_window, estimator), windows, CHAIN, n_jobs, progress)
    if isinstance(estimator, GraphEstimator):
        warn_of_grid_edges(path for fit in fits for path in fit.paths)
        endings = [ending for fit in fits for ending in fit.endings]
        warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    fitted = np.empty(len(fits), dtype=object)  # pandas would unpack a Pipeline as a sequence
    for position, fit in enumerate(fits):
        fitted[position] = fit.estimator
    return pd.Series(fitted, index=frame.index[np.array(ends) - 1])


@dataclass(frozen=True, eq=False)
class Backtest:
    """The out-of-sample record of a minimum-variance portfolio.

    Attributes
    ----------
    returns
        The portfolio's return on each row after the first window.
    weights
        The weights, by the first row on which they are held.
    """

    returns: pd.Series
    weights: pd.DataFrame

    def volatility(self, periods_per_year: float = 252) -> float:
        """The annualised standard deviation of the returns."""
        return float(self.returns.std() * np.sqrt(periods_per_year))


def _still_traded(rows: pd.DataFrame) -> pd.DataFrame:
    """An asset with no return on the last row may be gone, so its column is blanked."""
    rows = rows.copy()
    rows.loc[:, rows.iloc[-1].isna().to_numpy()] = np.nan
    return rows


def _precision(estimator: BaseEstimator) -> Array:
    lack = f"{type(estimator).__name__} has no precision_ once it is fitted."
    try:
        precision: Array | None = estimator.precision_
    except AttributeError as error:
        raise UnsupportedError(f"{lack} {error}") from None
    if precision is None:
        raise UnsupportedError(lack)
    return precision


def _minimum_variance_weights(fit: Refit) -> Array:
    sums = np.zeros(len(fit.kept))
    sums[fit.kept] = _precision(fit.estimator).sum(axis=1)
    return np.asarray(sums / sums.sum())


def backtest(
    estimator: BaseEstimator,
    returns: TableLike,
    window: int = 60,
    hold: int = 20,
    *,
    n_jobs: int | None = None,
    progress: bool | str = "auto",
) -> Backtest:
    """Hold ``Theta 1 / (1' Theta 1)`` for `hold` rows, fitted on the `window` rows before them.

    Weights stay constant while they are held. Short positions are allowed, and trading is free.
    An asset that a window leaves out, as `rolling` describes, gets no weight. One that has no
    return on a row while it is held earns nothing on that row.

    Parameters
    ----------
    estimator
        Any estimator with a `precision_`, scikit-learn's included.
    returns
        Simple returns in rows, oldest first.
    window, hold
        The number of rows to fit on, and to hold for.
    n_jobs, progress
        As for `rolling`.
    """
    if isinstance(estimator, LaplacianEstimator):
        raise UnsupportedError(
            "A Laplacian's rows sum to zero, so its minimum-variance portfolio is 0/0. "
            "Use an estimator with a precision_."
        )
    frame = as_frame(estimator, returns)
    ends = _ends(window, hold, len(frame) - 1)
    check_time_order(frame.index)
    check_finite(frame.to_numpy(), tuple(frame.columns), "returns", allow_nan=True)
    windows = [_still_traded(frame.iloc[end - window : end]) for end in ends]
    fits = run_chains(partial(_fit_window, estimator), windows, CHAIN, n_jobs, progress)
    weights = np.array([_minimum_variance_weights(fit) for fit in fits])
    if isinstance(estimator, GraphEstimator):
        warn_of_grid_edges(path for fit in fits for path in fit.paths)
        endings = [ending for fit in fits for ending in fit.endings]
        warn_if_early(endings, estimator.tol, category=ConvergenceWarning)
    later = frame.iloc[window:]
    held = weights[np.arange(len(later)) // hold]
    earned = (later * held).sum(axis=1)
    return Backtest(earned, pd.DataFrame(weights, frame.index[np.array(ends)], frame.columns))
