"""One fit at given values of the parameters."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from structgraph._util.driver import Ending
from structgraph.api.problem import Problem
from structgraph.api.result import Result
from structgraph.fitting.density import Density
from structgraph.modeling.spaces import PrecisionSpace
from structgraph.preparing.data import Data


class Start(NamedTuple):
    """An earlier result, with the data as it was weighted and filled in, if the rows are the same.

    Unless it is `required`, it is used only where it cannot change the answer.
    """

    result: Result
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
        """How each solve ended."""
        return (*self.earlier, self.result._ending)

    @cached_property
    def density(self) -> Density:
        """The fitted law."""
        return Density(self.result, self.data.location, self.data.scale)

    def log_likelihood(self) -> float:
        """The mean log density of the samples that were fitted."""
        Z, rows = self.data.Z, self.data.table.rows
        by_rows = Z is not None and (
            self.result.nu is not None or len(Z) < Z.shape[1] or self.data.is_large
        )
        if rows is None or not (by_rows or self.data.completion):
            return self.density.of_covariance(self.data.covariance)
        return float(np.average(self.density.of_rows(rows), weights=self.data.table.weights))

    def as_start(self) -> Start:
        """The result as a start. A precision keeps only its edges, since a search holds many."""
        space, solution, result = self.result._space, self.result._solution, self.result
        if type(space) is PrecisionSpace:
            space, index = space.restrict(space.weights(solution.x) != 0)
            solution = replace(solution, x=solution.x[index], memory=None)
            result = replace(result, _space=space, _solution=solution)
        # Only what the E-step made is kept.
        kept = replace(self.data, Z=None, S=None, table=replace(self.data.table, rows=None))
        return Start(result, None if kept.weights is None else kept)
