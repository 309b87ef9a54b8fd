"""The estimators of a Laplacian that has a number of components."""

from dataclasses import KW_ONLY, dataclass, replace
from functools import partial

from numpy.typing import ArrayLike

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InfeasibleError
from structgraph.estimators.clusters import ConnectedModel, clusters_of
from structgraph.estimators.laplacian import Degrees, LaplacianEstimator
from structgraph.fitting import core
from structgraph.fitting.declaring import extra_terms, has_given_sides
from structgraph.fitting.fits import Fit, Start
from structgraph.modeling.constraints import Support
from structgraph.modeling.discrete import Components
from structgraph.modeling.terms import Term
from structgraph.preparing.data import Data
from structgraph.tuning.learner import Values
from structgraph.tuning.parameters import Parameter, RuledParameter
from structgraph.tuning.paths import Path
from structgraph.variables.base import Variable
from structgraph.variables.laplacian import Bipartite, Laplacian


class ClusteredEstimator(LaplacianEstimator):
    """These find `n_components` clusters in the connected fit, and then solve within them."""

    n_components: int | str

    def _connected_model(self, data: Data) -> ConnectedModel:
        variable = self._variable()
        extra = extra_terms(self.constraints, variable, data)
        masks = [term for term in extra if isinstance(term, Support)]
        connected = variable if has_given_sides(variable) else Laplacian()
        is_by_neighbours = data.is_large and isinstance(variable, Laplacian) and not masks
        return ConnectedModel(self._fitter, connected, masks, is_by_neighbours)

    def _count_clusters(self, data: Data, limits: Monitor) -> Path:
        return clusters_of(self._connected_model(data), data, limits).count(data, limits)

    def _parameters(self, data: Data) -> list[Parameter]:
        rule = partial(self._count_clusters, data)
        count = RuledParameter(name="n_components", value=self.n_components, rule=rule)
        return [count, *super()._parameters(data)]

    def _structure(self, values: Values) -> list[Term]:
        k = values["n_components"]
        return [] if k == 1 else [Components(k)]

    def _fit_plain(
        self, data: Data, values: Values, limits: Monitor, start: Start | None = None
    ) -> Fit:
        """Where no clusters will do, the problem chooses its own."""
        fit = self._fit_within_clusters(data, values, limits, start)
        return fit or super()._fit_plain(data, values, limits, start)

    def _fit_within_clusters(
        self, data: Data, values: Values, limits: Monitor, start: Start | None
    ) -> Fit | None:
        k = values["n_components"]
        if k == 1:
            return None
        model = self._connected_model(data)
        if model.is_by_neighbours:
            clusters = clusters_of(model, data, limits)
            support = clusters.sparse_support(k, data)
            # The support has k components already, and `Components` would need dense matrices.
            values = values | {"n_components": 1}
        else:
            problem = self._problem(values, None, data)
            if not core.has_choice_of_clusters(problem, k):
                return None
            clusters = clusters_of(model, data, limits)
            support = clusters.support(k, problem)
        if support is None:
            return None
        try:
            fit = self._fitter.fit(partial(self._problem, values, support), data, limits, start)
        except InfeasibleError:  # a constraint of the caller's forbids these clusters
            return None
        return replace(fit, earlier=clusters.endings)


@dataclass(eq=False, repr=False)
class KComponentGraph(ClusteredEstimator):
    """A graph of exactly `n_components` clusters: (5.9) of Palomar's Portfolio Optimization.

    It finds the communities of the connected fit, and then solves (5.9) on them. That clusters far
    better than the partition of lowest objective, which `Problem` with `Components` looks for.
    Past 1,000 columns, both steps keep to each column's near neighbours.

    Parameters
    ----------
    n_components
        The number of clusters, or ``"auto"``, which gives 1 if the data shows no groups.
    alpha, eps, degree
        As for `LaplacianGraph`. Equal degrees keep nodes from being isolated.

    See `GraphEstimator` and `LaplacianEstimator` for the other parameters and the attributes.

    Examples
    --------
    >>> import structgraph as sg
    >>> returns, sectors = sg.datasets.sector_returns(n_stocks=9, n_sectors=3)
    >>> sg.KComponentGraph().fit(returns).node_labels_.tolist()
    [0, 0, 0, 1, 1, 1, 2, 2, 2]
    """

    n_components: int | str = "auto"
    _: KW_ONLY
    alpha: float | str = 0.0
    eps: float = 1e-3
    degree: Degrees = "auto"


@dataclass(eq=False, repr=False)
class BipartiteGraph(ClusteredEstimator):
    """A graph whose edges all join its two sides: (5.11) of Palomar's Portfolio Optimization.

    Parameters
    ----------
    left
        A boolean mask or a list of names; None learns the two sides.
    n_components
        As for `KComponentGraph`.
    alpha, eps
        As for `LaplacianGraph`.
    degree
        Each left node's total weight, as for `LaplacianGraph`. It has no effect without `left`.

    See `GraphEstimator` and `LaplacianEstimator` for the other parameters and the attributes.
    """

    left: ArrayLike | None = None
    _: KW_ONLY
    n_components: int | str = 1
    alpha: float | str = 0.0
    eps: float = 1e-3
    degree: Degrees = "auto"

    def _variable(self) -> Variable:
        return Bipartite(self.left)

    def _degree(self, extra: list[Term]) -> Degrees:
        return None if self.left is None else super()._degree(extra)

    @property
    def biadjacency_(self) -> Array:
        """B: left nodes in rows, and right nodes in columns."""
        return self.result_.biadjacency
