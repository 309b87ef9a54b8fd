"""The graphical lasso beside hidden factors, the count of those, and the range of its penalty."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InputError
from structgraph._util.inputs import check_count, check_size
from structgraph.api.problem import Problem
from structgraph.estimators.lasso import LassoEstimator, LassoPenalty
from structgraph.fitting.declaring import Mask
from structgraph.fitting.factors import Factors, find_factors
from structgraph.fitting.fits import Fit
from structgraph.fitting.tails import covariance_ratio
from structgraph.preparing.data import Data
from structgraph.preparing.noise import could_be_noise, sampling_error
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import GRID_SIZE, Parameter, RuledParameter, is_auto
from structgraph.tuning.paths import Path, Summary, count_loadings, parameter_cost, tabulate
from structgraph.variables.latent import LatentPrecision

# The sampling error in S is what the penalty must hold back. The factors explain the large
# correlations, so edges begin at a few times that.
STRONGEST = 4
BELOW_ENTRY_ERROR = 8  # the weakest penalty on the edges is this far below one entry's error
LEAST_RANGE = 30  # the strongest over the weakest
RANK_GROWTH = 1.5  # from one rank that is tried to the next


class _RankScore(NamedTuple):
    """A rank's extended BIC, and what that would be if the edges were free."""

    ebic: float
    without_edges: float
    summary: Summary


def _best_rank(scores: dict[int, _RankScore]) -> int:
    return min(sorted(scores), key=lambda rank: scores[rank].ebic)


def _ranks_to_try(scores: dict[int, _RankScore], most: int) -> Iterator[int]:
    """Ever larger ranks, and then those beside the best. The caller adds each one's score.

    The BIC may rise and fall again, while the factors take over from the edges. So the ranks grow
    until one would lose even with nothing to pay for its edges.
    """
    rank = 0
    while rank < most and scores[rank].without_edges <= scores[_best_rank(scores)].ebic:
        rank = min(max(int(RANK_GROWTH * rank), rank + 1), most)
        yield rank
    while True:
        best = _best_rank(scores)
        untried = [near for near in (best - 1, best + 1) if 0 < near <= most and near not in scores]
        if not untried:
            return
        yield untried[0]


class SparsePartPenalty(LassoPenalty):
    """The strength of the `L1` penalty on what the factors leave."""

    def grid(self, count: int, values: Values) -> Array:
        error = sampling_error(self.data)
        weakest = error / np.sqrt(len(self.data.nodes)) / BELOW_ENTRY_ERROR
        strongest = min(STRONGEST * error, self.data.typical_variance)
        return np.geomspace(max(strongest, LEAST_RANGE * weakest), weakest, count)

    def search_grid(self, criterion: str, values: Values) -> Array:
        """The largest covariances belong to the factors, so they add no values to the grid."""
        return self.grid(GRID_SIZE, values)


@dataclass(eq=False, repr=False)
class LatentGraphicalLasso(LassoEstimator):
    """A sparse graph beside a few hidden factors (Chandrasekaran, Parrilo and Willsky).

    The precision is sparse less low rank, and the edges are those of the sparse part. A factor that
    moves many columns, such as the market, then no longer joins them all to each other.

    Parameters
    ----------
    alpha
        The `L1` penalty on the sparse part, for the standardised data, or ``"auto"``.
    beta
        A penalty on the trace of the low-rank part, which then sets the number of factors and
        shrinks them. With ``"auto"``, their number is chosen instead.
    rank
        The most factors, or ``"auto"`` to choose that by the extended BIC. If it is given, it takes
        the place of `beta`. A factor that adds nothing to the edges is left out of `rank_`.
    relax
        As for `GraphicalLasso`. It also weakens any `beta`, along the factors that were found.

    Attributes
    ----------
    sparse_part_, low_rank_
        In the caller's units. Their difference is `precision_`.
    rank_
        The number of hidden factors.
    beta_
        The penalty on the trace. Under a rank, it is the least that would admit no further factor.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    penalty_kind = SparsePartPenalty

    alpha: ArrayLike = "auto"
    beta: float | str = "auto"
    _: KW_ONLY
    rank: int | str | None = None
    relax: float | str | None = None

    @property
    def _has_rank(self) -> bool:
        return self.rank is not None or is_auto(self.beta)

    def _fills_gaps(self) -> bool:
        """Factors that are held fixed would feed on what they had filled in themselves."""
        return not self._has_rank

    def _parameters(self, data: Data) -> list[Parameter]:
        if not self._has_rank:
            return [Parameter(name="beta", value=self.beta), *super()._parameters(data)]
        p = len(data.nodes)
        check_size(p, data.n_rows)
        rank = "auto" if self.rank is None else self.rank
        if not is_auto(rank):
            check_count(rank, 'rank, if it is not "auto",', 0)
            if int(rank) >= p:
                raise InputError(f"rank = {rank} must be below the {p} nodes.")
        count = RuledParameter(name="rank", value=rank, rule=partial(self._count_factors, data))
        return [count, *super()._parameters(data)]

    def _factors(self, data: Data, rank: int, limits: Monitor) -> Factors:
        return find_factors(data, self._fitter.settings, rank, limits.deadline)

    def _judge_rank(self, data: Data, rank: int, limits: Monitor) -> _RankScore:
        factors = self._factors(data, rank, limits)
        p = len(data.nodes)
        # The loadings are no choice among many, so only the edges bear the extension.
        loadings_cost = count_loadings(rank, p) * parameter_cost(data, gamma=0.0)
        without_edges = -2 * data.assumed_samples * factors.log_likelihood + loadings_cost
        if factors.improper:  # a factor that is an observed column is not a hidden one
            without_edges = np.inf
        n_charged = data.count_by_chance(*factors.edges)
        ebic = without_edges + n_charged * parameter_cost(data, self.ebic_gamma)
        n_edges = len(factors.edges[0])
        summary = Summary(n_edges, 2 * n_edges / p, factors.log_likelihood, None, ebic)
        return _RankScore(ebic, without_edges, summary)

    def _count_factors(self, data: Data, limits: Monitor) -> Path:
        """The rank with the lowest extended BIC, if the data shows any dependence."""
        if data.n_samples is None:
            raise InputError(
                'rank="auto" needs n_samples with a precomputed covariance. '
                "Give n_samples, or a number for rank."
            )
        # More would have as many loadings as there are covariances.
        most = (min(len(data.nodes), data.n_samples) - 1) // 2
        scores = {0: self._judge_rank(data, 0, limits)}
        for rank in _ranks_to_try(scores, most):
            score = self._judge_rank(data, rank, limits)
            if limits.seconds_left <= 0:
                break
            scores[rank] = score
        chosen = _best_rank(scores)
        if chosen and could_be_noise(data.table):
            chosen = 0
        table = tabulate("rank", {rank: scores[rank].summary.row() for rank in sorted(scores)})
        return Path("rank", table, chosen=chosen, on_edge=0 < chosen == most)

    def _with_findings(self, values: Values, data: Data, limits: Monitor) -> Values:
        if not self._has_rank:
            return values
        return values | {"factors": self._factors(data, values["rank"], limits)}

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        if not self._has_rank:
            return self._declare(LatentPrecision(values["beta"]), values["alpha"], support, data)
        # The lasso shrinks the other covariances by alpha, and prediction gains if these are too.
        alpha = float(np.mean(values["alpha"])) / data.typical_variance
        data, B, pair_scales = values["factors"].confined(data, alpha / (1 + alpha))
        return self._declare(LatentPrecision(B), values["alpha"], support, data, pair_scales)

    def _weakened(self, values: Values, relax: float, plain: Fit) -> Values:
        """The trace is relaxed along the factors that were found, and along no other direction."""
        weaker = super()._weakened(values, relax, plain)
        if self._has_rank:
            return weaker
        assert plain.hidden_rank is not None
        p = len(plain.data.nodes)
        _, eigenvectors = np.linalg.eigh(plain.result.low_rank)
        factors = eigenvectors[:, p - plain.hidden_rank :]
        return weaker | {"beta": values["beta"] * (np.eye(p) - (1 - relax) * factors @ factors.T)}

    def _model_attributes(self, fit: Fit) -> dict[str, object]:
        units = np.outer(fit.data.scale, fit.data.scale) * covariance_ratio(fit.result.nu)
        attributes: dict[str, object] = {
            "sparse_part": fit.result.sparse_part / units,
            "low_rank": fit.result.low_rank / units,
            "rank": fit.hidden_rank,
        }
        if self._has_rank:
            unexplained = fit.data.covariance - np.linalg.inv(fit.result.precision)
            attributes["beta"] = float(np.linalg.eigvalsh(unexplained)[-1])
        return attributes
