"""One fit at given values of the parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Ending
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.fitting import core
from structgraph.fitting.density import Density
from structgraph.fitting.ordinal import density_of
from structgraph.preparing.data import Data

LEAST_FACTOR = 1e-5  # relative to the diagonal; a solve leaves eigenvalues of up to about its tol


def ending_of(result: core.AnyResult) -> Ending:
    """How the solve for a result ended."""
    return Ending(result.status, result.residual)


class Start(NamedTuple):
    """An earlier result, with the data as it was weighted and filled in, if the rows are the same.

    Unless it is `required`, it is used only where it cannot change the answer.
    """

    result: core.AnyResult
    data: Data | None = None
    required: bool = False


@dataclass(frozen=True, eq=False)
class Fit:
    """A result, the data as it was weighted for it, and how the solves before it ended."""

    data: Data
    problem: Problem
    result: Result
    earlier: tuple[Ending, ...] = ()

    @property
    def endings(self) -> tuple[Ending, ...]:
        """How each solve ended, with the result's own last."""
        return (*self.earlier, ending_of(self.result))

    @property
    def members(self) -> Sequence["Fit"]:
        """The fit of each graph, of which there is one."""
        return (self,)

    @cached_property
    def n_edges(self) -> int:
        """The number of edges."""
        return core.count_edges(self.result)

    @property
    def n_distinct_entries(self) -> int:
        """The number of entries off the diagonal, of which none are tied in one graph."""
        return self.n_edges

    @property
    def n_samples(self) -> float | None:
        """The samples behind `log_likelihood`. If that is the rows' own, it allows for gaps."""
        return self.data.n_samples if self.data.completion is None else self.data.n_independent

    def count_edges_by_chance(self) -> float:
        """The edges, each counted by what chance adds to `log_likelihood` for its pair of nodes."""
        table = self.data.table
        if table.rows is None or table.evidence.is_even:
            return self.n_edges
        ends = core.edge_ends(self.result, 0.0)
        if self.data.completion is None:
            return self.data.count_by_chance(*ends)
        return float(table.evidence.inflation(*ends).sum() / table.evidence.mean_inflation)

    @cached_property
    def hidden_rank(self) -> int | None:
        """The number of hidden factors, or None if the model has no place for any."""
        if not hasattr(self.result, "sparse_part"):
            return None
        scale = np.sqrt(self.result.sparse_part.diagonal())
        eigenvalues = np.linalg.eigvalsh(self.result.low_rank / np.outer(scale, scale))
        return int((eigenvalues > LEAST_FACTOR).sum())

    @cached_property
    def density(self) -> Density:
        """The fitted law."""
        data = self.data
        return density_of(self.result, data.location, data.scale, data.table)

    def _is_scored_by_rows(self) -> bool:
        """The covariance says too little under gaps or heavy tails, and costs more if n < p."""
        data = self.data
        if data.completion is not None:
            return True
        if data.Z is None:
            return False
        return self.result.nu is not None or len(data.Z) < len(data.nodes) or data.is_large

    def log_likelihood(self, unscored: Array) -> float:
        """The mean log density of the fitted samples. Rows are scored without some columns."""
        table = self.data.table
        if table.rows is not None and (unscored.any() or self._is_scored_by_rows()):
            rows = np.where(unscored, np.nan, table.rows) if unscored.any() else table.rows
            return float(np.average(self.density.of_rows(rows), weights=table.weights))
        return self.density.of_covariance(self.data.covariance)

    def compact_result(self) -> Result:
        """The result in as little memory as it can take, since a search holds many."""
        return core.compacted(self.result)

    def as_start(self) -> Start:
        """The result as a start, with no more of the data than EM made."""
        if self.data.weights is None:
            return Start(self.compact_result())
        table = replace(self.data.table, rows=None)
        return Start(self.compact_result(), replace(self.data, Z=None, S=None, table=table))
