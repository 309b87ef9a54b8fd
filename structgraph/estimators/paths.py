"""Fits along a grid of one parameter, and the table that describes them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from structgraph.api.result import Result
from structgraph.fitting.fits import Fit


@dataclass(frozen=True, eq=False)
class Path:
    """Fits along a grid.

    Attributes
    ----------
    parameter
        The name of the parameter.
    table
        One row per value: the number of edges, the mean degree, and the criteria that apply.
        ``ebic``, ``cv_loss`` and the description lengths are minimised.
    results
        The fit at each value, where the choice needed them.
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


def count_edges(result: Result) -> int:
    """The number of edges."""
    return int(np.count_nonzero(result._space.weights(result._solution.x)))


def hidden_rank(result: Result) -> int:
    """The number of hidden factors."""
    scale = np.sqrt(result.sparse_part.diagonal())
    return int((np.linalg.eigvalsh(result.low_rank / np.outer(scale, scale)) > 1e-5).sum())


def _free_parameters(result: Result, name: str) -> int:
    if hasattr(result, "sparse_part"):
        rank = hidden_rank(result)
        return count_edges(result) + rank * len(result.nodes) - rank * (rank - 1) // 2
    if name != "rank":
        return count_edges(result)
    # A factor's edges all come from its loadings.
    sizes = np.abs(result.loadings)
    return int((sizes > 0.05 * sizes.max()).sum())


def describe(fit: Fit, name: str, ebic_gamma: float) -> dict[str, float]:
    """A row of a path's table, with the extended BIC if the number of samples is known."""
    p, n, edges = len(fit.data.nodes), fit.data.n_samples, count_edges(fit.result)
    row = {"n_edges": edges, "mean_degree": 2 * edges / p, "log_likelihood": fit.log_likelihood()}
    if hasattr(fit.result, "sparse_part"):
        row["rank"] = hidden_rank(fit.result)
    if n is not None:
        cost = _free_parameters(fit.result, name) * (np.log(n) + 4 * ebic_gamma * np.log(p))
        row["ebic"] = -2 * n * row["log_likelihood"] + cost
    return row


def tabulate(name: str, rows: dict[Any, dict[str, float]]) -> pd.DataFrame:
    """Put the rows together, by the parameter's value."""
    return pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name=name))
