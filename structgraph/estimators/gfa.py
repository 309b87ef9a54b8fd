"""A precision that is diagonal plus low rank, and the ranges of its rank and its budget."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.inputs import check_count, check_size
from structgraph.api.problem import Problem
from structgraph.estimators.precision import PrecisionEstimator
from structgraph.fitting.declaring import Mask, declare_on, extra_terms
from structgraph.fitting.em import tamed
from structgraph.fitting.fits import Fit
from structgraph.linalg.dense import correlation
from structgraph.modeling.constraints import OffDiagonalBudget
from structgraph.outer.factor import leading_loadings
from structgraph.preparing.data import Data
from structgraph.preparing.noise import has_strong_factors
from structgraph.tuning.candidates import GridCandidate
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import GridParameter, Parameter, Sparsity, is_auto
from structgraph.variables.factor import FactorPrecision

# To imitate a common factor takes nearly as many factors as nodes. Past this many nodes such fits
# are too slow, so only a few factors are tried.
QUICK_NODES = 100
FEW_FACTORS = 12
IMITATING_RANKS = 4  # evenly spaced, since no rank is the true one
DOUBLINGS = 12  # of an imitation's budget, from a quarter of the paper's to 1,024 times it
LEAST_LOADING = 0.05  # of the largest; the fit leaves small loadings that are not exactly zero
BUDGET_RANGE = 50  # the loosest budget over the tightest, which leaves few edges


def _papers_budget(data: Data) -> float:
    return 2.0 * len(data.nodes)


@dataclass(frozen=True, eq=False, kw_only=True)
class Rank(GridParameter):
    """The number of factors, from none upwards. If it `imitates`, the data has common factors."""

    prefers_simple = True

    imitates: bool

    def grid(self, count: int, values: Values) -> Array:
        p = len(self.data.nodes)
        if not self.imitates:
            return np.arange(p)
        most = p - 1 if p <= QUICK_NODES else FEW_FACTORS
        shares = np.arange(1, IMITATING_RANKS + 1) / IMITATING_RANKS
        return np.unique(np.ceil(most * shares).astype(int))

    def caution(self, chosen: GridCandidate) -> str | None:
        """A true factor joins two nodes or more, so there are at most half as many as nodes."""
        if chosen.value <= (1 if self.imitates else len(self.data.nodes) / 2):
            return None
        return (
            f"GFA does not suit this data. It took rank = {chosen.value} for "
            f"{len(self.data.nodes)} nodes, to imitate a precision that is not diagonal plus low "
            "rank. For columns that share common factors, as returns and test scores do, use "
            "LatentGraphicalLasso. For any other sparse graph, use GraphicalLasso."
        )

    def count_free(self, fit: Fit) -> int:
        """A factor's edges all come from its loadings."""
        if fit.n_edges == 0:
            return 0
        sizes = np.abs(fit.result.loadings)
        return int((sizes > LEAST_LOADING * sizes.max()).sum())

    def is_simplest_possible(self, candidate: GridCandidate) -> bool:
        return candidate.value <= 1 or super().is_simplest_possible(candidate)


class Budget(Sparsity):
    """The `OffDiagonalBudget`, from twice what a free fit would spend downwards."""

    larger_is_sparser = False

    def stand_in(self) -> float:
        return _papers_budget(self.data)

    def grid(self, count: int, values: Values) -> Array:
        B = leading_loadings(correlation(self.data.covariance)[0], max(values["rank"], 1))
        spent = np.abs(B @ B.T).sum() - (B**2).sum()
        loosest = 2 * spent or 1.0
        return np.geomspace(loosest, loosest / BUDGET_RANGE, count)


class ImitatingBudget(Budget):
    """The budget of a fit that imitates common factors, which grows with their strength."""

    prefers_simple = True

    def grid(self, count: int, values: Values) -> Array:
        tightest = _papers_budget(self.data) / 4
        return np.geomspace(tightest, tightest * 2**DOUBLINGS, count)

    def search_grid(self, criterion: str, values: Values) -> Array:
        return self.grid(DOUBLINGS + 1, values)

    def has_turned(self, candidates: Sequence[GridCandidate]) -> bool:
        """These graphs are all but complete, so their edges say nothing."""
        return GridParameter.has_turned(self, candidates)


@dataclass(eq=False, repr=False)
class GFA(PrecisionEstimator):
    """A sparse precision that is diagonal plus low rank (Zhou, Ying, Pu, Zhao and Wang).

    Parameters
    ----------
    rank
        The number of factors, or ``"auto"``, which gives 0 and no edge if the data shows none.
    rho
        The `OffDiagonalBudget`, or ``"auto"``. None is the paper's ``2 p``, unless the rank is
        chosen to imitate common factors. That takes a looser budget, which is then chosen too.
    tau
        As for `FactorPrecision`.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    sparsity_parameter = "rho"

    rank: int | str = "auto"
    rho: float | str | None = None
    tau: float = 10.0

    def _parameters(self, data: Data) -> list[Parameter]:
        p = len(data.nodes)
        imitates = False
        if is_auto(self.rank) or is_auto(self.rho):
            check_size(p, data.n_rows)
            imitates = has_strong_factors(tamed(data, self._fitter.settings))
        rho = self.rho
        if rho is None:
            rho = "auto" if imitates and p <= QUICK_NODES else _papers_budget(data)
        budget = ImitatingBudget if imitates and self.mean_degree is None else Budget
        return [
            Rank(name="rank", value=self.rank, data=data, imitates=imitates),
            budget(name="rho", value=rho, data=data, mean_degree=self.mean_degree),
        ]

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        rank = values["rank"]
        check_count(rank, 'rank, if it is not "auto",', 0)
        # With no factor there is no edge, which is one factor on no budget.
        terms = [OffDiagonalBudget(values["rho"] if rank else 0.0)]
        variable = FactorPrecision(max(rank, 1), self.tau)
        extra = extra_terms(self.constraints, variable, data)
        return declare_on(data, variable, terms, support, extra)
