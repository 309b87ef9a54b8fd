"""Estimators of a precision matrix."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property, partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri
from sklearn.utils.validation import check_is_fitted

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.inputs import MAX_NODES, check_size
from structgraph.api.problem import Problem
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.criteria import Tuner
from structgraph.estimators.paths import count_edges, hidden_rank
from structgraph.estimators.tuning import is_auto
from structgraph.fitting.fits import Fit, Start
from structgraph.fitting.tails import covariance_ratio
from structgraph.linalg.dense import cholesky, correlation, inverse
from structgraph.linalg.projections import project_psd
from structgraph.modeling.constraints import Attractive, OffDiagonalBudget
from structgraph.modeling.penalties import L1
from structgraph.modeling.terms import Term
from structgraph.modeling.variables import FactorPrecision, LatentPrecision, Precision, Variable
from structgraph.outer.factor import leading_loadings
from structgraph.preparing.data import Data
from structgraph.preparing.noise import sampling_error

INDEFINITE_MARGIN = 1.5  # folds have fewer rows, and are further from definite
NOISE_MARGIN = 1.4
MOST_FACTORS = 12  # that "auto" considers


class PrecisionEstimator(GraphEstimator):
    """These add `covariance_`, its inverse `precision_`, and `scatter_`, in the caller's units.

    With `nu`, `scatter_` is the shape matrix of the Student-t law, and `covariance_` is
    ``nu / (nu - 2)`` times that. At ``nu <= 2`` there is no covariance, and both hold
    the scatter.
    """

    usual_criterion = "cv"

    @cached_property
    def precision_(self) -> Any:
        """The inverse of `covariance_`, which is sparse past 10,000 nodes."""
        return self.get_precision()

    @cached_property
    def scatter_(self) -> Array:
        """The shape matrix of the fitted law. It is dense, and is computed on first use."""
        check_is_fitted(self)
        check_size(len(self.scale_), advice="The covariance is dense: read precision_ instead.")
        factor = cholesky(self.result_.precision.copy())
        assert factor is not None
        return np.asarray(inverse(factor) * np.outer(self.scale_, self.scale_))

    @cached_property
    def covariance_(self) -> Array:
        """The covariance of the fitted law."""
        return self.scatter_ * covariance_ratio(self.nu_)


class LassoEstimator(PrecisionEstimator):
    """These have an `L1` penalty, which may be relaxed."""

    tunable: ClassVar[tuple[str, ...]] = ("alpha", "relax")

    def _variable(self, values: dict[str, Any]) -> Variable:
        return Precision()

    def _signs(self) -> list[Term]:
        return []

    def _values(self, data: Data, searching: bool) -> dict[str, Any]:
        joint = searching and is_auto(self.alpha) and self.mean_degree is None
        usual = "auto" if joint else 1.0
        return {"alpha": self.alpha, "relax": usual if self.relax is None else self.relax}

    def _provisional(self, name: str, data: Data) -> float:
        return 1.0

    def _is_convex(self, name: str) -> bool:
        return all(term.is_convex for term in self._extra_terms)

    def _problem(self, values: dict[str, Any], support: Array | None, data: Data) -> Problem:
        terms = [L1(values["alpha"]), *self._signs(), *self._extra_terms]
        return self._declare(data, self._variable(values), terms, support)

    def _weaker(self, plain: Fit, values: dict[str, Any]) -> dict[str, Any]:
        return values | {"alpha": np.multiply(values["relax"], values["alpha"])}

    def _relax(self, plain: Fit, values: dict[str, Any], limits: Monitor, start: Start) -> Fit:
        if not (count_edges(plain.result) or "beta" in values):
            return plain
        weaker = self._weaker(plain, values)
        problem_on = partial(self._problem, weaker, plain.result.adjacency)
        fit = self._fit_declared(problem_on, plain.data, limits, start)
        return replace(fit, result=replace(fit.result, nu=plain.result.nu), earlier=plain.endings)

    def _search_grid(self, name: str, tuner: Tuner, values: dict[str, Any]) -> Array:
        if name == "relax":
            return np.ones(1)
        grid = super()._search_grid(name, tuner, values)
        if tuner.criterion(name) == "cv" or "beta" in values:
            return grid
        # On strongly correlated data one step can go from no edge to more than the BIC allows.
        sizes, p = tuner.data.largest_covariances(), len(tuner.data.nodes)
        counts = np.geomspace(p / 2, 16 * p, 11).astype(int)
        between = sizes[counts[counts < len(sizes) - 1]]
        return np.unique(np.r_[grid, between[between > grid[-1]] * (1 - 1e-9)])[::-1]

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        p = len(data.nodes)
        empty = data.largest_covariances()[0] or data.typical_variance  # no edge is left from here
        enough_samples = data.n_samples is None or data.n_samples > p
        lowest = empty * (0.01 if enough_samples else 0.1)
        if p > MAX_NODES and data.n_samples:
            # Below this, chance alone gives a fold an edge for each node, and the factor fills in.
            chance = -ndtri(0.5 / p) / np.sqrt(0.8 * data.n_samples) * data.typical_variance
            return np.geomspace(empty, min(chance, 0.9 * empty), count)
        if data.Z is None:  # S may be indefinite, and then alpha must reach a definite matrix
            S = data.covariance
            nearest = correlation(project_psd(S))[0] * np.sqrt(np.outer(S.diagonal(), S.diagonal()))
            lowest = max(lowest, min(INDEFINITE_MARGIN * np.abs(nearest - S).max(), 0.9 * empty))
        return np.geomspace(empty, lowest, count)


@dataclass(eq=False, repr=False)
class GraphicalLasso(LassoEstimator):
    """A sparse precision, by maximum likelihood with an `L1` penalty off the diagonal.

    Parameters
    ----------
    alpha
        The penalty on the standardised data: a number, a matrix, or ``"auto"``.
    relax
        The relaxed lasso (Meinshausen): `alpha` chooses the edges, which are then fitted with the
        penalty ``relax * alpha``. It is a number from 0 to 1, or ``"auto"``. By default it is
        chosen if `alpha` is, and is otherwise 1, which is the plain lasso.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    fills_gaps = True

    alpha: Any = "auto"
    _: KW_ONLY
    relax: float | str | None = None


@dataclass(eq=False, repr=False)
class AttractiveGraph(LassoEstimator):
    """A precision with no negative partial correlation (MTP2). It needs no tuning, even if n < p.

    Parameters
    ----------
    alpha, relax
        An optional `L1` penalty and its relaxation, as for `GraphicalLasso`.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    alpha: Any = 0.0
    _: KW_ONLY
    relax: float | str | None = None

    def _signs(self) -> list[Term]:
        return [Attractive()]


def _sampling_error(data: Data) -> float:
    return data.memo.recall("sampling error", partial(sampling_error, data))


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
        The penalty on the trace of the low-rank part, or ``"auto"``.
    relax
        As for `GraphicalLasso`. It also weakens `beta`, along the factors that were found.

    Attributes
    ----------
    sparse_part_, low_rank_
        In the caller's units. Their difference is `precision_`.
    rank_
        The number of hidden factors.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    tunable, chosen_again, fills_gaps = ("alpha", "relax", "beta"), ("alpha",), True

    alpha: Any = "auto"
    beta: float | str = "auto"
    _: KW_ONLY
    relax: float | str | None = None

    def _values(self, data: Data, searching: bool) -> dict[str, Any]:
        return super()._values(data, searching) | {"beta": self.beta}

    def _variable(self, values: dict[str, Any]) -> Variable:
        return LatentPrecision(values["beta"])

    def _provisional(self, name: str, data: Data) -> float:
        """A little above the largest eigenvalue of the sampling error in what factors leave."""
        return _sampling_error(data) * NOISE_MARGIN if name == "beta" else 1.0

    def _weaker(self, plain: Fit, values: dict[str, Any]) -> dict[str, Any]:
        """The trace is relaxed along the factors that were found, and along no other direction."""
        Z = plain.result.low_rank
        factors = np.linalg.eigh(Z)[1][:, len(Z) - hidden_rank(plain.result) :]
        B = values["beta"] * (np.eye(len(Z)) - (1 - values["relax"]) * factors @ factors.T)
        return super()._weaker(plain, values) | {"beta": B}

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        if name == "beta":
            return np.asarray(_sampling_error(data) * np.r_[16, 8, np.geomspace(4, 1 / 4, 9)])
        # The factors explain the large correlations, so the edges begin far below them.
        lowest = _sampling_error(data) / np.sqrt(len(data.nodes)) / 8
        return np.geomspace(
            max(min(_sampling_error(data) * 4, 1.0 * data.typical_variance), 30 * lowest),
            lowest,
            count,
        )

    def _matrices(self, fit: Fit) -> dict[str, Any]:
        result = fit.result
        units = np.outer(fit.data.scale, fit.data.scale) * covariance_ratio(result.nu)
        return {
            "sparse_part": result.sparse_part / units,
            "low_rank": result.low_rank / units,
            "rank": hidden_rank(result),
        }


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
    tunable = ("rank", "rho")

    rank: int | str = "auto"
    rho: float | str | None = None
    tau: float = 10.0

    def _values(self, data: Data, searching: bool) -> dict[str, Any]:
        return {"rank": self.rank, "rho": 2.0 * len(data.nodes) if self.rho is None else self.rho}

    def _provisional(self, name: str, data: Data) -> float:
        return 2.0 * len(data.nodes)

    def _problem(self, values: dict[str, Any], support: Array | None, data: Data) -> Problem:
        terms = [OffDiagonalBudget(values["rho"]), *self._extra_terms]
        return self._declare(data, FactorPrecision(values["rank"], self.tau), terms)

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        if name == "rank":
            check_size(len(data.nodes), data.n_samples)
            return np.arange(1, min(max(len(data.nodes) // 2, 1), MOST_FACTORS) + 1)
        B = leading_loadings(correlation(data.covariance)[0], values["rank"])
        loose = 2 * (np.abs(B @ B.T).sum() - (B**2).sum()) or 1.0  # past what a free fit spends
        return np.geomspace(loose, loose / 50, count)
