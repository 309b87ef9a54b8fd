"""The graphical lasso and its attractive form, and the range of their penalty."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from structgraph._util.arrays import Array
from structgraph._util.inputs import MAX_NODES, check_number
from structgraph.api.problem import Problem
from structgraph.estimators.precision import PrecisionEstimator
from structgraph.fitting.core import edge_ends
from structgraph.fitting.declaring import Mask, declare_on, extra_terms
from structgraph.fitting.expectations import Settings
from structgraph.fitting.fits import Fit
from structgraph.modeling.constraints import Attractive
from structgraph.modeling.penalties import L1
from structgraph.modeling.terms import Term
from structgraph.preparing.copied_columns import determined_columns, determined_nodes
from structgraph.preparing.data import Data
from structgraph.preparing.moments import pairwise_correlations
from structgraph.preparing.noise import (
    could_be_noise,
    could_be_noise_without,
    distance_from_definite,
)
from structgraph.preparing.table import Table
from structgraph.tuning.candidates import GridCandidate, lowest
from structgraph.tuning.learner import MANY_NODES, Values
from structgraph.tuning.parameters import Parameter, Relaxation, Sparsity, is_auto
from structgraph.tuning.paths import Summary
from structgraph.variables.base import Variable
from structgraph.variables.precision import Precision

RELAXATIONS = (1.0, 0.5, 0.2, 0.05, 0.01)  # not 0, at which a short sample may have no solution

# The weakest penalty, as a share of that which leaves no edge.
WEAKEST = 0.01
WEAKEST_IF_SHORT = 0.1  # with fewer samples than nodes, weaker ones are slow and only overfit
WEAKEST_AT_MOST = 0.9  # so that the grid always has a range

SURELY_EMPTY = 1.5  # times the largest covariance, however the rows come to be weighed

TRAINING_SHARE = 0.8  # of the rows, in one of five folds
INDEFINITE_MARGIN = 1.5  # folds have fewer rows, and are further from definite
# For the extended BIC, the grid also has the penalties that these many covariances per node pass.
FIRST_EDGES_PER_NODE = (0.5, 16)
FINE_STEPS = 11  # each with about 40% more edges than the last
JUST_BELOW = 1 - 1e-9  # an edge appears only below its covariance


@dataclass(frozen=True, eq=False, kw_only=True)
class LassoPenalty(Sparsity):
    """The strength of an `L1` penalty, from that which leaves no edge downwards.

    The `settings` say whether each fit weighs the rows or fills in their gaps for itself.
    """

    takes_relaxation = True

    settings: Settings
    is_cross_validated: bool

    def stand_in(self) -> float:
        return 1.0

    def grid(self, count: int, values: Values) -> Array:
        strongest = self._entry_points()[0] or self.data.typical_variance
        return np.geomspace(strongest, self._weakest(strongest), count)

    def _entry_points(self) -> Array:
        """The penalties below which each pair would join an empty graph, largest first."""
        data = self.data
        coverage = data.table.coverage
        if coverage is None:
            return data.largest_covariances()
        if self.settings.fills_in(data):
            spreads = np.sqrt(data.covariance.diagonal())
            seen = np.nan_to_num(pairwise_correlations(data.table)) * np.outer(spreads, spreads)
            pulls = seen * coverage / coverage.max()
        else:
            is_plain = np.abs(data.covariance) > data.typical_variance * data.chance_by_pair()
            pulls = np.where(is_plain, data.covariance, data.covariance / data.relative_errors())
        return np.sort(np.abs(pulls[np.triu_indices(len(pulls), 1)]))[::-1]

    def _weakest(self, strongest: float) -> float:
        data = self.data
        p = len(data.nodes)
        n = data.n_samples
        if p > MAX_NODES and n is not None:
            # Below this, chance alone gives a fold an edge for each node, and the factor fills in.
            chance = -ndtri(0.5 / p) / np.sqrt(TRAINING_SHARE * n) * data.typical_variance
            return float(min(chance, WEAKEST_AT_MOST * strongest))
        is_short = data.n_rows is not None and data.n_rows <= p
        weakest = strongest * (WEAKEST_IF_SHORT if is_short else WEAKEST)
        if data.Z is not None:
            return weakest
        # S may be indefinite, and then the penalty must reach a definite matrix.
        needed = INDEFINITE_MARGIN * distance_from_definite(data.covariance)
        return max(weakest, min(needed, WEAKEST_AT_MOST * strongest))

    def search_grid(self, criterion: str, values: Values) -> Array:
        grid = super().search_grid(criterion, values)
        if self.settings.needs_em(self.data):  # which moves the point where the first edge appears
            grid = np.append(SURELY_EMPTY * grid[0], grid)
        if criterion == "cv":
            return grid
        # On strongly correlated data one step can go from no edge to more than the BIC allows.
        sizes = self._entry_points()
        fewest, most = np.multiply(FIRST_EDGES_PER_NODE, len(self.data.nodes))
        counts = np.geomspace(fewest, most, FINE_STEPS).astype(int)
        finer = sizes[counts[counts < len(sizes) - 1]]
        finer = finer[finer > grid[-1]] * JUST_BELOW
        return np.unique(np.concatenate([grid, finer]))[::-1]

    @property
    def stride(self) -> int:
        """Over many nodes, a held-out loss is so smooth that every other value shows its turn."""
        return 2 if self.is_cross_validated and len(self.data.nodes) > MANY_NODES else 1

    def may_stop_at(self, value: float, criterion: str) -> bool:
        """A new edge costs the BIC in full at once, and gains only as the penalty falls.

        So a rise means nothing until the penalty is down to the covariances that chance can give.
        """
        return criterion == "cv" or self._is_within_chance(value)

    def _is_within_chance(self, value: float) -> bool:
        return value <= 2 * self.data.chance_covariance(self.data.assumed_samples)

    def has_turned(self, candidates: Sequence[GridCandidate]) -> bool:
        """Under a strong common factor, the lasso sheds edges for a while before it gains again.

        So the score has turned only if it is a larger graph that made it worse. Nor do the first
        edges tell, while the penalty still takes most of their strength.
        """
        if candidates[-1].value > candidates[0].value / 2:
            return False
        has_grown = candidates[-1].summary.n_edges > candidates[lowest(candidates)].summary.n_edges
        return has_grown and super().has_turned(candidates)

    def choice(self, candidates: Sequence[GridCandidate]) -> int:
        """A search takes the luckiest of many fits, so first the data must show some dependence."""
        position = super().choice(candidates)
        if not self.is_simplest_possible(candidates[0]):
            return position
        table = self.data.table
        is_unscored = determined_columns(self.data)
        if is_unscored.any():
            is_empty = self.is_simplest_possible(candidates[position])
            if is_empty or could_be_noise_without(table, is_unscored):
                position = self._last_without_scored_edges(candidates, is_unscored)
        return 0 if position > 0 and could_be_noise(table) else position

    def _last_without_scored_edges(
        self, candidates: Sequence[GridCandidate], is_unscored: Array
    ) -> int:
        """Copies and totals are not scored, so they keep their edges where the rest have none."""
        for position in range(1, len(candidates)):
            sources, targets = edge_ends(candidates[position].result, 0.0)
            has_scored_edge = not (is_unscored[sources] | is_unscored[targets]).all()
            if has_scored_edge or self._is_within_chance(candidates[position].value):
                return position - 1
        return len(candidates) - 1

    def count_charged(self, summary: Summary) -> int:
        return summary.n_edges


def _on_every_pair(penalties: Array, table: Table) -> Array:
    """A term is declared over all the caller's columns, of which a fold may lack some."""
    widened = np.zeros((len(table.columns), len(table.columns)))
    widened[np.ix_(table.kept, table.kept)] = penalties
    np.fill_diagonal(widened, 0.0)
    return widened


class LassoEstimator(PrecisionEstimator):
    """These have an `L1` penalty, which may be relaxed."""

    penalty_kind: ClassVar[type[LassoPenalty]] = LassoPenalty

    alpha: ArrayLike
    relax: float | str | None

    def _sign_constraints(self) -> list[Term]:
        return []

    def _penalty(self, data: Data) -> LassoPenalty:
        return self.penalty_kind(
            name="alpha",
            value=self.alpha,
            data=data,
            mean_degree=self.mean_degree,
            settings=self._fitter.settings,
            is_cross_validated=self._search_settings(data, False).criterion == "cv",
        )

    def _parameters(self, data: Data) -> list[Parameter]:
        relax = self.relax
        if relax is None:
            relax = "auto" if is_auto(self.alpha) and self.mean_degree is None else 1.0
        return [self._penalty(data), Relaxation(name="relax", value=relax, options=RELAXATIONS)]

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        return self._declare(Precision(), values["alpha"], support, data)

    def _declare(
        self,
        variable: Variable,
        alpha: ArrayLike,
        support: Mask | None,
        data: Data,
        pair_scales: Array | float = 1.0,
    ) -> Problem:
        """A number for alpha follows the scale of each pair's noise. A matrix is as it is given."""
        if np.ndim(alpha) == 0:
            check_number(alpha, "alpha")
            alpha = np.multiply(self._under_gaps(float(np.asarray(alpha)), data), pair_scales)
            if alpha.ndim:
                alpha = _on_every_pair(alpha, data.table)
        terms = [L1(alpha), *self._sign_constraints()]
        extra = extra_terms(self.constraints, variable, data)
        return declare_on(data, variable, terms, support, extra)

    def _under_gaps(self, alpha: float, data: Data) -> Array | float:
        """With gaps, alpha is the penalty on the pair of nodes that has the most rows.

        Another pair's grows with its error, but no further than chance calls for.
        """
        coverage = data.table.coverage
        if coverage is None:
            return alpha
        if self._fitter.settings.fills_in(data):
            # A pair pulls only with the rows that it has, so one with few is held back already.
            return alpha * float(coverage.max())
        enough = np.maximum(data.typical_variance * data.chance_by_pair(), alpha)
        return np.asarray(np.minimum(alpha * data.relative_errors(), enough))

    def _as_fold(self, fold: Data, whole: Data) -> Data:
        """Given a total, its parts are all related. Only a dense graph could then undo that.

        A caller's constraints may need edges at every node, so under those none is isolated.
        """
        if extra_terms(self.constraints, Precision(), whole):
            return fold
        return fold.with_isolated(determined_nodes(fold, whole))

    def _is_convex(self, data: Data) -> bool:
        return all(term.is_convex for term in extra_terms(self.constraints, Precision(), data))

    def _relaxation(self, values: Values) -> float:
        return float(values["relax"])

    def _weakened(self, values: Values, relax: float, plain: Fit) -> Values:
        return values | {"alpha": np.multiply(relax, values["alpha"])}


@dataclass(eq=False, repr=False)
class GraphicalLasso(LassoEstimator):
    """A sparse precision, by maximum likelihood with an `L1` penalty off the diagonal.

    Parameters
    ----------
    alpha
        The penalty on the standardised data: a number, a matrix, or ``"auto"``. With gaps, a
        number is the penalty on the pair of columns that shares the most rows.
    relax
        The relaxed lasso (Meinshausen): `alpha` chooses the edges, which are then fitted with the
        penalty ``relax * alpha``. It is a number from 0 to 1, or ``"auto"``. By default it is
        chosen if `alpha` is, and is otherwise 1, which is the plain lasso.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    alpha: ArrayLike = "auto"
    _: KW_ONLY
    relax: float | str | None = None

    def _fills_gaps(self) -> bool:
        return True


@dataclass(eq=False, repr=False)
class AttractiveGraph(LassoEstimator):
    """A precision with no negative partial correlation (MTP2). It needs no tuning, even if n < p.

    Parameters
    ----------
    alpha, relax
        An optional `L1` penalty and its relaxation, as for `GraphicalLasso`.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    alpha: ArrayLike = 0.0
    _: KW_ONLY
    relax: float | str | None = None

    def _sign_constraints(self) -> list[Term]:
        return [Attractive()]
