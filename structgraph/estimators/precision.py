"""Estimators of a precision matrix."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from structgraph.arrays import Array, cholesky, correlation, inverse
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.data import Data
from structgraph.outer.factor import leading_loadings
from structgraph.problem import Problem, declare
from structgraph.projections import project_psd
from structgraph.result import Result
from structgraph.terms.base import Term
from structgraph.terms.constraints import Attractive, OffDiagonalBudget
from structgraph.terms.penalties import L1
from structgraph.variables import FactorPrecision, Precision

INDEFINITE_MARGIN = 1.5  # folds have fewer rows, and are further from definite
MOST_FACTORS = 12  # that "auto" considers


class PrecisionEstimator(GraphEstimator):
    """These add `precision_` and `covariance_`, in the caller's units."""

    usual_criterion = "cv"

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        S, p = data.covariance, len(data.nodes)
        empty = np.abs(S - np.diag(S.diagonal())).max() or S.max()  # no edge is left from here
        enough_samples = data.n_samples is None or data.n_samples > p
        lowest = empty * (0.01 if enough_samples else 0.1)
        if data.Z is None:  # S may be indefinite, and then alpha must reach a definite matrix
            nearest = correlation(project_psd(S))[0] * np.sqrt(np.outer(S.diagonal(), S.diagonal()))
            lowest = max(lowest, min(INDEFINITE_MARGIN * np.abs(nearest - S).max(), 0.9 * empty))
        return np.geomspace(empty, lowest, count)

    def _expose(self, result: Result) -> None:
        units = np.outer(self.scale_, self.scale_)
        factor = cholesky(result.precision.copy())
        assert factor is not None
        self.precision_, self.covariance_ = result.precision / units, inverse(factor) * units

    def _log_jacobian(self) -> float:
        return -float(np.log(self.scale_).sum())


@dataclass(eq=False, repr=False)
class GraphicalLasso(PrecisionEstimator):
    """A sparse precision, by maximum likelihood with an `L1` penalty off the diagonal.

    Parameters
    ----------
    alpha
        The penalty on the standardised data: a number, a matrix, or ``"auto"``.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    alpha: Any = "auto"

    def _problem(self, data: Data, **values: Any) -> Problem:
        return declare(Precision(), data.loss(self.nu), [L1(values["alpha"]), *self._extra_terms])


@dataclass(eq=False, repr=False)
class AttractiveGraph(PrecisionEstimator):
    """A precision with no negative partial correlation (MTP2). It needs no tuning, even if n < p.

    Parameters
    ----------
    alpha
        An optional `L1` penalty, as for `GraphicalLasso`.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    alpha: Any = 0.0

    def _problem(self, data: Data, **values: Any) -> Problem:
        terms: list[Term] = [L1(values["alpha"]), Attractive(), *self._extra_terms]
        return declare(Precision(), data.loss(self.nu), terms)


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

    def _values(self, data: Data) -> dict[str, Any]:
        return {"rank": self.rank, "rho": 2.0 * len(data.nodes) if self.rho is None else self.rho}

    def _provisional(self, name: str, data: Data) -> float:
        return 2.0 * len(data.nodes)

    def _problem(self, data: Data, **values: Any) -> Problem:
        terms = [OffDiagonalBudget(values["rho"]), *self._extra_terms]
        return declare(FactorPrecision(values["rank"], self.tau), data.loss(self.nu), terms)

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        if name == "rank":
            return np.arange(1, min(max(len(data.nodes) // 2, 1), MOST_FACTORS) + 1)
        B = leading_loadings(correlation(data.covariance)[0], values["rank"])
        loose = 2 * (np.abs(B @ B.T).sum() - (B**2).sum()) or 1.0  # past what a free fit spends
        return np.geomspace(loose, loose / 50, count)
