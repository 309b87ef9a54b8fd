"""The graphical lasso beside hidden factors, and the ranges of its two penalties."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike

from structgraph._util.arrays import Array
from structgraph.estimators.lasso import LassoEstimator, LassoPenalty
from structgraph.fitting.fits import Fit
from structgraph.fitting.tails import covariance_ratio
from structgraph.preparing.data import Data
from structgraph.preparing.noise import sampling_error
from structgraph.tuning.candidates import CLEARLY, GridCandidate
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import FRUITLESS, GRID_SIZE, GridParameter, Parameter, is_auto
from structgraph.variables.base import Variable
from structgraph.variables.latent import LatentPrecision

# These are multiples of the sampling error in S, which is what both penalties must hold back.
TRACE_GRID = (16, 8, *np.geomspace(4, 1 / 4, 9))  # finer where noise begins to pass for factors
NOISE_MARGIN = 1.4  # a trace penalty that noise does not pass
STRONGEST = 4  # on the edges; the factors explain the large correlations, so edges begin lower

BELOW_ENTRY_ERROR = 8  # the weakest penalty on the edges is this far below one entry's error
LEAST_RANGE = 30  # the strongest over the weakest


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

    def waits_for_plain_fits(self) -> bool:
        """These fits are too slow for that at any size."""
        return False


class TracePenalty(GridParameter):
    """The strength of the penalty on the low-rank part, from that which leaves no factor."""

    prefers_simple = True
    margin = CLEARLY  # weak factors always gain a little, by standing in for edges

    def stand_in(self) -> float:
        return sampling_error(self.data) * NOISE_MARGIN

    def grid(self, count: int, values: Values) -> Array:
        return np.asarray(np.multiply(sampling_error(self.data), TRACE_GRID))

    def has_turned(self, candidates: Sequence[GridCandidate]) -> bool:
        """The fits with no factor all tie, so only those with one can count against going on."""
        n_with_factors = sum(candidate.summary.rank != 0 for candidate in candidates)
        return n_with_factors >= FRUITLESS and super().has_turned(candidates)

    def is_simplest_possible(self, candidate: GridCandidate) -> bool:
        return candidate.summary.rank == 0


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

    fills_gaps = True

    alpha: ArrayLike = "auto"
    beta: float | str = "auto"
    _: KW_ONLY
    relax: float | str | None = None

    def _variable(self, values: Values) -> Variable:
        return LatentPrecision(values["beta"])

    def _penalty(self, data: Data) -> LassoPenalty:
        return SparsePartPenalty(
            name="alpha",
            value=self.alpha,
            data=data,
            mean_degree=self.mean_degree,
            is_chosen_again=is_auto(self.beta),
        )

    def _parameters(self, data: Data) -> list[Parameter]:
        return [*super()._parameters(data), TracePenalty(name="beta", value=self.beta, data=data)]

    def _weakened(self, values: Values, relax: float, plain: Fit) -> Values:
        """The trace is relaxed along the factors that were found, and along no other direction."""
        assert plain.hidden_rank is not None
        p = len(plain.data.nodes)
        _, eigenvectors = np.linalg.eigh(plain.result.low_rank)
        factors = eigenvectors[:, p - plain.hidden_rank :]
        trace_weights = values["beta"] * (np.eye(p) - (1 - relax) * factors @ factors.T)
        return super()._weakened(values, relax, plain) | {"beta": trace_weights}

    def _model_attributes(self, fit: Fit) -> dict[str, object]:
        units = np.outer(fit.data.scale, fit.data.scale) * covariance_ratio(fit.result.nu)
        return {
            "sparse_part": fit.result.sparse_part / units,
            "low_rank": fit.result.low_rank / units,
            "rank": fit.hidden_rank,
        }
