"""Fits along a grid of one parameter, and the criteria that rank them."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from structgraph.arrays import Array
from structgraph.estimators.data import Data, log_likelihood
from structgraph.parallel import CHAIN, run_chains
from structgraph.result import Ending, Result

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
    """An estimator with every parameter but one at a value. `endings` gathers how its fits end."""

    estimator: "GraphEstimator"
    name: str
    values: dict[str, Any]
    tol: float
    progress: bool | str
    endings: list[Ending]

    def _solve(self, data: Data, value: Any, start: Result | None) -> Result:
        problem = self.estimator._problem(data, **{**self.values, self.name: value})
        return self.estimator._solve(problem, start, self.tol)

    def fit(self, data: Data, value: Any) -> Result:
        """Solve at one value, from scratch."""
        result = self._solve(data, value, None)
        self.endings.append(result._ending)
        return result

    def along(self, data: Data, grid: Array, n_jobs: int | None) -> list[Result]:
        """Solve at each value, from the fit at the one before."""
        length = 1 if self.name in COUNTS else CHAIN
        solve = partial(self._solve, data)
        results = run_chains(solve, grid.tolist(), length, n_jobs, self.progress)
        self.endings.extend(result._ending for result in results)
        return results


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
