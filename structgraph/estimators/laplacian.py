"""What the estimators of a Laplacian share, and that of a connected graph."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.inputs import MAX_NODES, check_choice, check_number
from structgraph.api.problem import Problem
from structgraph.estimators.base import GraphEstimator
from structgraph.fitting.declaring import Mask, declare_on, extra_terms
from structgraph.fitting.em import robustly_weighted
from structgraph.fitting.fits import Fit
from structgraph.modeling.concave import LogPenalty
from structgraph.modeling.constraints import Degree, DegreeBounds
from structgraph.modeling.terms import Term
from structgraph.preparing.data import Data
from structgraph.preparing.neighbours import neighbour_graph
from structgraph.preparing.signs import orientation
from structgraph.preparing.suspicions import reversed_columns
from structgraph.preparing.table import Table
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import Parameter, Sparsity, is_auto
from structgraph.variables.base import Variable
from structgraph.variables.laplacian import Laplacian

Degrees: TypeAlias = ArrayLike | Mapping[Hashable, float] | None

WEAKEST_PENALTY = 0.02  # over n; an edge of noise gains about 1 / n, so this removes none
STRONGEST_PENALTY = 0.2  # leaves little more than a spanning tree


class LogPenaltyStrength(Sparsity):
    """The strength of a `LogPenalty`, from the weakest, whose fit takes the fewest rounds."""

    def grid(self, count: int, values: Values) -> Array:
        return np.geomspace(WEAKEST_PENALTY / self.data.assumed_samples, STRONGEST_PENALTY, count)


def _mean_of(degrees: Degrees) -> float:
    given = list(degrees.values()) if isinstance(degrees, Mapping) else degrees
    return float(np.mean(np.asarray(given)))


@dataclass(eq=False, repr=False, kw_only=True)
class LaplacianEstimator(GraphEstimator):
    """These add `laplacian_`, and the orientation of the columns.

    Parameters
    ----------
    signs
        ``"learn"`` first reverses the columns that correlate negatively with those that they
        resemble most, such as reverse-keyed items. By default those that look like such items
        only raise a warning, and ``"keep"`` silences that.

    Attributes
    ----------
    signs_
        1 for each column, or -1 if it was reversed.
    """

    signs: str | None = None

    def _variable(self) -> Variable:
        return Laplacian()

    def _structure(self, values: Values) -> list[Term]:
        """Any constraints on the shape of the graph."""
        return []

    def _degree(self, extra: list[Term]) -> Degrees:
        """A degree constraint among `constraints` takes the place of the default one."""
        if any(isinstance(term, DegreeBounds) for term in extra):
            return None
        degree: Degrees = self.degree
        return degree

    def _weight_unit(self, data: Data, degree: Degrees) -> float:
        """Weights are inverse variances, so `eps` and the default degree follow the data's unit."""
        if self.standardize:
            return 1.0
        if degree is None or is_auto(degree):
            return 1 / data.typical_variance
        return _mean_of(degree)

    def _parameters(self, data: Data) -> list[Parameter]:
        penalty = LogPenaltyStrength(
            name="alpha", value=self.alpha, data=data, mean_degree=self.mean_degree
        )
        return [penalty]

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        terms: list[Term] = []
        extra = extra_terms(self.constraints, self._variable(), data)
        degree = self._degree(extra)
        if degree is not None:
            terms.append(Degree(self._weight_unit(data, degree) if is_auto(degree) else degree))
        if np.any(values["alpha"]):
            check_number(self.eps, "eps", strict=True)
            terms.append(LogPenalty(values["alpha"], self.eps * self._weight_unit(data, degree)))
        terms += self._structure(values)
        return declare_on(data, self._variable(), terms, support, extra)

    def _adapted(self, data: Data, table: Table, deadline: float) -> Data:
        check_choice(self.signs, "signs", (None, "learn", "keep"))
        if self.signs != "learn":
            return data
        return data.reversed(orientation(data.covariance, data.n_samples))

    def _suspicions(self, values: Array, data: Data) -> Iterable[str]:
        # Without standardising, the columns are signals on a network and not items of a scale.
        if self.signs is None and self.standardize:
            return reversed_columns(values, data)
        return ()

    def _model_attributes(self, fit: Fit) -> dict[str, object]:
        signs = fit.data.table.recoding.signs
        if signs is None:
            signs = np.ones(len(fit.data.nodes))
        return {"signs": signs.astype(int)}

    @property
    def laplacian_(self) -> Array | sparse.csr_array:
        """The Laplacian of the standardised data, which is sparse past 10,000 nodes."""
        result = self.result_
        return result.laplacian if len(result.nodes) <= MAX_NODES else result.to_sparse()


@dataclass(eq=False, repr=False)
class LaplacianGraph(LaplacianEstimator):
    """A connected graph, by maximum likelihood: (5.6-7) of Palomar's Portfolio Optimization.

    Parameters
    ----------
    alpha
        The strength of a `LogPenalty`, or ``"auto"``. The fit is fairly sparse without one.
    eps
        That penalty's `eps`. With ``standardize=False`` it is relative to the size of a degree,
        so that the graph does not depend on the data's unit.
    degree
        Each node's total weight, as for `Degree`; None leaves it free. ``"auto"`` is one
        over the median variance, which is 1 for standardised data.
    n_neighbors
        Allow edges only to each node's this many nearest, and the few more that keep the graph
        connected. Where that leaves little fill-in, the fit forms no p x p array.

    See `GraphEstimator` and `LaplacianEstimator` for the other parameters and the attributes.
    """

    alpha: float | str = 0.0
    _: KW_ONLY
    eps: float = 1e-3
    degree: Degrees = None
    n_neighbors: int | None = None

    def _with_findings(self, values: Values, data: Data, limits: Monitor) -> Values:
        """The neighbours are found before the rows are weighed again, which would move them."""
        count = self.n_neighbors
        if count is None:
            return values

        def find() -> Mask:
            return neighbour_graph(robustly_weighted(data, self._fitter.settings), count)

        return values | {"neighbours": data.memo.recall("neighbours", find)}

    def _problem(self, values: Values, support: Mask | None, data: Data) -> Problem:
        if support is None:
            support = values.get("neighbours")
        return super()._problem(values, support, data)
