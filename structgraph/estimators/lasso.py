"""The graphical lasso and its attractive form, and the range of their penalty."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri

from structgraph._util.arrays import Array
from structgraph._util.inputs import MAX_NODES
from structgraph.api.problem import Problem
from structgraph.estimators.precision import PrecisionEstimator
from structgraph.fitting.declaring import Mask, declare_on
from structgraph.fitting.fits import Fit
from structgraph.modeling.constraints import Attractive
from structgraph.modeling.penalties import L1
from structgraph.modeling.terms import Term
from structgraph.modeling.variables import Precision, Variable
from structgraph.preparing.data import Data
from structgraph.preparing.noise import distance_from_definite
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import Parameter, Relaxation, Sparsity, is_auto

RELAXATIONS = (1.0, 0.5, 0.2, 0.05, 0.01)  # not 0, at which a short sample may have no solution
QUICK_NODES = 100  # up to which a few more fits cost little

# The weakest penalty, as a share of that which leaves no edge.
WEAKEST = 0.01
WEAKEST_IF_SHORT = 0.1  # with fewer samples than nodes, weaker ones are slow and only overfit
WEAKEST_AT_MOST = 0.9  # so that the grid always has a range

TRAINING_SHARE = 0.8  # of the rows, in one of five folds
INDEFINITE_MARGIN = 1.5  # folds have fewer rows, and are further from definite
# For the extended BIC, the grid also has the penalties that these many covariances per node pass.
FIRST_EDGES_PER_NODE = (0.5, 16)
FINE_STEPS = 11  # each with about 40% more edges than the last
JUST_BELOW = 1 - 1e-9  # an edge appears only below its covariance


class LassoPenalty(Sparsity):
    """The strength of an `L1` penalty, from that which leaves no edge downwards."""

    takes_relaxation = True

    def stand_in(self) -> float:
        return 1.0

    def grid(self, count: int, values: Values) -> Array:
        strongest = self.data.largest_covariances()[0] or self.data.typical_variance
        return np.geomspace(strongest, self._weakest(strongest), count)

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
        if criterion == "cv":
            return grid
        # On strongly correlated data one step can go from no edge to more than the BIC allows.
        sizes = self.data.largest_covariances()
        fewest, most = np.multiply(FIRST_EDGES_PER_NODE, len(self.data.nodes))
        counts = np.geomspace(fewest, most, FINE_STEPS).astype(int)
        finer = sizes[counts[counts < len(sizes) - 1]]
        finer = finer[finer > grid[-1]] * JUST_BELOW
        return np.unique(np.concatenate([grid, finer]))[::-1]

    def may_stop_at(self, value: float, criterion: str) -> bool:
        """A new edge costs the BIC in full at once, and gains only as the penalty falls.

        So a rise means nothing until the penalty is down to the covariances that chance can give.
        """
        if criterion == "cv":
            return True
        return value <= 2 * self.data.chance_covariance(self.data.assumed_samples)

    def waits_for_plain_fits(self) -> bool:
        """Near copies can make the score fall again, where the plain lasso catches up."""
        return len(self.data.nodes) <= QUICK_NODES


class LassoEstimator(PrecisionEstimator):
    """These have an `L1` penalty, which may be relaxed."""

    alpha: ArrayLike
    relax: float | str | None

    def _variable(self, values: Values) -> Variable:
        return Precision()

    def _sign_constraints(self) -> list[Term]:
        return []

    def _penalty(self, data: Data) -> LassoPenalty:
        return LassoPenalty(name="alpha", value=self.alpha, data=data, mean_degree=self.mean_degree)

    def _parameters(self, data: Data) -> list[Parameter]:
        relax = self.relax
        if relax is None:
            relax = "auto" if is_auto(self.alpha) and self.mean_degree is None else 1.0
        return [self._penalty(data), Relaxation(name="relax", value=relax, options=RELAXATIONS)]

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        terms = [L1(values["alpha"]), *self._sign_constraints(), *self._extra_terms]
        return declare_on(data, self._variable(values), terms, support)

    def _is_convex(self) -> bool:
        return all(term.is_convex for term in self._extra_terms)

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
        The penalty on the standardised data: a number, a matrix, or ``"auto"``.
    relax
        The relaxed lasso (Meinshausen): `alpha` chooses the edges, which are then fitted with the
        penalty ``relax * alpha``. It is a number from 0 to 1, or ``"auto"``. By default it is
        chosen if `alpha` is, and is otherwise 1, which is the plain lasso.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    fills_gaps = True

    alpha: ArrayLike = "auto"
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

    alpha: ArrayLike = 0.0
    _: KW_ONLY
    relax: float | str | None = None

    def _sign_constraints(self) -> list[Term]:
        return [Attractive()]
