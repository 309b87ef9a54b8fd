"""A precision that is diagonal plus low rank, and the ranges of its rank and its budget."""

from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_size
from structgraph.api.problem import Problem
from structgraph.estimators.precision import PrecisionEstimator
from structgraph.fitting.declaring import Mask, declare_on
from structgraph.fitting.fits import Fit
from structgraph.linalg.dense import correlation
from structgraph.modeling.constraints import OffDiagonalBudget
from structgraph.modeling.variables import FactorPrecision
from structgraph.outer.factor import leading_loadings
from structgraph.preparing.data import Data
from structgraph.tuning.candidates import GridCandidate
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import GridParameter, Parameter, Sparsity

MOST_FACTORS = 12  # that "auto" considers, since each takes a fit in every fold
LEAST_LOADING = 0.05  # of the largest; the fit leaves small loadings that are not exactly zero
BUDGET_RANGE = 50  # the loosest budget over the tightest, which leaves few edges


def _papers_budget(data: Data) -> float:
    return 2.0 * len(data.nodes)


class Rank(GridParameter):
    """The number of factors, from one upwards."""

    prefers_simple = True

    def grid(self, count: int, values: Values) -> Array:
        p = len(self.data.nodes)
        check_size(p, self.data.n_rows)
        most = min(max(p // 2, 1), MOST_FACTORS)
        return np.arange(1, most + 1)

    def count_free(self, fit: Fit) -> int:
        """A factor's edges all come from its loadings."""
        sizes = np.abs(fit.result.loadings)
        return int((sizes > LEAST_LOADING * sizes.max()).sum())

    def is_simplest_possible(self, candidate: GridCandidate) -> bool:
        return candidate.value == 1 or super().is_simplest_possible(candidate)


class Budget(Sparsity):
    """The `OffDiagonalBudget`, from twice what a free fit would spend downwards."""

    larger_is_sparser = False

    def stand_in(self) -> float:
        return _papers_budget(self.data)

    def grid(self, count: int, values: Values) -> Array:
        B = leading_loadings(correlation(self.data.covariance)[0], values["rank"])
        spent = np.abs(B @ B.T).sum() - (B**2).sum()
        loosest = 2 * spent or 1.0
        return np.geomspace(loosest, loosest / BUDGET_RANGE, count)


@dataclass(eq=False, repr=False)
class GFA(PrecisionEstimator):
    """A sparse precision that is diagonal plus low rank (Zhou, Ying, Pu, Zhao and Wang).

    Parameters
    ----------
    rank
        The number of factors, or ``"auto"``.
    rho
        The `OffDiagonalBudget`, or ``"auto"``. None is the paper's ``2 p``.
    tau
        As for `FactorPrecision`.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    sparsity_parameter = "rho"

    rank: int | str = "auto"
    rho: float | str | None = None
    tau: float = 10.0

    def _parameters(self, data: Data) -> list[Parameter]:
        rho = _papers_budget(data) if self.rho is None else self.rho
        return [
            Rank(name="rank", value=self.rank, data=data),
            Budget(name="rho", value=rho, data=data, mean_degree=self.mean_degree),
        ]

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        terms = [OffDiagonalBudget(values["rho"]), *self._extra_terms]
        return declare_on(data, FactorPrecision(values["rank"], self.tau), terms, support)
