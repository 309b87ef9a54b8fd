"""Fits over rolling windows, and a minimum-variance backtest on them."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from structgraph._util.arrays import Array
from structgraph._util.errors import InputError, UnsupportedError
from structgraph._util.inputs import check_count, check_finite
from structgraph._util.parallel import CHAIN, run_chains
from structgraph.api.result import warn_if_early
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.laplacian import LaplacianEstimator
from structgraph.estimators.warning import ConvergenceWarning, warn_of_grid_edges
from structgraph.preparing.table import TooFewColumnsError
from structgraph.selection.refit import as_frame, refit


def _are_dates_in_order(labels: pd.Index) -> bool | None:
    """None if the labels are no dates. Text counts as in order if any usual reading of it is."""
    if isinstance(labels, pd.CategoricalIndex):
        labels = pd.Index(np.asarray(labels))
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex | pd.TimedeltaIndex):
        return bool(labels.is_monotonic_increasing)
    if (
        labels.dtype.kind in "biuf"
        or pd.to_numeric(labels.astype(str), errors="coerce").notna().all()
    ):
        return None
    options = {"errors": "coerce", "utc": True}
    readings = [pd.to_datetime(labels.astype(str), format="ISO8601", **options)]
    if readings[0].hasnans:
        mixed = partial(pd.to_datetime, labels.astype(str), format="mixed", **options)
        readings = [mixed(dayfirst=False), mixed(dayfirst=True)]
    orders = [dates.is_monotonic_increasing for dates in readings if not dates.hasnans]
    return any(orders) if orders else None


def _check_time_order(index: pd.Index) -> None:
    """The first level that holds dates decides."""
    orders = (_are_dates_in_order(index.get_level_values(n)) for n in range(index.nlevels))
    if next((order for order in orders if order is not None), True) is False:
        raise InputError("The dates are not in order, so a window would see the future. Sort them.")


def _fit_window(estimator: Any, rows: pd.DataFrame, previous: tuple[Any, Array] | None) -> Any:
    ours = previous is not None and isinstance(estimator, GraphEstimator)
    start = previous[0].result_ if previous and ours else None
    try:
        return refit(estimator, rows, start)
    except TooFewColumnsError as error:
        raise InputError(f"The window that ends at {rows.index[-1]} is unusable. {error}") from None


def _fit_windows(
    estimator: Any, windows: list[pd.DataFrame], n_jobs: int | None, progress: bool | str
) -> tuple[list[Any], Array]:
    """The fits, and the columns that each has."""
    work = partial(_fit_window, estimator)
    fits, kept = zip(*run_chains(work, windows, CHAIN, n_jobs, progress), strict=True)
    return list(fits), np.array(kept)


def _ends(window: int, step: int, last: int) -> range:
    check_count(window, "window", 2)
    check_count(step, "The step between windows")
    if window > last:
        raise InputError(f"window = {window} is too long: only {last} rows can be fitted on.")
    return range(window, last + 1, step)


def rolling(
    estimator: Any,
    X: Any,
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
    _check_time_order(frame.index)
    windows = [frame.iloc[end - window : end] for end in ends]
    fits, _ = _fit_windows(estimator, windows, n_jobs, progress)
    if isinstance(estimator, GraphEstimator):
        warn_of_grid_edges(path for fit in fits for path in fit.selection_.values())
        warn_if_early(
            (ending for fit in fits for ending in fit._endings),
            estimator.tol,
            category=ConvergenceWarning,
        )
    held = np.empty(len(fits), dtype=object)  # pandas would unpack a Pipeline as a sequence
    for position, fit in enumerate(fits):
        held[position] = fit
    return pd.Series(held, index=frame.index[np.array(ends) - 1])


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


def backtest(
    estimator: Any,
    returns: Any,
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
    _check_time_order(frame.index)
    check_finite(frame.to_numpy(), tuple(frame.columns), "returns", allow_nan=True)
    windows = [frame.iloc[end - window : end] for end in ends]
    # An asset with no return on the last row may be gone, so it is not bought.
    windows = [rows + 0 * rows.iloc[-1] for rows in windows]
    fits, kept = _fit_windows(estimator, windows, n_jobs, progress)
    if getattr(fits[0], "precision_", None) is None:
        raise UnsupportedError(f"{type(estimator).__name__} has no precision_ once it is fitted.")
    if isinstance(estimator, GraphEstimator):
        warn_of_grid_edges(path for fit in fits for path in fit.selection_.values())
        warn_if_early(
            (ending for fit in fits for ending in fit._endings),
            estimator.tol,
            category=ConvergenceWarning,
        )
    sums = np.zeros(kept.shape)
    sums[kept] = np.concatenate([fit.precision_.sum(axis=1) for fit in fits])
    weights = sums / sums.sum(axis=1, keepdims=True)
    later = frame.iloc[window:]
    earned = (later * weights[np.arange(len(later)) // hold]).sum(axis=1)
    return Backtest(earned, pd.DataFrame(weights, frame.index[np.array(ends)], frame.columns))
