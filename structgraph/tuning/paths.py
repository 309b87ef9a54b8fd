"""Fits along a grid of one parameter, and the table that describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from structgraph.api.result import Result
from structgraph.fitting.core import nullity
from structgraph.fitting.fits import Fit
from structgraph.preparing.copied_columns import determined_columns
from structgraph.preparing.data import Data

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False)
class Path:
    """Fits along a grid.

    Attributes
    ----------
    parameter
        The name of the parameter.
    table
        One row per value: the number of edges, the mean degree, and the criteria that apply.
        ``ebic`` and ``cv_loss`` are minimised, and the ``score`` of a count of clusters maximised.
        A lasso's search adds a small charge for each edge, which ``cv_loss`` leaves out.
        Under cross-validation, the other columns describe the fit before it is relaxed.
    results
        The fit at each value, where the choice needed them.
    chosen
        The value that was selected, if any.
    on_edge
        Whether that value ends the grid, so that a better one may lie beyond.
    caution
        What the choice says against the model, if anything.
    """

    parameter: str
    table: pd.DataFrame
    results: tuple[Result, ...] = ()
    chosen: float | None = None
    on_edge: bool = False
    caution: str | None = None

    def plot(self, **options: Any) -> "Axes":
        """Draw the path and return the axes."""
        from structgraph import plot

        return plot.path(self, **options)

    def _repr_html_(self) -> str:
        return str(self.table.to_html())


class Summary(NamedTuple):
    """A fit's row in a path's table. `rank` counts hidden factors, if the model can have any."""

    n_edges: int
    mean_degree: float
    log_likelihood: float
    rank: int | None
    ebic: float | None

    def row(self) -> dict[str, float]:
        """The fields that apply."""
        return {name: value for name, value in self._asdict().items() if value is not None}


def count_loadings(rank: int, n_nodes: int) -> int:
    """The free parameters of some factors, which are known only up to a rotation."""
    return rank * n_nodes - rank * (rank - 1) // 2


def parameter_cost(data: Data, gamma: float) -> float:
    """``log n + 4 gamma log p``. Gaps do not lower it, or more noise would pass with them."""
    return float(np.log(data.n_independent) + 4 * gamma * np.log(len(data.nodes)))


def summarise(fit: Fit, data: Data, n_free: float, ebic_gamma: float) -> Summary:
    """Describe a fit to `data` that has `n_free` free parameters. Its BIC needs a known n."""
    p = len(fit.data.nodes)
    n = fit.n_samples
    # A Laplacian gains nothing without limit from a constant sum, which is usual in its samples.
    unscored = np.zeros(p, dtype=bool) if nullity(fit.result) else determined_columns(data)
    log_likelihood = fit.log_likelihood(unscored)
    ebic = None
    if n is not None:
        cost = parameter_cost(fit.data, ebic_gamma)
        if fit.result.nu is None:  # under heavy tails, chance adds more to a Gaussian likelihood
            cost *= data.kurtosis
        ebic = -2 * n * log_likelihood + n_free * cost
    return Summary(fit.n_edges, 2 * fit.n_edges / p, log_likelihood, fit.hidden_rank, ebic)


def tabulate(name: str, rows: Mapping[float, Mapping[str, float]]) -> pd.DataFrame:
    """Put the rows together, by the parameter's value."""
    return pd.DataFrame(list(rows.values()), index=pd.Index(list(rows), name=name))
