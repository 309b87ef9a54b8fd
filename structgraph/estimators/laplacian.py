"""Estimators of a Laplacian."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from structgraph.arrays import Array
from structgraph.estimators.base import GraphEstimator
from structgraph.estimators.data import Data
from structgraph.problem import Problem, declare
from structgraph.terms.base import Term
from structgraph.terms.concave import LogPenalty
from structgraph.terms.constraints import Degree, DegreeBounds
from structgraph.terms.discrete import Components
from structgraph.variables import Bipartite, Laplacian, Variable

MOST_COMPONENTS = 30  # that the eigengap considers
STRONGEST_PENALTY = 0.2  # leaves little more than a spanning tree


class LaplacianEstimator(GraphEstimator):
    """These add `laplacian_`."""

    def _variable(self) -> Variable:
        return Laplacian()

    def _degree(self) -> Any:
        """A degree constraint among `constraints` takes the place of the default one."""
        overridden = any(isinstance(term, DegreeBounds) for term in self._extra_terms)
        return None if overridden else self.degree

    def _problem(self, data: Data, **values: Any) -> Problem:
        terms: list[Term] = [] if self._degree() is None else [Degree(self._degree())]
        if np.any(values["alpha"]):
            terms.append(LogPenalty(values["alpha"], self.eps))
        if values.get("n_components", 1) != 1:
            terms.append(Components(values["n_components"]))
        variable = self._variable()
        loss = data.loss(self.nu, keep_samples=getattr(variable, "left", None) is not None)
        return declare(variable, loss, terms + self._extra_terms)

    def _grid(self, name: str, data: Data, count: int, values: dict[str, Any]) -> Array:
        if name == "n_components":
            return np.arange(1, min(len(data.nodes) // 2, MOST_COMPONENTS) + 1)
        # Noise gains about 1/n per edge. The penalty rises, since a removed edge never returns.
        return np.geomspace(0.02 / (data.n_samples or 1000), STRONGEST_PENALTY, count)

    @property
    def laplacian_(self) -> Array:
        """The Laplacian of the standardised data."""
        return self.result_.laplacian


@dataclass(eq=False, repr=False)
class LaplacianGraph(LaplacianEstimator):
    """A connected graph, by maximum likelihood: (5.6) and (5.7) of Palomar's book.

    Parameters
    ----------
    alpha
        The strength of a `LogPenalty`, or ``"auto"``. The fit is fairly sparse without one.
    eps
        That penalty's `eps`.
    degree
        Each node's total weight, as for `Degree`; None leaves it free.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    alpha: float | str = 0.0
    _: KW_ONLY
    eps: float = 1e-3
    degree: Any = None


@dataclass(eq=False, repr=False)
class KComponentGraph(LaplacianEstimator):
    """A graph of exactly `n_components` clusters of nodes: (5.9) of Palomar's book.

    Parameters
    ----------
    n_components
        The number of clusters, or ``"auto"`` for the largest eigengap of the connected fit.
    alpha, eps, degree
        As for `LaplacianGraph`. Unit degrees keep nodes from being isolated.

    See `GraphEstimator` for the other parameters and the attributes.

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
    degree: Any = 1.0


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
        Each left node's total weight; None leaves it free. It has no effect without `left`.

    See `GraphEstimator` for the other parameters and the attributes.
    """

    tunable = ("n_components", "alpha")

    left: Any = None
    _: KW_ONLY
    n_components: int | str = 1
    alpha: float | str = 0.0
    eps: float = 1e-3
    degree: Any = 1.0

    def _variable(self) -> Variable:
        return Bipartite(self.left)

    def _degree(self) -> Any:
        return None if self.left is None else super()._degree()

    @property
    def biadjacency_(self) -> Array:
        """B: left nodes in rows, and right nodes in columns."""
        return self.result_.biadjacency
