"""Fits along a grid of one parameter, and the criteria that rank them."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.model_selection import check_cv

from structgraph.arrays import Array
from structgraph.errors import InputError
from structgraph.estimators.data import Data, log_likelihood, pairwise_moments
from structgraph.parallel import CHAIN, run_chains
from structgraph.result import Result

if TYPE_CHECKING:
    from structgraph.estimators.base import GraphEstimator

EBIC_GAMMA = 0.5  # Foygel and Drton's usual choice
COUNTS = ("rank", "n_components")  # one value's fit is no start for the next


@dataclass(frozen=True, eq=False)
class Path:
    """Fits along a grid.

    Attributes
    ----------
    parameter
        The name of the parameter.
    table
        One row per value: the number of edges, the mean degree, and the criteria that apply
        (``ebic`` and ``cv_loss`` are minimised, and ``eigengap`` is maximised).
    results
        The fit at each value. Choosing by the eigengap needs none.
    chosen
        The value that was selected, if any.
    on_edge
        Whether that value ends the grid, so that a better one may lie beyond.
    """

    parameter: str
    table: pd.DataFrame
    results: tuple[Result, ...] = ()
    chosen: float | None = None
    on_edge: bool = False

    def plot(self, **options: Any) -> Any:
        """Draw the path and return the axes."""
        from structgraph import plot

        return plot.path(self, **options)

    def _repr_html_(self) -> str:
        return str(self.table.to_html())


@dataclass(frozen=True)
class Sweep:
    """An estimator with every parameter but one at a value."""

    estimator: "GraphEstimator"
    name: str
    values: dict[str, Any]
    tol: float
    progress: bool | str

    def fit(self, data: Data, value: Any, start: Result | None) -> Result:
        """Solve at one value."""
        problem = self.estimator._problem(data, **{**self.values, self.name: value})
        return self.estimator._solve(problem, start, self.tol)

    def along(self, data: Data, grid: Array, n_jobs: int | None) -> list[Result]:
        """Solve at each value, from the fit at the one before."""
        length = 1 if self.name in COUNTS else CHAIN
        return run_chains(partial(self.fit, data), grid.tolist(), length, n_jobs, self.progress)

    def cv_loss(self, data: Data, rows: Array | None, grid: Array) -> Array:
        """The negative held-out log-likelihood at each value, averaged over the folds."""
        if rows is None:
            raise InputError('Cross-validation needs samples: use criterion="ebic" and n_samples.')
        estimator = self.estimator
        quiet = Sweep(estimator, self.name, self.values, self.tol, progress=False)

        def fold(split: tuple[Array, Array], _: Any) -> list[float]:
            train, test = estimator._prepare_rows(rows[split[0]], data.nodes), rows[split[1]]
            Z = (test - train.location) / train.scale
            held_out = (None, pairwise_moments(Z)) if np.isnan(Z).any() else (Z, None)
            return [-log_likelihood(result, *held_out) for result in quiet.along(train, grid, 1)]

        try:
            splits = list(check_cv(estimator.cv).split(rows))
        except ValueError as error:
            raise InputError(f"Cannot cross-validate {self.name}: {error}") from error
        return np.asarray(
            np.mean(run_chains(fold, splits, 1, estimator.n_jobs, self.progress), axis=0)
        )


def count_edges(result: Result) -> int:
    """The number of edges."""
    return int(np.count_nonzero(result._space.weights(result._solution.x)))


def _free_parameters(result: Result, name: str) -> int:
    if name != "rank":
        return count_edges(result)
    # A factor's edges all come from its loadings.
    active = np.abs(result.loadings) > 0.05 * np.abs(result.loadings).max()
    return int(active.sum())


def tabulate(name: str, grid: Array, results: list[Result], data: Data) -> pd.DataFrame:
    """Describe each fit, with its extended BIC if the number of samples is known."""
    p, n = len(data.nodes), data.n_samples
    edges = np.array([count_edges(result) for result in results])
    heavy = results[0].nu is not None or (data.Z is not None and len(data.Z) < p)
    Z, S = (data.Z, None) if heavy else (None, data.covariance)
    fit = np.array([log_likelihood(result, Z, S) for result in results])
    columns = {"n_edges": edges, "mean_degree": 2 * edges / p, "log_likelihood": fit}
    if n is not None:
        free = np.array([_free_parameters(result, name) for result in results])
        columns["ebic"] = -2 * n * fit + free * (np.log(n) + 4 * EBIC_GAMMA * np.log(p))
    return pd.DataFrame(columns, index=pd.Index(grid, name=name))
