"""Estimators of a Laplacian."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from structgraph._util.arrays import Array
from structgraph._util.driver import Monitor
from structgraph._util.errors import InfeasibleError
from structgraph._util.inputs import MAX_NODES, check_choice, check_number
from structgraph.api.problem import Problem
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.clusters import clusters_of
from structgraph.estimators.criteria import Tuner
from structgraph.estimators.paths import Path
from structgraph.estimators.tuning import is_auto
from structgraph.fitting.fits import Fit, Start
from structgraph.modeling.concave import LogPenalty
from structgraph.modeling.constraints import Degree, DegreeBounds
from structgraph.modeling.discrete import Components
from structgraph.modeling.terms import Term
from structgraph.modeling.variables import Bipartite, Laplacian, Variable
from structgraph.preparing.data import Data
from structgraph.preparing.neighbours import neighbour_graph
from structgraph.preparing.signs import orientation
from structgraph.preparing.suspicions import reversed_columns

STRONGEST_PENALTY = 0.2  # leaves little more than a spanning tree


@dataclass(eq=False, repr=False, kw_only=True)
class LaplacianEstimator(GraphEstimator):
    """These add `laplacian_`, and the orientation of the columns.

    Parameters
    ----------
    signs
        ``"learn"`` first reverses the columns that correlate negatively with those that they
        resemble most, such as reverse-keyed items. By default they only raise a warning, and
        ``"keep"`` silences that.

    Attributes
    ----------
    signs_
        1 for each column, or -1 if it was reversed.
    """

    signs: str | None = None

    def _oriented(self, data: Data) -> Data:
        check_choice(self.signs, "signs", (None, "learn", "keep"))
        return (
            data.reversed(orientation(data.covariance, data.n_samples))
            if self.signs == "learn"
            else data
        )

    def _suspicions(self, values: Array, data: Data) -> Iterable[str]:
        # Without standardising, the columns are signals on a network and not items of a scale.
        return reversed_columns(values, data) if self.signs is None and self.standardize else ()

    def _matrices(self, fit: Fit) -> dict[str, Any]:
        signs = fit.data.table.recoding.signs
        return {
            "signs": np.ones(len(fit.data.nodes), dtype=int) if signs is None else signs.astype(int)
        }

    def _variable(self) -> Variable:
        return Laplacian()

    def _degree(self) -> Any:
        """A degree constraint among `constraints` takes the place of the default one."""
        overridden = any(isinstance(term, DegreeBounds) for term in self._extra_terms)
        return None if overridden else self.degree

    def _problem(self, values: dict[str, Any], support: Array | None, data: Data) -> Problem:
        # Weights are inverse variances, so eps and the default degree follow the data's unit.
        degree, unit = self._degree(), 1.0 if self.standardize else 1 / data.typical_variance
        terms: list[Term] = []
        if degree is not None:
            terms.append(Degree(unit if is_auto(degree) else degree))
            if not (self.standardize or is_auto(degree)):
                unit = float(
                    np.mean(list(dict(degree).values()) if hasattr(degree, "keys") else degree)
                )
        if np.any(values["alpha"]):
            check_number(self.eps, "eps", strict=True)
            terms.append(LogPenalty(values["alpha"], self.eps * unit))
        if values.get("n_components", 1) != 1:
            terms.append(Components(values["n_components"]))
        return self._declare(data, self._variable(), terms + self._extra_terms, support)

    def _fit_plain(
        self, data: Data, values: dict[str, Any], limits: Monitor, start: Start | None = None
    ) -> Fit:
        """Choose the clusters, then solve on them. Where none will do, the problem chooses."""
        if (k := values.get("n_components", 1)) != 1:
            problem = self._problem(values, None, data)
            edges = problem._model.space.edges
            if edges.n_components < k < edges.width:
                clusters = clusters_of(self, data, limits)
                if (labels := clusters.labels(k, problem)) is not None:
                    problem_on = partial(self._problem, values, labels[:, None] == labels)
                    with suppress(InfeasibleError):  # a constraint of the caller's forbids them
                        fit = self._fit_declared(problem_on, data, limits, start)
                        return replace(fit, earlier=clusters.endings)
        return super()._fit_plain(data, values, limits, start)

    def _count_clusters(self, tuner: Tuner) -> Path:
        return clusters_of(self, tuner.data, tuner.limits).count(tuner.data)

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        # Noise gains about 1/n per edge.
        return np.geomspace(0.02 / (data.n_samples or 1000), STRONGEST_PENALTY, count)

    @property
    def laplacian_(self) -> Any:
        """The Laplacian of the standardised data, which is sparse past 10,000 nodes."""
        result = self.result_
        return result.laplacian if len(result.nodes) <= MAX_NODES else result.to_sparse()


@dataclass(eq=False, repr=False)
class LaplacianGraph(LaplacianEstimator):
    """A connected graph, by maximum likelihood: (5.6) and (5.7) of Palomar's book.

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
    degree: Any = None
    n_neighbors: int | None = None

    def _problem(self, values: dict[str, Any], support: Any, data: Data) -> Problem:
        nearest = None if self.n_neighbors is None else neighbour_graph(data, self.n_neighbors)
        return super()._problem(values, nearest if support is None else support, data)


@dataclass(eq=False, repr=False)
class KComponentGraph(LaplacianEstimator):
    """A graph of exactly `n_components` clusters of nodes: (5.9) of Palomar's book.

    It finds the communities of the connected fit, and then solves (5.9) on them. That clusters far
    better than the partition of lowest objective, which `Problem` with `Components` looks for.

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

    tunable = ("n_components", "alpha")

    n_components: int | str = "auto"
    _: KW_ONLY
    alpha: float | str = 0.0
    eps: float = 1e-3
    degree: Any = "auto"


@dataclass(eq=False, repr=False)
class BipartiteGraph(LaplacianEstimator):
    """A graph whose edges all join a left node to a right one: (5.11) of Palomar's book.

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

    tunable = ("n_components", "alpha")

    left: Any = None
    _: KW_ONLY
    n_components: int | str = 1
    alpha: float | str = 0.0
    eps: float = 1e-3
    degree: Any = "auto"

    def _variable(self) -> Variable:
        return Bipartite(self.left)

    def _degree(self) -> Any:
        return None if self.left is None else super()._degree()

    @property
    def biadjacency_(self) -> Array:
        """B: left nodes in rows, and right nodes in columns."""
        return np.asarray(self.result_.biadjacency)
