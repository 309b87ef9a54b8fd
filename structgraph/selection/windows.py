"""Fits over rolling windows, and a minimum-variance backtest on them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from structgraph.errors import InputError, UnsupportedError
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.laplacian import LaplacianEstimator
from structgraph.inputs import check_count, check_finite
from structgraph.parallel import CHAIN, run_chains
from structgraph.result import Result, warn_if_early
from structgraph.selection.refit import as_frame, refit
from structgraph.spaces import FactorSpace
from structgraph.terms.discrete import Components


def _start(previous: Any) -> Result | None:
    """The last window's fit, unless it would hold this one back."""
    if not isinstance(previous, GraphEstimator) or previous.selection_:  # a count may change
        return None
    # Only the search for components moves freely enough to leave an old local optimum.
    model = previous.problem_._model
    free = all(term.is_convex or isinstance(term, Components) for term in model.terms)
    return previous.result_ if free and not isinstance(model.space, FactorSpace) else None


def _fit_windows(
    estimator: Any, frame: pd.DataFrame, ends: range, n_jobs: int | None, progress: bool | str
) -> list[Any]:
    dates = pd.to_datetime(frame.index.astype(str), format="ISO8601", errors="coerce", utc=True)
    if frame.index.dtype.kind not in "iuf" and not (dates.hasnans or dates.is_monotonic_increasing):
        raise InputError("The dates are not in order, so a window would see the future. Sort them.")
    windows = [frame.iloc[end - ends.start : end] for end in ends]
    return run_chains(
        lambda rows, previous: refit(estimator, rows, _start(previous)),
        windows,
        CHAIN,
        n_jobs,
        progress,
    )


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

    A fit starts from the window before, unless that would hold it in an old local optimum.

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
    fits = _fit_windows(estimator, frame, ends, n_jobs, progress)
    if isinstance(estimator, GraphEstimator):
        warn_if_early((ending for fit in fits for ending in fit._endings), estimator.tol)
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
    check_finite(frame.to_numpy()[window:], tuple(frame.columns), "returns")
    fits = _fit_windows(estimator, frame, ends, n_jobs, progress)
    if getattr(fits[0], "precision_", None) is None:
        raise UnsupportedError(f"{type(estimator).__name__} has no precision_ once it is fitted.")
    if isinstance(estimator, GraphEstimator):
        warn_if_early((ending for fit in fits for ending in fit._endings), estimator.tol)
    sums = np.array([fit.precision_.sum(axis=1) for fit in fits])
    weights = sums / sums.sum(axis=1, keepdims=True)
    later = frame.iloc[window:]
    earned = (later * weights[np.arange(len(later)) // hold]).sum(axis=1)
    return Backtest(earned, pd.DataFrame(weights, frame.index[np.array(ends)], frame.columns))
